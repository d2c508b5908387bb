"""Transfers materials from an image to the surface that it does not match: each part takes its counterpart's."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from burnish.completion.exemplars import SOURCE_SAMPLE_COUNT, SourceSamples, estimate_texture_orientations
from burnish.completion.palette import Palette, extract_palette
from burnish.compute.segment_ops import broadcast_segment_mean, resample_systematic, segment_sum
from burnish.geometry.sampling import ComponentStatistics, SurfaceSamples, concatenate_samples, sample_surface
from burnish.geometry.surface import Surface
from burnish.geometry.surface_graph import build_surface_graph
from burnish.imaging import make_pixel_centers, sample_nearest
from burnish.models.networks import Networks
from burnish.reference.alignment.aligner import Aligner
from burnish.reference.foreground import Foreground
from burnish.reference.pose.estimation import Pose
from burnish.reference.pose.patch_matching import extract_clay_patches, match_patches
from burnish.shading.brdf import INVERSE_GOLDEN_RATIO


@dataclass(frozen=True)
class MaterialTransferConfig:
    """Lengths are in surface radii."""

    # The part of a projected image's surface that takes transferred materials.
    min_match_confidence: float = 0.3
    min_matched_fraction: float = 0.2  # of a component that is left to inpainting
    body_area_fraction: float = 0.4  # a larger component never is
    min_unmatched_fraction: float = 0.04  # less is left to inpainting

    # Correspondence.
    reference_sample_count: int = 4000
    min_source_weight: float = 0.02  # of a pixel with no valid detail, beside 1 for the others
    position_sigma: float = 0.12  # between a patch of the posed mesh and its match in the image
    label_balance_exponent: float = -0.3  # on a label's area, in its votes
    sequence_offset: float = 0.3  # of the low-discrepancy sequence that selects source pixels

    # Spreading the patches' votes over the surface.
    oversampling: int = 3  # samples that vote per source sample
    extent_offset: float = 0.01  # added before the logarithm
    log_extent_scale: float = 0.4
    position_scales: tuple[float, float, float] = (0.12, 0.12, 0.06)
    normal_scale: float = 1.2
    vote_sharpness: float = 2.5
    smoothing_iteration_count: int = 12
    smoothing_weight: float = 3  # of a neighbor on smooth surface, relative to a sample's own votes
    small_extent: float = 0.02  # the standard deviation along a component's longest axis
    small_balance_exponent: float = -0.8  # on a label's share of all votes
    min_label_fraction: float = 0.02  # added to that share
    welded_area_fraction: float = 0.12  # a larger component may have several materials
    patch_weight: float = 0.5  # of the smooth patch's mean votes on such a component


DEFAULT_CONFIG = MaterialTransferConfig()


def transfer_materials(
    networks: Networks,
    surface: Surface,
    component_statistics: ComponentStatistics,
    foreground: Foreground,
    pose: Pose,
    *,
    is_projected: bool,
    config: MaterialTransferConfig = DEFAULT_CONFIG,
) -> SourceSamples | None:
    """Sources all over the surface; or, if the image `is_projected`, on the parts that do not match it, if any."""
    points, _ = sample_surface(surface, config.oversampling * SOURCE_SAMPLE_COUNT)
    indices = torch.arange(0, len(points), config.oversampling, device=surface.device)
    if is_projected:
        indices = indices[_find_unmatched_points(surface, component_statistics, pose, points[indices], config)]
        if len(indices) < config.min_unmatched_fraction * SOURCE_SAMPLE_COUNT:
            return None

    palette = extract_palette(networks, foreground)
    exemplar = palette.exemplar
    pixel_coords = make_pixel_centers(palette.confidence.shape, surface.device).flatten(0, 1)
    pixel_coords = pixel_coords[resample_systematic(palette.confidence.flatten().sqrt(), config.reference_sample_count)]
    pixel_labels = sample_nearest(exemplar.material_labels, pixel_coords)
    patch_points, votes = _compute_patch_votes(surface, pose, pixel_coords / palette.scale_factor, pixel_labels, config)
    labels = _assign_labels(surface, component_statistics, patch_points, votes, points, config)[indices]

    source_coords = _select_source_pixels(palette, pixel_coords, labels, config)
    jacobians = estimate_texture_orientations(exemplar)[labels] * pose.rest_camera.scale * palette.scale_factor
    return SourceSamples(exemplar, points[indices], source_coords, jacobians, torch.ones_like(source_coords[:, 0]))


def _find_unmatched_points(
    surface: Surface,
    component_statistics: ComponentStatistics,
    pose: Pose,
    points: SurfaceSamples,
    config: MaterialTransferConfig,
) -> Tensor:
    """[N] bool. A separate part that matches in places is left to inpainting, which continues what was projected."""
    is_matched = pose.compute_confidence(points) > config.min_match_confidence
    component_ids = surface.component_ids[points.triangle_indices]
    matched_fractions = broadcast_segment_mean(is_matched[:, None].float(), component_ids)[:, 0]
    areas = component_statistics.area
    is_body = areas[component_ids] > config.body_area_fraction * areas.sum()
    return ~is_matched & (is_body | (matched_fractions < config.min_matched_fraction))


def _compute_patch_votes(
    surface: Surface, pose: Pose, pixel_coords: Tensor, pixel_labels: Tensor, config: MaterialTransferConfig
) -> tuple[SurfaceSamples, Tensor]:
    """M points of the clay renders from the image's side and from behind, and their votes [M, L] for each label.

    pixel_coords: [N, 2] samples of the foreground. pixel_labels: [N].
    """
    image = pose.image_patches
    nearest_patches = torch.cdist(pixel_coords, image.pixel_coords).argmin(1)
    histograms = segment_sum(one_hot(pixel_labels).float(), nearest_patches, len(image.pixel_coords))
    label_weights = (histograms.sum(0) + 1) ** config.label_balance_exponent
    histograms = normalize(histograms, p=1, dim=1) * label_weights

    camera = pose.camera
    back_camera = replace(camera, rotation=camera.rotation * camera.rotation.new_tensor([[-1], [1], [-1]]))
    back = extract_clay_patches(pose.surface, Aligner(pose.surface).shadow_maps, back_camera, int(image.coverage.sum()))
    votes = []
    for clay in (pose.clay, back):
        distances = torch.cdist(camera.project(clay.get_positions(pose.surface))[:, :2], image.pixel_coords)
        costs = (distances / (config.position_sigma * camera.scale)).square() / 2
        votes.append(normalize(match_patches(clay.patches, image, costs) @ histograms, p=1, dim=1, eps=1e-30))
    triangle_indices = torch.cat([pose.clay.triangle_indices, back.triangle_indices])
    positions, normals = surface.interpolate_points(
        triangle_indices, torch.cat([pose.clay.barycentrics, back.barycentrics])
    )
    return SurfaceSamples(triangle_indices, positions, normals), torch.cat(votes)


def _assign_labels(
    surface: Surface,
    component_statistics: ComponentStatistics,
    patch_points: SurfaceSamples,
    votes: Tensor,
    points: SurfaceSamples,
    config: MaterialTransferConfig,
) -> Tensor:
    """[N] a material label for each of `points`, from the votes [M, L] of `patch_points`."""

    def compute_features(samples: SurfaceSamples) -> Tensor:
        """Nearby components of one shape, such as slats or leaves, have the same material."""
        extents = component_statistics.extents[surface.component_ids[samples.triangle_indices]]
        log_extents = (extents + config.extent_offset).log() / config.log_extent_scale
        positions = samples.positions / log_extents.new_tensor(config.position_scales)
        return torch.cat([log_extents, positions, samples.normals / config.normal_scale], 1)

    # A patch also votes at its mirror image, where the surface has one.
    spacing = float(surface.areas.sum() / len(points)) ** 0.5
    mirrored = patch_points.positions * votes.new_tensor([-1, 1, 1])
    mirror_distances, mirror_indices = torch.cdist(mirrored, points.positions).min(1)
    has_mirror = mirror_distances < spacing
    patch_points = concatenate_samples([patch_points, points[mirror_indices[has_mirror]]])
    votes = torch.cat([votes, votes[has_mirror]])
    features = compute_features(points)
    distances = torch.cdist(features, compute_features(patch_points))
    votes = own_votes = (-distances).mul(config.vote_sharpness).softmax(1) @ votes

    # Smoothing stops at creases, so the borders between materials settle there.
    graph = build_surface_graph(points.positions, points.normals, spacing)
    component_ids = surface.component_ids[points.triangle_indices]
    weights = config.smoothing_weight * graph.smoothness * (component_ids[graph.neighbors] == component_ids[:, None])
    for _ in range(config.smoothing_iteration_count):
        votes = normalize(own_votes + (weights[..., None] * votes[graph.neighbors]).sum(1), p=1, dim=1)

    # A component far smaller than a patch mostly gets the votes of its surroundings. Those of all components of its
    # shape are pooled, and the label that is more frequent among them than elsewhere wins.
    is_small = component_statistics.extents[component_ids, 0] < config.small_extent
    shapes = features[is_small, :3]
    pooled = (-torch.cdist(shapes, shapes).square()).softmax(1) @ votes[is_small]
    votes[is_small] = pooled * (votes.mean(0) + config.min_label_fraction) ** config.small_balance_exponent

    # A component has one material, unless it is so large that it must be several parts welded together.
    areas = component_statistics.area
    is_welded = (areas[component_ids] > config.welded_area_fraction * areas.sum())[:, None]
    patch_votes = broadcast_segment_mean(votes, surface.patch_ids[points.triangle_indices])
    instance_votes = broadcast_segment_mean(votes, component_statistics.instance_group[component_ids])
    return torch.where(is_welded, votes + config.patch_weight * patch_votes, instance_votes).argmax(1)


def _select_source_pixels(
    palette: Palette, pixel_coords: Tensor, labels: Tensor, config: MaterialTransferConfig
) -> Tensor:
    """[N, 2] for each of `labels` [N], one of the `pixel_coords` [M, 2] with that label.

    Any typical pixel of the label is a valid source; the single best match would bring its shading with it.
    """
    exemplar = palette.exemplar
    weights = (sample_nearest(exemplar.region_labels, pixel_coords) >= 0) + config.min_source_weight
    cumulative = ((sample_nearest(exemplar.material_labels, pixel_coords) == labels[:, None]) * weights).cumsum(1)
    point_indices = torch.arange(len(labels), device=labels.device)[:, None]
    uniform = (point_indices * INVERSE_GOLDEN_RATIO + config.sequence_offset) % 1
    source_indices = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
    return pixel_coords[source_indices[:, 0].clamp(max=len(pixel_coords) - 1)]
