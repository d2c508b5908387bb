"""Hit distances of rays from surface points, along many lines at once.

For each line direction the points are sorted into a grid, and the triangles are rasterized over those points instead of
over pixels. That is as exact as ray tracing and as fast as a depth map, and gives the hits in both directions.
"""

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import (
    THREADS_PER_BLOCK,
    Kernel,
    atomic_increment,
    atomic_min,
    device_function,
    f32,
    sync_threads,
    u32,
)
from burnish.compute.vector_math import HALF, ONE, ZERO
from burnish.rasterization.camera import make_look_rotation
from burnish.rasterization.rasterizer import clip_scanline

NO_HIT = 255  # the encoded distance of a ray that hits nothing
FAR_DISTANCE = f32(4)
DISTANCE_SCALE = f32(0.499)  # maps the unit sphere's diameter to just under 1
MAX_GPU_VERTEX_COUNT = 40_000_000  # summed over the thread blocks' copies
POINTS_PER_CELL = 2
MIN_GRID_SIZE = 4  # cells per side
GRID_RADIUS = 1.01  # the unit sphere and a margin
DEPTH_BIAS = f32(5e-6)  # at normal incidence
BARYCENTRIC_TOLERANCE = f32(1e-5)
MAX_UNCLIPPED_SPAN = 3  # cells
SPAN_MARGIN = f32(0.01)  # cells
MIN_RAY_COSINE = f32(0.06)  # rays at a more grazing angle can pass between triangles
SORTED_POINT_ROW_COUNT = 6  # see `sorted_points`


def cast_rays(vertices: Tensor, triangles: Tensor, points: Tensor, normals: Tensor, directions: Tensor) -> Tensor:
    """[P, 2, D] uint8 hit distances along directions [D, 3]: on the side of the normals [P, 3], then on the other.

    All geometry lies in the unit sphere. `decode_hit_distance` decodes the result.
    """
    point_count = len(points)
    grid_size = max(MIN_GRID_SIZE, int((point_count / POINTS_PER_CELL) ** 0.5))
    hit_distances = torch.empty((len(directions), point_count, 2), dtype=torch.uint8, device=points.device)
    block_count, threads_per_block = _get_launch_shape(vertices, directions)
    work_buffers = (
        points.new_empty(block_count, SORTED_POINT_ROW_COUNT, point_count),
        points.new_empty(block_count, len(vertices), 3),
        points.new_empty(block_count, point_count, dtype=torch.int32),
        points.new_empty(block_count, grid_size * grid_size + 2, dtype=torch.int32),
    )
    inputs = (vertices, triangles.int(), points, normals, make_look_rotation(directions), grid_size)
    trace_lines(block_count * threads_per_block, threads_per_block, *inputs, *work_buffers, hit_distances)
    return hit_distances.permute(1, 2, 0).contiguous()


