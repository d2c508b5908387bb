"""Remeshes a shape as an image-to-3D tool would make it: one surface, with no parts, UVs or material slots."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from burnish.geometry.sampling import SurfaceSamples, sample_surface
from burnish.geometry.surface import Surface, build_surface
from burnish.job import Mesh, Slot


@dataclass(frozen=True)
class FusionConfig:
    """Lengths are in voxels."""

    resolution: int = 160  # along the longest side
    max_voxel_area: float = 14_000  # a larger surface gets a lower resolution
    samples_per_voxel_face: int = 8
    offset: float = 0.5  # of the fused surface from the original, so that a sheet keeps two sides
    smoothing_iteration_count: int = 3


DEFAULT_CONFIG = FusionConfig()


class FusedShape:
    def __init__(self, original: Surface, config: FusionConfig = DEFAULT_CONFIG) -> None:
        area = float(original.areas.sum())
        extent = float((original.positions.amax(0) - original.positions.amin(0)).max())
        voxel_size = max(extent / config.resolution, (area / config.max_voxel_area) ** 0.5)
        self._samples, _ = sample_surface(original, int(config.samples_per_voxel_face * area / voxel_size**2) + 1)
        sample_positions = self._samples.positions.cpu().numpy()
        self._tree = KDTree(sample_positions, balanced_tree=False)

        origin = sample_positions.min(0) - 2.5 * voxel_size
        voxels = ((sample_positions - origin) / voxel_size).astype(int)
        is_occupied = np.zeros(voxels.max(0) + 3, bool)
        is_occupied[tuple(voxels.T)] = True
        cavity_ids, _ = ndimage.label(~ndimage.binary_closing(is_occupied))
        corners, quads = _extract_boundary_quads(cavity_ids != cavity_ids[0, 0, 0])

        # Move the voxel corners onto the offset surface.
        positions = _smooth_vertices(origin + voxel_size * corners, quads, config.smoothing_iteration_count)
        distances, nearest = self._tree.query(positions)
        excess = 1 - np.minimum(1, config.offset * voxel_size / distances.clip(1e-9))
        positions += excess[:, None] * (sample_positions[nearest] - positions)
        positions = _smooth_vertices(positions, quads, 1)

        triangles = quads[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3)
        mesh = Mesh("fused", positions, triangles, np.zeros(len(triangles), int))
        self.surface = build_surface([mesh], [Slot("fused")], original.device)

    def find_original_points(self, points: SurfaceSamples) -> SurfaceSamples:
        """The points of the original surface that are nearest to `points` of the fused one."""
        _, nearest = self._tree.query(self.surface.center + self.surface.radius * points.positions.cpu().numpy())
        return self._samples[torch.as_tensor(nearest, device=self.surface.device)]


def _extract_boundary_quads(is_solid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The voxel corners [V, 3] and the outward quads [Q, 4] between solid and empty voxels of `is_solid` [X, Y, Z]."""
    quads = []
    for axis in range(3):
        normal, tangent, bitangent = np.roll(np.eye(3, dtype=int), -axis, 0)
        steps = np.diff(is_solid.astype(np.int8), axis=axis)
        offsets = normal + np.stack([0 * normal, tangent, tangent + bitangent, bitangent])
        quads += [np.argwhere(steps < 0)[:, None] + offsets, np.argwhere(steps > 0)[:, None] + offsets[::-1]]
    grid_shape = np.add(is_solid.shape, 1)
    keys, indices = np.unique(np.ravel_multi_index(np.concatenate(quads).T, grid_shape).T, return_inverse=True)
    return np.stack(np.unravel_index(keys, grid_shape), 1), indices.reshape(-1, 4)


def _smooth_vertices(positions: np.ndarray, quads: np.ndarray, iteration_count: int) -> np.ndarray:
    """Move each of `positions` [V, 3] to the mean of its neighbors, `iteration_count` times."""
    adjacency = coo_array((np.ones(quads.size), (quads.ravel(), np.roll(quads, 1, 1).ravel()))).tocsr()
    for _ in range(iteration_count):
        positions = adjacency @ positions / adjacency.sum(1)[:, None]
    return positions
