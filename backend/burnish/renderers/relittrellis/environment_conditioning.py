"""Preprocesses an environment map for the light encoder."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from burnish.imaging import to_srgb
from burnish.shading.environment_map import get_equirectangular_grid, sample_equirectangular

PANORAMA_HEIGHT = 512
REINHARD_WHITE_SQUARED = 256  # the square of the radiance that the checkpoint's tone mapping sends to 1
MAX_IGNORED_TILT = 1e-4  # the largest difference from the identity matrix that needs no resampling


def resize_panorama(image: Tensor) -> Tensor:
    """[512, 1024, 3] by nearest-neighbor sampling of a linear equirectangular image [H, W, 3]."""
    rows, columns = (
        torch.arange(target_size, device=image.device) * source_size // target_size
        for target_size, source_size in zip((PANORAMA_HEIGHT, 2 * PANORAMA_HEIGHT), image.shape, strict=False)
    )
    return image[rows[:, None], columns]


def make_rotated_conditioning(panorama: Tensor, model_to_environment: Tensor) -> Tensor:
    """`make_conditioning` for any rotation [3, 3].

    The encoder was trained only on rotations about Z, so the remaining tilt is resampled into the panorama.
    """
    angle = math.atan2(model_to_environment[1, 0], model_to_environment[0, 0])
    cos, sin = math.cos(angle), math.sin(angle)
    tilt = model_to_environment @ model_to_environment.new_tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    if not torch.allclose(tilt, torch.eye(3, device=tilt.device), atol=MAX_IGNORED_TILT):
        directions = get_equirectangular_grid(PANORAMA_HEIGHT, panorama.device)[0]
        panorama = sample_equirectangular(panorama, directions @ tilt.T.to(panorama.device))
    return make_conditioning(panorama, angle)


def make_conditioning(panorama: Tensor, rotation: float) -> Tensor:
    """[9, 512, 512] tone-mapped radiance, log radiance and directions.

    panorama: from `resize_panorama`; rotation: radians about Z, with the sign of Blender's Mapping node.
    """
    indices = torch.arange(PANORAMA_HEIGHT, device=panorama.device)
    elevation = (math.pi / 2 - (indices + 0.5) * math.pi / PANORAMA_HEIGHT)[:, None]
    azimuth = math.pi - (2 * indices + 0.5) * math.pi / PANORAMA_HEIGHT - rotation + math.pi / 2
    directions = torch.stack(
        [azimuth.cos() * elevation.cos(), azimuth.sin() * elevation.cos(), elevation.sin().expand(-1, PANORAMA_HEIGHT)]
    )
    x, y, z = directions
    grid = torch.stack([-torch.atan2(y, x) / math.pi, z.acos() / math.pi * 2 - 1], -1)
    radiance = grid_sample(panorama.permute(2, 0, 1)[None], grid[None], padding_mode="border", align_corners=True)[0]
    tone_mapped = to_srgb(radiance * (1 + radiance / REINHARD_WHITE_SQUARED) / (1 + radiance))
    log_radiance = (10 * radiance).log1p() / math.log(1001)
    return torch.cat([2 * tone_mapped - 1, log_radiance - 1, directions])
