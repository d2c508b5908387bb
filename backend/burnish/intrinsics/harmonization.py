"""Makes several views consistent. Each is lit, exposed and predicted independently, so one material varies."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.compute.segment_ops import segment_sum
from burnish.imaging import apply_smoothstep, inpaint_push_pull, resize_image, to_log_chromaticity
from burnish.intrinsics.material_view import BASE_COLOR, HEIGHT, METALLIC_ROUGHNESS, PBR_CHANNELS, MaterialView

LOG_SRGB_OFFSET = 0.05  # keeps the logarithm of black finite


@dataclass(frozen=True)
class HarmonizationConfig:
    chromaticity_scale: float = 0.3  # log sRGB; regions further apart than this are different materials
    intensity_scale: float = 0.55  # log sRGB
    min_overlap: float = 0.05  # added to the overlap of two regions' instance groups
    metallic_range: tuple[float, float] = (0.4, 0.7)  # smoothstep edges that make metallic binary again


DEFAULT_CONFIG = HarmonizationConfig()


def harmonize_views(
    views: list[MaterialView], instance_groups: Tensor, config: HarmonizationConfig = DEFAULT_CONFIG
) -> list[MaterialView]:
    """Shift each region to the mean of the similar regions of all views.

    instance_groups: [T] for each triangle, equal on copies of a component.
    """
    if len(views) < 2:
        return views
    view_means = []
    view_histograms = []
    for view in views:
        weights = view.regions * (view.confidence[:, None] + 1e-6)
        materials = view.gbuffer.gather_pixels(resize_image(view.maps[..., PBR_CHANNELS], *view.gbuffer.mask.shape))
        view_means.append(normalize(weights, p=1, dim=0).T @ materials)
        pixel_groups = instance_groups[view.gbuffer.triangle_indices]
        view_histograms.append(segment_sum(weights, pixel_groups, int(instance_groups.max()) + 1).T / weights.sum())
    means = torch.cat(view_means)  # [R, 5] for the regions of all views
    histograms = torch.cat(view_histograms)  # [R, G] each region's area in each instance group
    region_counts = [len(view_mean) for view_mean in view_means]
    view_ids = torch.arange(len(views), device=means.device).repeat_interleave(
        instance_groups.new_tensor(region_counts)
    )

    log_color = (means[:, BASE_COLOR] + LOG_SRGB_OFFSET).log()
    chromaticity = to_log_chromaticity(log_color) / config.chromaticity_scale
    features = torch.cat([chromaticity, log_color.mean(1, keepdim=True) / config.intensity_scale], 1)
    similarity = (-torch.cdist(features, features).square()).exp()
    sqrt_histograms = normalize(histograms, p=1, dim=1).sqrt()
    overlap = sqrt_histograms @ sqrt_histograms.T  # Bhattacharyya coefficients
    affinity = similarity * (overlap + config.min_overlap) * histograms.sum(1)

    # The shift is a difference of two affinity-weighted means, so it preserves the differences within a view.
    values = torch.cat([log_color, means[:, METALLIC_ROUGHNESS]], 1)
    same_view_means = normalize(affinity * (view_ids[:, None] == view_ids), p=1, dim=1) @ values
    shifts = (normalize(affinity, p=1, dim=1) @ values - same_view_means).split(region_counts)
    return [_apply_shifts(view, view_shifts, config) for view, view_shifts in zip(views, shifts, strict=True)]


def _apply_shifts(view: MaterialView, shifts: Tensor, config: HarmonizationConfig) -> MaterialView:
    """shifts: [R, 5] of log sRGB, metallic and roughness."""
    shift_map = inpaint_push_pull(view.gbuffer.scatter_to_image(view.regions @ shifts), view.gbuffer.mask.float())
    shift_map = resize_image(shift_map, *view.maps.shape[:2])
    color = (view.maps[..., BASE_COLOR] + LOG_SRGB_OFFSET) * shift_map[..., BASE_COLOR].exp() - LOG_SRGB_OFFSET
    metallic, roughness = (view.maps[..., METALLIC_ROUGHNESS] + shift_map[..., METALLIC_ROUGHNESS]).split(1, -1)
    shifted = torch.cat([color, apply_smoothstep(metallic, *config.metallic_range), roughness], -1).clamp(0, 1)
    return replace(view, maps=torch.cat([shifted, view.maps[..., HEIGHT:]], -1))
