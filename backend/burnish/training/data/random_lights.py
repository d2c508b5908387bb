"""Random environment maps: an HDRI, sometimes with added lights, or lights over a smooth gradient."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import normalize

from burnish.imaging import apply_smoothstep, compute_luminance, resize_image
from burnish.intrinsics.lighting.estimation import WHITE_REFERENCE_RADIANCE
from burnish.io.environment_maps import read_environment_image
from burnish.scene import Lighting, Sky, make_lighting
from burnish.shading.environment_map import EnvironmentMap, get_equirectangular_grid, prefilter_environment_map

PANORAMA_HEIGHT = 256  # pixels


class RandomEnvironment(NamedTuple):
    panorama: Tensor  # [PANORAMA_HEIGHT, 2 * PANORAMA_HEIGHT, 3] linear, equirectangular
    environment_map: EnvironmentMap  # the same, prefiltered


def sample_environment(hdri_paths: list[Path], rng: Generator) -> RandomEnvironment:
    directions, solid_angles = get_equirectangular_grid(PANORAMA_HEIGHT, torch.get_default_device())
    if hdri_paths and rng.random() < 0.9:
        panorama = _load_panorama(hdri_paths[rng.integers(len(hdri_paths))])
        light_count = rng.choice([0, 0, 0, 1, 2])
        panorama = panorama.flip(1) if rng.random() < 0.5 else panorama
    else:
        noise = solid_angles.new_tensor(rng.normal(0, 0.6, (6, 12, 1)) + rng.normal(0, 0.1, 3))
        log_radiance = resize_image(noise, PANORAMA_HEIGHT, 2 * PANORAMA_HEIGHT)
        panorama = (log_radiance + rng.uniform(0, 1.5) * directions[..., 2:]).exp()
        light_count = rng.integers(1, 4)
    total_power = (compute_luminance(panorama) * solid_angles).sum()
    for _ in range(light_count):
        light_direction = normalize(solid_angles.new_tensor(rng.normal([0, 0, 0.7], [1, 1, 0.5])), dim=0)
        radius = rng.uniform(0.17, 0.7) ** 2
        disk = apply_smoothstep((directions - light_direction).norm(dim=-1), radius, 0.8 * radius)
        color = solid_angles.new_tensor([1, 0, -1.3]).mul(rng.normal(0.08, 0.2)).exp()
        unit_power_disk = (disk / (disk * solid_angles).sum())[..., None]
        panorama = panorama + unit_power_disk * color * total_power * np.exp(rng.uniform(-1.8, 0.6))
    return RandomEnvironment(panorama, prefilter_environment_map(panorama))


def sample_metered_lighting(panorama: Tensor, view_direction: Tensor, rng: Generator) -> Lighting:
    """A random rotation of `panorama`, exposed and partly white-balanced for a white surface facing the camera."""
    rotation = make_lighting(rng.uniform(0, 360), 1).turn
    directions, solid_angles = get_equirectangular_grid(PANORAMA_HEIGHT, panorama.device)
    weights = (directions @ (view_direction.new_tensor(rotation) @ view_direction)).relu() * solid_angles / torch.pi
    white_radiance = weights.flatten() @ panorama.flatten(0, 1)
    luminance = compute_luminance(white_radiance)
    gain = WHITE_REFERENCE_RADIANCE / luminance * (luminance / white_radiance) ** rng.uniform(0.5, 0.95)
    return Lighting(rotation, gain.tolist())


@functools.cache
def _load_panorama(path: Path) -> Tensor:
    pixels = torch.tensor(read_environment_image(Sky(str(path), str(path))))
    return resize_image(pixels, PANORAMA_HEIGHT, 2 * PANORAMA_HEIGHT)
