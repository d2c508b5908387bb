"""Random dressed figures, from which the view network learns what is behind a face, a bib or a sleeve.

A figure faces -Y, and its hips are at the origin. Artists' assets include too few characters to teach this.
"""

from enum import IntEnum

import numpy as np
import torch
import trimesh
from numpy.random import Generator
from torch import Tensor

from burnish.geometry.sampling import SurfaceSamples
from burnish.geometry.surface import Surface, build_surface
from burnish.job import Mesh, Slot

SPHERE = trimesh.creation.icosphere(2)


class Region(IntEnum):
    SKIN = 0
    HAIR = 1
    SHIRT = 2
    SLEEVE = 3
    TROUSERS = 4
    BELT = 5
    SHOE = 6
    GLOVE = 7
    HAT = 8
    FACE = 9  # a visor or a mask; otherwise the color of the skin
    EYE = 10
    EMBLEM = 11


class ProceduralFigure:
    def __init__(self, rng: Generator, device: torch.device) -> None:
        self._rng = rng
        self._parts: list[tuple[np.ndarray, Region]] = []
        self._torso_height = rng.uniform(0.45, 0.65)
        self._torso_radius = np.exp(rng.uniform(np.log(0.15), np.log(0.3)))
        self._head_radius = rng.choice([rng.uniform(0.1, 0.14), rng.uniform(0.14, 0.36)])
        self._head_center = np.array([0, -0.02, self._torso_height + 0.04 + self._head_radius])
        self._has_visor = rng.random() < 0.2
        self._add_torso()
        self._add_head()
        self._add_limbs()
        positions = np.concatenate([vertices for vertices, _ in self._parts])
        triangles = np.concatenate([SPHERE.faces + index * len(SPHERE.vertices) for index in range(len(self._parts))])
        mesh = Mesh("figure", positions, triangles, np.zeros(len(triangles), int))
        self.surface: Surface = build_surface([mesh], [Slot("figure")], device)

    def sample_materials(self, points: SurfaceSamples) -> Tensor:
        """[N, 5] sRGB base color, metallic and roughness at `points`, in a new random outfit on each call."""
        rng = self._rng
        positions = self.surface.center + self.surface.radius * points.positions.cpu().numpy()
        part_regions = np.array([region for _, region in self._parts])
        regions = part_regions[points.triangle_indices.cpu().numpy() // len(SPHERE.faces)]
        x, y, z = np.abs(positions[:, 0]), positions[:, 1], positions[:, 2] / self._torso_height
        across = x / self._torso_radius
        is_shirt = regions == Region.SHIRT
        match rng.integers(6):
            case 0:  # overalls
                is_bib = (across < rng.uniform(0.5, 0.8)) & (z < rng.uniform(0.55, 0.8))
                regions[is_shirt & (is_bib | (z < 0.3) | (np.abs(across - 0.5) < 0.12))] = Region.TROUSERS
            case 1:  # an open jacket, or a belly
                regions[is_shirt & (y < 0) & (across < rng.uniform(0.2, 0.6) + rng.uniform(0, 0.3) * z)] = Region.EMBLEM
            case 2:
                is_emblem = np.hypot(across, 3 * (z - rng.uniform(0.4, 0.8))) < rng.uniform(0.3, 0.7)
                regions[is_shirt & (y < 0) & is_emblem] = Region.EMBLEM
            case 3:
                regions[is_shirt & (np.sin(z * rng.uniform(6, 25) + rng.uniform(0, 6)) > 0.4)] = Region.EMBLEM
        x, y, z = ((positions - self._head_center) / self._head_radius).T
        is_face = (regions == Region.SKIN) & (y < 0) & (z > -1.2)
        face_radii = rng.uniform(0.65, 0.9), rng.uniform(0.35, 0.75)
        regions[is_face & (np.hypot(x / face_radii[0], z / face_radii[1]) < 1)] = Region.FACE
        regions[is_face & (np.hypot(np.abs(x) - 0.38, z - 0.1) < rng.uniform(0.1, 0.25))] = Region.EYE

        materials = _sample_palette(rng, self._has_visor)[regions]
        waves = np.cos(positions @ rng.normal(0, 12, (3, 6)) + rng.uniform(0, 6, 6)).sum(1, keepdims=True)
        materials[:, :3] *= 1 + rng.uniform(0, 0.06) * waves
        return points.positions.new_tensor(materials.clip(0, 1))

    def _add_capsule(self, start: np.ndarray, end: np.ndarray, radius: float, region: Region, depth: float = 1) -> None:
        """depth: the ratio of the radius along Y to the others. The rounded ends are half as long as they are wide."""
        axis = (end - start) / np.linalg.norm(end - start)
        along = SPHERE.vertices @ axis
        offsets = radius * (SPHERE.vertices - 0.5 * along[:, None] * axis) * [1, depth, 1]
        self._parts.append((np.where(along[:, None] > 0, end, start) + offsets, region))

    def _add_ellipsoid(self, center: np.ndarray, radii: np.ndarray | float, region: Region) -> None:
        self._parts.append((center + SPHERE.vertices * radii, region))

    def _add_torso(self) -> None:
        rng = self._rng
        up = np.array([0, 0, self._torso_height])
        radius = self._torso_radius
        depth = rng.uniform(0.6, 0.9)
        waist = rng.uniform(0.1, 0.4)
        self._add_capsule(waist * up, up * (1 - radius), radius, Region.SHIRT, depth)
        skirt_length = rng.uniform(0.3, 0.9) * (rng.random() < 0.25)
        self._add_capsule(-skirt_length * up, waist * up, radius * rng.uniform(0.93, 1.1), Region.TROUSERS, depth)
        if rng.random() < 0.5:
            self._add_ellipsoid(waist * up, np.array([1.2 * radius, 1.2 * radius * depth, 0.07]), Region.BELT)
        self._add_capsule(0.8 * up, self._head_center, min(0.45 * self._head_radius, 0.4 * radius), Region.SKIN)

    def _add_head(self) -> None:
        rng = self._rng
        center = self._head_center
        radius = self._head_radius
        radii = radius * np.array([rng.uniform(0.8, 1.15), 1, rng.uniform(1, 1.15)])
        self._add_ellipsoid(center, radii, Region.SKIN)
        self._add_ellipsoid(
            center + radius * np.array([0, -0.95, -0.15]), radius * rng.uniform(0.05, 0.22), Region.SKIN
        )
        ear_radii = radius * rng.uniform(0.1, 0.3) * np.array([0.6, 0.8, 1.2])
        for side in (-1, 1):
            self._add_ellipsoid(center + radii * [side, 0, -0.1], ear_radii, Region.SKIN)
        if self._has_visor or rng.random() < 0.08:
            return
        offset = np.array([0, rng.uniform(0.8, 1.3), rng.uniform(0.7, 1.2)]) * rng.uniform(0.04, 0.2)
        self._add_ellipsoid(center + radius * offset, radii * (1 + rng.uniform(0, 0.5) * offset[1]), Region.HAIR)
        if rng.random() < 0.35:  # long hair
            start = center + radius * np.array([0, 0.45, 0])
            end = start + np.array([0, 0.4 * self._torso_radius, -radius - rng.uniform(0, 0.35)])
            self._add_capsule(start, end, radii[0] * rng.uniform(0.85, 1.1), Region.HAIR, 0.6)
        if rng.random() < 0.25:
            brim = np.array([1, 1, 0.25]) * radius * rng.uniform(1.1, 1.8)
            self._add_ellipsoid(center + radii * [0, 0, 0.65], brim, Region.HAT)
            self._add_ellipsoid(center + radii * [0, 0, 0.85], radii * [1, 1, 0.6], Region.HAT)

    def _add_limbs(self) -> None:
        rng = self._rng
        radius = self._torso_radius
        leg_length = rng.uniform(0.5, 1) * min(1, 0.2 / self._head_radius)
        arm = (rng.uniform(0.45, 0.65), radius * rng.uniform(0.22, 0.36), rng.choice([0.05, 0.35, 0.6, 0.9]))
        leg = (leg_length, radius * rng.uniform(0.34, 0.48), rng.choice([0.45, 0.7, 0.92, 0.92]))
        arm_angle = rng.choice([1.57, 0.8, 0.35])
        pose_noise = rng.choice([0, 0.08, 0.35])
        bulge = rng.uniform(1, 1.25)
        for side in (-1, 1):
            shoulder = np.array([side * 0.9 * radius, 0, self._torso_height - 0.1])
            direction = np.array([side * np.sin(arm_angle), 0, -np.cos(arm_angle)])
            hand = self._add_limb(shoulder, direction, *arm, bulge, pose_noise, Region.SLEEVE)
            self._add_ellipsoid(hand, arm[1] * np.array([1.4, 0.9, 1.3]), Region.GLOVE)
            hip = np.array([side * 0.52 * radius, 0, 0])
            foot = self._add_limb(hip, np.array([side * 0.1, 0, -1]), *leg, bulge, pose_noise / 2, Region.TROUSERS)
            self._add_ellipsoid(foot + leg[1] * np.array([0, -0.7, 0]), leg[1] * np.array([1.1, 2, 0.9]), Region.SHOE)

    def _add_limb(
        self,
        root: np.ndarray,
        direction: np.ndarray,
        length: float,
        radius: float,
        covered_fraction: float,
        bulge: float,
        pose_noise: float,
        clothing: Region,
    ) -> np.ndarray:
        """Two tapering segments, of which `clothing` covers the first part. Returns the end."""
        for segment in range(2):
            direction = direction + self._rng.normal(0, pose_noise, 3)
            step = direction / np.linalg.norm(direction) * length / 2
            segment_radius = radius * (1 - 0.2 * segment)
            self._add_capsule(root, root + step, segment_radius / 1.03, Region.SKIN)
            if (fraction := min(1, 2 * covered_fraction - segment)) > 0:
                self._add_capsule(root, root + fraction * step, bulge * segment_radius, clothing)
            root = root + step
        return root


def _sample_palette(rng: Generator, has_visor: bool) -> np.ndarray:
    """[len(Region), 5] materials. Some regions share one, as in real outfits."""
    count = len(Region)
    colors = rng.uniform(0.08, 0.95, (count, 1)) * (1 - rng.uniform(0, 0.9, (count, 1)) * rng.random((count, 3)))
    palette = np.column_stack([colors, rng.random(count) < 0.05, rng.uniform(0.4, 0.9, count)])
    if not has_visor:
        palette[Region.SKIN, :4] = rng.uniform(0.45, 1) * np.array([0.92, 0.7, 0.58, 0])
        palette[Region.FACE] = palette[Region.SKIN]
    shared = [
        (Region.SHIRT, Region.SKIN, 0.6 if has_visor else 0.1),
        (Region.SLEEVE, Region.SHIRT, 0.75),
        (Region.TROUSERS, Region.SHIRT, 0.2),
        (Region.GLOVE, Region.SKIN, 0.75),
        (Region.SHOE, Region.BELT, 0.3),
        (Region.EMBLEM, Region.SKIN, 0.2),
    ]
    for region, source, probability in shared:
        if rng.random() < probability:
            palette[region] = palette[source]
    return palette
