"""Neighborhood filters: blur, morphology and gradients."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import Kernel, device_function, u32
from burnish.imaging.resampling import resize_image


@dataclass(frozen=True)
class BlurConfig:
    max_direct_sigma: float = 3  # pixels; a wider blur runs on a downsampled copy
    pixels_per_sigma: float = 2  # the resolution of that copy
    downsampled_sigma: float = 1.9  # pixels of that copy; the resampling adds the remainder
    truncation: float = 2.5  # the filter's radius, in sigmas


DEFAULT_CONFIG = BlurConfig()


def blur_image(image: Tensor, sigma: float, config: BlurConfig = DEFAULT_CONFIG) -> Tensor:
    """Gaussian blur."""
    height, width, _ = image.shape
    if sigma > config.max_direct_sigma:
        coarse_size = (max(1, round(side * config.pixels_per_sigma / sigma)) for side in (height, width))
        downsampled = resize_image(image, *coarse_size)
        return resize_image(blur_image(downsampled, config.downsampled_sigma, config), height, width)
    radius = math.ceil(config.truncation * sigma)
    taps = (-0.5 * (torch.arange(-radius, radius + 1, device=image.device) / sigma).square()).softmax(0)
    return _apply_separable_filter(image, taps, use_max=False)


def blur_weighted(image: Tensor, weights: Tensor, sigma: float, config: BlurConfig = DEFAULT_CONFIG) -> Tensor:
    """Normalized convolution: a Gaussian blur to which pixels contribute in proportion to `weights` [H, W]."""
    weights = weights[..., None] + 1e-6
    sums = blur_image(torch.cat([image * weights, weights], -1), sigma, config)
    return sums[..., :-1] / sums[..., -1:]


def dilate_image(image: Tensor, radius: int) -> Tensor:
    """The maximum of `image` [H, W] over a square that extends `radius` pixels to each side."""
    taps = torch.ones(2 * radius + 1, device=image.device)
    return _apply_separable_filter(image[..., None].float(), taps, use_max=True)[..., 0].to(image.dtype)


def erode_image(image: Tensor, radius: int) -> Tensor:
    return -dilate_image(-image, radius)


def compute_gradient_magnitude(image: Tensor) -> Tensor:
    """[H, W] per pixel, over all channels."""
    gradient_y, gradient_x = torch.gradient(image, dim=(0, 1))
    return (gradient_y.square() + gradient_x.square()).sum(-1).sqrt()


def get_bounding_box(mask: Tensor) -> Tensor:
    """[2, 2] the top left and bottom right corners (column, row) of `mask` [H, W]."""
    columns = mask.any(0).nonzero()[:, 0]
    rows = mask.any(1).nonzero()[:, 0]
    return torch.stack([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]).view(2, 2).float()


def _apply_separable_filter(image: Tensor, taps: Tensor, *, use_max: bool) -> Tensor:
    rows = image.flatten(1)
    row_buffers, output = rows.new_empty(2, *rows.shape)
    filter_rows(len(rows), rows, image.shape[2], taps, use_max, row_buffers, output)
    return output.view(image.shape)


@device_function
def _accumulate_tap(output: np.ndarray, values: np.ndarray, tap: float, use_max: bool) -> None:
    for index in range(output.shape[0]):
        output[index] = max(output[index], values[index]) if use_max else output[index] + tap * values[index]


@Kernel
def filter_rows(
    thread_index: int,
    thread_count: int,
    rows: np.ndarray,  # [H, W * C]
    channel_count: int,
    taps: np.ndarray,  # [2 * radius + 1]
    use_max: bool,  # the maximum instead of the weighted sum
    row_buffers: np.ndarray,  # [H, W * C] temporary storage, one row per thread
    output: np.ndarray,  # [H, W * C]
) -> None:
    """A vertical pass, then a horizontal one, with clamp-to-edge addressing."""
    height, row_length = rows.shape
    radius = taps.shape[0] // 2
    for row in range(thread_index, height, thread_count):
        vertical = row_buffers[thread_index]
        horizontal = output[row]
        for index in range(u32(row_length)):
            vertical[index] = horizontal[index] = -3e38 if use_max else 0
        for tap in range(taps.shape[0]):
            _accumulate_tap(vertical, rows[min(max(row + tap - radius, 0), height - 1)], taps[tap], use_max)
        for tap in range(taps.shape[0]):
            shift = min(abs(tap - radius) * channel_count, row_length)
            if tap < radius:
                _accumulate_tap(horizontal[shift:], vertical, taps[tap], use_max)
            else:
                _accumulate_tap(horizontal[: row_length - shift], vertical[shift:], taps[tap], use_max)
            # Pixels for which this tap lies outside the image read the edge pixel.
            for offset in range(0, 0 if use_max else shift, channel_count):
                target, edge = (
                    (offset, 0) if tap < radius else (row_length - channel_count - offset, row_length - channel_count)
                )
                _accumulate_tap(horizontal[target : target + channel_count], vertical[edge:], taps[tap], False)
