"""Symmetries and repeated components: rigid transforms that map a hidden component onto visible surface."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from burnish.completion.mirror_planes import transform_points
from burnish.compute.parallel import parallel_map
from burnish.compute.segment_ops import broadcast_segment_mean, segment_mean, segment_sum
from burnish.geometry.sampling import ComponentStatistics, SurfaceSamples, build_neighbor_grid, sample_surface
from burnish.geometry.surface import Surface
from burnish.intrinsics.material_view import BASE_COLOR
from burnish.intrinsics.view_sampler import BlendLayer, Exclusion, MultiViewSampler
from burnish.rasterization.camera import axis_angle_to_matrix

LINEAR = slice(0, 3)  # columns of a 3 x 4 transform


@dataclass(frozen=True)
class RigidSymmetryConfig:
    """Color errors are mean absolute sRGB differences; see `_score_color_agreement`."""

    max_transform_count: int = 6  # per component
    rotation_degrees: tuple[int, ...] = (90, -90, 120, -120, 60, -60)

    # The test that a transformed point lies on the surface.
    validation_sample_count: int = 60_000
    validation_neighbor_count: int = 3
    validation_cell_radius: int = 2
    plane_tolerance: float = 0.003  # surface radii
    plane_tolerance_slope: float = 0.06  # per unit of distance from the validation sample
    max_neighbor_distance: float = 2.5  # sample spacings
    min_normal_cosine: float = 0.75

    # Screening, on a subset of the queries.
    screening_stride: int = 24
    screening_inlier_ratio: float = 0.75
    screening_outlier_margin: int = 2  # outliers that are allowed in addition

    # Scoring.
    min_inlier_ratio: float = 0.88  # the fraction of a component that must map onto the surface
    min_confidence_gain: float = 0.02  # mean over a component
    color_error_prior_weight: float = 15  # samples with zero error
    max_color_error: float = 0.1
    color_error_scale: float = 0.035  # the error at which the agreement falls to 0
    max_agreement: float = 2.0
    periodic_margin: float = 0.02  # a periodic component's best error is below -(margin + ratio * deviation)
    periodic_deviation_ratio: float = 0.5
    in_phase_ratio: float = 0.7  # of that (negative) error
    involution_tolerance: float = 0.01
    upright_cosine: float = 0.5  # between the vertical axis and its image
    last_candidate_prior: float = 0.7  # falls linearly from 1 over the candidates
    inverted_prior: float = 0.3  # undersides seldom match tops
    min_gain: float = 0.004  # mean confidence gain times score
    min_feature_fraction: float = 0.6  # of the pixels that a transform copies; see `RigidSymmetries`


DEFAULT_CONFIG = RigidSymmetryConfig()


class RigidSymmetries(NamedTuple):
    transforms: Tensor  # [M, K, 3, 4] for each of K components, the most useful first
    is_valid: Tensor  # [M, K] bool
    is_periodic: Tensor  # [K] bool: the component's pattern visibly repeats under one of them
    # [M, K] bool: the transform copies unique features too. They repeat under a rotation, or the component as a whole
    # is one, such as a knob.
    copies_features: Tensor


def find_rigid_symmetries(
    surface: Surface,
    component_statistics: ComponentStatistics,
    sampler: MultiViewSampler,
    queries: SurfaceSamples,
    config: RigidSymmetryConfig = DEFAULT_CONFIG,
) -> RigidSymmetries:
    """queries: uniform samples of the surface, on which the candidates are tested."""
    materials, _, confidence, _ = sampler.sample_views(queries)
    validator = _SurfaceValidator(surface, config)
    component_ids = surface.component_ids[queries.triangle_indices]
    component_count = len(component_statistics.area)
    deviations = (materials - broadcast_segment_mean(materials, component_ids, confidence))[:, BASE_COLOR].abs().mean(1)
    visible_weights = segment_sum(confidence, component_ids, component_count)
    candidates = _generate_candidates(surface, component_statistics, visible_weights, config)

    def evaluate_candidate(candidate: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Each component's inlier ratio and color error, for its transform and whether that passed the screening."""
        transforms, is_possible = candidate
        indices = is_possible[component_ids].nonzero()[:, 0]
        if not len(indices):
            return torch.zeros_like(visible_weights), torch.ones_like(visible_weights)
        ids = component_ids[indices]
        mapped = transform_points(transforms[ids], queries[indices])
        mapped_materials, _, mapped_confidence, _ = sampler.sample_views(mapped)
        # Where a point and its image are both visible, their colors must agree.
        weights = mapped_confidence * confidence[indices]
        excess_errors = (mapped_materials - materials[indices])[:, BASE_COLOR].abs().mean(1) - deviations[indices]
        weight_sums = segment_sum(weights, ids, component_count) + config.color_error_prior_weight
        color_errors = segment_sum(excess_errors * weights, ids, component_count) / weight_sums
        gains = segment_mean((mapped_confidence - confidence[indices]).relu()[:, None], ids, component_count)[:, 0]
        is_useful = ((gains > config.min_confidence_gain) & (color_errors < config.max_color_error))[ids]
        is_inlier = validator.is_on_surface(mapped[is_useful.nonzero()[:, 0]])
        return segment_mean(is_inlier[:, None].float(), ids[is_useful], component_count)[:, 0], color_errors

    is_possible = _screen_candidates(candidates, queries, component_ids, validator, config)
    results = parallel_map(evaluate_candidate, list(zip(candidates, is_possible, strict=True)), surface.device)
    candidate_ratios, candidate_errors = zip(*results, strict=True)
    inlier_ratios = torch.stack(candidate_ratios, 1)  # [K, C]
    color_errors = torch.stack(candidate_errors, 1).masked_fill(inlier_ratios < config.min_inlier_ratio, 1)
    mean_deviations = segment_mean(deviations[:, None], component_ids, component_count, confidence)
    agreement, is_periodic, is_rotational = _score_color_agreement(candidates, color_errors, mean_deviations, config)
    scores = ((inlier_ratios - config.min_inlier_ratio).relu() / (1 - config.min_inlier_ratio)) ** 2 * agreement
    scores *= torch.linspace(1, config.last_candidate_prior, len(candidates), device=scores.device)
    scores *= torch.where(-config.upright_cosine > candidates[..., 2, 2].T, config.inverted_prior, 1)
    scored_indices = scores.any(0).nonzero()[:, 0].tolist() or [0]

    # For each component, greedily select the transforms that add the most confidence.
    candidates = candidates[scored_indices]
    scores = scores[:, scored_indices]
    mapped_queries = (transform_points(transforms[component_ids], queries) for transforms in candidates)
    candidate_coverage = torch.stack([_compute_coverage(sampler, mapped) for mapped in mapped_queries], 1)  # [N, C]
    coverage = _compute_coverage(sampler, queries)
    selected = []
    is_valid = []
    copies_features = []
    for _ in range(config.max_transform_count):
        gains = segment_mean((candidate_coverage - coverage[:, None]).relu(), component_ids, component_count)
        best_gains, best = (gains * scores).max(1)
        is_valid.append(best_gains > config.min_gain)
        selected.append(candidates[best, torch.arange(component_count, device=best.device)])
        mapped = transform_points(selected[-1][component_ids], queries)
        feature_fractions = _measure_feature_fractions(sampler, mapped, component_ids, component_count)
        copies_features.append(is_rotational | (feature_fractions > config.min_feature_fraction))
        added_coverage = candidate_coverage.gather(1, best[component_ids, None])[:, 0] * is_valid[-1][component_ids]
        coverage = torch.maximum(coverage, added_coverage)
        if not is_valid[-1].any():
            break
    return RigidSymmetries(torch.stack(selected), torch.stack(is_valid), is_periodic, torch.stack(copies_features))


