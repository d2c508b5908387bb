"""Resizes images, and samples them at pixel coordinates."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from burnish.compute.kernel import device_function, f32, u32
from burnish.compute.vector_math import HALF, ONE, ZERO, Vector

BilinearTaps = tuple[int, int, int, int, float, float, float, float]  # four pixel indices, then their weights


def make_pixel_centers(shape: Sequence[int], device: torch.device) -> Tensor:
    """[H, W, 2] column and row."""
    rows, columns = (torch.arange(side, device=device) for side in shape)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1) + 0.5


def resize_image(image: Tensor, height: int, width: int) -> Tensor:
    """Returns `image` itself, not a copy, if it already has that size."""
    if image.shape[:2] == (height, width):
        return image
    antialias = height < len(image) or width < image.shape[1]
    planes = image.permute(2, 0, 1)[None]
    return functional.interpolate(planes, (height, width), mode="bilinear", antialias=antialias)[0].permute(1, 2, 0)


def resize_to_fit(image: Tensor, max_side_length: int) -> Tensor:
    """Resize, up or down, so that the longer side is `max_side_length`."""
    scale_factor = max_side_length / max(image.shape[:2])
    height, width = (max(2, round(side * scale_factor)) for side in image.shape[:2])
    return resize_image(image, height, width)


def scale_image(image: Tensor, scale_factor: float) -> Tensor:
    """Resize so that coordinates are multiplied by exactly `scale_factor`; a trailing partial pixel is dropped."""
    planes = functional.interpolate(
        image.permute(2, 0, 1)[None], scale_factor=scale_factor, mode="bilinear", antialias=scale_factor < 1
    )
    return planes[0].permute(1, 2, 0)


def sample_image(image: Tensor, pixel_coords: Tensor, mode: str = "bilinear", padding_mode: str = "border") -> Tensor:
    """Values [..., C] at `pixel_coords` [..., 2], column and row. The modes are those of `grid_sample`."""
    grid = pixel_coords.reshape(1, 1, -1, 2) * pixel_coords.new_tensor([2 / image.shape[1], 2 / image.shape[0]]) - 1
    values = functional.grid_sample(image.permute(2, 0, 1)[None], grid, mode, padding_mode, align_corners=False)
    return values[0, :, 0].T.reshape(*pixel_coords.shape[:-1], image.shape[2])


def sample_nearest(image: Tensor, pixel_coords: Tensor) -> Tensor:
    """The pixels [..., C] that contain `pixel_coords` [..., 2], column and row, with clamp-to-edge addressing."""
    height, width = image.shape[:2]
    indices = pixel_coords[..., 1].long().clamp(0, height - 1) * width + pixel_coords[..., 0].long().clamp(0, width - 1)
    return image.flatten(0, 1).index_select(0, indices.flatten()).view(*indices.shape, *image.shape[2:])


@device_function
def get_bilinear_taps(column: float, row: float, height: int, width: int, offset: int) -> BilinearTaps:
    """For an image whose pixels are stored in row-major order from index `offset`."""
    x = min(max(column - HALF, ZERO), f32(width - 1))
    y = min(max(row - HALF, ZERO), f32(height - 1))
    left, top = int(x), int(y)
    fraction_x, fraction_y = x - f32(left), y - f32(top)
    index = offset + top * width + left
    step_x = min(1, width - 1 - left)
    step_y = width * min(1, height - 1 - top)
    upper, lower = ONE - fraction_y, fraction_y
    return (
        u32(index), u32(index + step_x), u32(index + step_y), u32(index + step_y + step_x),
        upper - upper * fraction_x, upper * fraction_x, lower - lower * fraction_x, lower * fraction_x,
    )  # fmt: skip


@device_function
def interpolate_channel(pixels: np.ndarray, taps: BilinearTaps, channel: int) -> float:
    """pixels: [P, C]."""
    a, b, c, d, weight_a, weight_b, weight_c, weight_d = taps
    top_sum = pixels[a, channel] * weight_a + pixels[b, channel] * weight_b
    return top_sum + pixels[c, channel] * weight_c + pixels[d, channel] * weight_d


@device_function
def interpolate_vector(pixels: np.ndarray, taps: BilinearTaps, first_channel: int) -> Vector:
    return (
        interpolate_channel(pixels, taps, first_channel),
        interpolate_channel(pixels, taps, first_channel + 1),
        interpolate_channel(pixels, taps, first_channel + 2),
    )
