"""The checkpoint's 48 orthographic cameras. The networks identify them by index, so none can be changed."""

import torch
from torch import Tensor

from burnish.imaging import make_pixel_centers

CAMERA_DISTANCE = 2.8
MAX_UPRIGHT_ELEVATION = 1.6  # radians, just past the pole; beyond it the right axis is negated
# Elevation and azimuth in degrees. The first six views are generated, and the others completed from those.
VIEW_ANGLES = (
    (20, 0), (20, 90), (20, 180), (20, 270), (-20, 330), (-20, 30),
    (45, 45), (45, 135), (45, 225), (45, 315), (60, 0), (60, 180),
    (30, 60), (30, 120), (30, 240), (0, 45), (0, 135), (0, 225),
    (-45, 60), (-45, 120), (-45, 240), (-45, 300), (-60, 90), (-60, 270),
    (75, 90), (-75, 180), (0, 270), (-10, 95), (0, 45), (75, 135),
    (-75, 30), (60, 120), (30, 210), (-30, 0), (-30, 90), (-10, 285),
    (-30, 30), (70, 270), (80, 270), (60, 90), (135, 90), (-10, 255),
    (-90, 0), (0, 45), (0, 90), (45, 135), (135, 180), (45, 225),
)  # fmt: skip
VIEW_WEIGHTS = (1, 0.1, 0.5, 0.1, 0.05, 0.05) + (0.01,) * 42  # blend weights where views overlap


def make_camera_axes(device: torch.device) -> Tensor:
    """[48, 3, 3] rows: right, up and back, in the checkpoint's frame."""
    elevation, azimuth = torch.tensor(VIEW_ANGLES, device=device).deg2rad().T
    back = torch.stack([elevation.cos() * azimuth.sin(), elevation.sin(), elevation.cos() * azimuth.cos()], 1)
    sign = torch.where(elevation > MAX_UPRIGHT_ELEVATION, -1, 1)[:, None]
    right = torch.stack([azimuth.cos(), 0 * elevation, -azimuth.sin()], 1) * sign
    return torch.stack([right, torch.linalg.cross(back, right), back], 1)


def make_ray_map(camera_axes: Tensor, size: int) -> Tensor:
    """[S, S, 9] each pixel's ray origin, direction and moment, as (z, x, y), for one camera's axes [3, 3].

    The origins span a quarter of the image's true width, as in training.
    """
    right, up, back = camera_axes.roll(1, 1)
    offsets = (make_pixel_centers((size, size), camera_axes.device) / size - 0.5) / 2
    origins = CAMERA_DISTANCE * back + offsets @ torch.stack([right, -up])
    directions = -back.expand_as(origins)
    return torch.cat([origins, directions, torch.linalg.cross(origins, directions)], -1)
