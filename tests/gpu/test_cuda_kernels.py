"""The kernels match the CPU's results in numba's CUDA simulator, which has threads, blocks and atomics."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from burnish.baking.texture_maps import bake_maps
from burnish.baking.uv_layout import UvLayout
from burnish.baking.view_projection import make_generated_view
from burnish.completion.material_field import MaterialField
from burnish.compute.kernel import THREADS_PER_BLOCK, Kernel
from burnish.compute.segment_ops import segment_mean
from burnish.engines.geometry_analysis import analyze_geometry
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.surface import build_surface, make_fibonacci_sphere
from burnish.imaging import blur_image, blur_within_groups, make_pixel_centers
from burnish.intrinsics.lighting.direct_lighting import compute_direct_lighting
from burnish.job import Slot, ignore_progress
from burnish.models.networks import load_networks
from burnish.reference.alignment.contour import match_contours, trace_contours
from burnish.relighting import spacing
from burnish.renderers.physical import ray_casting
from burnish.shading.shadow_maps import ShadowMaps
from burnish.splatting.dispatch import rasterize_gaussians
from support.paths import REPOSITORY_ROOT
from support.reference_implementations import (
    make_pinhole_camera,
    make_random_gaussians,
    make_sphere_points,
    simulate_kernel,
)
from support.relighting_fixtures import (
    TOP,
    LitScene,
    make_material,
    make_model,
    make_plane,
    make_sun_environment,
    make_view,
)
from support.texturing_fixtures import BOXES, CPU, make_box_mesh, make_camera


def render_small_frame():
    model = make_model([make_plane(), make_plane(0.4, 0.5)], make_material(0.7, 0.3, 0.4))
    scene = LitScene(model, make_sun_environment(ambient=0.3))
    return scene.render_frame(replace(make_view(TOP), size=10))["lit"].numpy()


def splat_3d_gaussians():
    gaussians, colors = make_random_gaussians(20, 3)
    return rasterize_gaussians(gaussians, make_pinhole_camera(9, 11)).composite(colors).numpy()


def shade_sphere_points():
    vertices, _, _ = make_sphere_points(30, 0)
    positions, normals, _ = make_sphere_points(20, 1)
    shadow_maps = ShadowMaps(vertices, torch.arange(30).view(-1, 3), make_fibonacci_sphere(5, CPU), 16)
    points = torch.cat([positions, normals, normals, normals, torch.full((20, 1), 0.5)], 1)
    return compute_direct_lighting(shadow_maps, torch.ones(5, 3), points)


def make_bake_function():
    """The function bakes one view of a cube, and inpaints the other sides."""
    geometry = analyze_geometry(build_surface([make_box_mesh(BOXES[:1])], [Slot("slot")], CPU))
    surface, components, shadow_maps, _ = geometry
    gbuffer = render_gbuffer(surface, make_camera(10, 10, 64), 64, 64)
    image = gbuffer.scatter_to_image((0.5 + 0.4 * (9 * gbuffer.positions).sin()).repeat(1, 2))
    view = make_generated_view(gbuffer, image)
    with torch.no_grad():
        network = load_networks(None, CPU).views
        field = MaterialField(network, surface, components, shadow_maps, [view], [], False).synthesize_detail(0)
    layout = UvLayout(surface.uvs, 0 * surface.slot_ids, torch.arange(12.0), [16], {})
    return lambda: np.dstack(next(bake_maps(field, layout, ignore_progress))).astype(int)


def apply_image_filters():
    image = torch.linspace(0, 9, 60).sin().view(5, 6, 2)
    pixel_coords = make_pixel_centers((5, 6), CPU).flatten(0, 1)
    values = blur_image(image, 1).flatten(0, 1)
    labels = (pixel_coords[:, 0] > 2).long()
    source, target = (trace_contours(image[None, ..., channel] > 0, 9) for channel in (0, 1))
    blurred = blur_within_groups(values, labels, pixel_coords, torch.ones(30), 4)
    return torch.cat([blurred, segment_mean(values, labels, 2), match_contours(source, target, 0.3)[1][0]])


def cast_sphere_rays():
    vertices, _, _ = make_sphere_points(450, 0)
    positions, normals, _ = make_sphere_points(300, 1)
    triangles = torch.arange(450).view(-1, 3)
    return ray_casting.cast_rays(vertices, triangles, 0.7 * positions, normals, make_fibonacci_sphere(3, CPU))


def compare_simulator_with_cpu():
    """Patches modules permanently, so it needs a process of its own."""
    patch = pytest.MonkeyPatch()
    patch.setattr(spacing, "MAX_GAUSSIAN_COUNT", 150)
    bake_cube = make_bake_function()
    expected_frame = render_small_frame()
    expected_splats = splat_3d_gaussians()
    expected_lighting = shade_sphere_points()
    expected_filtered = apply_image_filters()
    expected_maps = bake_cube()
    expected_hits = cast_sphere_rays()

    patch.setattr(torch, "get_num_threads", lambda: 256)  # each CUDA thread needs its own temporary storage
    patch.setattr(Kernel, "__call__", simulate_kernel)
    assert expected_frame[..., 0].max() > 0.3
    np.testing.assert_allclose(render_small_frame(), expected_frame, atol=0.02)
    assert expected_splats.max() > 0.3
    np.testing.assert_allclose(splat_3d_gaussians(), expected_splats, atol=1e-4)
    assert expected_lighting.max() > 0
    np.testing.assert_allclose(shade_sphere_points(), expected_lighting, atol=1e-3)
    np.testing.assert_allclose(apply_image_filters(), expected_filtered, atol=1e-4)
    assert expected_maps.std() > 10
    np.testing.assert_allclose(bake_cube(), expected_maps, atol=1)

    # As on a GPU, a block of threads shares each ray direction.
    patch.setattr(ray_casting, "_get_launch_shape", lambda vertices, directions: (2, THREADS_PER_BLOCK))
    assert 0.2 < (expected_hits < ray_casting.NO_HIT).float().mean() < 1
    np.testing.assert_allclose(cast_sphere_rays().int(), expected_hits.int(), atol=1)


def test_cuda_simulator_matches_cpu():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    command = [sys.executable, "-m", "gpu.test_cuda_kernels"]
    subprocess.run(command, env=environment, cwd=REPOSITORY_ROOT / "tests", check=True)


if __name__ == "__main__":
    compare_simulator_with_cpu()
