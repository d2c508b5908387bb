"""Estimates a height map of fine surface detail from an image."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.geometry.gbuffer import GBuffer
from burnish.imaging import compute_luminance, make_pixel_centers, resize_image
from burnish.intrinsics.delight import DelightingResult
from burnish.intrinsics.pooling import encode_log_color, get_log_albedo
from burnish.models.height import STRIDE, HeightNetwork

# Channels of the network's input.
LOG_ALBEDO = slice(0, 3)
LOG_LUMINANCE = 3
UNIFORM_LIGHTING = (0, 0, 0, 1, 1)  # the remaining channels, for a frontal plane without shading
MAX_SHADING_GRADIENT = 3  # as in training
MIN_STRIDE_COUNT = 3  # per side of the input


@dataclass(frozen=True)
class HeightEstimationConfig:
    max_input_size: int = 1024  # pixels
    high_res_upsampling: float = 1.5  # of `AlignedImage.high_res_color` relative to the reference
    height_gain: float = 1.3  # the network underestimates heights where it is uncertain
    min_n_dot_v: float = 0.25  # limits the length of a pixel's tangents


DEFAULT_CONFIG = HeightEstimationConfig()


def compute_pixel_tangents(gbuffer: GBuffer, config: HeightEstimationConfig = DEFAULT_CONFIG) -> Tensor:
    """[P, 2, 3] the displacement on the surface for one pixel right and one down, in pixels."""
    image_axes = gbuffer.camera.rotation[:2]
    view_directions = gbuffer.camera.get_view_directions(gbuffer.positions)
    slopes = gbuffer.normals @ image_axes.T / gbuffer.n_dot_v[:, None].clamp(min=config.min_n_dot_v)
    return image_axes - view_directions[:, None] * slopes[..., None]


def build_height_input(delighting: DelightingResult) -> Tensor:
    """[H, W, 9] log albedo, log luminance, log shading, its gradient by slope in x and y, n_dot_v and confidence."""
    gbuffer = delighting.gbuffer
    shading_gradient = -delighting.shading.normal_gradient @ gbuffer.camera.rotation[:2].T
    columns = [
        get_log_albedo(delighting),
        encode_log_color(compute_luminance(delighting.color))[:, None],
        encode_log_color(compute_luminance(delighting.shading.diffuse))[:, None],
        shading_gradient.clamp(-MAX_SHADING_GRADIENT, MAX_SHADING_GRADIENT),
        gbuffer.n_dot_v[:, None],
        delighting.confidence[:, None],
    ]
    return gbuffer.scatter_to_image(torch.cat(columns, 1))


def estimate_view_heights(
    network: HeightNetwork,
    delighting: DelightingResult,
    high_res_color: Tensor,
    text_mask: Tensor,
    config: HeightEstimationConfig = DEFAULT_CONFIG,
) -> Tensor:
    """[H', W', 1] in surface radii, for high_res_color [H', W', 3]. Pixels of text_mask [P] stay flat."""
    if delighting.is_drawing:
        return torch.zeros_like(high_res_color[..., :1])
    gbuffer = delighting.gbuffer
    height, width = gbuffer.mask.shape
    reference_scale = len(high_res_color) / height / config.high_res_upsampling
    scale_factor = max(1, min(config.max_input_size / max(height, width), reference_scale))
    shape = _compute_input_shape(height, width, scale_factor)
    detail = encode_log_color(resize_image(high_res_color, *shape)) - resize_image(
        encode_log_color(resize_image(high_res_color, height, width)), *shape
    )
    planes = resize_image(build_height_input(delighting), *shape)
    planes[..., LOG_ALBEDO] += detail
    planes[..., LOG_LUMINANCE] += detail.mean(-1)
    non_text = 1 - resize_image(gbuffer.scatter_to_image(text_mask[:, None]), *high_res_color.shape[:2])
    heights = _predict_heights(network, planes, delighting.features, high_res_color.shape[:2], config)
    return heights * non_text / (gbuffer.camera.scale * scale_factor)


def estimate_swatch_heights(
    network: HeightNetwork, color: Tensor, features: Tensor, config: HeightEstimationConfig = DEFAULT_CONFIG
) -> Tensor:
    """[H, W, 1] in pixels, for the color [H, W, 3] of a flat, uniformly lit swatch."""
    height, width = color.shape[:2]
    scale_factor = min(1, config.max_input_size / max(height, width))
    resized = resize_image(color, *_compute_input_shape(height, width, scale_factor))
    lighting = resized.new_tensor(UNIFORM_LIGHTING).expand(*resized.shape[:2], -1)
    log_luminance = encode_log_color(compute_luminance(resized))[..., None]
    planes = torch.cat([encode_log_color(resized), log_luminance, lighting], -1)
    return _predict_heights(network, planes, features, (height, width), config) / scale_factor


def _compute_input_shape(height: int, width: int, scale_factor: float) -> list[int]:
    """The scaled shape, rounded to multiples of the network's stride."""
    return [STRIDE * max(MIN_STRIDE_COUNT, round(side * scale_factor / STRIDE)) for side in (height, width)]


def _predict_heights(
    network: HeightNetwork,
    planes: Tensor,
    features: Tensor,
    output_shape: tuple[int, ...],
    config: HeightEstimationConfig,
) -> Tensor:
    """[*output_shape, 1] heights, in pixels of `planes`."""
    coords = 2 * make_pixel_centers(planes.shape[:2], planes.device) / planes.new_tensor(planes.shape[1::-1]) - 1
    heights = config.height_gain * network(planes[None], features[None], coords[None])
    return torch.nn.functional.interpolate(heights[None], output_shape, mode="bicubic")[0, 0, ..., None]
