"""Small jobs that together launch every kernel, and whose results are compared with the CPU's."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import torch

from burnish.compute.devices import choose_device, inference_context
from burnish.demo.teapot import make_teapot
from burnish.io.images import encode_png
from burnish.job import MIN_SIZE, Assignment, Reference, Request, Result, Slot, ignore_progress
from burnish.rasterization.camera import PinholeCamera
from burnish.relighting.frame_renderer import FrameRenderer, build_model_surface
from burnish.relighting.renderer_factory import make_renderer
from burnish.renderers.physical.precompute import get_spacing_for_count
from burnish.scene import make_gray_model, make_lighting
from burnish.self_test.kernel_comparison import MismatchError, compare_kernels
from burnish.shading.environment_map import prefilter_environment_map
from burnish.splatting.dispatch import rasterize_gaussians
from burnish.splatting.gaussians import Gaussians
from burnish.texturing.pipeline import TexturingPipeline
from burnish.thumbnails.render import render_thumbnail

IMAGE_SIZE = 64
REFERENCE_SIZE = 256
GAUSSIAN_COUNT = 8000


def generate_base_color(device: str) -> np.ndarray:
    """[S, S, 3] from 0 to 1."""
    mesh, texture_set = make_teapot(REFERENCE_SIZE)
    image = render_thumbnail([mesh], Result([texture_set], [Assignment(mesh.slots)], []), 20, 18, REFERENCE_SIZE, "cpu")
    reference = Reference("teapot", encode_png(image), "same")
    request = Request([mesh], [Slot("teapot")], [reference], MIN_SIZE, device=device, keep_light=True)
    return TexturingPipeline().generate_textures(request, ignore_progress).texture_sets[0].base_color / 255


@inference_context()
def relight_frame(device: str) -> np.ndarray:
    """[H, W, 4] linear."""
    model = make_gray_model(make_teapot(8)[0])
    surface = build_model_surface(model, choose_device(device))
    renderer = make_renderer(None, surface, model, ignore_progress, get_spacing_for_count(surface, GAUSSIAN_COUNT))
    pixels = torch.full((32, 64, 3), 0.5)
    pixels[6, 20] = 300  # a sun
    environment_map = prefilter_environment_map(pixels.to(device))
    camera = PinholeCamera.from_rotation(surface.areas.new_tensor([[1, 0, 0], [0, 0, -1], [0, 1, 0]]), IMAGE_SIZE)
    return FrameRenderer(renderer).render_camera(camera, environment_map, make_lighting(0, 1))["lit"].cpu().numpy()


@inference_context()
def splat_3d_gaussians(device: str) -> np.ndarray:
    """[H, W, 4]."""
    generator = torch.Generator().manual_seed(0)
    means, colors, *axes = torch.rand(5, 200, 3, generator=generator).to(device)
    gaussians = Gaussians(1.4 * means - 0.7, 0.2 * torch.stack(axes, 1) - 0.1, colors[:, 0])
    camera = PinholeCamera.from_rotation(torch.eye(3, device=device), IMAGE_SIZE)
    return rasterize_gaussians(gaussians, camera).composite(colors).cpu().numpy()


# Each job with its maximum mean absolute error. Generate makes discrete choices, which rounding may change.
CHECKS: dict[str, tuple[Callable[[str], np.ndarray], float]] = {
    "splatting": (splat_3d_gaussians, 0.005),
    "relighting": (relight_frame, 0.01),
    "generating": (generate_base_color, 0.08),
}


def run_checks(device: str, report_start: Callable[[str], None]) -> Counter[str]:
    """Returns the launch count of each kernel. Raises MismatchError."""
    with compare_kernels() as launch_counts:
        for name, (run_job, max_error) in CHECKS.items():
            report_start(name)
            error = float(np.abs(run_job(device) - run_job("cpu")).mean())
            if not error <= max_error:
                raise MismatchError(f"{name} differs from the CPU by {error:.3f}, where {max_error} is allowed")
    return launch_counts