def _measure_feature_fractions(
    sampler: MultiViewSampler, points: SurfaceSamples, component_ids: Tensor, component_count: int
) -> Tensor:
    """[K] the fraction of each component's visible `points` that lie on non-repeatable detail other than labels."""
    unlabeled, repeatable = (
        segment_sum(sampler.sample_views(points, BlendLayer(exclusion=mask)).confidence, component_ids, component_count)
        for mask in (Exclusion.LABEL, Exclusion.NON_REPEATABLE)
    )
    return (unlabeled - repeatable) / unlabeled.clamp(min=1e-6)


class _SurfaceValidator:
    """Tests points against dense samples of the surface with the same material slot."""

    def __init__(self, surface: Surface, config: RigidSymmetryConfig) -> None:
        self.config = config
        self.slot_ids = surface.slot_ids
        self.samples, _ = sample_surface(surface, config.validation_sample_count)
        self.neighbor_grid = build_neighbor_grid(surface, self.samples, self.slot_ids[self.samples.triangle_indices])

    def is_on_surface(self, points: SurfaceSamples) -> Tensor:
        """[N] bool."""
        config = self.config
        neighbors, _ = self.neighbor_grid(
            points.positions,
            points.normals,
            self.slot_ids[points.triangle_indices],
            config.validation_neighbor_count,
            max_cell_radius=config.validation_cell_radius,
        )
        offsets = self.samples.positions[neighbors] - points.positions[:, None]
        distances = offsets.norm(dim=-1)
        neighbor_normals = self.samples.normals[neighbors]
        normals = points.normals[:, None]
        plane_distances = (offsets * (neighbor_normals + normals) / 2).sum(-1).abs()
        is_coplanar = plane_distances < config.plane_tolerance + config.plane_tolerance_slope * distances
        is_near = distances < config.max_neighbor_distance * self.neighbor_grid.spacing
        is_aligned = (neighbor_normals * normals).sum(-1) > config.min_normal_cosine
        return (is_coplanar & is_near & is_aligned).any(1)


