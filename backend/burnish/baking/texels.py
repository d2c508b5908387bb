"""Maps each texel of a repeating texture to the triangle that owns it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import Kernel, split_into_chunks, u32
from burnish.geometry.sampling import SurfaceSamples
from burnish.geometry.surface import Surface
from burnish.rasterization.barycentrics import compute_barycentrics
from burnish.rasterization.rasterizer import rasterize_triangles

GUTTER_WIDTH = 2  # texels
COLUMNS_PER_BLOCK = 16  # texels are listed in blocks, so that consecutive ones read the same source pixels
TILE_EPSILON = 1e-4  # UVs may extend this far into an adjacent tile without counting as part of it


@dataclass(frozen=True)
class TexelMap:
    """U counts UV triangles. One that crosses a tile boundary is listed once for each tile that it touches."""

    owner: Tensor  # [S, S] index of a UV triangle; -1 where empty
    triangle_indices: Tensor  # [U] into the surface's triangles
    corners: Tensor  # [U, 3, 2] column and row

    def get_samples(self, surface: Surface, owners: Tensor, texel_coords: Tensor) -> SurfaceSamples:
        """The surface at `texel_coords` [N, 2], given their `owners` [N]."""
        triangle_indices = self.triangle_indices.index_select(0, owners)
        barycentrics = compute_barycentrics(self.corners, owners, texel_coords)
        return SurfaceSamples(triangle_indices, *surface.interpolate_points(triangle_indices, barycentrics))

    def get_band_samples(self, surface: Surface, top: int, row_count: int) -> tuple[Tensor, SurfaceSamples]:
        """The covered texels [N] of a band of rows, each as row * S + column, and the surface at them."""
        band = self.owner[top : top + row_count]
        column_counts = (len(band) + band.clamp(max=0).sum(0, dtype=torch.int32)).long()
        column_starts = column_counts.cumsum(0) - column_counts
        texel_indices = column_counts.new_empty(int(column_counts.sum()))
        owners = torch.empty_like(texel_indices)
        texel_coords = self.corners.new_empty(len(texel_indices), 2)
        blocks = split_into_chunks(column_counts, COLUMNS_PER_BLOCK)
        list_covered_texels(*blocks, band, top, column_starts, texel_indices, owners, texel_coords)
        return texel_indices, self.get_samples(surface, owners, texel_coords)


def uv_to_texel_coords(uvs: Tensor, size: int) -> Tensor:
    """Columns and rows [..., 2]."""
    return torch.stack([uvs[..., 0], 1 - uvs[..., 1]], -1) * size


def build_texel_map(triangle_indices: Tensor, uvs: Tensor, priority: Tensor, size: int, *, gutter: bool) -> TexelMap:
    """triangle_indices: [T]; uvs: [T, 3, 2], each at most a tile across. The highest `priority` [T] wins an overlap."""
    uvs = uvs - (uvs.amin(1, keepdim=True) + TILE_EPSILON).floor()
    tile_offsets = uvs.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
    tile_starts = tile_offsets * (1 + TILE_EPSILON) - TILE_EPSILON * (1 - tile_offsets)
    sources, tiles = (uvs.amax(1)[:, None] >= tile_starts).all(-1).nonzero(as_tuple=True)
    corners = uv_to_texel_coords(uvs[sources] - tile_offsets[tiles, None], size)
    screen_vertices = torch.cat([corners, -priority[sources, None, None].expand(-1, 3, 1)], -1).view(1, -1, 3)
    ids = torch.arange(len(sources), dtype=torch.int32, device=uvs.device)
    owner = rasterize_triangles(screen_vertices, 3 * ids[:, None] + ids.new_tensor([0, 1, 2]), size, size)[0][0]
    if gutter:
        # A sliver that misses every texel center still gets the empty texels at its corners and edge midpoints.
        points = torch.cat([corners, (corners + corners.roll(1, 1)) / 2], 1).long().clamp(0, size - 1)
        texel_indices = points[..., 1] * size + points[..., 0]
        is_empty = owner.view(-1)[texel_indices] < 0
        owner.view(-1).scatter_reduce_(0, texel_indices[is_empty], ids[:, None].expand(-1, 6)[is_empty], "amax")
        for _ in range(GUTTER_WIDTH):
            dilated = torch.empty_like(owner)
            dilate_owners(size, owner, dilated)
            owner = dilated
    return TexelMap(owner, triangle_indices[sources], corners)


@Kernel
def dilate_owners(thread_index: int, thread_count: int, owner: np.ndarray, dilated: np.ndarray) -> None:
    """An empty texel of `owner` [S, S] takes the maximum of its eight neighbors."""
    size = owner.shape[0]
    for row in range(thread_index, size, thread_count):
        above, current, below = owner[max(row - 1, 0)], owner[row], owner[min(row + 1, size - 1)]
        for column in range(size):
            value = current[column]
            if value < 0:
                for neighbor in (u32(max(column - 1, 0)), u32(column), u32(min(column + 1, size - 1))):
                    value = max(value, above[neighbor], current[neighbor], below[neighbor])
            dilated[row, column] = value


@Kernel
def list_covered_texels(
    thread_index: int,
    thread_count: int,
    block_width: int,
    band: np.ndarray,  # [R, S] rows of `TexelMap.owner`
    top: int,
    column_starts: np.ndarray,  # [S] the count of covered texels to the left of each column
    texel_indices: np.ndarray,  # [N] output
    owners: np.ndarray,  # [N] output
    texel_coords: np.ndarray,  # [N, 2] output
) -> None:
    row_count, size = band.shape
    for left in range(thread_index * block_width, size, thread_count * block_width):
        cursor = column_starts[left]
        for row in range(row_count):
            for column in range(left, min(left + block_width, size)):
                if band[row, column] >= 0:
                    texel_indices[u32(cursor)] = (top + row) * size + column
                    owners[u32(cursor)] = band[row, column]
                    texel_coords[u32(cursor), 0], texel_coords[u32(cursor), 1] = column + 0.5, top + row + 0.5
                    cursor += 1
