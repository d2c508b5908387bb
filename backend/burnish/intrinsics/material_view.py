"""An image of materials for one camera, as an engine produces it.

A material has 6 channels: sRGB base color, metallic, roughness, and height in units of the surface's radius.
"""

from dataclasses import dataclass

from torch import Tensor

from burnish.geometry.gbuffer import GBuffer

MATERIAL_CHANNEL_COUNT = 6
PBR_CHANNEL_COUNT = 5  # without the height
BASE_COLOR = slice(0, 3)
METALLIC = 3
ROUGHNESS = 4
HEIGHT = 5
METALLIC_ROUGHNESS = slice(METALLIC, ROUGHNESS + 1)
PBR_CHANNELS = slice(0, PBR_CHANNEL_COUNT)
# Kernels process a material as two 3-vectors: the base color, and the scalars metallic, roughness and height.
COLOR_OFFSET = 0
SCALARS_OFFSET = METALLIC


@dataclass(frozen=True)
class MaterialView:
    gbuffer: GBuffer
    maps: Tensor  # [H', W', 6] covering the G-buffer's frame at any resolution
    confidence: Tensor  # [P]
    text_mask: Tensor  # [P] 1 on and around text
    non_repeatable_mask: Tensor  # [P] 1 on what must not be copied: labels, unique features, possible highlights
    regions: Tensor  # [P, R] soft membership of material regions
    view_weight: float = 1  # relative to other views
    label_mask: Tensor | None = None  # [P] the part of that mask that is never mirrored either; by default, all of it