def _screen_candidates(
    candidates: Tensor,
    queries: SurfaceSamples,
    component_ids: Tensor,
    validator: _SurfaceValidator,
    config: RigidSymmetryConfig,
) -> Tensor:
    """[C, K] bool: False where a few of the queries already show that a candidate does not fit a component."""
    candidate_count, component_count = candidates.shape[:2]
    indices = torch.arange(0, len(queries), config.screening_stride, device=candidates.device)
    ids = component_ids[indices]
    mapped = transform_points(candidates[:, ids].flatten(0, 1), queries[indices.repeat(candidate_count)])
    is_outlier = ~validator.is_on_surface(mapped).view(candidate_count, -1)
    excess_counts = segment_sum(is_outlier.T.float() - (1 - config.screening_inlier_ratio), ids, component_count)
    return (excess_counts <= config.screening_outlier_margin).T


def _score_color_agreement(
    candidates: Tensor, color_errors: Tensor, mean_deviations: Tensor, config: RigidSymmetryConfig
) -> tuple[Tensor, Tensor, Tensor]:
    """How well each candidate preserves each component's colors [K, C]; whether its pattern is periodic [K]; and
    whether that holds under a rotation [K], since a face too repeats under a reflection.

    color_errors: [K, C] how much more a point differs from its image than from the component's mean.
    mean_deviations: [K, 1] the latter difference.
    """
    min_errors = color_errors.amin(1, keepdim=True)
    is_repeating = color_errors < -config.periodic_margin - config.periodic_deviation_ratio * mean_deviations
    is_periodic = is_repeating.any(1, keepdim=True)
    # A reflection or a half turn overlaps the view too little to be tested, and an upright one preserves most patterns.
    linear = candidates[..., LINEAR].transpose(0, 1)
    is_involution = (linear - linear.mT).abs().amax((2, 3)) < config.involution_tolerance
    is_plausible = is_involution & (color_errors < config.max_color_error) & (linear[..., 2, 2] > config.upright_cosine)
    is_in_phase = color_errors < config.in_phase_ratio * min_errors
    periodic_agreement = torch.where(is_in_phase, config.max_agreement, is_plausible.float())
    agreement = (1 - color_errors / config.color_error_scale).clamp(0, config.max_agreement)
    is_rotational = (is_repeating & ~is_involution).any(1)
    return torch.where(is_periodic, periodic_agreement, agreement), is_periodic[:, 0], is_rotational


