"""Training examples for the probes: objects composited over backgrounds, and images of a material alone."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from burnish.imaging import resize_image, to_srgb
from burnish.io.images import decode_image
from burnish.models.dinov2 import compute_patch_features
from burnish.reference.analysis import SCENE_PATCH_COUNT
from burnish.training.data.augment import simulate_camera
from burnish.training.probes.backgrounds import BackgroundSampler

IMAGE_HEIGHT = 384  # pixels
IMAGES_PER_MATERIAL = 2
MAP_SIZE = 32  # pixels at which a metallic or roughness map is averaged


def make_scene_example(
    render: Tensor, coverage: Tensor, backgrounds: BackgroundSampler, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Patch features [h, w, C] and coverage [h, w] of `render` over a random background, at a random offset and scale.

    render: [H, W, 4] premultiplied RGBA; coverage: [H, W, 1] which, unlike the alpha of `render`, includes glass.
    """
    height = IMAGE_HEIGHT
    width = int(rng.choice([300, 384, 512]))
    size = round(height * rng.uniform(0.55, 1.35))
    left, top = (round((length - size) / 2 + length * rng.normal(0, 0.06)) for length in (width, height))
    padding = (0, 0, left, width - size - left, top, height - size - top)
    layers = pad(resize_image(torch.cat([render, coverage], -1), size, size), padding).clamp(0, 1)
    color, alpha, coverage = layers.split([3, 1, 1], -1)
    image = color + (1 - alpha) * backgrounds.sample_background(height, width, rng)
    features = compute_patch_features(to_srgb(simulate_camera(image, rng))[None], SCENE_PATCH_COUNT)[0]
    return features, resize_image(coverage, *features.shape[:2])[..., 0]


def make_swatch_examples(
    assets_directory: Path, backgrounds: BackgroundSampler, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Mean patch features [N, C] of images of each tileable texture, and its mean metallic and roughness [N, 2]."""
    features = []
    targets = []
    for texture_index, directory in enumerate(sorted(assets_directory.glob("materials/*"))):
        metallic_roughness = [_read_mean_value(directory / f"{name}.jpg") for name in ("metallic", "roughness")]
        for _ in range(IMAGES_PER_MATERIAL):
            width = int(rng.choice([384, 512]))
            image = simulate_camera(backgrounds.sample_surface(IMAGE_HEIGHT, width, rng, texture_index), rng)
            features.append(compute_patch_features(to_srgb(image)[None], SCENE_PATCH_COUNT)[0].mean((0, 1)))
            targets.append(metallic_roughness)
    return torch.stack(features), torch.tensor(targets)


def _read_mean_value(path: Path) -> float:
    """The mean of a grayscale map, or 0 if `path` does not exist."""
    if not path.exists():
        return 0.0
    image = decode_image(path.name, path.read_bytes(), MAP_SIZE, is_data=True)
    return float(to_srgb(torch.tensor(image[..., 0])).mean())
