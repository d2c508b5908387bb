"""Random materials: tileable textures with a random color, metallic, roughness and contrast."""

import colorsys
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from burnish.imaging import sample_image
from burnish.training.channels import (
    COLOR,
    LOG_COLOR_OFFSET,
    METALLIC,
    METALLIC_ROUGHNESS,
    ROUGHNESS,
    TEXTURE_CHANNEL_COUNT,
    TEXTURE_SLOPES,
)
from burnish.training.data.tileable_textures import TEXTURE_SIZE, TileableTexture

CATEGORY_PROBABILITIES = {"wood": 0.22, "polished": 0.2, "metal": 0.1, "paint": 0.29, "cloth": 0.09, "other": 0.1}
# Per shape category, factors on those probabilities.
MATERIAL_PRIORS: dict[str, dict[str, float]] = {
    "table": {"wood": 4},
    "cabinet": {"wood": 4},
    "lathed": {"polished": 1.5},
    "tool": {"polished": 2.5, "metal": 2},
    "plate": {"polished": 3, "metal": 2},
    "creature": {"paint": 3, "cloth": 3, "other": 2},
    "asset": {"wood": 1.5},
}
FULLY_ROUGH_PROBABILITY = 0.12  # that a dielectric has no highlights, as in hand-painted and stylized assets
# From linear reflectance to probability.
METAL_PROBABILITIES = {
    (0.56, 0.57, 0.58): 0.47,  # steel
    (0.9, 0.91, 0.92): 0.13,  # aluminum
    (0.78, 0.6, 0.3): 0.14,  # brass
    (1.0, 0.72, 0.28): 0.09,  # gold
    (0.93, 0.52, 0.36): 0.09,  # copper
    (0.45, 0.29, 0.14): 0.08,  # bronze
}


@dataclass(frozen=True)
class RandomMaterial:
    texture: TileableTexture
    mean: Tensor  # [TEXTURE_CHANNEL_COUNT] replaces the texture's
    contrast: Tensor  # [TEXTURE_CHANNEL_COUNT] scales the deviation from the mean
    uv_scale: float  # repetitions per unit length
    uv_offset: Tensor  # [2]

    def __call__(self, coords: Tensor) -> Tensor:
        """[N, TEXTURE_CHANNEL_COUNT] at the surface coordinates `coords` [N, 2]."""
        texels = sample_image(self.texture.pixels, (coords * self.uv_scale + self.uv_offset) % 1 * TEXTURE_SIZE)
        return self.mean + (texels - self.texture.mean) * self.contrast


def sample_paint_color(rng: Generator) -> np.ndarray:
    """[3] linear: mostly neutral or muted, sometimes saturated."""
    selector = rng.random()
    if selector < 0.42:
        gray = rng.choice([rng.uniform(0.06, 0.25), rng.uniform(0.2, 0.7), rng.uniform(0.7, 0.95)])
        return (gray * np.exp(rng.normal(0, 0.03, 3))).clip(0, 0.97) ** 2.2
    hue = rng.normal(0.07, 0.06) % 1 if rng.random() < 0.5 else rng.random()
    saturation = rng.uniform(0.1, 0.55) if selector < 0.75 else rng.uniform(0.55, 0.95)
    return np.array(colorsys.hsv_to_rgb(hue, saturation, rng.uniform(0.18, 0.92))) ** 2.2


def sample_material_category(shape_category: str, rng: Generator) -> str:
    """A `shape_category` that is not in MATERIAL_PRIORS has no effect."""
    factors = MATERIAL_PRIORS.get(shape_category, {})
    weights = np.array([weight * factors.get(category, 1) for category, weight in CATEGORY_PROBABILITIES.items()])
    return str(rng.choice(list(CATEGORY_PROBABILITIES), p=weights / weights.sum()))


def sample_material(textures: list[TileableTexture], rng: Generator, category: str) -> RandomMaterial:
    candidates = [texture for texture in textures if texture.category == category] or textures
    texture = candidates[rng.integers(len(candidates))]
    mean = texture.mean.cpu().numpy().copy()
    contrast = np.ones(TEXTURE_CHANNEL_COUNT)
    contrast[COLOR], contrast[ROUGHNESS], contrast[TEXTURE_SLOPES] = np.exp(rng.normal(0, 0.35, 3))
    mean[COLOR] += rng.normal(-0.15, 0.45) + rng.normal(0, 0.07, 3)
    mean[ROUGHNESS] += rng.normal(0, 0.1)
    if category == "wood":
        warm_tint = np.array([1, 0, -1.15]) * rng.uniform(0.2, 0.95)
        mean[COLOR] = rng.normal(-3, 0.9) + warm_tint + rng.normal(0, 0.05, 3)
        mean[ROUGHNESS] = rng.normal(0.56, 0.16)
    elif category in ("polished", "paint"):  # the texture only contributes stains and dents
        is_metal = category == "polished"
        metal_index = rng.choice(len(METAL_PROBABILITIES), p=list(METAL_PROBABILITIES.values()))
        tarnish = np.exp(-abs(rng.normal(0, 1.25)) + rng.normal(0, 0.04, 3))
        metal_color = np.array(list(METAL_PROBABILITIES))[metal_index] * tarnish
        mean[COLOR] = np.log((metal_color if is_metal else sample_paint_color(rng)) + LOG_COLOR_OFFSET)
        mean[METALLIC_ROUGHNESS] = (1, rng.normal(0.37, 0.13)) if is_metal else (0, rng.normal(0.48, 0.2))
        # The three color channels share one random factor, and the two slopes another.
        factors = rng.uniform(0, 1, TEXTURE_CHANNEL_COUNT)[[0, 0, 0, 3, 4, 5, 5]]
        contrast *= factors**2.5 * [1, 1, 1, 0, 1, 0.7, 0.7]
    elif category == "cloth":
        mean[ROUGHNESS] += 0.08
        if rng.random() < 0.6:
            mean[COLOR] = np.log(sample_paint_color(rng) + LOG_COLOR_OFFSET)
    mean[COLOR] -= max(0, mean[COLOR].max() + 0.08)
    if mean[METALLIC] < 0.5 and rng.random() < FULLY_ROUGH_PROBABILITY:
        mean[ROUGHNESS] = rng.uniform(0.8, 1.05)
    mean[ROUGHNESS] = mean[ROUGHNESS].clip(0.07, 1)
    uv_scale = float(np.exp(rng.uniform(-1.2, 0.35)))
    uv_offset = torch.tensor(rng.random(2)).float()
    return RandomMaterial(
        texture, texture.mean.new_tensor(mean), texture.mean.new_tensor(contrast), uv_scale, uv_offset
    )
