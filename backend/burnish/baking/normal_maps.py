"""Converts a height map to a tangent-space normal map."""

import numpy as np
import torch
from torch import Tensor

from burnish.baking.texels import TexelMap
from burnish.compute.kernel import Kernel, device_function, f32, u32
from burnish.compute.vector_math import HALF, ONE, ZERO, load_vector, normalize_vector
from burnish.geometry.surface import Surface

MAX_SLOPE = 1.2  # a soft limit, for discontinuities in the height map


def height_to_normal_map(surface: Surface, texel_map: TexelMap, heights: Tensor) -> Tensor:
    """[S, S, 3] uint8 with green up (OpenGL), from `heights` [S, S]."""
    normal_map = heights.new_empty(*heights.shape, 3, dtype=torch.uint8)
    transforms = _compute_gradient_transforms(surface, texel_map)
    write_normal_rows(len(heights), heights, texel_map.owner, transforms, normal_map)
    return normal_map


def _compute_gradient_transforms(surface: Surface, texel_map: TexelMap) -> Tensor:
    """[U, 3] the coefficients a, b and c for each triangle of `texel_map`.

    A height gradient of (dx, dy) per texel tilts the tangent-space normal by (a * dx, b * dx + c * dy).
    """
    corners = surface.positions[surface.triangles[texel_map.triangle_indices]]
    edges = corners[:, 1:] - corners[:, :1]
    texel_edges = texel_map.corners[:, 1:] - texel_map.corners[:, :1]
    (x1, y1), (x2, y2) = texel_edges[..., None].permute(1, 2, 0, 3)
    determinant = x1 * y2 - x2 * y1
    dp_dx = (edges[:, 0] * y2 - edges[:, 1] * y1) / determinant
    dp_dy = (edges[:, 1] * x1 - edges[:, 0] * x2) / determinant
    texel_width = dp_dx.norm(dim=1)
    texel_area = torch.linalg.cross(dp_dx, dp_dy).norm(dim=1)
    skew = (dp_dx * dp_dy).sum(1) / texel_width.square()
    # A face with inverted winding displays its height inverted too.
    face_normals = surface.face_normals[texel_map.triangle_indices]
    winding = (torch.linalg.cross(edges[:, 0], edges[:, 1]) * face_normals).sum(1).sign()
    coefficients = torch.stack([-1 / texel_width, -skew * texel_width / texel_area, texel_width / texel_area], 1)
    return (coefficients * winding[:, None]).nan_to_num(0, 0, 0)


@device_function
def _get_half_difference(heights: np.ndarray, owner: np.ndarray, row: int, column: int, center_height: float) -> float:
    """One term of a central difference; zero for an empty texel."""
    texel = u32(min(max(row, 0), owner.shape[0] - 1)), u32(min(max(column, 0), owner.shape[1] - 1))
    return HALF * (heights[texel] - center_height) if owner[texel] >= 0 else ZERO


@Kernel
def write_normal_rows(
    thread_index: int,
    thread_count: int,
    heights: np.ndarray,  # [S, S]
    owner: np.ndarray,  # [S, S] as in `TexelMap`
    transforms: np.ndarray,  # [U, 3]
    normal_map: np.ndarray,  # [S, S, 3] output
) -> None:
    for row in range(thread_index, owner.shape[0], thread_count):
        for column in range(owner.shape[1]):
            normal = (ZERO, ZERO, ONE)
            if owner[row, column] >= 0:
                height = heights[row, column]
                a, b, c = load_vector(transforms, u32(owner[row, column]), 0)
                right = _get_half_difference(heights, owner, row, column + 1, height)
                dx = right - _get_half_difference(heights, owner, row, column - 1, height)
                below = _get_half_difference(heights, owner, row + 1, column, height)
                dy = below - _get_half_difference(heights, owner, row - 1, column, height)
                x, y = a * dx, b * dx + c * dy
                normal = normalize_vector(x, y, (ONE + (x * x + y * y) * f32(MAX_SLOPE**-2)) ** HALF)
            for axis in range(3):
                normal_map[row, column, axis] = int(f32(128) + f32(127.49) * normal[axis])
