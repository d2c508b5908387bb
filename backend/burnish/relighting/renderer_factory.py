"""Builds the renderer that a job chooses."""

import functools

import msgspec
import torch
from PIL import Image

from burnish.geometry.surface import Surface
from burnish.io.images.conversion import to_srgb_bytes, unpremultiply_alpha
from burnish.job import Progress
from burnish.rasterization.camera import PinholeCamera, rotation_from_angles
from burnish.relighting.frame_renderer import FrameRenderer
from burnish.renderers.base import Renderer, RendererContext
from burnish.renderers.physical.precompute import MAX_VOXEL_COUNT, get_spacing_for_count
from burnish.renderers.registry import RENDERERS
from burnish.scene import DEFAULT_RENDERER, Model, make_lighting
from burnish.shading.environment_map import prefilter_environment_map

DEFAULT_GAUSSIAN_COUNT = 600_000
MODEL_IMAGE_SIZE = 640  # pixels
MODEL_IMAGE_ANGLES = (0.4, 0.3)  # azimuth and elevation, in radians


def make_renderer(
    settings: msgspec.Struct | None,
    surface: Surface,
    model: Model,
    progress: Progress,
    spacing: float | None = None,
    max_voxel_count: int = MAX_VOXEL_COUNT,
) -> Renderer:
    """The type of `settings` chooses the renderer, and None the default one. See RendererContext for the rest."""
    spec = RENDERERS.get_spec(settings or DEFAULT_RENDERER)
    spacing = spacing or get_spacing_for_count(surface, DEFAULT_GAUSSIAN_COUNT)
    render_model_image = functools.partial(_render_model_image, surface, model)
    context = RendererContext(surface, model, spacing, max_voxel_count, render_model_image)
    return spec.load_factory()(spec.parse_settings(settings), context, progress)


def _render_model_image(surface: Surface, model: Model, progress: Progress) -> Image.Image:
    """RGBA, from near the front, in a uniform environment."""
    frame_renderer = FrameRenderer(make_renderer(None, surface, model, progress))
    rotation = rotation_from_angles(*torch.tensor(MODEL_IMAGE_ANGLES, device=surface.device))
    camera = PinholeCamera.from_rotation(rotation, MODEL_IMAGE_SIZE)
    environment = prefilter_environment_map(torch.ones(32, 64, 3, device=surface.device))
    image = frame_renderer.render_camera(camera, environment, make_lighting(0, 1))["lit"]
    return Image.fromarray(to_srgb_bytes(unpremultiply_alpha(image)))