def _get_launch_shape(vertices: Tensor, directions: Tensor) -> tuple[int, int]:
    """The block count and the threads per block. A block traces one line at a time, with a copy of the vertices."""
    gpu_shape = min(len(directions), 1 + MAX_GPU_VERTEX_COUNT // len(vertices)), THREADS_PER_BLOCK
    return gpu_shape if vertices.is_cuda else (torch.get_num_threads(), 1)


@device_function
def decode_hit_distance(encoded: float) -> float:
    return f32(2 / NO_HIT**2) * (encoded + HALF) * (encoded + HALF)


@Kernel
def trace_lines(
    thread_index: int,
    thread_count: int,
    threads_per_block: int,  # that share a line; B counts the blocks
    vertices: np.ndarray,  # [V, 3]
    triangles: np.ndarray,  # [T, 3]
    points: np.ndarray,  # [P, 3]
    normals: np.ndarray,  # [P, 3]
    frames: np.ndarray,  # [D, 3, 3] right, down, and forward along the line
    grid_size: int,
    sorted_points: np.ndarray,  # [B, 6, P] column, row, depth, depth bias, forward hit, backward hit
    projected_vertices: np.ndarray,  # [B, V, 3]
    sorted_indices: np.ndarray,  # [B, P] each point's cell, and then its index in `sorted_points`
    cell_starts: np.ndarray,  # [B, grid_size ** 2 + 2]
    hit_distances: np.ndarray,  # [D, P, 2]
) -> None:
    scale = f32(grid_size / (2 * GRID_RADIUS))  # from the unit sphere to cells
    radius = f32(GRID_RADIUS)
    block, thread = thread_index // threads_per_block, thread_index % threads_per_block
    for line in range(block, frames.shape[0], thread_count // threads_per_block):
        point_rows = sorted_points[block]
        projected = projected_vertices[block]
        indices = sorted_indices[block]
        starts = cell_starts[block]
        xs, ys, zs = point_rows[0], point_rows[1], point_rows[2]
        biases = point_rows[3]
        forward_hits, backward_hits = point_rows[4], point_rows[5]
        rx, ry, rz = frames[line, 0, 0], frames[line, 0, 1], frames[line, 0, 2]
        dx, dy, dz = frames[line, 1, 0], frames[line, 1, 1], frames[line, 1, 2]
        fx, fy, fz = frames[line, 2, 0], frames[line, 2, 1], frames[line, 2, 2]

        # Counting sort of the points by cell.
        for cell in range(thread, starts.shape[0], threads_per_block):
            starts[u32(cell)] = 0
        sync_threads()
        for point in range(u32(thread), u32(points.shape[0]), u32(threads_per_block)):
            x, y, z = points[point, 0], points[point, 1], points[point, 2]
            row_start = int((x * dx + y * dy + z * dz + radius) * scale) * grid_size
            cell = row_start + int((x * rx + y * ry + z * rz + radius) * scale)
            indices[point] = cell
            atomic_increment(starts, u32(cell + 2))
        sync_threads()
        total = 0
        for cell in range(starts.shape[0] if thread == 0 else 0):
            total += starts[cell]
            starts[cell] = total
        sync_threads()
        for point in range(u32(thread), u32(points.shape[0]), u32(threads_per_block)):
            x, y, z = points[point, 0], points[point, 1], points[point, 2]
            index = u32(atomic_increment(starts, u32(indices[point] + 1)))
            indices[point] = index
            xs[index], ys[index] = (
                (x * rx + y * ry + z * rz + radius) * scale,
                (x * dx + y * dy + z * dz + radius) * scale,
            )
            zs[index] = x * fx + y * fy + z * fz
            forward_hits[index] = backward_hits[index] = FAR_DISTANCE
            # The bias keeps the point's own triangle from being hit, whatever the rounding.
            cosine = abs(normals[point, 0] * fx + normals[point, 1] * fy + normals[point, 2] * fz)
            biases[index] = DEPTH_BIAS / (cosine + f32(1e-3))
        for vertex in range(u32(thread), u32(vertices.shape[0]), u32(threads_per_block)):
            x, y, z = vertices[vertex, 0], vertices[vertex, 1], vertices[vertex, 2]
            projected[vertex, 0], projected[vertex, 1] = (
                (x * rx + y * ry + z * rz + radius) * scale,
                (x * dx + y * dy + z * dz + radius) * scale,
            )
            projected[vertex, 2] = x * fx + y * fy + z * fz

        # Rasterize each triangle over the points in the cells that it overlaps.
        sync_threads()
        for triangle in range(u32(thread), u32(triangles.shape[0]), u32(threads_per_block)):
            a, b, c = u32(triangles[triangle, 0]), u32(triangles[triangle, 1]), u32(triangles[triangle, 2])
            ax, ay, az = projected[a, 0], projected[a, 1], projected[a, 2]
            bx, by = projected[b, 0] - ax, projected[b, 1] - ay
            cx, cy = projected[c, 0] - ax, projected[c, 1] - ay
            area = bx * cy - by * cx
            if abs(area) < f32(1e-9):
                continue
            ux, uy, vx, vy = cy / area, -cx / area, -by / area, bx / area  # gradients of the barycentrics
            bz, cz = projected[b, 2] - az, projected[c, 2] - az
            left = max(0, int(ax + min(ZERO, bx, cx)))
            right = min(grid_size - 1, int(ax + max(ZERO, bx, cx)))
            for row in range(max(0, int(ay + min(ZERO, by, cy))), min(grid_size, int(ay + max(ZERO, by, cy)) + 1)):
                begin, end = left, right
                if right - left > MAX_UNCLIPPED_SPAN:  # a long triangle may cover only a small part of this row
                    y = f32(row) + HALF - ay
                    u = uy * y + abs(uy) * HALF
                    v = vy * y + abs(vy) * HALF
                    w = ONE - (uy + vy) * y + abs(uy + vy) * HALF
                    low, high = clip_scanline(ux, vx, u, v, w, f32(left) - ax, f32(right + 1) - ax)
                    begin = max(left, int(low + ax - SPAN_MARGIN))
                    end = min(right, int(high + ax + SPAN_MARGIN))
                first_index = u32(starts[u32(row * grid_size + begin)])
                for index in range(first_index, u32(starts[u32(row * grid_size + end + 1)])):
                    x, y = xs[index] - ax, ys[index] - ay
                    u, v = ux * x + uy * y, vx * x + vy * y
                    distance = az + u * bz + v * cz - zs[index]
                    is_inside = min(u, v, ONE - u - v) > -BARYCENTRIC_TOLERANCE
                    is_forward_hit = is_inside & (distance > biases[index])
                    atomic_min(forward_hits, index, distance if is_forward_hit else FAR_DISTANCE)
                    is_backward_hit = is_inside & (-distance > biases[index])
                    atomic_min(backward_hits, index, -distance if is_backward_hit else FAR_DISTANCE)

        # Encode each distance by its square root.
        sync_threads()
        for point in range(u32(thread), u32(points.shape[0]), u32(threads_per_block)):
            index = u32(indices[point])
            forward_side = int(normals[point, 0] * fx + normals[point, 1] * fy + normals[point, 2] * fz < 0)
            encoded = int((forward_hits[index] * DISTANCE_SCALE) ** HALF * f32(NO_HIT))
            hit_distances[line, point, forward_side] = min(NO_HIT, encoded)
            encoded = int((backward_hits[index] * DISTANCE_SCALE) ** HALF * f32(NO_HIT))
            hit_distances[line, point, 1 - forward_side] = min(NO_HIT, encoded)


@Kernel
def count_unoccluded_rays(
    thread_index: int,
    thread_count: int,
    normals: np.ndarray,  # [P, 3]
    hit_distances: np.ndarray,  # [P, D]
    directions: np.ndarray,  # [D, 3]
    counts: np.ndarray,  # [P] output, without the grazing rays
) -> None:
    for point in range(thread_index, normals.shape[0], thread_count):
        count = 0
        for line in range(directions.shape[0]):
            cosine = (
                normals[point, 0] * directions[line, 0]
                + normals[point, 1] * directions[line, 1]
                + normals[point, 2] * directions[line, 2]
            )
            count += int((hit_distances[point, line] == NO_HIT) & (abs(cosine) > MIN_RAY_COSINE))
        counts[point] = count
