"""Samples a model's materials at points of its surface."""

from dataclasses import dataclass

import cv2
import torch
from torch import Tensor

from burnish.geometry.gbuffer import sample_texture
from burnish.geometry.surface import Surface
from burnish.geometry.tangents import compute_corner_tangents, perturb_normals
from burnish.imaging import resize_image, to_linear
from burnish.rasterization.barycentrics import interpolate_corners
from burnish.scene import Map, Model

TEXELS_PER_SAMPLE = 1.5  # along a side; a finer texture is downsampled first
MAX_UINT8_RESIZE_SCALE = 0.4  # below it, most of the downsampling is done in uint8, to save memory

# Columns of `MaterialSample.pbr_values`.
PBR_BASE_COLOR = slice(0, 3)
PBR_METALLIC = 3
PBR_ROUGHNESS = 4
PBR_COLUMN_COUNT = 5

# Columns of the buffer that `MaterialSampler` fills.
_NORMAL = slice(0, 3)
_BASE_COLOR = slice(3, 6)
_METALLIC = 6
_ROUGHNESS = 7
_EMISSION = slice(8, 11)
_PBR_VALUES = slice(3, 8)
_COLUMN_COUNT = 12


@dataclass(frozen=True)
class MaterialSample:
    normals: Tensor  # [N, 3] outward, normal-mapped
    pbr_values: Tensor  # [N, 5] linear base color, metallic, roughness
    emission: Tensor  # [N, 3]
    alpha: Tensor  # [N]


class MaterialSampler:
    def __init__(self, surface: Surface, model: Model, spacing: float) -> None:
        """spacing: the distance between the points that will be sampled."""
        self.surface = surface
        self.materials = model.materials
        self.spacing = spacing
        self.uv_sets = torch.tensor(model.uv_sets, dtype=torch.float32, device=surface.device).nan_to_num(0, 0, 0)
        self.tints = None if model.tints is None else self.uv_sets.new_tensor(model.tints)
        normal_uv_sets = {material.normal.uv_set for material in model.materials if material.normal}
        self.tangents = {uv_set: compute_corner_tangents(surface, self.uv_sets[uv_set]) for uv_set in normal_uv_sets}
        self._textures: dict[int, Tensor] = {}

    def __call__(self, triangle_indices: Tensor, barycentrics: Tensor, normals: Tensor) -> MaterialSample:
        """triangle_indices: [N]; barycentrics: [N, 3]; normals: [N, 3] the interpolated vertex normals."""
        values = torch.cat([normals, normals.new_zeros(len(normals), _COLUMN_COUNT - _NORMAL.stop)], 1)
        slot_ids = self.surface.slot_ids[triangle_indices]
        for slot, material in enumerate(self.materials):
            rows = (slot_ids == slot).nonzero()[:, 0] if len(self.materials) > 1 else slice(None)
            slot_triangles = triangle_indices[rows]
            weights = barycentrics[rows]
            if len(slot_triangles) == 0:
                continue
            maps = {
                _BASE_COLOR.start: material.base_color,
                _METALLIC: material.metallic,
                _ROUGHNESS: material.roughness,
                _EMISSION.start: material.emission,
            }
            used_maps = filter(None, (*maps.values(), material.normal))
            uvs = {
                uv_set: interpolate_corners(self.uv_sets[uv_set].index_select(0, slot_triangles), weights)
                for uv_set in {used_map.uv_set for used_map in used_maps if used_map.pixels is not None}
            }
            for column, source in maps.items():
                if source:
                    texels = 1 if source.pixels is None else self._sample_map(slot, source, uvs[source.uv_set])
                    values[rows, column : column + len(source.factor)] = texels * weights.new_tensor(source.factor)
            if normal_map := material.normal:
                encoded_normals = self._sample_map(slot, normal_map, uvs[normal_map.uv_set])
                tangent_normals = (2 * encoded_normals - 1) * weights.new_tensor(normal_map.factor)
                tangents = self.tangents[normal_map.uv_set].index_select(0, slot_triangles)
                values[rows, _NORMAL] = perturb_normals(tangents, weights, normals[rows], tangent_normals)
        if self.tints is not None:
            values[:, _BASE_COLOR] *= interpolate_corners(self.tints.index_select(0, triangle_indices), barycentrics)
        values = values.nan_to_num_(0, 0, 0)
        return MaterialSample(
            values[:, _NORMAL],
            values[:, _PBR_VALUES].clamp(0, 1),
            values[:, _EMISSION].clamp(min=0),
            self.sample_alpha(triangle_indices, barycentrics),
        )

    def sample_alpha(self, triangle_indices: Tensor, barycentrics: Tensor) -> Tensor:
        """[N]"""
        alpha = torch.ones_like(barycentrics[:, 0])
        for slot, material in enumerate(self.materials):
            source = material.alpha
            if source and len(rows := (self.surface.slot_ids[triangle_indices] == slot).nonzero()[:, 0]):
                uvs = interpolate_corners(self.uv_sets[source.uv_set][triangle_indices[rows]], barycentrics[rows])
                values = alpha[rows] if source.pixels is None else self._sample_map(slot, source, uvs)[:, 0]
                values = values * source.factor[0]
                alpha[rows] = values if material.alpha_cutoff is None else (values >= material.alpha_cutoff).float()
        return alpha.clamp(0, 1)

    def _sample_map(self, slot: int, source: Map, uvs: Tensor) -> Tensor:
        """[N, C] at uvs [N, 2]."""
        if source.wrap != "repeat":
            uvs = (1 - (uvs % 2 - 1).abs() if source.wrap == "mirror" else uvs).clamp(0, 1 - 1e-6)
        return sample_texture(self._get_texture(slot, source), uvs)

    def _get_texture(self, slot: int, source: Map) -> Tensor:
        """[H, W, C] linear, downsampled to the sample spacing."""
        assert source.pixels is not None
        if id(source) not in self._textures:
            slot_mask = self.surface.slot_ids == slot
            uvs = self.uv_sets[source.uv_set]
            du1, dv1, du2, dv2 = (uvs[slot_mask, 1:] - uvs[slot_mask, :1]).flatten(1).unbind(1)
            uv_area = (du1 * dv2 - dv1 * du2).abs().sum() / 2
            surface_area = self.surface.areas[slot_mask].sum().clamp(min=1e-12)
            texels_per_area = float(uv_area / surface_area) * source.pixels[..., 0].size
            scale = min(1, TEXELS_PER_SAMPLE / max(texels_per_area**0.5 * self.spacing, 1e-9))
            height, width = (max(1, round(size * scale)) for size in source.pixels.shape[:2])
            pixels = source.pixels
            if scale < MAX_UINT8_RESIZE_SCALE:
                pixels = cv2.resize(pixels, (2 * width, 2 * height), interpolation=cv2.INTER_AREA)
            levels = torch.linspace(0, 1, 256, device="cpu")
            linear = cv2.LUT(pixels, (to_linear(levels) if source.srgb else levels).numpy())
            texture = torch.as_tensor(linear, device=self.surface.device).view(*pixels.shape[:2], -1)
            self._textures[id(source)] = resize_image(texture, height, width) if scale < 1 else texture
        return self._textures[id(source)]
