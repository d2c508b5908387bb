"""Triangle rasterization: nvdiffrast on CUDA when it is installed, otherwise the built-in scanline kernel."""

import functools
import importlib.util
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import Kernel, atomic_min, device_function, f32, float_to_bits, u32

FAR_DEPTH = 1e9  # the depth of an empty pixel
TARGET_CUDA_THREAD_COUNT = 2**22
MIN_VIEWS_WITHOUT_BANDS = 8  # this many views balance the CPU threads' load without being split
X, Y, DEPTH = range(3)  # the columns of a screen-space vertex


def rasterize_triangles(
    screen_vertices: Tensor, triangles: Tensor, height: int, width: int, *, depth_only: bool = False
) -> tuple[Tensor, Tensor]:
    """Rasterize without back-face culling, sampling pixel centers at (column + 0.5, row + 0.5).

    screen_vertices: [B, V, 3] column, row and a depth that is linear in screen space; the smallest depth wins.
    triangles: [T, 3]. Returns the triangle index [B, H, W] (int32, -1 where empty) and the depth [B, H, W].
    With `depth_only`, the index buffer may be empty.
    """
    if screen_vertices.is_cuda:
        rasterize = rasterize_with_nvdiffrast if importlib.util.find_spec("nvdiffrast") else rasterize_with_atomics
        return rasterize(screen_vertices, triangles, height, width)
    view_count = len(screen_vertices)
    thread_count = torch.get_num_threads()
    device = screen_vertices.device
    index = torch.full((0 if depth_only else view_count, height, width), -1, dtype=torch.int32, device=device)
    depth = torch.full((view_count, height, width), FAR_DEPTH, device=device)
    # Each work item is a band of rows, so no two write the same pixel.
    band_count = min(
        height, thread_count // math.gcd(view_count, thread_count) if view_count < MIN_VIEWS_WITHOUT_BANDS else 1
    )
    empty_keys = index.new_empty(0, height, width, dtype=torch.int64)
    mesh = (screen_vertices.float(), triangles.int())
    rasterize_bands(view_count * band_count, *mesh, band_count, 1, index, depth, empty_keys)
    return index, depth


