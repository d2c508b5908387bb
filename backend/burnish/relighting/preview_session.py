"""The backend's side of a preview: radiance for each new camera and light, and Gaussians when they change."""

import numpy as np
import torch
from torch import Tensor

from burnish.compute.devices import choose_device, inference_context
from burnish.errors import InputError
from burnish.job import Mesh, Progress, ignore_progress
from burnish.relighting.frame_renderer import build_model_surface, to_splats
from burnish.relighting.renderer_factory import make_renderer
from burnish.relighting.spacing import MAX_GAUSSIAN_COUNT
from burnish.renderers.physical.precompute import get_spacing_for_count
from burnish.renderers.registry import get_renderer_settings
from burnish.scene import Look, PreviewRequest, Sky, Splats, make_gray_model, make_lighting
from burnish.shading.environment_map import EnvironmentMap, load_environment_map

MAX_RADIANCE = 1000.0  # blending in half floats must not overflow
GAUSSIANS_PER_VOXEL = 16  # twice as many as in an offline render, for a quicker start
FRONT_CAMERA_POSITION = (0, -1, 0, 0)  # homogeneous: orthographic, from the front


class PreviewSession:
    @inference_context()
    def __init__(self, request: PreviewRequest, progress: Progress) -> None:
        surface = build_model_surface(request.model, choose_device(request.device))
        gaussian_count = min(max(request.gaussians, GAUSSIANS_PER_VOXEL), MAX_GAUSSIAN_COUNT)
        self._renderer = make_renderer(
            get_renderer_settings(request),
            surface,
            request.model,
            progress,
            get_spacing_for_count(surface, gaussian_count),
            gaussian_count // GAUSSIANS_PER_VOXEL,
        )
        self._gaussians = self._renderer.get_gaussians(surface.areas.new_tensor(FRONT_CAMERA_POSITION))
        self.splats = to_splats(self._gaussians, surface)
        self.notes = self._renderer.notes
        self._all_indices = torch.arange(len(self._gaussians), device=surface.device)
        self._visible_indices = self._all_indices
        self._visibility_position: list[float] | None = None  # the camera position for those, in the world
        self._environment: EnvironmentMap | None = None

    @inference_context()
    def shade_gaussians(self, request: Look) -> tuple[np.ndarray, Splats | None]:
        """Radiance [N, 3] float16, linear Rec.709; and the Gaussians, if this camera position has changed them.

        A quick request leaves the Gaussians as they were, since they are ten times the size of their radiance. Any
        other shades the hidden ones too, so that they are lit when the camera orbits.
        """
        renderer = self._renderer
        if request.sky:
            self._environment = load_environment_map(request.sky, renderer.surface.device)
        if self._environment is None:
            raise InputError("The preview has no environment map; set `sky` in its first Look.")
        camera_position = self._to_surface_frame(request.eye)
        previous_gaussians = self._gaussians
        if not request.quick:
            self._gaussians = renderer.get_gaussians(camera_position)
        elif request.eye != self._visibility_position:
            self._visible_indices = renderer.get_visible_indices(camera_position)
            self._visibility_position = request.eye
        indices = self._visible_indices if request.quick else self._all_indices
        radiance = renderer.compute_radiance(self._environment, request.lighting, camera_position, indices)
        splats = None if self._gaussians is previous_gaussians else to_splats(self._gaussians, renderer.surface)
        return radiance.clamp_(0, MAX_RADIANCE).half()[:, :3].contiguous().cpu().numpy(), splats

    def _to_surface_frame(self, world_position: list[float]) -> Tensor:
        """[4] homogeneous."""
        surface = self._renderer.surface
        *position, weight = world_position
        position = (position - weight * surface.center) / (surface.radius if weight else 1)
        return surface.areas.new_tensor([*position, weight])


def warm_up(device: str = "auto") -> None:
    """Load the kernels that a preview needs."""
    triangle = Mesh("warm-up", np.eye(3), np.array([[0, 1, 2]]), np.zeros(1, int))
    session = PreviewSession(PreviewRequest(make_gray_model(triangle), 100, device), ignore_progress)
    pixels = np.ones((32, 64, 3), np.float32)
    pixels[8, 8] = 1000  # a sun, for the shadow kernels
    session.shade_gaussians(Look(0, [0, 0, 1, 0], make_lighting(0, 1), Sky("warm-up", pixels=pixels)))
