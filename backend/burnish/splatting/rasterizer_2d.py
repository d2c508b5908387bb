"""The rasterizer for 2D Gaussians. It caches the weight of each fragment, so new lighting costs only one composite."""

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import Kernel, f32, u32
from burnish.compute.vector_math import ONE
from burnish.rasterization.camera import PinholeCamera
from burnish.splatting.gaussians import MAX_ALPHA, SETTINGS_2D, Gaussians, SplatSettings
from burnish.splatting.tile_binning import (
    BOTTOM,
    CONIC_XX,
    CONIC_XY,
    CONIC_YY,
    LEFT,
    MAX_POWER,
    MEAN_X,
    MEAN_Y,
    MIN_TRANSMITTANCE,
    OPACITY,
    RIGHT,
    TOP,
    TileBins,
)

CPU_TILE_BITS = 5
CUDA_TILE_BITS = 2
PIXEL, GAUSSIAN = range(2)  # the columns of a fragment


class Rasterizer2D:
    def __init__(self, gaussians: Gaussians, camera: PinholeCamera, settings: SplatSettings = SETTINGS_2D) -> None:
        means = gaussians.means
        self.image_size = (camera.height, camera.width)
        bins = TileBins(gaussians, camera, settings, CUDA_TILE_BITS if means.is_cuda else CPU_TILE_BITS)
        capacities, self.fragment_ends = means.new_zeros(2, bins.tile_count + 1, dtype=torch.int64)
        count_fragments(bins.tile_count, *bins.kernel_arguments, bins.boxes, capacities)
        self.fragment_starts = capacities.cumsum(0)
        self.fragments = means.new_empty(int(self.fragment_starts[-1]), 2, dtype=torch.int32)
        self.weights = means.new_empty(len(self.fragments))
        self.transmittance = means.new_ones(self.image_size)
        is_visible = means.new_zeros(len(means), dtype=torch.bool)
        inputs = (*bins.kernel_arguments, bins.projected, bins.boxes, bins.uniforms)
        write_fragments(bins.tile_count, *inputs, *self._get_fragment_lists(), self.transmittance, is_visible)
        self.visible_indices = is_visible.nonzero()[:, 0]

    def composite(self, values: Tensor) -> Tensor:
        image = values.new_zeros(self.transmittance.numel(), 4)
        composite_fragments(len(self.fragment_ends) - 1, *self._get_fragment_lists(), values, image)
        return image.view(*self.image_size, 4)

    def _get_fragment_lists(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.fragment_starts, self.fragment_ends, self.fragments, self.weights


@Kernel
def count_fragments(
    thread_index: int,
    thread_count: int,
    keys: np.ndarray,  # these five are `TileBins.kernel_arguments`
    tile_starts: np.ndarray,  # [tile count + 1] into `keys`
    tile_bits: int,
    tiles_per_row: int,
    index_bits: int,
    boxes: np.ndarray,  # [N, 4]
    capacities: np.ndarray,  # [tile count + 1] output from index 1: an upper bound of each tile's fragment count
) -> None:
    tile_size = 1 << tile_bits
    for tile in range(thread_index, tile_starts.shape[0] - 1, thread_count):
        capacity = 0
        for cursor in range(tile_starts[tile], tile_starts[tile + 1]):
            index = u32(keys[cursor] & (1 << index_bits) - 1)
            width = int(boxes[index, RIGHT]) - boxes[index, LEFT] + 1
            height = int(boxes[index, BOTTOM]) - boxes[index, TOP] + 1
            capacity += min(tile_size, width) * min(tile_size, height)
        capacities[tile + 1] = capacity


@Kernel
def write_fragments(
    thread_index: int,
    thread_count: int,
    keys: np.ndarray,  # these five are `TileBins.kernel_arguments`
    tile_starts: np.ndarray,
    tile_bits: int,
    tiles_per_row: int,
    index_bits: int,
    projected: np.ndarray,  # [N, 8]
    boxes: np.ndarray,  # [N, 4]
    uniforms: np.ndarray,  # [6]
    fragment_starts: np.ndarray,  # [tile count + 1]
    fragment_ends: np.ndarray,  # [tile count + 1] output
    fragments: np.ndarray,  # [F, 2] output
    weights: np.ndarray,  # [F] output
    transmittances: np.ndarray,  # [H, W] initially 1, updated in place
    is_visible: np.ndarray,  # [N] output
) -> None:
    tile_size = 1 << tile_bits
    width = transmittances.shape[1]
    min_transmittance = uniforms[MIN_TRANSMITTANCE]
    for tile in range(thread_index, tile_starts.shape[0] - 1, thread_count):
        tile_left, tile_top = tile % tiles_per_row * tile_size, tile // tiles_per_row * tile_size
        end = fragment_starts[tile]
        for cursor in range(tile_starts[tile], tile_starts[tile + 1]):
            index = u32(keys[cursor] & (1 << index_bits) - 1)
            start = end
            x, y = projected[index, MEAN_X], projected[index, MEAN_Y]
            opacity = projected[index, OPACITY]
            max_power = projected[index, MAX_POWER]
            xx, xy, yy = projected[index, CONIC_XX], projected[index, CONIC_XY], projected[index, CONIC_YY]
            left, right = max(tile_left, boxes[index, LEFT]), min(tile_left + tile_size - 1, boxes[index, RIGHT])
            top, bottom = max(tile_top, boxes[index, TOP]), min(tile_top + tile_size - 1, boxes[index, BOTTOM])
            for row in range(u32(top), u32(bottom + 1)):
                dy = f32(row) - y
                for column in range(u32(left), u32(right + 1)):
                    dx = f32(column) - x
                    transmittance = transmittances[row, column]
                    power = (xx * dx + xy * dy) * dx + yy * dy * dy
                    # A polynomial for exp(power / 4), such that root ** -4 is within 0.0002 of exp(-power).
                    root = ONE + power * (
                        f32(1 / 4) + power * (f32(1 / 32) + power * (f32(1 / 384) + power * f32(1 / 4800)))
                    )
                    contributes = (power < max_power) & (transmittance > min_transmittance)
                    alpha = min(f32(MAX_ALPHA), opacity / (root * root * root * root))
                    weight = alpha * transmittance * f32(contributes)
                    transmittances[row, column] = transmittance - weight
                    # Always written, and overwritten unless it contributes: a branch would often be mispredicted.
                    fragments[u32(end), PIXEL] = row * width + column
                    fragments[u32(end), GAUSSIAN] = index
                    weights[u32(end)] = weight
                    end += int(contributes)
            if end > start:
                is_visible[index] = True
        fragment_ends[tile] = end


@Kernel
def composite_fragments(
    thread_index: int,
    thread_count: int,
    fragment_starts: np.ndarray,  # these four as in `write_fragments`
    fragment_ends: np.ndarray,
    fragments: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,  # [N, C]
    image: np.ndarray,  # [H * W, 4] output, initially zero
) -> None:
    for tile in range(thread_index, fragment_ends.shape[0] - 1, thread_count):
        for fragment in range(u32(fragment_starts[tile]), u32(fragment_ends[tile])):
            pixel = u32(fragments[fragment, PIXEL])
            index = u32(fragments[fragment, GAUSSIAN])
            weight = weights[fragment]
            red, green, blue = values[index, 0], values[index, 1], values[index, 2]
            image[pixel, 0] += weight * red
            image[pixel, 1] += weight * green
            image[pixel, 2] += weight * blue
            image[pixel, 3] += weight
