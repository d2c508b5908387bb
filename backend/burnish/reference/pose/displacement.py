"""A fast test that tells a part in another pose from the errors of an estimated matte."""

from dataclasses import dataclass

import torch

from burnish.geometry.surface import Surface
from burnish.imaging import dilate_image
from burnish.rasterization.camera import OrbitCamera
from burnish.rasterization.rasterizer import rasterize_triangles
from burnish.reference.foreground import Foreground


@dataclass(frozen=True)
class DisplacementConfig:
    image_size: int = 200  # pixels; of the foreground
    tolerance: int = 3  # pixels between the silhouettes
    min_area_fraction: float = 0.008  # of a silhouette that lies beyond the tolerance


DEFAULT_CONFIG = DisplacementConfig()


def has_displaced_part(
    surface: Surface, foreground: Foreground, camera: OrbitCamera, config: DisplacementConfig = DEFAULT_CONFIG
) -> bool:
    """A matte either omits a part or adds background. A moved part does both: each silhouette has an excess."""
    _, alpha, scale_factor = foreground.resize_to(config.image_size)
    positions, triangles = surface.proxy_mesh
    screen_vertices = camera.crop_and_scale(0, scale_factor).project(positions)
    (index,), _ = rasterize_triangles(screen_vertices[None], triangles, *alpha.shape)
    masks = torch.stack([index >= 0, alpha > 0.5]).float()
    dilated = torch.stack([dilate_image(mask, config.tolerance) for mask in masks.flip(0)])
    excess_fractions = (masks * (1 - dilated)).sum((1, 2)) / masks.sum((1, 2)).clamp(min=1)
    return bool(excess_fractions.min() > config.min_area_fraction)
