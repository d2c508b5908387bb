"""Groups the regions of an image into materials, for an object whose shape, and so whose shading, is unknown.

Shadows and highlights keep the hue and fade in gradually. A change of material is a sharp edge or another hue.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from burnish.compute.segment_ops import (
    broadcast_segment_mean,
    compute_distance_scores,
    find_cluster_centers,
    relabel_consecutive,
    segment_mean,
    segment_sum,
)
from burnish.geometry.gbuffer import GBuffer
from burnish.imaging import blur_weighted, compute_luminance, to_log_chromaticity


@dataclass(frozen=True)
class MaterialSegmentationConfig:
    """Colors are compared as the logarithm of linear color, and lengths are in pixels."""

    log_offset: float = 0.06  # of the mean luminance
    blur_sigma: float = 1
    min_confidence: float = 0.3
    min_region_confidence: float = 0.7  # other pixels join the region of the nearest color

    # Pixels of another hue than their region, such as leaves on armor, become regions of their own.
    min_outlier_distance: float = 0.4  # from the segment between gray and the region's chromaticity
    min_outlier_fraction: float = 0.006  # of the object, for one such region
    max_outlier_region_count: int = 4

    # Regions of one color merge wherever they are.
    max_equal_chromaticity: float = 0.25
    max_equal_intensity: float = 0.6

    # Adjacent regions of one hue merge if their boundary is gradual.
    step: int = 4  # between the two sides of a boundary
    min_boundary_fraction: float = 0.18  # of the shorter of two regions' perimeters, for them to be adjacent
    max_hue_distance: float = 0.3
    max_sharpness: float = 0.5  # the fraction of the regions' difference that lies at their boundary
    max_step: float = 0.8  # the difference at the boundary, unless one region is as thin as a highlight
    max_highlight_width: float = 8  # the smaller region's area over the length of the boundary
    max_pattern_width: float = 5  # the same for both regions' area; finer mixtures are one material


DEFAULT_CONFIG = MaterialSegmentationConfig()


def segment_materials(
    gbuffer: GBuffer,
    color: Tensor,
    confidence: Tensor,
    regions: Tensor,
    config: MaterialSegmentationConfig = DEFAULT_CONFIG,
) -> tuple[Tensor, Tensor]:
    """Consecutive region ids [P], and the consecutive material label [R] of each region.

    color: [P, 3] linear. regions: [P, R'] soft membership, from `segment_regions`.
    """
    weights = confidence + 1e-4
    color = color / (weights @ compute_luminance(color) / weights.sum()).clamp(min=1e-4)
    confidence_image = gbuffer.scatter_to_image(confidence)
    log_image = gbuffer.scatter_to_image((color + config.log_offset).log())
    log_image = blur_weighted(log_image, confidence_image, config.blur_sigma)
    log_color = gbuffer.gather_pixels(log_image)
    region_ids = relabel_consecutive(_split_hue_outliers(log_color, weights, regions.argmax(1), config))
    # `segment_regions` gives a pixel at the outline the mean of its smooth patch, which here is the whole object.
    means = segment_mean(log_color, region_ids, int(region_ids.max()) + 1, weights)
    nearest_ids = compute_distance_scores(log_color, means).argmin(1)
    region_ids = relabel_consecutive(region_ids.where(confidence > config.min_region_confidence, nearest_ids))
    region_count = int(region_ids.max()) + 1
    boundaries = _measure_boundaries(gbuffer.scatter_to_image(region_ids), log_image, confidence_image, config)
    values = torch.cat([color, log_color, torch.ones_like(color[:, :1])], 1) * weights[:, None]
    sums = segment_sum(values, region_ids, region_count)

    # Costs are recomputed after each merge, so a shadow that has joined a material cannot link it to another.
    labels = torch.arange(region_count, device=color.device)
    while True:
        membership = one_hot(labels).T.float()  # [L, R]
        costs = _compute_merge_costs(membership @ sums, membership @ boundaries @ membership.T, config)
        if not costs.min() < 1:
            return region_ids, labels
        first, second = divmod(int(costs.argmin()), len(costs))
        labels = relabel_consecutive(labels.masked_fill(labels == second, first))


def _compute_hue_distances(chromaticity: Tensor, reference: Tensor) -> Tensor:
    """[...] from `chromaticity` [..., 3] to the segment between gray and `reference` [..., 3]."""
    ratios = ((chromaticity * reference).sum(-1) / reference.square().sum(-1).clamp(min=1e-6)).clamp(0, 1)
    return (chromaticity - ratios[..., None] * reference).norm(dim=-1)


def _split_hue_outliers(
    log_color: Tensor, weights: Tensor, region_ids: Tensor, config: MaterialSegmentationConfig
) -> Tensor:
    """`region_ids` [P], with new ids for the clusters of pixels whose hue differs from their region's."""
    chromaticity = to_log_chromaticity(log_color)
    means = broadcast_segment_mean(chromaticity, region_ids, weights)
    distances = _compute_hue_distances(chromaticity, means)
    indices = ((distances > config.min_outlier_distance) & (weights > config.min_confidence)).nonzero()[:, 0]
    min_count = config.min_outlier_fraction * weights.sum()
    if len(indices) <= min_count:
        return region_ids
    hues = torch.nn.functional.normalize(chromaticity[indices], dim=1)
    centers = find_cluster_centers(hues, weights[indices], config.max_outlier_region_count, config.max_hue_distance)
    cluster_ids = compute_distance_scores(hues, centers).argmin(1)
    is_large = cluster_ids.bincount()[cluster_ids] > min_count
    return region_ids.index_copy(0, indices[is_large], cluster_ids[is_large] + region_ids.max() + 1)


def _measure_boundaries(
    region_ids: Tensor, log_color: Tensor, confidence: Tensor, config: MaterialSegmentationConfig
) -> Tensor:
    """[2, R, R] from images: the length of the boundary between each two regions, and the sum of its color steps."""
    region_count = int(region_ids.max()) + 1
    sums = log_color.new_zeros(region_count**2, 2)
    for axis in (0, 1):
        next_ids, next_colors, next_confidence = (
            image.roll(config.step, axis) for image in (region_ids, log_color, confidence)
        )
        is_boundary = (region_ids != next_ids) & (torch.minimum(confidence, next_confidence) > config.min_confidence)
        steps = (next_colors - log_color)[is_boundary].norm(dim=1)
        terms = torch.stack([torch.ones_like(steps), steps], 1) / config.step
        sums.index_add_(0, (region_ids * region_count + next_ids)[is_boundary], terms)
    sums = sums.T.view(2, region_count, region_count)
    return sums + sums.mT


def _compute_merge_costs(sums: Tensor, boundaries: Tensor, config: MaterialSegmentationConfig) -> Tensor:
    """[L, L] below 1 for materials to merge. sums: [L, 7] of color, log color and area. boundaries: [2, L, L]."""
    areas = sums[:, -1]
    colors, log_colors = (sums[:, :-1] / areas[:, None]).chunk(2, 1)
    chromaticity = to_log_chromaticity((colors + config.log_offset).log())
    intensity = log_colors.mean(1)
    equality_costs = torch.maximum(
        torch.cdist(chromaticity, chromaticity) / config.max_equal_chromaticity,
        (intensity[:, None] - intensity).abs() / config.max_equal_intensity,
    )

    lengths = boundaries[0].clamp(min=1e-6)
    steps = boundaries[1] / lengths
    perimeters = torch.minimum(lengths.sum(1) - lengths.diagonal(), 4 * areas.sqrt())  # at most that of a square
    is_adjacent = boundaries[0] > config.min_boundary_fraction * torch.minimum(perimeters[:, None], perimeters)
    highlight_costs = torch.minimum(areas[:, None], areas) / lengths / config.max_highlight_width
    edge_costs = torch.maximum(
        steps / torch.cdist(log_colors, log_colors).clamp(min=1e-6) / config.max_sharpness,
        torch.minimum(steps / config.max_step, highlight_costs),
    )
    pattern_costs = (areas[:, None] + areas) / lengths / config.max_pattern_width
    hue_distances = _compute_hue_distances(chromaticity[:, None], chromaticity[None])
    hue_costs = torch.minimum(hue_distances, hue_distances.T) / config.max_hue_distance
    shading_costs = torch.maximum(torch.minimum(edge_costs, pattern_costs), hue_costs)
    return torch.minimum(equality_costs, shading_costs.masked_fill(~is_adjacent, torch.inf)).fill_diagonal_(torch.inf)
