"""Validates the input UVs, unwraps the meshes whose UVs are unusable, and assigns triangles to texture sets."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from burnish.baking.field import COLOR_CHANNELS, Field
from burnish.baking.texels import TexelMap, build_texel_map, uv_to_texel_coords
from burnish.baking.uv_unwrap import unwrap_uvs
from burnish.compute.cache import SingleEntryCache
from burnish.compute.segment_ops import broadcast_segment_mean, relabel_consecutive, segment_mean, segment_sum
from burnish.geometry.sampling import sample_surface
from burnish.geometry.surface import Surface
from burnish.imaging import sample_nearest
from burnish.job import Assignment, Mesh
from burnish.rasterization.barycentrics import interpolate_corners
from burnish.shading.shadow_maps import ShadowMaps

MIN_TEXTURE_SIZE = 256
MAX_TEXTURE_SET_COUNT = 24
MAX_UV_GROUP_COUNT = 200
MAX_NOTES_PER_DEFECT = 3
MAX_UV_EXTENT = 1.001  # of a triangle, in tiles
TILES_PER_AXIS = 12  # UDIM tiles 0 to 9, and one on each side for all the others
TOO_MANY_GROUPS_DEFECT = "is one of too many pieces whose UVs are missing or overlap"


@dataclass(frozen=True)
class UvLayoutConfig:
    """A sample's exposure is its ambient visibility. Fractions of the surface are weighted by it."""

    sample_count: int = 24_000
    validation_size: int = 768  # texels per side, for finding overlaps
    exposure_range: tuple[float, float] = (1e-3, 0.5)
    exposure_priority_weight: float = 0.1  # relative to confidence
    tie_break_weight: float = 1e-3  # of an island's index in its priority

    min_density: float = 0.06  # linear, relative to a layout that fills one tile
    max_low_density_fraction: float = 0.09
    max_tiling_fraction: float = 0.003

    # A sample overlaps when its texel maps to a position farther away than the sum of these two.
    overlap_distance: float = 0.01  # in radii
    overlap_texels: float = 4
    copy_area_tolerance: float = 0.1  # the difference in log area between a triangle and its stacked copy
    max_overlap_fraction: float = 0.03
    max_mesh_overlap_fraction: float = 0.3  # of any one mesh

    # For stacked copies. These fractions are weighted by confidence.
    max_color_difference: float = 0.16  # sRGB, in any channel
    max_color_conflict_fraction: float = 0.03
    max_stacked_text_fraction: float = 0.01

    packing_size: int = 256  # texels per side, for testing whether UV groups can share a texture set
    max_packing_overlap: float = 0.003  # of a group's texels
    max_full_size_set_count: int = 3  # with more texture sets, those that cover little surface get smaller maps


DEFAULT_CONFIG = UvLayoutConfig()


@dataclass(frozen=True)
class UvLayout:
    uvs: Tensor  # [T, 3, 2]
    texture_set_ids: Tensor  # [T] -1 where not textured
    priority: Tensor  # [T] the highest owns a shared texel
    sizes: list[int]  # of each texture set
    uv_defects: dict[int, str]  # by mesh index, for the meshes that got new UVs

    def get_texel_map(self, set_index: int) -> TexelMap:
        indices = ((self.texture_set_ids == set_index) & ~spans_multiple_tiles(self.uvs)).nonzero()[:, 0]
        return build_texel_map(indices, self.uvs[indices], self.priority[indices], self.sizes[set_index], gutter=True)

    def get_assignments(self, surface: Surface) -> list[Assignment]:
        splits = surface.mesh_ids.cpu().bincount().cumsum(0)[:-1].tolist()  # each mesh's triangles are consecutive
        set_ids = self.texture_set_ids.int().cpu().tensor_split(splits)
        uvs = self.uvs.cpu().tensor_split(splits)
        return [
            Assignment(set_ids[mesh_index].numpy(), uvs[mesh_index].numpy() if mesh_index in self.uv_defects else None)
            for mesh_index in range(len(uvs))
        ]

    def get_notes(self, meshes: list[Mesh]) -> list[str]:
        """One for each mesh with new UVs, or one for each defect that more than MAX_NOTES_PER_DEFECT meshes have."""
        names_by_defect: dict[str, list[str]] = {}
        for mesh_index, defect in self.uv_defects.items():
            names_by_defect.setdefault(defect, []).append(meshes[mesh_index].name)
        notes = []
        for defect, names in names_by_defect.items():
            if len(names) > MAX_NOTES_PER_DEFECT:
                names = [f"Each of {len(names):,} objects ({names[0]} and others)"]
            notes += [f"{name} {defect}, so a new UV map was added." for name in names]
        return notes


def spans_multiple_tiles(uvs: Tensor) -> Tensor:
    """[T] whether the extent of each triangle's `uvs` [T, 3, 2] exceeds one tile."""
    return (uvs.amax(1) - uvs.amin(1)).amax(1) > MAX_UV_EXTENT


