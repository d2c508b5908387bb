"""Delighting: removes the fitted lighting from an aligned image."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.geometry.gbuffer import GBuffer, sample_normal_and_occlusion_maps
from burnish.geometry.surface import Surface
from burnish.imaging import (
    apply_smoothstep,
    blur_weighted,
    compute_gradient_magnitude,
    compute_luminance,
    dilate_image,
    to_srgb,
)
from burnish.intrinsics.confidence import compute_pixel_confidence, estimate_outline_width
from burnish.intrinsics.lighting.estimation import NOISE_FLOOR, Shading, estimate_lighting
from burnish.intrinsics.segmentation import project_principal_components, segment_regions
from burnish.models.dinov2 import compute_foreground_features
from burnish.reference.alignment.warp import AlignedImage
from burnish.shading.shadow_maps import ShadowMaps

FEATURE_PATCH_COUNT = 400  # DINOv2 patches per image


@dataclass(frozen=True)
class DelightingConfig:
    """Sigmas and radii are in pixels."""

    shaded_intensity_weight: float = 0.2  # see `segment_regions`; for the image
    albedo_intensity_weight: float = 0.45  # for the delighted albedo
    min_ambient_visibility: float = 0.05  # as the divisor of an occlusion map
    min_occlusion_factor: float = 0.3
    specular_sigma: float = 1.0
    max_specular_fraction: float = 0.85  # of the darkest channel; a soft limit
    min_diffuse_fraction: float = 0.1  # of the color, after the specular term is subtracted
    min_shading: float = 0.06  # as the divisor of the color

    # Matching the shading's detail to the image's.
    shading_sigma: float = 0.7
    high_pass_sigma: float = 8
    regression_sigma: float = 5
    regression_prior: float = 0.002  # added to covariance and variance, which biases the gain toward 1
    max_detail_gain: float = 1.25

    # Shadow-edge artifacts.
    depth_weight: float = 20  # relative to the normals
    crease_radius: int = 3
    max_geometry_gradient: float = 0.25  # per pixel; a larger one is a crease, not a cast shadow
    shadow_edge_sigma: float = 1.0
    shadow_edge_range: tuple[float, float] = (0.05, 0.11)  # smoothstep edges on the gradient of log shading
    shadow_edge_radius: int = 2
    inpainting_sigma: float = 3


DEFAULT_CONFIG = DelightingConfig()


@dataclass(frozen=True)
class DelightingResult:
    """For each of the view's P pixels, assuming a dielectric."""

    gbuffer: GBuffer
    color: Tensor  # [P, 3] linear, as in the image
    albedo: Tensor  # [P, 3]
    confidence: Tensor  # [P]
    regions: Tensor  # [P, R] soft membership
    shading: Shading
    features: Tensor  # [h, w, C] DINOv2
    is_drawing: bool


def delight_image(
    surface: Surface, shadow_maps: ShadowMaps, aligned: AlignedImage, config: DelightingConfig = DEFAULT_CONFIG
) -> DelightingResult:
    gbuffer = aligned.gbuffer
    outline_width = estimate_outline_width(aligned)
    confidence = compute_pixel_confidence(aligned, outline_width)
    color = gbuffer.gather_pixels(aligned.color)
    (features,) = compute_foreground_features(
        to_srgb(aligned.color)[None], gbuffer.mask[None].float(), FEATURE_PATCH_COUNT
    )
    pca_features = project_principal_components(gbuffer, features, confidence)
    normals, occlusion = sample_normal_and_occlusion_maps(surface, gbuffer)
    regions = segment_regions(surface, gbuffer, color, pca_features, confidence, config.shaded_intensity_weight)
    shading = estimate_lighting(surface, shadow_maps, gbuffer, normals, color, confidence, regions.argmax(1))

    # An occlusion map contributes only what the geometry does not already explain.
    extra_occlusion = occlusion / shading.ambient_visibility.clamp(min=config.min_ambient_visibility)
    diffuse_shading = shading.diffuse * extra_occlusion.clamp(config.min_occlusion_factor, 1)[:, None]

    specular = _blur_pixels(gbuffer, shading.dielectric_specular, confidence, config.specular_sigma)
    max_specular = config.max_specular_fraction * color.amin(1, keepdim=True)
    diffuse_color = color - specular * (max_specular / (compute_luminance(specular)[:, None] + 1e-6)).tanh()
    diffuse_color = torch.maximum(diffuse_color, config.min_diffuse_fraction * color)

    diffuse_shading = _match_shading_detail(gbuffer, diffuse_shading, diffuse_color, confidence, config)
    albedo = diffuse_color / diffuse_shading.clamp(min=config.min_shading)
    albedo = _inpaint_shadow_edges(gbuffer, albedo, shading.diffuse, normals, confidence, config)
    regions = segment_regions(surface, gbuffer, albedo, pca_features, confidence, config.albedo_intensity_weight)
    return DelightingResult(gbuffer, color, albedo, confidence, regions, shading, features, outline_width > 0)


def _blur_pixels(gbuffer: GBuffer, values: Tensor, weights: Tensor, sigma: float) -> Tensor:
    blurred = blur_weighted(gbuffer.scatter_to_image(values), gbuffer.scatter_to_image(weights), sigma)
    return gbuffer.gather_pixels(blurred)


def _match_shading_detail(
    gbuffer: GBuffer, shading: Tensor, color: Tensor, confidence: Tensor, config: DelightingConfig
) -> Tensor:
    """Keep the shading's high frequencies only where the image has them: dividing by others would imprint them."""
    shading = _blur_pixels(gbuffer, shading, confidence, config.shading_sigma)
    log_luminance = (torch.stack([compute_luminance(shading), compute_luminance(color)], 1) + NOISE_FLOOR / 2).log()
    high_pass = log_luminance - _blur_pixels(gbuffer, log_luminance, confidence, config.high_pass_sigma)
    shading_detail, image_detail = high_pass.T
    products = torch.stack([shading_detail * image_detail, shading_detail * shading_detail], 1)
    covariance, variance = _blur_pixels(gbuffer, products, confidence, config.regression_sigma).T
    gain = (covariance + config.regression_prior) / (variance + config.regression_prior)
    return shading * ((gain.clamp(0, config.max_detail_gain) - 1) * shading_detail).exp()[:, None]


def _inpaint_shadow_edges(
    gbuffer: GBuffer, albedo: Tensor, shading: Tensor, normals: Tensor, confidence: Tensor, config: DelightingConfig
) -> Tensor:
    """A cast shadow's edge is never matched to the pixel, so a thin band along it is filled from both sides."""
    depth = config.depth_weight * gbuffer.gather_pixels(gbuffer.depth)[:, None]
    geometry_gradient = compute_gradient_magnitude(gbuffer.scatter_to_image(torch.cat([normals, depth], 1)))
    is_smooth = dilate_image(geometry_gradient, config.crease_radius) < config.max_geometry_gradient
    log_shading = _blur_pixels(gbuffer, compute_luminance(shading)[:, None].log(), confidence, config.shadow_edge_sigma)
    shading_gradient = compute_gradient_magnitude(gbuffer.scatter_to_image(log_shading))
    edges = apply_smoothstep(shading_gradient, *config.shadow_edge_range) * is_smooth
    edge_mask = gbuffer.gather_pixels(dilate_image(edges, config.shadow_edge_radius))
    inpainted = _blur_pixels(gbuffer, albedo, confidence * (1.001 - edge_mask), config.inpainting_sigma)
    return torch.lerp(albedo, inpainted, edge_mask[:, None])
