"""Tileable textures. Their channels are log base color, metallic, roughness, and the height's slopes along x and y."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from burnish.imaging import resize_image, to_srgb
from burnish.io.images import decode_image
from burnish.training.channels import LOG_COLOR_OFFSET

TEXTURE_SIZE = 512  # pixels
CATEGORY_KEYWORDS = {"wood": ("wood", "plank", "bark"), "cloth": ("fabric", "leather", "cloth")}
MIN_METAL_FRACTION = 0.4  # mean metallic above which the category is metal
DEFAULT_ROUGHNESS = 0.6
WOOD_GRAIN_DEPTH = 0.5  # height per unit of log color: the dark lines of wood lie deeper
MIN_NORMAL_Z = 0.4  # bounds the slopes
NOISE_TEXTURE_COUNT = 4
NOISE_COLOR_STD = 0.2  # of a noise texture's log color


@dataclass(frozen=True)
class TileableTexture:
    pixels: Tensor  # [TEXTURE_SIZE, TEXTURE_SIZE, TEXTURE_CHANNEL_COUNT]
    mean: Tensor  # [TEXTURE_CHANNEL_COUNT]
    category: str  # metal, wood, cloth or other


def read_tileable_textures(directory: Path | None) -> list[TileableTexture]:
    """The textures in `directory`, followed by NOISE_TEXTURE_COUNT of fractal noise.

    Each subdirectory holds basecolor.*, and may hold metallic.*, roughness.* and normal.*.
    """
    paths = sorted(directory.glob("*/basecolor.*")) if directory else []
    textures = [_read_texture(path.parent) for path in paths]
    return textures + [_make_noise_texture(seed) for seed in range(NOISE_TEXTURE_COUNT)]


def _read_texture(directory: Path) -> TileableTexture:
    log_color = (_read_map(directory, "basecolor") + LOG_COLOR_OFFSET).log()
    metallic = _read_map(directory, "metallic", 0.0)[..., :1]
    name = directory.name.lower()
    matches = (category for category, keywords in CATEGORY_KEYWORDS.items() if any(word in name for word in keywords))
    category = "metal" if metallic.mean() > MIN_METAL_FRACTION else next(matches, "other")
    slopes = _convert_normals_to_slopes(2 * _read_map(directory, "normal", 0.5, 0.5, 1.0) - 1)
    if category == "wood":
        slopes = slopes + WOOD_GRAIN_DEPTH * _compute_periodic_gradient(log_color.mean(-1))
    roughness = _read_map(directory, "roughness", DEFAULT_ROUGHNESS)[..., :1]
    return _make_texture(torch.cat([log_color, metallic, roughness, slopes], -1), category)


def _read_map(directory: Path, stem: str, *default: float) -> Tensor:
    """[S, S, C] the image `stem`.* in `directory`, or `default` if there is none. Only a base color is linearized."""
    is_data = stem != "basecolor"
    for path in directory.glob(f"{stem}.*"):
        rgba = decode_image(str(path), path.read_bytes(), 2 * TEXTURE_SIZE, is_data=is_data)
        pixels = torch.tensor(rgba[..., :3], device="cpu")
        return resize_image(to_srgb(pixels) if is_data else pixels, TEXTURE_SIZE, TEXTURE_SIZE)
    return torch.tensor(default, device="cpu").expand(TEXTURE_SIZE, TEXTURE_SIZE, -1)


def _convert_normals_to_slopes(normals: Tensor) -> Tensor:
    """[S, S, 2] from a normal map in the OpenGL or the DirectX convention: the correct one has less curl."""
    slopes = -normals[..., :2] / normals[..., 2:].clamp(min=MIN_NORMAL_Z)
    slopes = slopes - slopes.mean((0, 1))
    d_slope_x_dy = _compute_periodic_gradient(slopes[..., 0])[..., 1]
    d_slope_y_dx = _compute_periodic_gradient(slopes[..., 1])[..., 0]
    y_sign = 1 if (d_slope_x_dy * d_slope_y_dx).sum() > 0 else -1
    return slopes * slopes.new_tensor([1, y_sign])


def _compute_periodic_gradient(values: Tensor) -> Tensor:
    """[S, S, 2] central differences of `values` [S, S] along x and y, with wraparound."""
    return torch.stack([values.roll(-1, axis) - values.roll(1, axis) for axis in (1, 0)], -1) / 2


def _make_noise_texture(seed: int) -> TileableTexture:
    """Fractal noise. A larger `seed` also gives a steeper spectrum."""
    rng = np.random.default_rng(seed)
    frequencies = np.fft.fftfreq(TEXTURE_SIZE) * TEXTURE_SIZE
    falloff = (np.hypot(frequencies[:, None], frequencies) + 3) ** -(1.3 + 0.25 * seed)
    field = np.fft.ifft2(np.fft.fft2(rng.normal(size=(TEXTURE_SIZE, TEXTURE_SIZE))) * falloff).real
    noise = torch.tensor((field - field.mean()) / field.std(), dtype=torch.float32, device="cpu")[..., None]
    log_color = (NOISE_COLOR_STD * noise - 1.5).expand(-1, -1, 3)
    metallic = 0 * noise
    roughness = DEFAULT_ROUGHNESS - 0.06 * noise
    slopes = 0.2 * _compute_periodic_gradient(noise[..., 0])
    return _make_texture(torch.cat([log_color, metallic, roughness, slopes], -1), "other")


def _make_texture(pixels: Tensor, category: str) -> TileableTexture:
    pixels = pixels.to(torch.get_default_device())
    return TileableTexture(pixels, pixels.mean((0, 1)), category)
