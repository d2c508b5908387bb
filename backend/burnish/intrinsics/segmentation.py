"""Clusters a view's pixels into regions of one material."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.compute.segment_ops import (
    broadcast_segment_mean,
    compute_distance_scores,
    find_cluster_centers,
    resample_systematic,
)
from burnish.geometry.gbuffer import GBuffer
from burnish.geometry.surface import Surface
from burnish.imaging import blur_weighted, compute_luminance, resize_image

MAX_REGION_COUNT = 8


@dataclass(frozen=True)
class SegmentationConfig:
    pca_component_count: int = 5  # of the DINOv2 features
    pca_sample_count: int = 400
    log_offset: float = 0.01  # added to linear color before the logarithm
    desaturation: float = 0.06  # fraction of the luminance added to each channel
    chromaticity_weight: float = 2
    blur_sigma: float = 1.2  # pixels
    pca_weight: float = 0.022
    patch_weight: float = 0.8  # of the smooth patch's mean features, relative to the pixel's
    component_weight: float = 0.5
    min_cluster_distance: float = 0.62
    temperature: float = 0.15  # of the softmax over squared distances
    min_logit: float = -25  # avoids denormal numbers


DEFAULT_CONFIG = SegmentationConfig()


def project_principal_components(
    gbuffer: GBuffer, features: Tensor, confidence: Tensor, config: SegmentationConfig = DEFAULT_CONFIG
) -> Tensor:
    """[P, pca_component_count] the patch features [h, w, C] on their principal axes over the object."""
    weights = resize_image(gbuffer.scatter_to_image(confidence)[..., None], *features.shape[:2]).flatten() + 1e-6
    samples = features.flatten(0, 1)[resample_systematic(weights, config.pca_sample_count)]
    _, eigenvectors = torch.linalg.eigh(samples.T.cov().cpu())
    axes = eigenvectors[:, -config.pca_component_count :].to(samples.device)
    return gbuffer.gather_pixels(resize_image((features - samples.mean(0)) @ axes, *gbuffer.mask.shape))


def segment_regions(
    surface: Surface,
    gbuffer: GBuffer,
    color: Tensor,
    pca_features: Tensor,
    confidence: Tensor,
    intensity_weight: float,
    config: SegmentationConfig = DEFAULT_CONFIG,
) -> Tensor:
    """[P, R] soft membership of each pixel in each region; rows sum to 1.

    intensity_weight: of log intensity beside chromaticity. It should be low while `color` includes shading.
    """
    log_color = (color + config.log_offset + config.desaturation * compute_luminance(color)[:, None]).log()
    intensity = log_color.mean(1, keepdim=True)
    appearance = torch.cat([config.chromaticity_weight * (log_color - intensity), intensity_weight * intensity], 1)
    appearance = gbuffer.gather_pixels(
        blur_weighted(gbuffer.scatter_to_image(appearance), gbuffer.scatter_to_image(confidence), config.blur_sigma)
    )
    pixel_features = torch.cat([appearance, config.pca_weight * pca_features], 1)
    patch_means = broadcast_segment_mean(pixel_features, surface.patch_ids[gbuffer.triangle_indices], confidence)
    component_means = broadcast_segment_mean(
        pixel_features, surface.component_ids[gbuffer.triangle_indices], confidence
    )
    # A pixel near an edge may have the adjacent surface's color, so it takes the mean of its smooth patch.
    pixel_features = torch.lerp(patch_means, pixel_features, confidence[:, None].sqrt())
    features = torch.cat(
        [pixel_features, config.patch_weight * patch_means, config.component_weight * component_means], 1
    )
    centers = find_cluster_centers(features, confidence + 1e-4, MAX_REGION_COUNT, config.min_cluster_distance)
    costs = compute_distance_scores(features, centers) / config.temperature
    return (costs.amin(1, keepdim=True) - costs).clamp(min=config.min_logit).softmax(1)
