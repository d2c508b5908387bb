"""Silhouette contours as points with normals, and nearest-point correspondences between them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from burnish.compute.kernel import Kernel, f32

MAX_POINT_COUNT = 1024  # per contour; a power of two
NEIGHBORHOOD_CENTER = 12  # the index of the center pixel in the result of `gather_neighborhoods`


@dataclass(frozen=True)
class Contour:
    """N points on each of B contours. The image border is not part of a contour."""

    pixel_indices: Tensor  # [B, N] row * W + column of the last pixel inside
    points: Tensor  # [B, N, 2] column and row
    normals: Tensor  # [B, N, 2] outward


def trace_contours(masks: Tensor, point_count: int) -> Contour:
    """Sample `point_count` points on the contour of each mask [B, H, W] (bool). Short contours repeat points."""
    _, height, width = masks.shape
    padded = functional.pad(masks.view(torch.uint8), (1, 1, 1, 1), mode="replicate").view(torch.bool)
    interior = padded[:, :-2, 1:-1] & padded[:, 2:, 1:-1] & padded[:, 1:-1, :-2] & padded[:, 1:-1, 2:]
    cumulative = (masks & ~interior).flatten(1).cumsum(1, dtype=torch.int32)
    ranks = ((torch.arange(point_count, device=masks.device) + 0.5) / point_count * cumulative[:, -1:]).int() + 1
    pixel_indices = torch.searchsorted(cumulative, ranks).clamp(max=height * width - 1)

    offsets = torch.cartesian_prod(*[torch.arange(-2.0, 3, device=masks.device)] * 2).flip(1)  # [25, 2]
    gaussian_derivative = -offsets * (-offsets.square().sum(1, keepdim=True) / 4).exp()
    normals = functional.normalize(gather_neighborhoods(masks, pixel_indices).float() @ gaussian_derivative, dim=-1)
    return Contour(pixel_indices, torch.stack([pixel_indices % width, pixel_indices // width], -1) + 0.5, normals)


def gather_neighborhoods(images: Tensor, pixel_indices: Tensor) -> Tensor:
    """[B, N, 25] the 5 x 5 windows of images [B, H, W] at pixel_indices [B, N], row-major, with replicate padding."""
    _, height, width = images.shape
    offsets = torch.arange(-2, 3, device=pixel_indices.device)
    row_starts = (pixel_indices[..., None] // width + offsets).clamp(0, height - 1) * width
    columns = (pixel_indices[..., None] % width + offsets).clamp(0, width - 1)
    indices = (row_starts[..., None] + columns[..., None, :]).flatten(1)
    return images.flatten(1).gather(1, indices).view(*pixel_indices.shape, -1)


def match_contours(source: Contour, target: Contour, normal_weight: float) -> tuple[Tensor, Tensor, Tensor]:
    """Match each point of either contour to its nearest on the other. Opposite normals cost 2 * normal_weight pixels.

    Returns indices [B, 2N] into `source`, and the corresponding points and normals [B, 2N, 2] of `target`.
    """
    view_count, point_count = source.pixel_indices.shape
    source_features, target_features = (
        torch.cat([contour.points, contour.normals * normal_weight], -1) for contour in (source, target)
    )
    target_features = target_features.expand(view_count, -1, -1)
    nearest_target, nearest_source = source.pixel_indices.new_empty(2, view_count, point_count)
    find_nearest_points(view_count * point_count, source_features, target_features.mT, nearest_target)
    find_nearest_points(view_count * point_count, target_features, source_features.mT, nearest_source)
    all_indices = torch.arange(point_count, device=source_features.device).expand(view_count, -1)
    source_indices = torch.cat([all_indices, nearest_source], 1)
    target_indices = torch.cat([nearest_target, all_indices], 1)
    return source_indices, target.points[0, target_indices], target.normals[0, target_indices]


@Kernel
def find_nearest_points(
    thread_index: int,
    thread_count: int,
    queries: np.ndarray,  # [B, N, 4] x, y and the weighted normal
    candidates: np.ndarray,  # [B, 4, N]
    output: np.ndarray,  # [B, N]
) -> None:
    """A distance's bits sort as it does, so the low bits can carry the index through a vectorized minimum."""
    point_count = queries.shape[1]
    for item in range(thread_index, queries.shape[0] * point_count, thread_count):
        view, point = item // point_count, item % point_count
        min_key = np.int32(2**31 - 1)
        x, y = queries[view, point, 0], queries[view, point, 1]
        u, v = queries[view, point, 2], queries[view, point, 3]
        for candidate in range(point_count):
            dx, dy = candidates[view, 0, candidate] - x, candidates[view, 1, candidate] - y
            du, dv = candidates[view, 2, candidate] - u, candidates[view, 3, candidate] - v
            bits = f32(dx * dx + dy * dy + du * du + dv * dv).view(np.int32)
            min_key = min(min_key, np.int32(bits & -MAX_POINT_COUNT | candidate))
        output[view, point] = min_key & MAX_POINT_COUNT - 1
