"""Random backgrounds for a foreground object, and random images of a material alone."""

from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from burnish.imaging import compute_luminance, make_pixel_centers, resize_image, sample_image, to_linear
from burnish.io.images import decode_image

TEXTURE_SIZE = 512  # pixels


class BackgroundSampler:
    """Scenery from the training HDRIs, and surfaces from the tileable textures."""

    def __init__(self, assets_directory: Path) -> None:
        self.panoramas = [
            torch.tensor(cv2.imread(str(path), cv2.IMREAD_UNCHANGED)).flip(-1)
            for path in sorted(assets_directory.glob("hdris/*.hdr"))
        ]
        self.textures = [
            torch.tensor(decode_image(path.name, path.read_bytes(), TEXTURE_SIZE)[..., :3])
            for path in sorted(assets_directory.glob("materials/*/basecolor.jpg"))
        ]

    def sample_surface(
        self, height: int, width: int, rng: np.random.Generator, texture_index: int | None = None
    ) -> Tensor:
        """[H, W, 3] a texture, by default a random one, in slight perspective and under uneven lighting."""
        texture = self.textures[rng.integers(len(self.textures)) if texture_index is None else texture_index]
        uv = make_pixel_centers((height, width), texture.device) / max(height, width)
        uv = uv / (1 + uv @ uv.new_tensor(rng.normal(0, 0.12, 2))).clamp(min=0.5)[..., None]
        color = sample_image(texture, (uv * rng.uniform(0.4, 1.6) + rng.random()) % 1 * len(texture))
        log_lighting = texture.new_tensor(rng.normal(0, rng.uniform(0, 0.4), (3, 3, 1)))
        return color * resize_image(log_lighting, height, width).exp()

    def sample_background(self, height: int, width: int, rng: np.random.Generator) -> Tensor:
        """[H, W, 3] a crop of a panorama, a uniform color, or a wall and a floor."""
        selector = rng.random()
        if selector < 0.55:
            panorama = self.panoramas[rng.integers(len(self.panoramas))]
            crop_height = len(panorama) * rng.uniform(0.25, 0.7)
            left = rng.uniform(0, panorama.shape[1] - 1.4 * crop_height)
            top = rng.uniform(0.5, 1) * (len(panorama) - crop_height)
            pixel_coords = make_pixel_centers((height, width), panorama.device) * crop_height / height
            crop = sample_image(panorama, pixel_coords + panorama.new_tensor([left, top]), "bicubic").clamp(min=0)
            return crop * np.exp(rng.uniform(-3, -0.5)) / compute_luminance(crop).median().clamp(min=1e-4)
        srgb = torch.tensor(rng.uniform(0.3, 1.1) + rng.normal(0, 0.04, 3)).float()
        uniform_color = to_linear(srgb).expand(height, width, 3)
        if selector < 0.7:
            return uniform_color
        wall = self.sample_surface(height, width, rng) if rng.random() < 0.5 else uniform_color
        horizon_row = round(height * rng.uniform(0.3, 0.85))
        foreshortened_floor = self.sample_surface(3 * height, width, rng)[::3]
        return torch.cat([wall[:horizon_row], foreshortened_floor[horizon_row:]])
