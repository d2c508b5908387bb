"""Finds the voxels that a mesh's triangles intersect."""

import math

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import Kernel, device_function
from burnish.compute.vector_math import Vector, add_scaled, cross_product, dot_product, load_vector
from burnish.renderers.relittrellis.sparse import GRID_RESOLUTION


def voxelize_mesh(positions: Tensor, triangles: Tensor) -> Tensor:
    """[N, 3] sorted voxel coordinates, for vertex positions [V, 3] in the model frame."""
    grid_positions = (positions.cpu().double().clamp(-0.5 + 1e-6, 0.5 - 1e-6) + 0.5) * GRID_RESOLUTION
    occupancy = torch.zeros((GRID_RESOLUTION,) * 3, dtype=torch.bool)
    mark_intersected_voxels(len(triangles), grid_positions, triangles.cpu().long(), occupancy)
    return occupancy.nonzero().to(positions.device)


@device_function
def _is_separating_axis(axis: Vector, a: Vector, b: Vector, c: Vector) -> bool:
    """Whether `axis` separates the triangle from the unit cube centered on the origin."""
    cube_radius = 0.5 * (abs(axis[0]) + abs(axis[1]) + abs(axis[2]))
    projections = dot_product(axis, a), dot_product(axis, b), dot_product(axis, c)
    return min(projections) > cube_radius or max(projections) < -cube_radius


@device_function
def _intersects_unit_cube(a: Vector, b: Vector, c: Vector) -> bool:
    """Tests ten of the thirteen axes. The cube's own three separate no voxel within the triangle's bounding box."""
    edges = add_scaled(b, a, -1.0), add_scaled(c, b, -1.0), add_scaled(a, c, -1.0)
    if _is_separating_axis(cross_product(edges[0], edges[1]), a, b, c):
        return False
    for x, y, z in edges:
        if (
            _is_separating_axis((0.0, -z, y), a, b, c)
            or _is_separating_axis((z, 0.0, -x), a, b, c)
            or _is_separating_axis((-y, x, 0.0), a, b, c)
        ):
            return False
    return True


@device_function
def _get_voxel_range(a: float, b: float, c: float) -> tuple[int, int]:
    return math.floor(min(a, b, c)), math.floor(max(a, b, c)) + 1


@Kernel
def mark_intersected_voxels(
    thread_index: int, thread_count: int, positions: np.ndarray, triangles: np.ndarray, occupancy: np.ndarray
) -> None:
    for triangle_index in range(thread_index, triangles.shape[0], thread_count):
        a = load_vector(positions, triangles[triangle_index, 0], 0)
        b = load_vector(positions, triangles[triangle_index, 1], 0)
        c = load_vector(positions, triangles[triangle_index, 2], 0)
        for i in range(*_get_voxel_range(a[0], b[0], c[0])):
            for j in range(*_get_voxel_range(a[1], b[1], c[1])):
                for k in range(*_get_voxel_range(a[2], b[2], c[2])):
                    center = i + 0.5, j + 0.5, k + 0.5
                    if not occupancy[i, j, k] and _intersects_unit_cube(
                        add_scaled(a, center, -1.0), add_scaled(b, center, -1.0), add_scaled(c, center, -1.0)
                    ):
                        occupancy[i, j, k] = True