class _UvValidator:
    """Tests the input UVs on samples of the surface."""

    def __init__(
        self, surface: Surface, shadow_maps: ShadowMaps, field: Field, allow_stacked_uvs: bool, config: UvLayoutConfig
    ) -> None:
        self.surface = surface
        self.field = field
        self.allow_stacked_uvs = allow_stacked_uvs
        self.config = config
        self.samples, barycentrics = sample_surface(surface, config.sample_count)
        sample_uvs = interpolate_corners(surface.uvs[self.samples.triangle_indices], barycentrics)
        self.texel_coords = uv_to_texel_coords(sample_uvs % 1, config.validation_size)
        self.confidence = field.get_confidence(self.samples)
        self.text_mask = field.get_text_mask(self.samples)
        visibility = shadow_maps.compute_ambient_visibility(self.samples.positions, self.samples.normals)
        self.exposure = visibility.clamp(*config.exposure_range)

        edges = surface.uvs[:, 1:] - surface.uvs[:, :1]
        signed_areas = (edges[:, 0, 0] * edges[:, 1, 1] - edges[:, 0, 1] * edges[:, 1, 0]) / 2
        self.density = (signed_areas.abs() / surface.areas.clamp(min=1e-14)).sqrt()  # [T] tiles per unit length
        self.is_tiling = spans_multiple_tiles(surface.uvs)
        # Mirrored halves are often one island, so islands are split by their winding in UV space.
        half_ids = relabel_consecutive(2 * surface.island_ids + (signed_areas > 0))
        scores = (self.confidence + config.exposure_priority_weight * self.exposure)[:, None]
        mean_scores = segment_mean(scores, half_ids[self.samples.triangle_indices], len(half_ids))
        self.priority = mean_scores[half_ids, 0] + config.tie_break_weight * half_ids / len(half_ids)

    def get_texel_map(self, triangle_mask: Tensor, size: int) -> TexelMap:
        indices = (triangle_mask & ~self.is_tiling).nonzero()[:, 0]
        return build_texel_map(indices, self.surface.uvs[indices], self.priority[indices], size, gutter=False)

    def find_defect(self, triangle_mask: Tensor) -> str | None:
        """Why the UVs of the triangles in `triangle_mask` [T] cannot serve one texture, or None if they can."""
        surface = self.surface
        config = self.config
        indices = triangle_mask[self.samples.triangle_indices].nonzero()[:, 0]
        triangle_indices = self.samples.triangle_indices[indices]
        weights = self.exposure[indices] / self.exposure[indices].sum()
        if not surface.uvs[triangle_mask].any():
            return "had no UVs"
        relative_density = self.density[triangle_indices] * surface.areas[surface.texture_mask].sum().sqrt()
        if weights @ (relative_density < config.min_density).float() > config.max_low_density_fraction:
            return "has UVs that give its faces almost no room"
        if weights @ self.is_tiling[triangle_indices].float() > config.max_tiling_fraction:
            return "has tiling UVs"
        return self._find_overlap_defect(self.get_texel_map(triangle_mask, config.validation_size), indices, weights)

    def _find_overlap_defect(self, texel_map: TexelMap, indices: Tensor, weights: Tensor) -> str | None:
        """Compare the samples `indices` [N], of `weights` [N], with the surface points that own their texels."""
        surface = self.surface
        config = self.config
        owners = sample_nearest(texel_map.owner, self.texel_coords[indices]).long()
        covered = (owners >= 0).nonzero()[:, 0]
        indices = indices[covered]
        weights = weights[covered]
        samples = self.samples[indices]
        owner_samples = texel_map.get_samples(surface, owners[covered], self.texel_coords[indices])
        density = self.density[samples.triangle_indices]
        max_distance = config.overlap_distance + config.overlap_texels / config.validation_size / density
        is_overlapping = (owner_samples.positions - samples.positions).norm(dim=1) > max_distance

        # Mirrored and stacked copies have congruent triangles; any other overlap is unintended.
        area_ratios = surface.areas[owner_samples.triangle_indices] / surface.areas[samples.triangle_indices]
        is_copy = area_ratios.log().abs() < config.copy_area_tolerance
        if len(covered):
            island_ids = surface.island_ids[samples.triangle_indices]
            is_copy = broadcast_segment_mean(is_copy[:, None].float(), island_ids, is_overlapping)[:, 0] > 0.5
        conflicts = weights * (is_overlapping & ~is_copy)

        # A mesh that is a small fraction of the selection must neither lose its texels nor take another's.
        mesh_count = int(surface.mesh_ids.max()) + 1
        mesh_ids = surface.mesh_ids[samples.triangle_indices]
        owner_mesh_ids = surface.mesh_ids[owner_samples.triangle_indices]
        lost = segment_sum(conflicts, mesh_ids, mesh_count)
        taken = segment_sum(conflicts * (owner_mesh_ids != mesh_ids), owner_mesh_ids, mesh_count)
        max_mesh_conflicts = config.max_mesh_overlap_fraction * segment_sum(weights, mesh_ids, mesh_count)
        if conflicts.sum() > config.max_overlap_fraction or (lost + taken > max_mesh_conflicts).any():
            return "has overlapping UVs"
        if self.allow_stacked_uvs:
            return None

        differences = self.field(owner_samples[is_overlapping]) - self.field(samples[is_overlapping])
        color_differs = differences[:, COLOR_CHANNELS].abs().amax(1) > config.max_color_difference
        confidence = self.confidence[indices]
        if (
            confidence[is_overlapping] @ color_differs.float() > config.max_color_conflict_fraction * confidence.sum()
            or self.text_mask[indices[is_overlapping]].sum() > config.max_stacked_text_fraction * confidence.sum()
        ):
            return "has stacked UVs where the faces should look different"
        return None


