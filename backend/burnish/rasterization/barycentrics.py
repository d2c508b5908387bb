"""Barycentric coordinates, and the interpolation of corner attributes by them."""

import numpy as np
from torch import Tensor

from burnish.compute.kernel import Kernel, device_function, f32, split_into_chunks, u32
from burnish.compute.vector_math import ONE, ZERO, Vector, add_scaled, load_vector, normalize_vector, store_vector

CHUNK_SIZE = 4096
AX, AY, BX, BY, CX, CY = range(6)  # the columns of a flattened 2D triangle


def compute_barycentrics(corners: Tensor, triangle_indices: Tensor, points: Tensor) -> Tensor:
    """[N, 3] for `points` [N, 2], clamped to their triangles `triangle_indices` [N] among `corners` [T, 3, 2]."""
    barycentrics = points.new_empty(len(points), 3)
    chunks = split_into_chunks(barycentrics, CHUNK_SIZE)
    solve_barycentrics(*chunks, corners.flatten(1), triangle_indices.long(), points, barycentrics)
    return barycentrics


def interpolate_positions_and_normals(
    vertices: Tensor, triangles: Tensor, corner_normals: Tensor, triangle_indices: Tensor, barycentrics: Tensor
) -> Tensor:
    """[2, N, 3] positions and unit normals at `barycentrics` [N, 3]. corner_normals: [T, 3, 3]."""
    output = barycentrics.new_empty(2, len(barycentrics), 3)
    chunks = split_into_chunks(barycentrics, CHUNK_SIZE)
    mesh = (vertices, triangles, corner_normals.flatten(0, 1))
    interpolate_attributes(*chunks, *mesh, triangle_indices.long(), barycentrics, *output)
    return output


def interpolate_corners(corner_values: Tensor, barycentrics: Tensor) -> Tensor:
    """[N, C] from `corner_values` [N, 3, C] and `barycentrics` [N, 3]."""
    values = corner_values[:, 0] * barycentrics[:, :1]
    return values.addcmul_(corner_values[:, 1], barycentrics[:, 1:2]).addcmul_(corner_values[:, 2], barycentrics[:, 2:])


@Kernel
def solve_barycentrics(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    corners: np.ndarray,  # [T, 6]
    triangle_indices: np.ndarray,  # [N]
    points: np.ndarray,  # [N, 2]
    barycentrics: np.ndarray,  # [N, 3] output
) -> None:
    for start in range(thread_index * chunk_size, points.shape[0], thread_count * chunk_size):
        for point in range(u32(start), u32(min(start + chunk_size, points.shape[0]))):
            triangle = u32(triangle_indices[point])
            x, y = points[point, 0], points[point, 1]
            ax, bx, cx = corners[triangle, AX] - x, corners[triangle, BX] - x, corners[triangle, CX] - x
            ay, by, cy = corners[triangle, AY] - y, corners[triangle, BY] - y, corners[triangle, CY] - y
            a, b, c = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
            sign = ONE if a + b + c > 0 else -ONE
            min_area = f32(1e-20)
            a, b, c = max(a * sign, min_area), max(b * sign, min_area), max(c * sign, min_area)
            store_vector(barycentrics, point, 0, add_scaled((ZERO, ZERO, ZERO), (a, b, c), ONE / (a + b + c)))


@device_function
def _interpolate_rows(rows: np.ndarray, a: int, b: int, c: int, weights: Vector) -> Vector:
    total = add_scaled((ZERO, ZERO, ZERO), load_vector(rows, u32(a), 0), weights[0])
    total = add_scaled(total, load_vector(rows, u32(b), 0), weights[1])
    return add_scaled(total, load_vector(rows, u32(c), 0), weights[2])


@Kernel
def interpolate_attributes(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    vertices: np.ndarray,  # [V, 3]
    triangles: np.ndarray,  # [T, 3]
    corner_normals: np.ndarray,  # [3 T, 3]
    triangle_indices: np.ndarray,  # [N]
    barycentrics: np.ndarray,  # [N, 3]
    positions: np.ndarray,  # [N, 3] output
    normals: np.ndarray,  # [N, 3] output
) -> None:
    for start in range(thread_index * chunk_size, barycentrics.shape[0], thread_count * chunk_size):
        for point in range(u32(start), u32(min(start + chunk_size, barycentrics.shape[0]))):
            triangle = triangle_indices[point]
            weights = load_vector(barycentrics, point, 0)
            a, b, c = load_vector(triangles, u32(triangle), 0)
            store_vector(positions, point, 0, _interpolate_rows(vertices, a, b, c, weights))
            x, y, z = _interpolate_rows(corner_normals, 3 * triangle, 3 * triangle + 1, 3 * triangle + 2, weights)
            store_vector(normals, point, 0, normalize_vector(x, y, z))
