"""Reads the Cycles renders that tools/render_examples.py writes."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from burnish.geometry.surface import Surface
from burnish.imaging import inpaint_push_pull, make_pixel_centers, sample_image
from burnish.intrinsics.network_inputs import SIDE_VIEW_SAMPLE_COUNT, render_side_views
from burnish.models.illumination import SHADING_DIM
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.alignment.warp import render_cropped_gbuffer
from burnish.training.channels import TRUTH_CHANNEL_COUNT, TRUTH_TEXT
from burnish.training.data.augment import make_defocused_background
from burnish.training.data.rendered_samples import MIN_PIXEL_COUNT, RenderedSample
from burnish.training.data.scene import IMAGE_SIZE, TrainingScene

# The stored RGBA passes: the render, the base color, and metallic, roughness and transmission.
PASS_KEYS = ("lit", "albedo", "finish")
MIN_OPAQUE_COVERAGE = 0.9  # of a pixel that counts towards MIN_PIXEL_COUNT
MIN_VALID_COVERAGE = 0.6  # pixels with less are inpainted


def read_cycles_samples(path: Path, scene: TrainingScene, rng: Generator) -> Iterator[RenderedSample]:
    """path: an .npz file with several views of the shape of `scene`."""
    surface = scene.surface
    archive = np.load(path)
    passes = torch.cat([torch.tensor(archive[key]).float() for key in PASS_KEYS], -1)
    for view, image in zip(json.loads(str(archive["views"])), passes, strict=True):
        camera = _make_camera(view, surface, image)
        gbuffer, crop_origin, scale_factor = render_cropped_gbuffer(surface, camera, image.shape[:2], IMAGE_SIZE)
        image = sample_image(image, make_pixel_centers(gbuffer.mask.shape, image.device) / scale_factor + crop_origin)
        radiance, opacity, albedo, coverage, scalar_channels, _ = image.split([3, 1, 3, 1, 3, 1], -1)
        if (coverage > MIN_OPAQUE_COVERAGE).sum() < MIN_PIXEL_COUNT:
            continue
        # The background is visible through thin glass.
        transmitted = (coverage - opacity).relu() * make_defocused_background(len(radiance), radiance.shape[1], rng)
        channels = torch.cat([radiance + transmitted, albedo, scalar_channels], -1) / coverage.clamp(min=1e-3)
        channels = inpaint_push_pull(channels.clamp(min=0), (coverage[..., 0] > MIN_VALID_COVERAGE).float())
        color, materials = channels.split([3, TRUTH_TEXT], -1)
        side_views = render_side_views(surface, gbuffer.camera)
        text_and_slopes = color.new_full((*gbuffer.mask.shape, TRUTH_CHANNEL_COUNT - TRUTH_TEXT), torch.nan)
        yield RenderedSample(
            gbuffer=gbuffer,
            color=color,
            ground_truth=torch.cat([materials, text_and_slopes], -1),
            shading=color.new_full((len(gbuffer.pixel_indices), SHADING_DIM), torch.nan),
            side_views=side_views,
            side_shading=color.new_full((len(side_views), SIDE_VIEW_SAMPLE_COUNT, SHADING_DIM), torch.nan),
        )


def _make_camera(view: dict[str, Any], surface: Surface, like: Tensor) -> OrbitCamera:
    """view: a camera in Blender's conventions, aimed at the center of `surface`."""
    camera_to_world = np.array(view["camera_to_world"])
    rotation = camera_to_world[:3, :3].T * [[1], [-1], [-1]]
    perspective = surface.radius / np.linalg.norm(camera_to_world[:3, 3] - surface.center)
    focal_length = view["size"] / 2 / math.tan(math.radians(view["fov_y_degrees"] / 2))
    fields = (rotation, perspective, focal_length * perspective, [view["size"] / 2] * 2)
    return OrbitCamera(*(like.new_tensor(field) for field in fields))
