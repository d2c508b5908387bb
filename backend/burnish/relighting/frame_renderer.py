"""Frames of one model, from any view."""

import math

import numpy as np
import torch
from torch import Tensor

from burnish.geometry.surface import Surface, build_surface
from burnish.job import Slot
from burnish.rasterization.camera import PinholeCamera
from burnish.renderers.base import METALLIC_COLUMN, ROUGHNESS_COLUMN, SHADOW_COLUMN, Renderer
from burnish.scene import Lighting, Model, Splats, View, make_lighting
from burnish.shading.environment_map import EnvironmentMap
from burnish.splatting.dispatch import (
    GaussianRasterizer,
    apply_pixel_filter,
    compute_coverage_gain,
    rasterize_gaussians,
)
from burnish.splatting.gaussians import Gaussians

ALPHA_CHANNEL = 3
FIRST_PARAMETER_COLUMN = ROUGHNESS_COLUMN - 2  # compositing takes three columns, so both parameters go in one pass


def build_model_surface(model: Model, device: torch.device) -> Surface:
    return build_surface(model.meshes, [Slot(material.name) for material in model.materials], device)


def to_splats(gaussians: Gaussians, surface: Surface) -> Splats:
    arrays = (tensor.cpu().numpy() for tensor in (gaussians.means, gaussians.axes, gaussians.opacities))
    return Splats(surface.center.tolist(), surface.radius, *arrays)


def make_camera(view: View, surface: Surface) -> PinholeCamera:
    """In the surface's normalized frame."""
    camera_to_world = np.array(view.camera_to_world, np.float64)
    axes = camera_to_world[:3, :3]
    rotation = (axes / np.linalg.norm(axes, axis=0) * [1, -1, -1]).T
    translation = rotation @ (surface.center - camera_to_world[:3, 3]) / surface.radius
    frame_height = 2 * math.tan(math.radians(view.fov_y_degrees / 2))
    if view.ortho_height:
        frame_height = view.ortho_height / surface.radius
    world_to_camera = surface.areas.new_tensor(np.column_stack([rotation, translation]))
    return PinholeCamera(world_to_camera, view.size / frame_height, view.size, view.size, bool(view.ortho_height))


class FrameRenderer:
    """Caches the projected Gaussians, which the next frame reuses if the camera has not moved."""

    def __init__(self, renderer: Renderer) -> None:
        self.renderer = renderer
        self._projection: tuple[object, GaussianRasterizer] | None = None
        self._coverage_gain: Tensor | None = None

    def render_view(self, view: View, environment: EnvironmentMap, *, passes: bool = False) -> dict[str, Tensor]:
        """Images [H, W, 4], linear and premultiplied: `lit`, and with `passes` the others in scene.PASSES."""
        lighting = make_lighting(view.hdri_rotation_degrees, view.hdri_strength)
        return self.render_camera(make_camera(view, self.renderer.surface), environment, lighting, passes=passes)

    def render_camera(
        self, camera: PinholeCamera, environment: EnvironmentMap, lighting: Lighting, *, passes: bool = False
    ) -> dict[str, Tensor]:
        """`render_view` for any camera and lighting."""
        position = camera.position
        gaussians = self.renderer.get_gaussians(position)
        rasterizer = self._project_gaussians(gaussians, camera)
        radiance = self.renderer.compute_radiance(environment, lighting, position, rasterizer.visible_indices)
        images = {"lit": rasterizer.composite(radiance)}
        if passes:
            material_gaussians, materials = self.renderer.get_materials(position)
            is_shared = material_gaussians is gaussians
            material_rasterizer = rasterizer if is_shared else rasterize_gaussians(material_gaussians, camera)
            parameters = material_rasterizer.composite(materials[:, FIRST_PARAMETER_COLUMN:])
            images |= {
                "base_color": material_rasterizer.composite(materials),
                "roughness": _to_gray_image(parameters, ROUGHNESS_COLUMN - FIRST_PARAMETER_COLUMN),
                "metallic": _to_gray_image(parameters, METALLIC_COLUMN - FIRST_PARAMETER_COLUMN),
                "shadow": rasterizer.composite(radiance[:, [SHADOW_COLUMN] * 3]),
            }
        if not gaussians.is_2d:
            return images
        if self._coverage_gain is None:
            self._coverage_gain = compute_coverage_gain(images["lit"][..., ALPHA_CHANNEL:])
        return {name: apply_pixel_filter(image.mul_(self._coverage_gain)) for name, image in images.items()}

    def _project_gaussians(self, gaussians: Gaussians, camera: PinholeCamera) -> GaussianRasterizer:
        key = (camera.world_to_camera.tolist(), camera.focal_length, camera.height, camera.width, camera.orthographic)
        if self._projection is None or self._projection[0] != key:
            self._projection = self._coverage_gain = None  # frees their memory first
            self._projection = key, rasterize_gaussians(gaussians, camera)
        return self._projection[1]


def _to_gray_image(image: Tensor, channel: int) -> Tensor:
    return image[..., [channel, channel, channel, ALPHA_CHANNEL]]
