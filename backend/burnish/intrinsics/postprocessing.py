"""Corrects the material network's prediction with priors that hold for any material.

Albedo is [N, 3] in log space; see `encode_log_color`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.imaging import apply_smoothstep, blur_within_groups, to_log_chromaticity
from burnish.intrinsics.detail_masks import detect_mosaic
from burnish.intrinsics.pooling import MultiScalePooling
from burnish.models.material import MaterialPrediction
from burnish.shading.brdf import DIELECTRIC_REFLECTANCE

# The network's two hypotheses, along axis 1 of its albedo and detail weight.
DIELECTRIC = 0
METAL = 1


@dataclass(frozen=True)
class PostprocessingConfig:
    """A range is the two edges of a smoothstep. Sigmas are in pixels, and color differences in log albedo."""

    # Metallic and roughness.
    region_intensity_scale: float = 0.7  # of the affinity between regions
    region_chromaticity_scale: float = 0.4
    metal_deviation_range: tuple[float, float] = (0.8, 1.6)  # logits; a smaller deviation from the region is noise
    roughness_blend: float = 0.5  # weight of the pixel's own roughness against its region's
    metal_threshold: float = 0.15  # logit; a dielectric mistaken for metal looks worse than the reverse
    metal_transition_range: tuple[float, float] = (-0.25, 0.25)  # logits around the threshold
    text_probability_range: tuple[float, float] = (0.1, 0.4)
    mirror_roughness_range: tuple[float, float] = (0.5, 0.25)

    # Restoring the detail that the network attenuated.
    correction_sigma: float = 24
    highlight_range: tuple[float, float] = (0.15, 0.5)  # how much more a pixel was darkened than its surroundings
    mirror_threshold: float = 0.1  # separates the blur groups
    mirror_sigma: float = 90
    mirror_blend: float = 0.5  # weight of the blurred albedo on a mirror
    paint_chromaticity_range: tuple[float, float] = (0.9, 1.5)  # distance from the blurred albedo
    max_paint_darkening: float = 0.7
    text_paint_weight: float = 0.8
    mark_restoration: float = 0.5  # fraction of the removed mid-frequency contrast that is restored
    detail_restoration: float = 0.75  # fraction of the removed high-frequency detail that is restored

    # Grazing reflections.
    frontal_range: tuple[float, float] = (0.45, 0.8)  # n_dot_v
    grazing_range: tuple[float, float] = (0.7, 0.45)  # n_dot_v
    fresnel_weight: float = 0.6
    fresnel_exponent: int = 4
    reflection_ratio_range: tuple[float, float] = (0.5, 1.3)  # reflectance over albedo
    frontal_fraction_range: tuple[float, float] = (0.4, 0.1)  # of the region
    grazing_chromaticity_scale: float = 3  # wide, since the region's own chromaticity is unreliable
    grazing_correction_weight: float = 0.9


DEFAULT_CONFIG = PostprocessingConfig()


@dataclass(frozen=True)
class PixelBatch:
    """The N pixels that the network predicted."""

    pooling: MultiScalePooling
    pixel_coords: Tensor  # [N, 2] in the view
    image_srgb: Tensor  # [N, 3]
    base_log_albedo: Tensor  # [N, 3] from `smooth_log_albedo`
    n_dot_v: Tensor  # [N, 1]

    def average_similar_regions(
        self, values: Tensor, weights: Tensor | float, chromaticity_scale: float, intensity_scale: float
    ) -> Tensor:
        """The weighted mean of values [N, C] over each pixel's region and the regions of similar albedo."""
        means, total_weights = self.pooling.compute_region_means(
            torch.cat([self.base_log_albedo, values], 1), self.pooling.confidence * weights
        )
        log_albedo, value_means = means.split([3, values.shape[1]], 1)
        intensity = log_albedo.mean(1)
        chromaticity = to_log_chromaticity(log_albedo)
        chromaticity_distances = torch.cdist(chromaticity, chromaticity) / chromaticity_scale
        intensity_distances = (intensity[:, None] - intensity) / intensity_scale
        affinity = (-(chromaticity_distances.square() + intensity_distances.square())).exp() * total_weights
        return self.pooling.regions @ (affinity @ value_means / affinity.sum(1, keepdim=True))


