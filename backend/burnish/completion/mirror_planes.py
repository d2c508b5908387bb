"""Planes about which a surface, or a part of it, is approximately symmetric. All tensors are on the CPU."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.geometry.nearest_neighbors import NearestNeighborGrid
from burnish.geometry.sampling import SurfaceSamples


@dataclass(frozen=True)
class MirrorPlaneConfig:
    """Lengths are in surface radii. A score is the mean of `score_errors`, from 0 to 1."""

    # Matching.
    grid_spacing: float = 0.026
    tangential_margin: float = 1.2  # sample spacings; a shorter offset along the surface is due to the sampling
    normal_error_scale: float = 0.03  # the error of normals at a right angle
    tight_scale: float = 0.004  # the error that scores 0.5 for an exact fit
    loose_scale: float = 0.015  # and for a rough fit

    # Refinement, by iterative closest points.
    robust_scales: tuple[float, ...] = (0.06, 0.035, 0.022, 0.014, 0.008)  # one for each iteration
    damping: float = 1e-4  # per point

    # Planes of the whole surface.
    azimuth_count: int = 12
    refinement_point_count: int = 250
    scoring_point_count: int = 800
    max_vertical_component: float = 0.7  # of a plane's normal
    duplicate_cosine: float = 0.94  # between the normals of two planes

    # Planes of a part: a turned head, a curved tail, or the trunk.
    part_radius: float = 0.25
    min_part_fractions: tuple[float, ...] = (0.3, 0.04, 0.04, 0.04)  # of the points, for the trunk and the three ends
    part_point_count: int = 100
    part_degrees: tuple[int, ...] = (0, -20, 20, -40, 40)  # initial angles to the plane of the whole surface
    min_part_cosine: float = 0.57  # of the refined angle
    min_part_score: float = 0.63
    min_part_score_gain: float = 0.12


DEFAULT_CONFIG = MirrorPlaneConfig()


class Matches(NamedTuple):
    indices: Tensor  # [N] of the nearest sample
    normals: Tensor  # [N, 3] the mean of the two normals
    plane_distances: Tensor  # [N] toward the sample, along that normal
    tangential_offsets: Tensor  # [N, 3] toward the sample, less what the sampling explains
    errors: Tensor  # [N] combines both with the angle between the normals

    def get_offsets(self) -> Tensor:
        """[N, 3] from each point to the surface."""
        return self.tangential_offsets + self.plane_distances[:, None] * self.normals


class SampleMatcher:
    """Matches points to the nearest of some oriented samples."""

    def __init__(
        self, positions: Tensor, normals: Tensor, spacing: float, config: MirrorPlaneConfig = DEFAULT_CONFIG
    ) -> None:
        self.positions = positions
        self.normals = normals
        self.spacing = spacing
        self.config = config
        self._grid = NearestNeighborGrid(positions, normals, torch.zeros(len(positions)), config.grid_spacing)

    def __call__(self, positions: Tensor, normals: Tensor, max_cell_radius: int = 2) -> Matches:
        groups = torch.zeros(len(positions), dtype=torch.int64)
        indices = self._grid(positions, normals, groups, 1, max_cell_radius=max_cell_radius)[0][:, 0]
        sample_normals = self.normals.index_select(0, indices)
        offsets = self.positions.index_select(0, indices) - positions
        mean_normals = normalize(sample_normals + normals, dim=1)
        plane_distances = (offsets * mean_normals).sum(1)
        offsets -= plane_distances[:, None] * mean_normals
        lengths = offsets.norm(dim=1)
        excess = (lengths - self.config.tangential_margin * self.spacing).relu()
        normal_errors = self.config.normal_error_scale * (1 - (sample_normals * normals).sum(1))
        errors = (plane_distances.square() + excess.square() + normal_errors.square()).sqrt()
        return Matches(indices, mean_normals, plane_distances, offsets * (excess / (lengths + 1e-9))[:, None], errors)


class MirrorPlane(NamedTuple):
    coefficients: Tensor  # [4] the unit normal, and the distance from the origin
    tight_score: float
    loose_score: float


def score_errors(errors: Tensor, scale: float) -> Tensor:
    """From 1 for no error toward 0; it is 0.5 at `scale`."""
    return 1 / (1 + (errors / scale).square())


def make_reflections(planes: Tensor) -> Tensor:
    """[..., 3, 4] from `planes` [..., 4]."""
    normals = planes[..., :3, None]
    return torch.cat([torch.eye(3) - 2 * normals * normals.mT, 2 * planes[..., 3:, None] * normals], -1)


def find_mirror_planes(matcher: SampleMatcher, config: MirrorPlaneConfig = DEFAULT_CONFIG) -> list[MirrorPlane]:
    """Distinct upright planes of the matcher's whole surface, the best fit first."""
    center = matcher.positions.mean(0)
    azimuths = torch.arange(config.azimuth_count) * math.pi / config.azimuth_count
    axes = torch.linalg.eigh(matcher.positions.T.cov()).eigenvectors.T
    normals = torch.cat([torch.stack([azimuths.cos(), azimuths.sin(), 0 * azimuths], 1), axes])
    normals = normals[normals[:, 2].abs() < config.max_vertical_component]
    planes = torch.cat([torch.eye(2, 4), torch.column_stack([normals, normals @ center])])
    all_indices = torch.arange(len(matcher.positions))
    planes = _refine_planes(matcher, planes, _subsample_indices(all_indices, config.refinement_point_count), config)
    errors = _measure_errors(matcher, planes, _subsample_indices(all_indices, config.scoring_point_count))
    tight_scores, loose_scores = (score_errors(errors, s).mean(1) for s in (config.tight_scale, config.loose_scale))
    distinct: list[MirrorPlane] = []
    for index in (tight_scores + loose_scores).argsort(descending=True, stable=True).tolist():
        normal = planes[index, :3]
        is_duplicate = any(abs(normal @ other.coefficients[:3]) > config.duplicate_cosine for other in distinct)
        if abs(normal[2]) < config.max_vertical_component and not is_duplicate:
            distinct.append(MirrorPlane(planes[index], float(tight_scores[index]), float(loose_scores[index])))
    return distinct