def _compute_coverage(sampler: MultiViewSampler, points: SurfaceSamples) -> Tensor:
    """[N] the confidence, halved for a point that is visible only at a grazing angle."""
    frontal_confidence = sampler.sample_views(points, BlendLayer(frontal_only=True)).confidence
    return (sampler.sample_views(points).confidence + frontal_confidence) / 2


def _generate_candidates(
    surface: Surface, component_statistics: ComponentStatistics, visible_weights: Tensor, config: RigidSymmetryConfig
) -> Tensor:
    """[C, K, 3, 4] in order of likelihood: symmetries of the object, maps to instances, symmetries of a component."""
    centers = component_statistics.center
    axes = component_statistics.axes
    largest = int(component_statistics.area.argmax())
    signs = sorted(itertools.product((-1, 1), repeat=3), key=sum, reverse=True)[1:]  # the last is the point inversion
    flips = torch.diag_embed(centers.new_tensor(signs))
    local_flips = axes.mT @ flips[:, None] @ axes

    angles = centers.new_tensor(config.rotation_degrees)[:, None] * math.pi / 180
    major, middle, minor = component_statistics.extents.T
    symmetry_axes = torch.where((major / middle > middle / minor)[:, None], axes[:, 0], axes[:, 2])
    local_rotations = axis_angle_to_matrix(angles[:, None] * symmetry_axes)
    vertical_rotations = axis_angle_to_matrix(angles * centers.new_tensor([0, 0, 1]))

    about_largest = torch.cat([local_flips[:-1, largest], local_rotations[:, largest], vertical_rotations])
    object_symmetries = torch.cat(
        [_make_transforms(flips[:-1], 0 * centers[largest]), _make_transforms(about_largest, centers[largest])]
    )
    return torch.cat(
        [
            object_symmetries[:, None].expand(-1, len(centers), -1, -1),
            _map_to_instances(surface, component_statistics, visible_weights),
            _make_transforms(torch.cat([local_flips, local_rotations[:2]]), centers),
        ]
    )


def _make_transforms(linear: Tensor, fixed_points: Tensor) -> Tensor:
    """[..., 3, 4] with the linear parts [..., 3, 3], about fixed_points [..., 3]."""
    return torch.cat([linear, fixed_points[..., None] - linear @ fixed_points[..., None]], -1)


def _map_to_instances(surface: Surface, component_statistics: ComponentStatistics, visible_weights: Tensor) -> Tensor:
    """[2, K, 3, 4] onto each component's most visible instance: a translation, and a Procrustes fit.

    The fit pairs the triangles of the two instances in order.
    """
    component_count = len(visible_weights)
    groups = component_statistics.instance_group
    centers = component_statistics.center
    ranking = (groups * (visible_weights.max() + 1) + visible_weights).argsort()
    targets = ranking[groups.bincount().cumsum(0) - 1][groups]

    order = surface.component_ids.argsort(stable=True)
    component_ids = surface.component_ids[order]
    triangle_counts = surface.component_ids.bincount()
    starts = triangle_counts.cumsum(0) - triangle_counts
    centroids = surface.positions[surface.triangles[order]].mean(1) - centers[component_ids]
    device = component_ids.device
    target_indices = torch.arange(len(component_ids), device=device) + (starts[targets] - starts)[component_ids]
    covariances = segment_sum(
        centroids[target_indices][:, :, None] * centroids[:, None], component_ids, component_count
    )
    u, _, vh = torch.linalg.svd(covariances.cpu())
    linear = torch.stack([torch.eye(3, device=device).expand(component_count, 3, 3), (u @ vh).to(device)])
    return torch.cat([linear, centers[targets, :, None] - linear @ centers[..., None]], -1)
