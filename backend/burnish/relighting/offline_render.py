"""The views and frames of `burnish relight`."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from burnish.geometry.surface import Surface
from burnish.job import Progress, scale_progress
from burnish.rasterization.camera import rotation_from_angles
from burnish.relighting.frame_renderer import FrameRenderer, build_model_surface, make_camera, to_splats
from burnish.relighting.renderer_factory import make_renderer
from burnish.relighting.spacing import compute_spacing_for_views
from burnish.scene import Model, Sky, Splats, View, make_lighting
from burnish.shading.environment_map import EnvironmentMap, load_environment_map

FRAME_MARGIN = 1.08  # the frame's size over the object's
MIN_CAMERA_DISTANCE = 1.05  # in bounding radii
BUILD_TIME_IN_FRAMES = 20  # building a renderer takes about as long as this many frames
ENVIRONMENT_CACHE_SIZE = 16


class Turntable(NamedTuple):
    azimuth: float  # degrees
    elevation: float  # degrees
    frame_count: int


class EnvironmentCache:
    """The most recently used environment maps, by path."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._load = functools.lru_cache(ENVIRONMENT_CACHE_SIZE)(
            lambda path: load_environment_map(Sky(path, path), device)
        )

    def load_environment(self, path: str) -> EnvironmentMap:
        return self._load(path)


class OfflineRender:
    """One model's renderer, at a resolution that suits the views."""

    def __init__(
        self,
        model: Model,
        renderer_settings: msgspec.Struct,
        views: list[View],
        turntable: Turntable | None,
        environments: EnvironmentCache,
        progress: Progress,
    ) -> None:
        """With `turntable`, the first of `views` is the template of its frames."""
        surface = build_model_surface(model, environments.device)
        self.views = make_turntable_views(surface, views[0], turntable) if turntable else views
        self._environments = environments
        build_fraction = BUILD_TIME_IN_FRAMES / (BUILD_TIME_IN_FRAMES + len(self.views))
        spacing = compute_spacing_for_views(surface, self.views)
        self.renderer = make_renderer(
            renderer_settings, surface, model, scale_progress(progress, 0, build_fraction), spacing
        )
        self._progress = scale_progress(progress, build_fraction, 1)

    def iterate_frames(self, passes: bool) -> Iterator[dict[str, Tensor]]:
        frame_renderer = FrameRenderer(self.renderer)
        for index, view in enumerate(self.views):
            self._progress("Relighting", index / len(self.views))
            yield frame_renderer.render_view(view, self._environments.load_environment(view.hdri), passes=passes)

    def shade_all_gaussians(self) -> tuple[Splats, Tensor]:
        """The Gaussians, and their linear radiance [N, 3] in the first view."""
        view = self.views[0]
        renderer = self.renderer
        camera_position = make_camera(view, renderer.surface).position
        lighting = make_lighting(view.hdri_rotation_degrees, view.hdri_strength)
        gaussians = renderer.get_gaussians(camera_position)
        indices = torch.arange(len(gaussians), device=camera_position.device)
        environment = self._environments.load_environment(view.hdri)
        radiance = renderer.compute_radiance(environment, lighting, camera_position, indices)
        return to_splats(gaussians, renderer.surface), radiance[:, :3]


def make_turntable_views(surface: Surface, template: View, turntable: Turntable) -> list[View]:
    """Views like `template` that frame the surface as it rotates once, with the camera and the environment fixed."""
    angles = [360 * index / turntable.frame_count for index in range(turntable.frame_count)]
    radians = surface.areas.new_tensor([[turntable.azimuth - angle, turntable.elevation] for angle in angles]).deg2rad()
    rotations = rotation_from_angles(*radians.T)
    frustum_slope = math.tan(math.radians(template.fov_y_degrees / 2)) / FRAME_MARGIN
    distance = MIN_CAMERA_DISTANCE
    for rotation in rotations:
        positions = surface.positions @ rotation.T  # [V, 3] in the camera's axes
        distance = max(distance, float((positions[:, :2].abs().amax(1) / frustum_slope - positions[:, 2]).max()))
    views = []
    for angle, matrix in zip(angles, rotations.cpu().numpy().astype(np.float64), strict=True):
        camera_to_world = np.eye(4)
        camera_to_world[:3, :3] = matrix.T * [1, -1, -1]
        camera_to_world[:3, 3] = surface.center - matrix[2] * distance * surface.radius
        views.append(
            msgspec.structs.replace(
                template,
                camera_to_world=camera_to_world.tolist(),
                hdri_rotation_degrees=template.hdri_rotation_degrees + angle,
            )
        )
    return views
