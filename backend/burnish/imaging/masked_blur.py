"""A wide blur that stops at group boundaries: each group of pixels is splatted to, and sliced from, its own grid."""

import numpy as np
from torch import Tensor

from burnish.compute.kernel import Kernel, atomic_add, device_function, f32, split_into_chunks, u32
from burnish.compute.segment_ops import find_unique_labels
from burnish.compute.vector_math import ONE
from burnish.imaging.resampling import BilinearTaps, interpolate_channel

CHUNK_SIZE = 4096
GRID_STRIDE = 4096  # exceeds the cell count along a side of any image
MIN_TAP_WEIGHT = 1e-4


def blur_within_groups(
    values: Tensor, labels: Tensor, pixel_coords: Tensor, weights: Tensor, cell_size: float
) -> Tensor:
    """Blur `values` [N, C] at `pixel_coords` [N, 2] over about `cell_size` pixels, never mixing two `labels` [N]."""
    grid_coords = pixel_coords / cell_size
    cell_keys = (labels * GRID_STRIDE + grid_coords[:, 1].long()) * GRID_STRIDE + grid_coords[:, 0].long()
    cells, cell_indices = find_unique_labels(cell_keys)
    corner_offsets = cells.new_tensor([0, 1, GRID_STRIDE, GRID_STRIDE + 1])
    nodes, cell_nodes = (cells[:, None] + corner_offsets).unique(return_inverse=True)
    sums = values.new_zeros(len(nodes), values.shape[1] + 1)
    output = values.new_empty(values.shape)
    grid = (grid_coords, cell_indices, cell_nodes)
    splat_to_grid(len(values) if values.is_cuda else 1, *grid, values, weights + 1e-6, sums)
    slice_grid(*split_into_chunks(output, CHUNK_SIZE), *grid, sums, output)
    return output


@device_function
def _get_grid_taps(grid_coords: np.ndarray, cell_indices: np.ndarray, cell_nodes: np.ndarray, row: int) -> BilinearTaps:
    right = grid_coords[row, 0] - f32(int(grid_coords[row, 0]))
    bottom = grid_coords[row, 1] - f32(int(grid_coords[row, 1]))
    cell = u32(cell_indices[row])
    bias = f32(MIN_TAP_WEIGHT)
    left = ONE - right
    top = ONE - bottom
    return (
        u32(cell_nodes[cell, 0]), u32(cell_nodes[cell, 1]), u32(cell_nodes[cell, 2]), u32(cell_nodes[cell, 3]),
        top * left + bias, top * right + bias, bottom * left + bias, bottom * right + bias,
    )  # fmt: skip


@Kernel
def splat_to_grid(
    thread_index: int,
    thread_count: int,
    grid_coords: np.ndarray,  # [N, 2] in cells
    cell_indices: np.ndarray,  # [N]
    cell_nodes: np.ndarray,  # [cell count, 4] the node at each corner
    values: np.ndarray,  # [N, C]
    weights: np.ndarray,  # [N]
    sums: np.ndarray,  # [node count, C + 1] output; the last column sums the weights
) -> None:
    for row in range(thread_index, values.shape[0], thread_count):
        a, b, c, d, weight_a, weight_b, weight_c, weight_d = _get_grid_taps(grid_coords, cell_indices, cell_nodes, row)
        for column in range(sums.shape[1]):
            value = weights[row] * (values[row, column] if column < values.shape[1] else ONE)
            atomic_add(sums, (a, column), value * weight_a)
            atomic_add(sums, (b, column), value * weight_b)
            atomic_add(sums, (c, column), value * weight_c)
            atomic_add(sums, (d, column), value * weight_d)


@Kernel
def slice_grid(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    grid_coords: np.ndarray,  # these four as in `splat_to_grid`
    cell_indices: np.ndarray,
    cell_nodes: np.ndarray,
    sums: np.ndarray,
    output: np.ndarray,  # [N, C]
) -> None:
    for start in range(thread_index * chunk_size, output.shape[0], thread_count * chunk_size):
        for row in range(u32(start), u32(min(start + chunk_size, output.shape[0]))):
            taps = _get_grid_taps(grid_coords, cell_indices, cell_nodes, row)
            scale = ONE / interpolate_channel(sums, taps, output.shape[1])
            for column in range(output.shape[1]):
                output[row, column] = interpolate_channel(sums, taps, column) * scale
