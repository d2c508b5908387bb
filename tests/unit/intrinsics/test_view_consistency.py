import pytest
import torch
import trimesh

from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.sampling import SurfaceSamples
from burnish.geometry.surface import build_surface
from burnish.imaging import inpaint_push_pull, to_linear
from burnish.intrinsics.confidence import compute_pixel_confidence
from burnish.intrinsics.material_view import MaterialView
from burnish.intrinsics.occlusion_margins import reject_occlusion_margins
from burnish.intrinsics.registration import register_views, select_detail_views
from burnish.intrinsics.view_sampler import MultiViewSampler
from burnish.job import Mesh, Slot
from burnish.reference.alignment.warp import AlignedImage
from support.texturing_fixtures import CPU, make_box_mesh, make_camera

SIZE = 400
TORSO_AND_ARM_COLORS = torch.tensor([[0.2, 0.3, 0.8], [0.9, 0.6, 0.4]])


def make_view(gbuffer, srgb):
    """A material view and its aligned image, from pixel colors [P, 3]."""
    srgb = inpaint_push_pull(gbuffer.scatter_to_image(srgb), gbuffer.mask.float())
    image = AlignedImage(gbuffer, to_linear(srgb), gbuffer.mask.float(), to_linear(srgb), alignment_error=1.5)
    confidence = compute_pixel_confidence(image, 0)
    zeros = torch.zeros_like(confidence)
    return MaterialView(gbuffer, torch.cat([srgb, 0 * srgb], -1), confidence, zeros, zeros, 1 + zeros[:, None]), image


def render_torso_and_arm(arm_x):
    """The G-buffer, and the box index [P] of each pixel."""
    mesh = make_box_mesh([((1, 0.4, 1.4), (0, 0, 0)), ((0.25, 0.2, 1), (arm_x, -0.45, 0))])
    gbuffer = render_gbuffer(build_surface([mesh], [Slot("slot")], CPU), make_camera(0, 0, SIZE, 0), SIZE, SIZE)
    return gbuffer, gbuffer.triangle_indices // 12


@pytest.mark.parametrize("arm_x", [-0.045, 0.03])
def test_displaced_arm_exchanges_no_color_with_torso(arm_x):
    gbuffer, box_indices = render_torso_and_arm(0)
    _, drawn_indices = render_torso_and_arm(arm_x)
    view, image = make_view(gbuffer, TORSO_AND_ARM_COLORS[drawn_indices])
    (actual,) = reject_occlusion_margins([view], [image])
    is_mismatched = box_indices != drawn_indices
    assert actual.confidence[is_mismatched].sum() < 0.05 * view.confidence[is_mismatched].sum()
    assert actual.confidence[~is_mismatched].sum() > 0.9 * view.confidence[~is_mismatched].sum()


def test_aligned_arm_keeps_its_confidence():
    gbuffer, box_indices = render_torso_and_arm(0)
    view, image = make_view(gbuffer, TORSO_AND_ARM_COLORS[box_indices])
    assert torch.equal(reject_occlusion_margins([view], [image])[0].confidence, view.confidence)


def test_line_at_different_heights_in_two_views_appears_once():
    cylinder = trimesh.creation.cylinder(0.5, 1.4, sections=64)
    mesh = Mesh("cylinder", cylinder.vertices, cylinder.faces, 0 * cylinder.faces[:, 0])
    surface = build_surface([mesh], [Slot("slot")], CPU)
    pairs = []
    for azimuth, line_height in ((0, 0), (90, 0.04)):
        gbuffer = render_gbuffer(surface, make_camera(azimuth, 0, SIZE, 0), SIZE, SIZE)
        is_line = (gbuffer.positions[:, 2:] - line_height).abs() < 0.012
        pairs.append(make_view(gbuffer, torch.where(is_line, 0.1, 0.8).expand(-1, 3)))
    views, _ = register_views(*map(list, zip(*pairs, strict=True)))

    gbuffer = render_gbuffer(surface, make_camera(45, 0, SIZE, 0), SIZE, SIZE)
    points = SurfaceSamples(gbuffer.triangle_indices, gbuffer.positions, gbuffer.normals)
    samples = MultiViewSampler(select_detail_views(views), CPU).sample_views(points)
    darkness = 0.8 - gbuffer.scatter_to_image(samples.materials[:, 0])[150:250, 140:260]
    line_counts = ((darkness[1:] > 0.1) & (darkness[:-1] <= 0.1)).sum(0)
    assert (line_counts == 1).all()
    assert darkness.amax(0).min() > 0.55
    assert darkness.argmax(0).diff().abs().max() <= 3
