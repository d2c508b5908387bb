"""The rasterizer for 3D Gaussians. They overlap too much to cache their weights, so each composite recomputes them."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import Kernel, f32, u32
from burnish.compute.vector_math import ONE, ZERO
from burnish.rasterization.camera import PinholeCamera
from burnish.splatting.gaussians import MAX_ALPHA, SETTINGS_3D, Gaussians
from burnish.splatting.tile_binning import CONIC_XX, CONIC_XY, CONIC_YY, MAX_POWER, MEAN_X, MEAN_Y, OPACITY, TileBins

TILE_BITS = 3
PIXELS_PER_TILE = 4**TILE_BITS
MIN_TRANSMITTANCE = SETTINGS_3D.min_transmittance


class Rasterizer3D:
    """Matches gsplat's antialiased mode exactly, since learned Gaussians were fitted through it."""

    def __init__(self, gaussians: Gaussians, camera: PinholeCamera) -> None:
        self.image_size = (camera.height, camera.width)
        self.bins = TileBins(gaussians, camera, SETTINGS_3D, TILE_BITS)

    @functools.cached_property
    def visible_indices(self) -> Tensor:
        projected = self.bins.projected
        is_visible = projected.new_zeros(len(projected), dtype=torch.bool)
        self._launch_kernel(projected.new_empty(0, 3), is_visible)
        return is_visible.nonzero()[:, 0]

    def composite(self, values: Tensor) -> Tensor:
        return self._launch_kernel(values, values.new_empty(0, dtype=torch.bool))

    def _launch_kernel(self, values: Tensor, is_visible: Tensor) -> Tensor:
        bins = self.bins
        image = values.new_empty(*self.image_size, 4)
        chunk_size = 1 if values.is_cuda else PIXELS_PER_TILE
        chunk_count = bins.tile_count * PIXELS_PER_TILE // chunk_size
        composite_pixels(chunk_count, *bins.kernel_arguments, chunk_size, bins.projected, values, is_visible, image)
        return image


@Kernel
def composite_pixels(
    thread_index: int,
    thread_count: int,
    keys: np.ndarray,  # these five are `TileBins.kernel_arguments`
    tile_starts: np.ndarray,
    tile_bits: int,
    tiles_per_row: int,
    index_bits: int,
    chunk_size: int,  # pixels of one tile
    projected: np.ndarray,  # [N, 8]
    values: np.ndarray,  # [N or 0, C]
    is_visible: np.ndarray,  # [0 or N] output, instead of the colors
    image: np.ndarray,  # [H, W, 4] output
) -> None:
    tile_size = 1 << tile_bits
    for chunk in range(thread_index, (tile_starts.shape[0] - 1) * tile_size * tile_size // chunk_size, thread_count):
        for pixel in range(chunk * chunk_size, (chunk + 1) * chunk_size):
            tile = pixel >> 2 * tile_bits
            row = tile // tiles_per_row * tile_size + (pixel >> tile_bits & tile_size - 1)
            column = tile % tiles_per_row * tile_size + (pixel & tile_size - 1)
            if row >= image.shape[0] or column >= image.shape[1]:
                continue
            red, green, blue = ZERO, ZERO, ZERO
            transmittance = ONE
            for cursor in range(u32(tile_starts[tile]), u32(tile_starts[tile + 1])):
                index = u32(keys[cursor] & (1 << index_bits) - 1)
                dx, dy = f32(column) - projected[index, MEAN_X], f32(row) - projected[index, MEAN_Y]
                x_terms = (projected[index, CONIC_XX] * dx + projected[index, CONIC_XY] * dy) * dx
                power = x_terms + projected[index, CONIC_YY] * dy * dy
                if power > projected[index, MAX_POWER]:
                    continue
                weight = min(f32(MAX_ALPHA), projected[index, OPACITY] * f32(math.exp(-power))) * transmittance
                if transmittance - weight <= f32(MIN_TRANSMITTANCE):
                    break
                transmittance -= weight
                if is_visible.shape[0]:
                    is_visible[index] = True
                else:
                    red += weight * values[index, 0]
                    green += weight * values[index, 1]
                    blue += weight * values[index, 2]
            image[row, column, 0], image[row, column, 1], image[row, column, 2] = red, green, blue
            image[row, column, 3] = ONE - transmittance