def plan_uv_layout(
    surface: Surface,
    shadow_maps: ShadowMaps,
    field: Field,
    size: int,
    allow_stacked_uvs: bool = False,
    uv_cache: SingleEntryCache[np.ndarray] | None = None,
    config: UvLayoutConfig = DEFAULT_CONFIG,
) -> UvLayout:
    validator = _UvValidator(surface, shadow_maps, field, allow_stacked_uvs, config)
    uvs = surface.uvs.clone()
    texture_mask = surface.texture_mask
    texture_set_ids = torch.where(texture_mask, 0, -1)
    uv_defects: dict[int, str] = {}
    has_uvs = segment_sum(uvs.abs().sum((1, 2)), surface.mesh_ids, int(surface.mesh_ids.max()) + 1) > 0
    if not has_uvs[surface.mesh_ids[texture_mask]].all() or validator.find_defect(texture_mask):
        group_ids = _label_uv_groups(surface)
        unique_group_ids = group_ids[texture_mask].unique()
        set_count = MAX_TEXTURE_SET_COUNT + 1
        if len(unique_group_ids) <= MAX_UV_GROUP_COUNT:
            masks = [(group_ids == group_id) & texture_mask for group_id in unique_group_ids]
            groups = [(int(surface.mesh_ids[mask][0]), mask) for mask in masks]
            uv_defects = {mesh_index: defect for mesh_index, mask in groups if (defect := validator.find_defect(mask))}
            valid_masks = [mask for mesh_index, mask in groups if mesh_index not in uv_defects]
            set_count = _pack_uv_groups(validator, valid_masks, texture_set_ids, config)
        if set_count > MAX_TEXTURE_SET_COUNT:
            uv_defects = dict.fromkeys(surface.mesh_ids[texture_mask].unique().tolist(), TOO_MANY_GROUPS_DEFECT)
            set_count = 0
        if uv_defects:
            unwrap_mask = texture_mask & torch.isin(surface.mesh_ids, surface.mesh_ids.new_tensor(list(uv_defects)))
            uvs[unwrap_mask] = unwrap_uvs(surface, unwrap_mask.nonzero()[:, 0], uv_cache or SingleEntryCache())
            texture_set_ids[unwrap_mask] = set_count
    sizes = _choose_texture_sizes(surface, texture_set_ids, size, config)
    return UvLayout(uvs, texture_set_ids, validator.priority, sizes, uv_defects)


def _label_uv_groups(surface: Surface) -> Tensor:
    """[T] equal for the islands that share a mesh, a slot and a UV tile."""
    island_centers = broadcast_segment_mean(surface.uvs.mean(1), surface.island_ids)
    tile_u, tile_v = (island_centers.floor().long().clamp(-1, TILES_PER_AXIS - 2) + 1).unbind(1)
    mesh_slot_ids = surface.mesh_ids * len(surface.slots) + surface.slot_ids
    return relabel_consecutive((mesh_slot_ids * TILES_PER_AXIS + tile_u) * TILES_PER_AXIS + tile_v)


def _pack_uv_groups(
    validator: _UvValidator, group_masks: list[Tensor], texture_set_ids: Tensor, config: UvLayoutConfig
) -> int:
    """First fit: write to `texture_set_ids` [T] the first set that each group does not overlap. Returns the count."""
    occupancies: list[Tensor] = []
    for group_mask in group_masks:
        coverage = validator.get_texel_map(group_mask, config.packing_size).owner >= 0
        max_overlap = config.max_packing_overlap * coverage.sum()
        candidates = (index for index, occupied in enumerate(occupancies) if (occupied & coverage).sum() <= max_overlap)
        set_index = next(candidates, len(occupancies))
        if set_index == len(occupancies):
            occupancies.append(coverage)
        occupancies[set_index] = occupancies[set_index] | coverage
        texture_set_ids[group_mask] = set_index
    return len(occupancies)


def _choose_texture_sizes(surface: Surface, texture_set_ids: Tensor, size: int, config: UvLayoutConfig) -> list[int]:
    """The texels of about `max_full_size_set_count` maps of `size` are divided among the sets by surface area."""
    set_count = int(texture_set_ids.max()) + 1
    areas = [float(surface.areas[texture_set_ids == set_index].sum()) for set_index in range(set_count)]
    budget = config.max_full_size_set_count
    fractions = [budget * area / sum(areas) + 1e-9 if set_count > budget else 1 for area in areas]
    mip_levels = [max(0, round(-math.log2(fraction) / 2)) for fraction in fractions]
    return [max(MIN_TEXTURE_SIZE, size >> mip_level) for mip_level in mip_levels]
