"""How finely a surface is covered with 2D Gaussians."""

from dataclasses import dataclass

import torch

from burnish.geometry.surface import Surface
from burnish.rasterization.camera import PinholeCamera
from burnish.relighting.frame_renderer import make_camera
from burnish.renderers.physical.precompute import get_spacing_for_count
from burnish.scene import View

MIN_GAUSSIAN_COUNT = 150_000
MAX_GAUSSIAN_COUNT = 4_000_000


@dataclass(frozen=True)
class SpacingConfig:
    max_spacing_pixels: float = 1.15
    min_spacing_pixels: float = 0.5  # a small object can afford it, within MIN_GAUSSIAN_COUNT
    depth_fraction: float = 0.3  # a pixel is measured this far from the nearest vertex towards the farthest
    min_depth: float = 0.05  # in bounding radii


DEFAULT_CONFIG = SpacingConfig()


def compute_spacing_for_views(surface: Surface, views: list[View], config: SpacingConfig = DEFAULT_CONFIG) -> float:
    """Fine enough for the closest of the views."""
    pixel_size = min(_compute_pixel_size(make_camera(view, surface), surface, config) for view in views)
    spacing = max(get_spacing_for_count(surface, MIN_GAUSSIAN_COUNT), config.min_spacing_pixels * pixel_size)
    spacing = min(spacing, config.max_spacing_pixels * pixel_size)
    return max(spacing, get_spacing_for_count(surface, MAX_GAUSSIAN_COUNT))


def _compute_pixel_size(camera: PinholeCamera, surface: Surface, config: SpacingConfig) -> float:
    if camera.orthographic:
        return 1 / camera.focal_length
    depths = surface.positions @ camera.world_to_camera[2, :3] + camera.world_to_camera[2, 3]
    depth = float(torch.lerp(depths.min(), depths.max(), config.depth_fraction))
    return max(depth, config.min_depth) / camera.focal_length
