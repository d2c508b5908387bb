"""Visualizes the alignment of a reference image for the user."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.surface import Surface
from burnish.imaging import compute_gradient_magnitude, to_srgb, to_uint8
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.foreground import Foreground


@dataclass(frozen=True)
class OverlayConfig:
    image_size: int = 256  # pixels
    line_color: tuple[float, float, float, float] = (0.0, 1.0, 1.0, 1.0)  # sRGB and alpha
    depth_offset: float = 4  # separates the surface from the background, so that the silhouette is an edge
    depth_weight: float = 2  # relative to the normals
    edge_threshold: float = 0.5  # gradient magnitude per pixel


DEFAULT_CONFIG = OverlayConfig()


def render_overlay(
    surface: Surface, foreground: Foreground, camera: OrbitCamera, config: OverlayConfig = DEFAULT_CONFIG
) -> Tensor:
    """[H, W, 4] uint8 sRGB: the foreground, with the mesh's silhouette and creases drawn over it."""
    color, alpha, scale_factor = foreground.resize_to(config.image_size)
    gbuffer = render_gbuffer(surface, camera.crop_and_scale(0, scale_factor), *alpha.shape)
    depth = config.depth_offset + config.depth_weight * gbuffer.gather_pixels(gbuffer.depth)[:, None]
    geometry = gbuffer.scatter_to_image(torch.cat([gbuffer.normals, depth], 1))
    is_edge = compute_gradient_magnitude(geometry) > config.edge_threshold
    image = torch.cat([to_srgb(color), alpha[..., None]], -1)
    return to_uint8(torch.where(is_edge[..., None], image.new_tensor(config.line_color), image))
