"""Push-pull inpainting: interpolates known pixels over the unknown ones through an image pyramid."""

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import Kernel, f32
from burnish.compute.vector_math import EPSILON, HALF, ONE, ZERO
from burnish.imaging.resampling import get_bilinear_taps, interpolate_channel


def inpaint_push_pull(image: Tensor, weights: Tensor) -> Tensor:
    """Keep the pixels whose `weights` [H, W] are 1, and interpolate them smoothly over those of weight 0."""
    return inpaint_push_pull_in_place(image.clone(memory_format=torch.contiguous_format), weights)


def inpaint_push_pull_in_place(image: Tensor, weights: Tensor) -> Tensor:
    """image: contiguous, float or uint8; weights: float or bool."""
    height, width, channel_count = image.shape
    if max(height, width) > 1:
        coarse_image = torch.zeros(((height + 1) // 2, (width + 1) // 2, channel_count), device=image.device)
        coarse_weights = coarse_image.new_empty(coarse_image.shape[:2])
        downsample_rows(len(coarse_image), image, weights, coarse_image, coarse_weights)
        inpaint_push_pull_in_place(coarse_image, coarse_weights)
        rounding_offset = 0.0 if image.is_floating_point() else 0.5
        upsample_rows(height, coarse_image.flatten(0, 1), weights, rounding_offset, image)
    return image


@Kernel
def downsample_rows(
    thread_index: int,
    thread_count: int,
    image: np.ndarray,  # [H, W, C]
    weights: np.ndarray,  # [H, W]
    coarse_image: np.ndarray,  # [H / 2, W / 2, C] output, initially zero
    coarse_weights: np.ndarray,  # [H / 2, W / 2] output
) -> None:
    height, width, channel_count = image.shape
    for row in range(thread_index, coarse_image.shape[0], thread_count):
        top, bottom = 2 * row, min(2 * row + 1, height - 1)
        for column in range(coarse_image.shape[1]):
            left, right = 2 * column, min(2 * column + 1, width - 1)
            a, b = f32(weights[top, left]), f32(weights[top, right])
            c, d = f32(weights[bottom, left]), f32(weights[bottom, right])
            coarse_weights[row, column] = min(ONE, a + b + c + d)
            if a + b + c + d > ZERO:
                scale = ONE / max(a + b + c + d, EPSILON)
                for channel in range(channel_count):
                    top_sum = a * f32(image[top, left, channel]) + b * f32(image[top, right, channel])
                    bottom_sum = c * f32(image[bottom, left, channel]) + d * f32(image[bottom, right, channel])
                    coarse_image[row, column, channel] = (top_sum + bottom_sum) * scale


@Kernel
def upsample_rows(
    thread_index: int,
    thread_count: int,
    coarse_pixels: np.ndarray,  # [H / 2 * W / 2, C] already inpainted
    weights: np.ndarray,  # [H, W]
    rounding_offset: float,
    image: np.ndarray,  # [H, W, C] blended in place
) -> None:
    height, width, channel_count = image.shape
    coarse_height, coarse_width = (height + 1) // 2, (width + 1) // 2
    scale_y, scale_x = f32(coarse_height / height), f32(coarse_width / width)
    for row in range(thread_index, height, thread_count):
        for column in range(width):
            weight = f32(weights[row, column])
            if weight < ONE:
                x, y = (f32(column) + HALF) * scale_x, (f32(row) + HALF) * scale_y
                taps = get_bilinear_taps(x, y, coarse_height, coarse_width, 0)
                for channel in range(channel_count):
                    fine = weight * f32(image[row, column, channel]) + f32(rounding_offset)
                    coarse = (ONE - weight) * interpolate_channel(coarse_pixels, taps, channel)
                    image[row, column, channel] = fine + coarse
