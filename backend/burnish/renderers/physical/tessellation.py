"""Tessellates triangles into micropolygons. None crosses an edge, so creases stay sharp and wires stay thin."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.compute.segment_ops import compute_voxel_keys, find_representatives, segment_sum
from burnish.geometry.surface import Surface

MAX_MERGED_AREA = 0.25  # of a micropolygon, in units of spacing squared
SUBDIVISION_TOLERANCE = 0.3  # by which a length may exceed its segment count, in units of spacing


@dataclass(frozen=True)
class Micropolygons:
    """Parallelograms."""

    triangle_indices: Tensor  # [N]
    barycentrics: Tensor  # [N, 3] of the center
    edges: Tensor  # [N, 2, 3] counterclockwise about the outward normal

    def __getitem__(self, indices: Tensor) -> "Micropolygons":
        fields = (self.triangle_indices, self.barycentrics, self.edges)
        return Micropolygons(*(field.index_select(0, indices) for field in fields))

    @property
    def areas(self) -> Tensor:
        return torch.linalg.cross(self.edges[:, 0], self.edges[:, 1]).norm(dim=1)


def tessellate_triangles(surface: Surface, triangle_indices: Tensor, spacing: float) -> Micropolygons:
    """Split each of the [U] triangles into strips perpendicular to its longest edge, and each strip along its length.

    x runs along that edge, the base, and y along the altitude; both from 0 to 1.
    """
    corners = surface.positions[surface.triangles[triangle_indices]]
    longest_edge = (corners.roll(-1, 1) - corners).norm(dim=-1).argmax(1, keepdim=True)
    corner_order = (longest_edge + torch.arange(3, device=triangle_indices.device)) % 3
    start, end, apex = corners.gather(1, corner_order[..., None].expand(-1, -1, 3)).unbind(1)
    base = end - start
    base_length = base.norm(dim=1).clamp(min=1e-12)
    apex_x = (((apex - start) * base).sum(1) / base_length.square()).clamp(1e-4, 1 - 1e-4)
    altitude = apex - start - apex_x[:, None] * base
    face_normals = surface.face_normals[triangle_indices]
    handedness = (torch.linalg.cross(base, altitude) * face_normals).sum(1, keepdim=True).sign()

    # One row per strip.
    triangle_rows, x, width = _subdivide_lengths(base_length / spacing)
    apex_x = apex_x[triangle_rows]

    def integrate_height(limit: Tensor) -> Tensor:
        return torch.where(limit < apex_x, limit.square() / apex_x, 1 - (1 - limit).square() / (1 - apex_x)) / 2

    height = (integrate_height(x + width / 2) - integrate_height(x - width / 2)) / width
    slope = torch.where(x < apex_x, 1 / apex_x, -1 / (1 - apex_x)) * (width < 1)
    altitude_length = altitude.norm(dim=1)[triangle_rows].clamp(min=1e-12)
    slope = torch.minimum(slope.abs(), base_length[triangle_rows] / altitude_length) * slope.sign()
    scalars = torch.stack([x, width, height, slope, apex_x], 1)
    strip_fields = [scalars, base[triangle_rows], altitude[triangle_rows], handedness[triangle_rows]]

    # One row per micropolygon. The fields are packed, so that one gather selects them all.
    strip_rows, center, length = _subdivide_lengths(height * altitude_length / spacing)
    triangle_rows = triangle_rows.index_select(0, strip_rows)
    packed = torch.cat(strip_fields, 1).index_select(0, strip_rows)
    scalars, base, altitude, handedness = packed.split([field.shape[1] for field in strip_fields], 1)
    x, width, height, slope, apex_x = scalars.T
    apex_weight = center * height
    end_weight = x - apex_weight * apex_x
    weights = torch.stack([1 - end_weight - apex_weight, end_weight, apex_weight], 1).clamp_(min=0)
    weights /= weights.sum(1, keepdim=True)
    # Toward the top of a strip, micropolygons are sheared to follow the triangle's edge.
    first_edge = (base + altitude * (slope * center)[:, None]) * width[:, None] * handedness
    edges = torch.stack([first_edge, altitude * (height * length)[:, None]], 1)
    barycentrics = torch.empty_like(weights).scatter_(1, corner_order[triangle_rows], weights)
    return Micropolygons(triangle_indices[triangle_rows], barycentrics, edges)


def merge_small_micropolygons(surface: Surface, micropolygons: Micropolygons, spacing: float) -> Micropolygons:
    """For very dense meshes: the small ones that share a voxel and an orientation become one square of equal area."""
    areas = micropolygons.areas
    is_small = areas < MAX_MERGED_AREA * spacing**2
    small = micropolygons[is_small.nonzero()[:, 0]]
    large = micropolygons[(~is_small).nonzero()[:, 0]]
    positions = surface.interpolate_points(small.triangle_indices, small.barycentrics)[0]
    normals = surface.face_normals[small.triangle_indices]
    group_ids, representatives = find_representatives(compute_voxel_keys(positions, normals, spacing), positions)
    merged = small[representatives]
    side_lengths = segment_sum(areas[is_small], group_ids, len(representatives)).sqrt()
    tangents = normalize(merged.edges[:, 0], dim=1, eps=1e-30)
    bitangents = torch.linalg.cross(normals[representatives], tangents)
    return Micropolygons(
        torch.cat([large.triangle_indices, merged.triangle_indices]),
        torch.cat([large.barycentrics, merged.barycentrics]),
        torch.cat([large.edges, torch.stack([tangents, bitangents], 1) * side_lengths[:, None, None]]),
    )


def _subdivide_lengths(lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split lengths [M] into segments of about 1. Per segment: its length's index, and its relative center and size."""
    counts = (lengths - SUBDIVISION_TOLERANCE).ceil().clamp(min=1).long()
    parent_indices = torch.repeat_interleave(counts)
    ranks = torch.arange(len(parent_indices), device=lengths.device) - (counts.cumsum(0) - counts)[parent_indices]
    sizes = 1 / counts[parent_indices]
    return parent_indices, (ranks + 0.5) * sizes, sizes