def find_part_planes(
    matcher: SampleMatcher, plane: Tensor, config: MirrorPlaneConfig = DEFAULT_CONFIG
) -> list[tuple[Tensor, Tensor]]:
    """For each part with a plane that fits it far better than `plane` [4]: its mask over the samples, and that plane.

    The parts are the trunk, and the top and both ends of the surface along `plane`.
    """
    positions = matcher.positions
    normal = plane[:3]
    up = torch.eye(3)[2]
    forward = normalize(torch.linalg.cross(normal, up), dim=0)
    extents = torch.stack([up, forward, -forward]) @ positions.T - (positions @ normal - plane[3]).abs()
    centers = torch.cat([positions.mean(0, keepdim=True), positions[extents.argmax(1)]])
    angles = torch.tensor(config.part_degrees)[:, None] * math.pi / 180
    normals = angles.cos() * normal + angles.sin() * forward
    masks = []
    for center, min_fraction in zip(centers, config.min_part_fractions, strict=True):
        distances = (positions - center).norm(dim=1)
        radius = distances.kthvalue(int(min_fraction * len(distances))).values.clamp(min=config.part_radius)
        masks.append(distances <= radius)
    indices = torch.stack([_subsample_indices(mask.nonzero()[:, 0], config.part_point_count) for mask in masks])
    initial_errors = _measure_errors(matcher, plane.expand(len(masks), 4), indices)
    initial_scores = score_errors(initial_errors, config.tight_scale).mean(1)
    parts = (initial_scores < config.min_part_score).nonzero()[:, 0]
    if not len(parts):
        return []

    indices = indices[parts].repeat_interleave(len(normals), 0)
    normals = normals.repeat(len(parts), 1)
    planes = torch.column_stack([normals, (normals * positions[indices].mean(1)).sum(1)])
    planes = _refine_planes(matcher, planes, indices, config)
    scores = score_errors(_measure_errors(matcher, planes, indices), config.tight_scale).mean(1)
    scores, best = (scores * (planes[:, :3] @ normal > config.min_part_cosine)).view(len(parts), -1).max(1)
    planes = planes.view(len(parts), -1, 4)[torch.arange(len(parts)), best]
    is_better = scores > (initial_scores[parts] + config.min_part_score_gain).clamp(min=config.min_part_score)
    return [(masks[part], part_plane) for part, part_plane in zip(parts[is_better], planes[is_better], strict=True)]


def transform_points(transforms: Tensor, points: SurfaceSamples) -> SurfaceSamples:
    """transforms: [N, 3, 4]."""
    positions, normals = (transforms[..., :3] @ torch.stack([points.positions, points.normals], -1)).unbind(-1)
    return SurfaceSamples(points.triangle_indices, positions + transforms[..., 3], normals)


def _subsample_indices(indices: Tensor, count: int) -> Tensor:
    return indices[torch.linspace(0, len(indices) - 1, count).long()]


def _match_reflections(matcher: SampleMatcher, planes: Tensor, indices: Tensor, max_cell_radius: int) -> Matches:
    """The matches [C * N] of the samples at `indices` [N] or [C, N], reflected about each of `planes` [C, 4]."""
    linear, translations = make_reflections(planes).mT.split([3, 1], 1)
    positions = matcher.positions[indices] @ linear + translations
    return matcher(positions.flatten(0, 1), (matcher.normals[indices] @ linear).flatten(0, 1), max_cell_radius)


def _measure_errors(matcher: SampleMatcher, planes: Tensor, indices: Tensor) -> Tensor:
    """[C, N]."""
    return _match_reflections(matcher, planes, indices, 1).errors.view(len(planes), -1)


def _refine_planes(matcher: SampleMatcher, planes: Tensor, indices: Tensor, config: MirrorPlaneConfig) -> Tensor:
    """[C, 4] after robust Gauss-Newton steps on the plane distances of the samples at `indices` [N] or [C, N]."""
    positions = matcher.positions[indices]
    for scale in config.robust_scales:
        matches = _match_reflections(matcher, planes, indices, 2)
        normals, offsets = planes[:, None].split([3, 1], -1)  # [C, 1, 3] and [C, 1, 1]
        match_normals = matches.normals.view(len(planes), -1, 3)
        cosines = match_normals @ normals.mT
        gradients = -2 * (cosines * positions + (positions @ normals.mT - offsets) * match_normals)
        jacobians = torch.cat([gradients - gradients @ normals.mT * normals, 2 * cosines], -1)  # [C, N, 4]
        weighted = (jacobians * score_errors(matches.errors, scale).square().view(len(planes), -1, 1)).mT
        hessians = weighted @ jacobians + config.damping * indices.shape[-1] * torch.eye(4)
        planes = planes + torch.linalg.solve(hessians, weighted @ matches.plane_distances.view_as(cosines))[..., 0]
        planes = torch.cat([normalize(planes[:, :3], dim=1), planes[:, 3:]], 1)
    return planes
