"""Evaluates a field at every texel, and pads the space between the UV islands."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from burnish.baking.field import COLOR_CHANNELS, METALLIC_CHANNEL, ROUGHNESS_CHANNEL, Field
from burnish.baking.normal_maps import height_to_normal_map
from burnish.baking.texels import TexelMap
from burnish.baking.uv_layout import UvLayout
from burnish.compute.devices import get_chunk_size
from burnish.compute.kernel import Kernel, f32, split_into_chunks, u32
from burnish.compute.parallel import parallel_map
from burnish.compute.vector_math import HALF, ONE, ZERO
from burnish.errors import InvalidResultError
from burnish.imaging import inpaint_push_pull_in_place
from burnish.job import Progress, TextureSet, scale_progress

CHUNK_SIZE = 4096
TEXELS_PER_BAND = 2**17  # on a CPU, to stay in its cache


class BakedMaps(NamedTuple):
    """On the CPU."""

    values: np.ndarray  # [S, S, channel count] uint8
    normal: np.ndarray | None  # [S, S, 3] uint8, if the field has a height and a slot has no normal map

    def get_channels(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """[S, S, C] for a range of channels, or [S, S] for one."""
        return torch.from_numpy(self.values)[..., start:stop].squeeze(2).contiguous().numpy()

    def to_texture_set(self) -> TextureSet:
        base_color, metallic, roughness = (
            self.get_channels(channels.start, channels.stop)
            for channels in (COLOR_CHANNELS, METALLIC_CHANNEL, ROUGHNESS_CHANNEL)
        )
        return TextureSet(base_color, metallic, roughness, self.normal)


def bake_maps(field: Field, layout: UvLayout, progress: Progress) -> Iterator[BakedMaps]:
    """Yields the maps of each texture set."""
    set_count = len(layout.sizes)
    for set_index in range(set_count):
        set_progress = scale_progress(progress, set_index / set_count, (set_index + 1) / set_count)
        yield _bake_texture_set(field, layout.get_texel_map(set_index), set_progress)
    progress("Baking", 1)


def _bake_texture_set(field: Field, texel_map: TexelMap, progress: Progress) -> BakedMaps:
    is_covered = texel_map.owner >= 0
    if not is_covered.any():
        raise InvalidResultError("The textures came out empty, so nothing was changed.")
    size = len(is_covered)
    device = is_covered.device
    surface = field.surface
    slot_ids = surface.slot_ids[texel_map.triangle_indices].unique().tolist()
    needs_normal_map = field.has_height and any(surface.slots[slot_id].normal_map is None for slot_id in slot_ids)
    maps = is_covered.new_zeros(size, size, field.channel_count, dtype=torch.uint8)
    heights = torch.zeros((size, size) if needs_normal_map else (0, 0), device=device)
    rows_per_band = get_chunk_size(TEXELS_PER_BAND // size, device)

    def bake_band(top: int) -> int:
        texel_indices, samples = texel_map.get_band_samples(surface, top, rows_per_band)
        if len(texel_indices):
            values = field(samples)
            if not values.sum().isfinite():
                raise InvalidResultError("The textures came out invalid (NaN), so nothing was changed.")
            chunks = split_into_chunks(texel_indices, CHUNK_SIZE)
            store_texels(*chunks, texel_indices, values, maps.flatten(0, 1), heights.flatten())
        return top

    progress("Baking", 0)
    for top in parallel_map(bake_band, range(0, size, rows_per_band), device):
        progress("Baking", top / size)
    normal_map = height_to_normal_map(surface, texel_map, heights).cpu().numpy() if needs_normal_map else None
    # Mip levels average far beyond an island's edge, so every empty texel is padded.
    return BakedMaps(inpaint_push_pull_in_place(maps, is_covered).cpu().numpy(), normal_map)


@Kernel
def store_texels(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    texel_indices: np.ndarray,  # [N]
    values: np.ndarray,  # [N, C], or [N, C + 1] with a height
    maps: np.ndarray,  # [S * S, C] output
    heights: np.ndarray,  # [S * S or 0] output
) -> None:
    for start in range(thread_index * chunk_size, texel_indices.shape[0], thread_count * chunk_size):
        for sample in range(u32(start), u32(min(start + chunk_size, texel_indices.shape[0]))):
            texel = u32(texel_indices[sample])
            for channel in range(maps.shape[1]):
                maps[texel, channel] = int(min(max(values[sample, channel], ZERO), ONE) * f32(255) + HALF)
            if heights.shape[0]:
                heights[texel] = values[sample, maps.shape[1]]