def rasterize_with_atomics(
    screen_vertices: Tensor, triangles: Tensor, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """One CUDA thread per triangle and band. A pixel keeps the minimum key: the depth's bits, then the index."""
    view_count = len(screen_vertices)
    group_count = max(1, len(triangles))
    empty = screen_vertices.new_empty(0, height, width)
    keys = torch.full((view_count, height, width), _pack_depth_key(FAR_DEPTH, -1), device=screen_vertices.device)
    band_count = min(height, max(1, TARGET_CUDA_THREAD_COUNT // (view_count * group_count)))
    mesh = (screen_vertices.float(), triangles.int())
    rasterize_bands(view_count * band_count * group_count, *mesh, band_count, group_count, empty.int(), empty, keys)
    index, bits = keys.view(torch.int32).view(view_count, height, width, 2).unbind(-1)
    return index.contiguous(), torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits).view(torch.float32)


@device_function
def _pack_depth_key(depth: float, triangle: int) -> Any:  # noqa: ANN401
    """Flipping the bits of a negative float makes the integer order match the float order."""
    bits = float_to_bits(depth)
    return (bits ^ 0x7FFFFFFF if bits < 0 else bits) << 32 | np.int64(triangle) & 0xFFFFFFFF


@device_function
def clip_scanline(ux: float, vx: float, u: float, v: float, w: float, low: float, high: float) -> tuple[float, float]:
    """Clip x from `low` to `high` to where the barycentrics u + ux * x, v + vx * x and the third are positive."""
    for intercept, slope in ((u, ux), (v, vx), (w, -ux - vx)):
        edge = -intercept / (slope if abs(slope) > f32(1e-12) else f32(1e-12))
        low, high = (max(low, edge), high) if slope >= f32(-1e-12) else (low, min(high, edge))
    return (low, high) if low <= high else (f32(1), f32(-1))


@Kernel
def rasterize_bands(
    thread_index: int,
    thread_count: int,
    vertices: np.ndarray,  # [B, V, 3] in screen space
    triangles: np.ndarray,  # [T, 3]
    band_count: int,
    group_count: int,  # of triangles
    index: np.ndarray,  # [B or 0, H, W] output
    depth: np.ndarray,  # [B or 0, H, W] output
    keys: np.ndarray,  # [B or 0, H, W] output, instead of `index` and `depth`
) -> None:
    _, height, width = depth.shape
    for item in range(thread_index, vertices.shape[0] * band_count * group_count, thread_count):
        view = item // group_count // band_count
        band = item // group_count % band_count
        band_top, band_bottom = band * height // band_count, (band + 1) * height // band_count - 1
        for triangle in range(item % group_count, triangles.shape[0], group_count):
            a, b, c = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
            ay, by, cy = vertices[view, a, Y] - 0.5, vertices[view, b, Y] - 0.5, vertices[view, c, Y] - 0.5
            top = max(band_top, int(math.ceil(min(ay, by, cy))))  # noqa: RUF046 (CUDA's ceil returns a float)
            bottom = min(band_bottom, int(math.floor(max(ay, by, cy))))  # noqa: RUF046
            if top > bottom:
                continue
            ax, bx, cx = vertices[view, a, X] - 0.5, vertices[view, b, X] - 0.5, vertices[view, c, X] - 0.5
            left = max(0, int(math.ceil(min(ax, bx, cx))))  # noqa: RUF046
            right = min(width - 1, int(math.floor(max(ax, bx, cx))))  # noqa: RUF046
            area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
            if left > right or abs(area) < 1e-12:
                continue
            # The screen-space derivatives of the barycentrics u and v, which weight the corners b and c.
            ux, uy, vx, vy = (cy - ay) / area, (ax - cx) / area, (ay - by) / area, (bx - ax) / area
            az = vertices[view, a, DEPTH]
            bz, cz = vertices[view, b, DEPTH] - az, vertices[view, c, DEPTH] - az
            depth_slope = f32(ux * bz + vx * cz)
            for row in range(top, bottom + 1):
                u, v = uy * (row - ay), vy * (row - ay)
                low, high = clip_scanline(ux, vx, u + 1e-7, v + 1e-7, 1 - u - v + 1e-7, left - ax, right - ax)
                start, end = int(math.ceil(low + ax - 1e-9)), int(math.floor(high + ax + 1e-9))  # noqa: RUF046
                if start > end:
                    continue
                start_depth = f32(az + (u + ux * (start - ax)) * bz + (v + vx * (start - ax)) * cz)
                if keys.shape[0]:
                    for step in range(end - start + 1):
                        key = _pack_depth_key(start_depth + depth_slope * f32(step), triangle)
                        atomic_min(keys, (view, row, start + step), key)
                    continue
                for step in range(u32(end - start + 1)):
                    z = start_depth + depth_slope * f32(step)
                    column = u32(start) + step
                    is_nearer = z < depth[view, u32(row), column]
                    depth[view, u32(row), column] = min(z, depth[view, u32(row), column])
                    if index.shape[0]:
                        index[view, u32(row), column] = triangle if is_nearer else index[view, u32(row), column]


def rasterize_with_nvdiffrast(
    screen_vertices: Tensor, triangles: Tensor, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """nvdiffrast takes OpenGL clip space, stores clip y = -1 in row 0, and returns (u, v, z / w, triangle + 1)."""
    nvdiffrast, context = _load_nvdiffrast(screen_vertices.device)
    column, row, depth = screen_vertices.unbind(-1)
    depth_range = 2 * depth.abs().max() + 1e-6
    clip = torch.stack([2 * column / width - 1, 2 * row / height - 1, depth / depth_range, torch.ones_like(row)], -1)
    output, _ = nvdiffrast.rasterize(
        context, clip.float(), triangles.int().contiguous(), (height, width), grad_db=False
    )
    _, _, clip_depth, triangle_id = output.unbind(-1)
    index = triangle_id.int() - 1
    return index, torch.where(index >= 0, clip_depth * depth_range, FAR_DEPTH)


@functools.cache
def _load_nvdiffrast(device: torch.device) -> tuple[Any, Any]:
    nvdiffrast = importlib.import_module("nvdiffrast.torch")
    return nvdiffrast, nvdiffrast.RasterizeCudaContext(device)
