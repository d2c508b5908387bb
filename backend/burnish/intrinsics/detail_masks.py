"""Classifies image detail: outliers, text and what belongs to it, and mosaics."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.compute.segment_ops import broadcast_segment_mean, segment_mean
from burnish.geometry.gbuffer import GBuffer
from burnish.imaging import apply_smoothstep, blur_image, blur_within_groups, dilate_image, make_pixel_centers
from burnish.intrinsics.material_view import BASE_COLOR, ROUGHNESS
from burnish.intrinsics.unique_features import detect_unique_features
from burnish.reference.masks import label_components


@dataclass(frozen=True)
class DetailMaskConfig:
    """Sigmas and radii are in pixels; residuals and chroma are in sRGB."""

    # Outliers.
    magnitude_sigma: float = 2.5
    magnitude_offset: float = 0.002  # added before the logarithm
    outlier_ratio: float = 2.4  # to the label's geometric mean magnitude
    outlier_margin: float = 0.006

    # Text.
    text_sigma: float = 3
    text_threshold: float = 0.3  # on the blurred probability
    text_radius: int = 12
    feather_sigma: float = 5
    feather_range: tuple[float, float] = (0.1, 0.7)  # smoothstep edges

    # Non-repeatable detail.
    base_sigma: float = 12
    min_confidence: float = 0.3
    min_text_fraction: float = 0.03  # of a smooth patch whose outliers may belong to a label
    label_radius: int = 6  # joins outliers to the text
    max_curved_normal_length: float = 0.95  # of a curved patch's mean normal
    pattern_residual: float = 0.05
    min_pattern_fraction: float = 0.12  # of a patterned patch's pixels above pattern_residual
    max_highlight_roughness: float = 0.4
    min_highlight_residual: float = 0.02
    highlight_radius: int = 3
    non_repeatable_radius: int = 2

    # Mosaics.
    dominant_chroma_sigma: float = 24
    mosaic_sigma: float = 40
    mosaic_range: tuple[float, float] = (0.022, 0.036)  # smoothstep edges on the chroma outside the dominant hue


DEFAULT_CONFIG = DetailMaskConfig()


def detect_outlier_detail(
    gbuffer: GBuffer, residuals: Tensor, labels: Tensor, weights: Tensor, config: DetailMaskConfig = DEFAULT_CONFIG
) -> Tensor:
    """[H, W] 1 where the sRGB residuals [P, 3] from a base color are far above the mean for their labels [P]."""
    magnitude = gbuffer.scatter_to_image(residuals.abs().mean(1, keepdim=True))
    magnitude = gbuffer.gather_pixels(blur_image(magnitude, config.magnitude_sigma))
    log_means = segment_mean((magnitude + config.magnitude_offset).log(), labels, int(labels.max()) + 1, weights)
    threshold = config.outlier_ratio * log_means.exp()[labels] + config.outlier_margin
    return gbuffer.scatter_to_image((magnitude > threshold)[:, 0].float())


def compute_text_mask(gbuffer: GBuffer, text_logits: Tensor, config: DetailMaskConfig = DEFAULT_CONFIG) -> Tensor:
    """[P] 1 on and around text. text_logits: [P]."""
    probability = blur_image(gbuffer.scatter_to_image(text_logits.sigmoid()[:, None]), config.text_sigma)[..., 0]
    return _feather_mask(gbuffer, probability > config.text_threshold, config.text_radius, config)


def compute_non_repeatable_masks(
    gbuffer: GBuffer,
    text_mask: Tensor,
    materials: Tensor,
    patch_ids: Tensor,
    confidence: Tensor,
    config: DetailMaskConfig = DEFAULT_CONFIG,
) -> tuple[Tensor, Tensor]:
    """The `non_repeatable_mask` [P] and the `label_mask` [P] of a `MaterialView`.

    A label is text_mask [P] and the outliers connected to it, such as a frame. The first mask adds unique features,
    and highlights on plain, curved, glossy patches.
    """
    pixel_coords = gbuffer.gather_pixels(make_pixel_centers(gbuffer.mask.shape, confidence.device))
    weights = confidence * (1.001 - text_mask)
    color = materials[:, BASE_COLOR]
    residuals = color - blur_within_groups(color, patch_ids, pixel_coords, weights, config.base_sigma)
    outliers = gbuffer.gather_pixels(detect_outlier_detail(gbuffer, residuals, patch_ids, weights, config))
    outliers = outliers * (confidence > config.min_confidence)

    patch_has_text = broadcast_segment_mean(text_mask[:, None], patch_ids)[:, 0] > config.min_text_fraction
    is_text = gbuffer.scatter_to_image(text_mask) > 0.5
    is_near_outlier = dilate_image(gbuffer.scatter_to_image(outliers * patch_has_text), config.label_radius) > 0
    components = label_components(is_text | is_near_outlier)
    is_label = torch.isin(components, components[is_text].unique())

    is_curved = broadcast_segment_mean(gbuffer.normals, patch_ids).norm(dim=1) < config.max_curved_normal_length
    has_detail = (residuals.abs().mean(1, keepdim=True) > config.pattern_residual).float()
    detail_fraction = broadcast_segment_mean(has_detail, patch_ids, confidence * ~gbuffer.gather_pixels(is_label))
    is_patterned = detail_fraction[:, 0] > config.min_pattern_fraction
    is_glossy = materials[:, ROUGHNESS] < config.max_highlight_roughness
    is_bright = residuals.mean(1) > config.min_highlight_residual
    highlights = outliers * (is_curved & ~is_patterned & is_glossy & is_bright)
    is_highlight = dilate_image(gbuffer.scatter_to_image(highlights), config.highlight_radius) > 0

    is_unique = detect_unique_features(gbuffer, color)
    mask = _feather_mask(gbuffer, is_label | is_highlight | is_unique, config.non_repeatable_radius, config)
    label_mask = _feather_mask(gbuffer, is_label, config.non_repeatable_radius, config)
    return torch.maximum(text_mask, mask), torch.maximum(text_mask, label_mask)


def detect_mosaic(
    pixel_coords: Tensor, srgb: Tensor, patch_ids: Tensor, confidence: Tensor, config: DetailMaskConfig = DEFAULT_CONFIG
) -> Tensor:
    """[P] 1 among small areas of several hues. A metal tints all its reflections equally, so these are dielectric."""
    chroma = srgb - srgb.mean(1, keepdim=True)
    mean_chroma = blur_within_groups(chroma, patch_ids, pixel_coords, confidence, config.dominant_chroma_sigma)
    dominant_hue = torch.nn.functional.normalize(mean_chroma, dim=1)
    residual = (chroma - dominant_hue * (chroma * dominant_hue).sum(1, keepdim=True).relu()).norm(dim=1, keepdim=True)
    mean_residual = blur_within_groups(residual, patch_ids, pixel_coords, confidence, config.mosaic_sigma)
    return apply_smoothstep(mean_residual[:, 0], *config.mosaic_range)


def _feather_mask(gbuffer: GBuffer, mask: Tensor, radius: int, config: DetailMaskConfig) -> Tensor:
    """[P] mask [H, W] (bool), dilated by `radius` and with a soft edge."""
    blurred = blur_image(dilate_image(mask.float(), radius)[..., None], config.feather_sigma)[..., 0]
    return gbuffer.gather_pixels(apply_smoothstep(blurred, *config.feather_range))
