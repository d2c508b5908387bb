"""The map from each point of a figure to its counterpart on the other side, in any pose."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from burnish.completion.mirror_planes import (
    MirrorPlane,
    SampleMatcher,
    find_mirror_planes,
    make_reflections,
    score_errors,
    transform_points,
)
from burnish.completion.mirror_registration import DeformationGraph, register_reflection
from burnish.compute.kernel import Kernel, f32, split_into_chunks, u32
from burnish.compute.segment_ops import segment_sum
from burnish.compute.vector_math import (
    ONE,
    ZERO,
    add_scaled,
    cross_product,
    dot_product,
    load_vector,
    store_vector,
    transform_vector,
)
from burnish.geometry.sampling import SurfaceSamples, build_neighbor_grid, sample_surface
from burnish.geometry.surface import Surface
from burnish.imaging import apply_smoothstep
from burnish.intrinsics.material_view import BASE_COLOR
from burnish.intrinsics.view_sampler import (
    COUNTERPART_COLUMN_COUNT,
    COUNTERPART_NORMAL,
    COUNTERPART_OPACITY,
    TRANSLATION,
    MultiViewSampler,
    pack_transforms,
)

CHUNK_SIZE = 512
OPACITY = 12  # column in a row of `MirrorMap.vertex_rows`, after the packed transform
MIN_CORNER_WEIGHT = f32(1e-20)  # for a triangle with no area


@dataclass(frozen=True)
class MirrorMapConfig:
    """Lengths are in surface radii. Scores are those of `MirrorPlane`."""

    sample_count: int = 12_000

    # Choosing between the best plane and its rival, the best at about a right angle to it.
    max_rival_cosine: float = 0.75
    min_loose_score: float = 0.3
    exact_loose_score: float = 0.975  # above it, a plane needs no registration
    ambiguous_score_ratio: float = 0.65  # of the loose scores; above it, both planes are registered
    ambiguous_loose_score: float = 0.6  # and below it, since a curved body has no plane that fits well
    min_upright_ratio: float = 0.9  # of an upright figure's height to its width
    max_depth_ratio: float = 0.75  # of its depth to its width
    min_elongation: float = 1.8  # of an animal's length to its width and its height
    front_to_back_prior: float = 0.75  # for a plane between an upright figure's front and back, or a head and a tail
    unique_score_ratio: float = 0.85  # of the tight scores; below it, the best plane is the only true mirror

    # Reliability.
    max_error: float = 0.015
    max_round_trip_error: float = 0.04
    max_strain: float = 0.3  # mean relative change in the distances to a point's neighbors
    smoothing_iteration_count: int = 2
    reliability_range: tuple[float, float] = (0.55, 0.85)  # smoothstep edges on the local fraction of valid points
    min_reliable_fraction: float = 0.5  # of the surface
    min_unique_reliable_fraction: float = 0.75  # for the only true mirror

    # Where a point and its counterpart are both visible, their colors must agree.
    color_iteration_count: int = 6
    color_prior_weight: float = 0.05  # of zero error, relative to full confidence
    color_error_range: tuple[float, float] = (0.15, 0.25)  # smoothstep edges on the mean absolute sRGB difference

    depth_margin_quantile: float = 0.9  # of the errors below max_error
    vertex_neighbor_count: int = 4


DEFAULT_CONFIG = MirrorMapConfig()


@dataclass(frozen=True)
class MirrorMap:
    surface: Surface
    vertex_rows: Tensor  # [V, 13] a packed transform and an opacity, interpolated across triangles
    is_unique: bool  # no other mirror fits as well, so this one pairs eyes and ears
    depth_margin: float  # surface radii by which most counterparts may miss the surface

    def __call__(self, points: SurfaceSamples) -> Tensor:
        """The counterparts [N, COUNTERPART_COLUMN_COUNT] of `points`."""
        counterparts = points.positions.new_empty(len(points), COUNTERPART_COLUMN_COUNT)
        map_to_counterparts(
            *split_into_chunks(counterparts, CHUNK_SIZE),
            points.triangle_indices,
            points.positions,
            points.normals,
            self.surface.triangles,
            self.surface.positions,
            self.vertex_rows,
            counterparts,
        )
        return counterparts


class _Fit(NamedTuple):
    transforms: Tensor  # [N, 3, 4] for the points of the graph
    errors: Tensor  # [N]
    keeps_slot: Tensor  # [N] bool: a point and its counterpart have the same material slot
    score: float
    prior: float


def find_mirror_map(
    surface: Surface, sampler: MultiViewSampler, config: MirrorMapConfig = DEFAULT_CONFIG
) -> MirrorMap | None:
    """None if no mirror fits enough of the surface."""
    samples = _move_samples(sample_surface(surface, config.sample_count)[0], torch.device("cpu"))
    spacing = float(surface.areas.sum() / len(samples)) ** 0.5
    matcher = SampleMatcher(samples.positions, samples.normals, spacing)
    planes = find_mirror_planes(matcher)
    if not planes or planes[0].loose_score < config.min_loose_score:
        return None
    graph = DeformationGraph(samples, spacing)
    slot_ids = surface.slot_ids.cpu()

    def fit_plane(plane: MirrorPlane, is_rigid: bool) -> _Fit:
        if is_rigid or plane.loose_score > config.exact_loose_score:
            transforms = make_reflections(plane.coefficients).expand(len(graph.points), 3, 4)
        else:
            transforms = register_reflection(graph, matcher, plane.coefficients)
        mapped = transform_points(transforms, graph.points)
        matches = matcher(mapped.positions, mapped.normals)
        keeps_slot = slot_ids[samples.triangle_indices[matches.indices]] == slot_ids[mapped.triangle_indices]
        score = float(score_errors(matches.errors, matcher.config.tight_scale).mean())
        return _Fit(transforms, matches.errors, keeps_slot, score, _get_plane_prior(samples.positions, plane, config))

    best = planes[0]
    rivals = [
        plane for plane in planes if abs(plane.coefficients[:3] @ best.coefficients[:3]) < config.max_rival_cosine
    ]
    fits = [fit_plane(best, False)]
    for rival in rivals[:1]:
        prior_ratio = _get_plane_prior(samples.positions, rival, config) / fits[0].prior
        is_weaker = prior_ratio * rival.loose_score < config.ambiguous_score_ratio * best.loose_score
        fits.append(fit_plane(rival, is_weaker and best.loose_score > config.ambiguous_loose_score))
    fit, *others = sorted(fits, key=lambda fit: -fit.prior * fit.score)
    other_scores = [*(other.score for other in others), *(plane.tight_score for plane in planes[1:])]
    is_unique = max(other_scores, default=0) < config.unique_score_ratio * fit.prior * fit.score

    mapped = transform_points(fit.transforms, graph.points)
    mapped = SurfaceSamples(mapped.triangle_indices, mapped.positions, normalize(mapped.normals, dim=1))
    opacities = _estimate_reliability(graph, fit, mapped, config)
    if opacities.mean() < config.min_reliable_fraction:
        return None
    is_unique &= float(opacities.mean()) > config.min_unique_reliable_fraction
    opacities *= _estimate_color_agreement(graph, mapped, sampler, surface.device, config)
    rows = torch.column_stack([pack_transforms(fit.transforms), opacities]).to(surface.device)
    points = _move_samples(graph.points, surface.device)
    depth_margin = float(fit.errors[fit.errors < config.max_error].quantile(config.depth_margin_quantile))
    return MirrorMap(surface, _interpolate_at_vertices(surface, points, rows, config), is_unique, depth_margin)


def _move_samples(samples: SurfaceSamples, device: torch.device) -> SurfaceSamples:
    return SurfaceSamples(samples.triangle_indices.to(device), samples.positions.to(device), samples.normals.to(device))


def _get_plane_prior(positions: Tensor, plane: MirrorPlane, config: MirrorMapConfig) -> float:
    """An animal is thinnest from side to side, but an upright figure from front to back."""
    normal = plane.coefficients[:3]
    up = torch.eye(3)[2]
    axes = torch.stack([normal, normalize(torch.linalg.cross(normal, up), dim=0), up])
    depth, width, height = (positions @ axes.T).std(0).tolist()
    is_front_to_back = height > config.min_upright_ratio * width and depth < config.max_depth_ratio * width
    # A long prop that fits such a plane well, such as a bench, is exempt.
    is_long = depth > config.min_elongation * max(width, height)
    is_head_to_tail = is_long and plane.loose_score < config.ambiguous_loose_score
    return config.front_to_back_prior if is_front_to_back or is_head_to_tail else 1


def _estimate_reliability(
    graph: DeformationGraph, fit: _Fit, mapped: SurfaceSamples, config: MirrorMapConfig
) -> Tensor:
    """[N] 1 where the map lands on the surface, is its own inverse, and preserves lengths."""
    positions = graph.points.positions
    returned = transform_points(fit.transforms[graph.find_nearest_points(mapped)], mapped)
    lengths, mapped_lengths = (
        (values[graph.neighbors] - values[:, None]).norm(dim=-1) for values in (positions, mapped.positions)
    )
    is_valid = fit.keeps_slot & (fit.errors < config.max_error)
    is_valid &= (returned.positions - positions).norm(dim=1) < config.max_round_trip_error
    is_valid &= (mapped_lengths - lengths).abs().sum(1) <= config.max_strain * lengths.sum(1)
    valid_fractions = graph.smooth_point_values(is_valid.float(), config.smoothing_iteration_count)
    return apply_smoothstep(valid_fractions, *config.reliability_range)


def _estimate_color_agreement(
    graph: DeformationGraph,
    mapped: SurfaceSamples,
    sampler: MultiViewSampler,
    device: torch.device,
    config: MirrorMapConfig,
) -> Tensor:
    """[N] 0 around the points whose counterparts visibly have another color, else 1."""
    direct, mirrored = (sampler.sample_views(_move_samples(points, device)) for points in (graph.points, mapped))
    weights = direct.confidence * mirrored.confidence
    errors = (direct.materials - mirrored.materials)[:, BASE_COLOR].abs().mean(1)
    sums = graph.smooth_point_values(torch.stack([errors * weights, weights], 1).cpu(), config.color_iteration_count)
    return 1 - apply_smoothstep(sums[:, 0] / (sums[:, 1] + config.color_prior_weight), *config.color_error_range)


def _interpolate_at_vertices(surface: Surface, points: SurfaceSamples, rows: Tensor, config: MirrorMapConfig) -> Tensor:
    """[V, C] from the `rows` [N, C] of the nearest `points`."""
    corner_normals = (surface.face_normals * surface.areas[:, None]).repeat_interleave(3, 0)
    normals = normalize(segment_sum(corner_normals, surface.triangles.flatten(), len(surface.positions)), dim=1)
    grid = build_neighbor_grid(surface, points, 0 * points.triangle_indices)
    groups = surface.triangles.new_zeros(len(normals))
    indices, squared_distances = grid(surface.positions, normals, groups, config.vertex_neighbor_count)
    weights = normalize(1 / (1 + squared_distances).square(), p=1, dim=1, eps=1e-30)
    return embedding_bag(indices, rows, mode="sum", per_sample_weights=weights)


@Kernel
def map_to_counterparts(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    triangle_indices: np.ndarray,  # [N]
    positions: np.ndarray,  # [N, 3]
    normals: np.ndarray,  # [N, 3]
    triangles: np.ndarray,  # [T, 3]
    vertices: np.ndarray,  # [V, 3]
    vertex_rows: np.ndarray,  # [V, 13]
    counterparts: np.ndarray,  # [N, COUNTERPART_COLUMN_COUNT] output
) -> None:
    for chunk_start in range(thread_index * chunk_size, positions.shape[0], thread_count * chunk_size):
        for point in range(u32(chunk_start), u32(min(chunk_start + chunk_size, positions.shape[0]))):
            triangle = u32(triangle_indices[point])
            position = load_vector(positions, point, 0)
            normal = load_vector(normals, point, 0)
            position_sum = normal_sum = (ZERO, ZERO, ZERO)
            opacity_sum = weight_sum = ZERO
            for corner in range(3):
                # A corner's barycentric weight is the area of the triangle between the point and the opposite edge.
                start = add_scaled(load_vector(vertices, u32(triangles[triangle, (corner + 1) % 3]), 0), position, -ONE)
                end = add_scaled(load_vector(vertices, u32(triangles[triangle, (corner + 2) % 3]), 0), position, -ONE)
                area_vector = cross_product(start, end)
                weight = dot_product(area_vector, area_vector) ** f32(0.5) + MIN_CORNER_WEIGHT
                vertex = u32(triangles[triangle, corner])
                position_sum = add_scaled(position_sum, transform_vector(vertex_rows, vertex, position), weight)
                position_sum = add_scaled(position_sum, load_vector(vertex_rows, vertex, TRANSLATION), weight)
                normal_sum = add_scaled(normal_sum, transform_vector(vertex_rows, vertex, normal), weight)
                opacity_sum = opacity_sum + weight * vertex_rows[vertex, OPACITY]
                weight_sum = weight_sum + weight
            scale = ONE / weight_sum
            store_vector(counterparts, point, 0, add_scaled((ZERO, ZERO, ZERO), position_sum, scale))
            store_vector(counterparts, point, COUNTERPART_NORMAL, add_scaled((ZERO, ZERO, ZERO), normal_sum, scale))
            counterparts[point, COUNTERPART_OPACITY] = opacity_sum * scale