def postprocess_prediction(
    prediction: MaterialPrediction, batch: PixelBatch, config: PostprocessingConfig = DEFAULT_CONFIG
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Log albedo [N, 3]; and the detail weight, metallic and roughness, each [N, 1]."""
    predicted = torch.stack([prediction.metal_logit, prediction.roughness], 1)
    means = batch.average_similar_regions(predicted, 1, config.region_chromaticity_scale, config.region_intensity_scale)
    # Small deviations would split one material into metal and dielectric.
    deviation_weight = apply_smoothstep((predicted - means).abs(), *config.metal_deviation_range)
    metal_logit, _ = torch.lerp(means, predicted, deviation_weight).split(1, 1)
    _, roughness = torch.lerp(means, predicted, config.roughness_blend).split(1, 1)
    mosaic = detect_mosaic(batch.pixel_coords, batch.image_srgb, batch.pooling.patch_ids, batch.pooling.confidence)
    metallic = apply_smoothstep(metal_logit - config.metal_threshold, *config.metal_transition_range)
    metallic = metallic * (1 - mosaic[:, None])

    metal_weight = metallic * metal_logit.sigmoid()
    log_albedo, detail_weight = (
        hypotheses[:, DIELECTRIC].lerp(hypotheses[:, METAL], metal_weight)
        for hypotheses in (prediction.albedo, prediction.detail_weight)
    )
    text_mask = apply_smoothstep(prediction.text_logit[:, None].sigmoid(), *config.text_probability_range)
    mirror_mask = metallic * apply_smoothstep(roughness, *config.mirror_roughness_range)
    log_albedo, detail_weight = _restore_detail(batch, log_albedo, detail_weight, mirror_mask, text_mask, config)
    return _remove_grazing_reflection(batch, log_albedo, metallic, config), detail_weight, metallic, roughness


def _restore_detail(
    batch: PixelBatch,
    log_albedo: Tensor,
    detail_weight: Tensor,
    mirror_mask: Tensor,
    text_mask: Tensor,
    config: PostprocessingConfig,
) -> tuple[Tensor, Tensor]:
    """An uncertain network attenuates all small features, but lighting is that small only in mirrors and highlights.

    mirror_mask and text_mask: [N, 1] from 0 to 1.
    """
    pooling = batch.pooling
    base = batch.base_log_albedo
    correction = log_albedo - base
    smooth_correction = blur_within_groups(
        correction, pooling.patch_ids, batch.pixel_coords, pooling.confidence, config.correction_sigma
    )
    removed_contrast = smooth_correction - correction
    highlight_mask = apply_smoothstep(removed_contrast.mean(1, keepdim=True), *config.highlight_range)

    # Saturated colors and text on a mirror are paint, not reflections.
    group_ids = 2 * pooling.component_ids + (mirror_mask[:, 0] > config.mirror_threshold)
    blurred = blur_within_groups(log_albedo, group_ids, batch.pixel_coords, pooling.confidence, config.mirror_sigma)
    chromaticity_distance = (to_log_chromaticity(base) - to_log_chromaticity(blurred)).norm(dim=1)
    is_bright = base.amax(1) > blurred.amax(1) - config.max_paint_darkening
    paint_mask = apply_smoothstep(chromaticity_distance, *config.paint_chromaticity_range) * is_bright
    mirror_mask = mirror_mask * (1 - torch.maximum(paint_mask[:, None], config.text_paint_weight * text_mask))

    diffuse_mask = (1 - mirror_mask) * (1 - highlight_mask)
    blur_weight = mirror_mask * config.mirror_blend
    log_albedo = torch.lerp(
        log_albedo + config.mark_restoration * diffuse_mask * removed_contrast, blurred, blur_weight
    )
    restored_fraction = torch.maximum(config.detail_restoration * diffuse_mask, text_mask)
    return log_albedo, (detail_weight + restored_fraction * (1 - detail_weight)) * (1 - blur_weight)


def _remove_grazing_reflection(
    batch: PixelBatch, log_albedo: Tensor, metallic: Tensor, config: PostprocessingConfig
) -> Tensor:
    """A dark dielectric at a grazing angle has the environment's color, so take the chromaticity of frontal pixels."""
    pooling = batch.pooling
    frontal_mask = apply_smoothstep(batch.n_dot_v, *config.frontal_range)
    reflectance = DIELECTRIC_REFLECTANCE + config.fresnel_weight * (1 - batch.n_dot_v) ** config.fresnel_exponent
    reflection_ratio = reflectance / log_albedo.exp().amax(1, keepdim=True)
    frontal_fractions, _ = pooling.compute_region_means(frontal_mask, pooling.confidence)
    weights = (
        config.grazing_correction_weight
        * apply_smoothstep(batch.n_dot_v, *config.grazing_range)
        * apply_smoothstep(reflection_ratio, *config.reflection_ratio_range)
        * (1 - metallic)
        * apply_smoothstep(pooling.regions @ frontal_fractions, *config.frontal_fraction_range)
    )
    frontal_albedo = batch.average_similar_regions(
        log_albedo, frontal_mask[:, 0], config.grazing_chromaticity_scale, config.region_intensity_scale
    )
    return log_albedo + weights * to_log_chromaticity(frontal_albedo - log_albedo)
