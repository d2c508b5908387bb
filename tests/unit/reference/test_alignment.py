from dataclasses import replace

import pytest
import torch

from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.surface import build_surface
from burnish.imaging import make_pixel_centers, sample_image, to_linear
from burnish.job import Slot
from burnish.rasterization.camera import axis_angle_to_matrix
from burnish.reference.alignment.aligner import Aligner, describe_view_direction
from burnish.reference.alignment.appearance import render_clay
from burnish.reference.alignment.warp import warp_to_silhouette
from burnish.reference.foreground import crop_foreground
from support.texturing_fixtures import CPU, make_box_mesh, make_camera


@pytest.fixture(scope="module")
def aligner():
    return Aligner(build_surface([make_box_mesh()], [Slot("slot")], CPU))


def render_color_and_alpha(aligner, camera):
    gbuffer = render_gbuffer(aligner.surface, camera, 400, 400)
    ambient_visibility = aligner.shadow_maps.compute_ambient_visibility(gbuffer.positions, gbuffer.normals)
    return to_linear(render_clay(gbuffer, ambient_visibility)), gbuffer.mask.float()


def roll_camera(camera, radians):
    return replace(camera, rotation=axis_angle_to_matrix(torch.tensor([0, 0, radians])) @ camera.rotation)


CAMERAS = {
    "three-quarter": make_camera(40, 20, 400),
    "orthographic from behind": make_camera(180, 0, 400, 0),
    "wide angle": make_camera(-70, 35, 400, 0.55),
    "from below": make_camera(130, -40, 400),
    "rolled": roll_camera(make_camera(30, 15, 400), 1.5),
    "small and off-center": make_camera(-30, 10, 200).crop_and_scale(torch.tensor([-180.0, -20]), 1),
    "cropped": make_camera(35, 15, 520).crop_and_scale(torch.tensor([60.0, -10]), 1),
}


@pytest.mark.parametrize("name", CAMERAS)
def test_align_camera_recovers_rendering_camera(aligner, name):
    expected = CAMERAS[name]
    foreground = crop_foreground(*render_color_and_alpha(aligner, expected))
    actual = aligner.align_camera(foreground, []).camera.crop_and_scale(-foreground.origin, 1)
    positions = render_gbuffer(aligner.surface, expected, 400, 400).positions
    assert (actual.project(positions) - expected.project(positions))[:, :2].norm(dim=1).mean() < 2.5


def test_distorted_image_is_warped_to_silhouette(aligner):
    color, alpha = render_color_and_alpha(aligner, make_camera(40, 20, 400))
    pixel_coords = make_pixel_centers((400, 400), CPU)
    distorted = sample_image(
        torch.cat([color, alpha[..., None]], -1),
        200 + (pixel_coords - 200) * torch.tensor([1.1, 0.95]) + 5 * (pixel_coords.flip(-1) / 50).sin(),
    )
    foreground = crop_foreground(distorted[..., :3], distorted[..., 3])
    aligned = warp_to_silhouette(aligner.surface, foreground, aligner.align_camera(foreground, []).camera)
    assert ((aligned.alpha > 0.5) != aligned.gbuffer.mask).sum() < 0.025 * aligned.gbuffer.mask.sum()


def test_view_directions_have_blender_view_names():
    angles = [(0, 10), (90, 0), (-135, 20), (0, 80)]
    names = [describe_view_direction(make_camera(azimuth, elevation)) for azimuth, elevation in angles]
    assert names == ["front", "right", "back left", "top"]


def test_unproject_inverts_project():
    camera = make_camera(40, 20, perspective=0.5)
    points = torch.rand(20, 3) - 0.5
    assert torch.allclose(camera.unproject(camera.project(points)), points, atol=1e-5)
