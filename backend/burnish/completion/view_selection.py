"""Selects the views that cover what the references miss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.geometry.sampling import SurfaceSamples
from burnish.geometry.surface import Surface, make_fibonacci_sphere
from burnish.imaging import apply_smoothstep
from burnish.shading.shadow_maps import ShadowMaps

CANDIDATE_VIEW_COUNT = 48
SELECTED_VIEW_COUNT = 18


@dataclass(frozen=True)
class ViewSelectionConfig:
    depth_map_size: int = 224  # texels
    coverage_range: tuple[float, float] = (0.1, 0.7)  # smoothstep edges on n_dot_v
    min_point_weight: float = 1e-3  # of a point that is covered already
    coverage_discount: float = 0.99  # the fraction of a point's weight that a frontal view removes


DEFAULT_CONFIG = ViewSelectionConfig()


def compute_view_cosines(
    surface: Surface,
    points: SurfaceSamples,
    view_directions: Tensor | None = None,
    config: ViewSelectionConfig = DEFAULT_CONFIG,
) -> Tensor:
    """[N, D] n_dot_v for view_directions [D, 3], by default the candidate views; 0 where a point is occluded."""
    if view_directions is None:
        view_directions = make_fibonacci_sphere(CANDIDATE_VIEW_COUNT, surface.device)
    depth_maps = ShadowMaps(*surface.proxy_mesh, view_directions, config.depth_map_size)
    return depth_maps.compute_visibility(points.positions, points.normals) * (points.normals @ view_directions.T).relu()


def compute_view_coverage(view_cosines: Tensor, config: ViewSelectionConfig = DEFAULT_CONFIG) -> Tensor:
    """From 0 for a grazing or occluded view to 1 for a frontal one."""
    return apply_smoothstep(view_cosines, *config.coverage_range)


def select_views(
    view_cosines: Tensor, uncovered_weights: Tensor, config: ViewSelectionConfig = DEFAULT_CONFIG
) -> tuple[Tensor, Tensor]:
    """Greedy set cover of uncovered_weights [N]: view indices [SELECTED_VIEW_COUNT], and the weight each covers."""
    coverage = compute_view_coverage(view_cosines, config)
    weights = uncovered_weights + config.min_point_weight
    is_available = torch.ones_like(view_cosines[0])
    indices = []
    gains = []
    for _ in range(SELECTED_VIEW_COUNT):
        gain, index = ((weights @ coverage + 1e-9) * is_available).max(0)
        indices.append(index)
        gains.append(gain)
        weights = weights * (1 - config.coverage_discount * coverage[:, index])
        is_available[index] = 0
    return torch.stack(indices), torch.stack(gains)


def assign_view_directions(
    view_cosines: Tensor, uncovered_weights: Tensor, normals: Tensor, config: ViewSelectionConfig = DEFAULT_CONFIG
) -> Tensor:
    """[N, 3] toward each point's most frontal selected view; its normal if no view shows it."""
    view_indices, _ = select_views(view_cosines, uncovered_weights, config)
    max_cosines, best = view_cosines[:, view_indices].max(1)
    directions = make_fibonacci_sphere(CANDIDATE_VIEW_COUNT, view_cosines.device)[view_indices[best]]
    return torch.where(max_cosines[:, None] > 0, directions, normals)
