"""Images rendered for known cameras, sampled at surface points."""

import pytest
import torch

from burnish.baking.view_projection import ViewProjection, make_generated_view
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.sampling import SurfaceSamples, sample_surface
from burnish.geometry.surface import build_surface
from burnish.job import Slot
from support.texturing_fixtures import BOXES, CPU, make_box_mesh, make_camera


def make_position_projection(surface, *azimuths):
    """A projection of views in which each pixel stores its own surface position."""
    gbuffers = [render_gbuffer(surface, make_camera(azimuth, 10, 300), 300, 300) for azimuth in azimuths]
    views = [make_generated_view(gbuffer, gbuffer.scatter_to_image(gbuffer.positions)) for gbuffer in gbuffers]
    return ViewProjection(views, 3, CPU)


@pytest.mark.parametrize("azimuths", [[20], [20, 110, 200]])
def test_point_samples_the_pixel_it_projects_to(azimuths):
    surface = build_surface([make_box_mesh()], [Slot("slot")], CPU)
    points, _ = sample_surface(surface, 3000)
    values, confidence = make_position_projection(surface, *azimuths)(points)
    assert (confidence > 0.5).float().mean() > 0.15 * len(azimuths)
    errors = (values - points.positions)[confidence > 0.5].abs().amax(1)
    assert errors.median() < 1e-4
    assert errors.max() < 0.014  # two pixels, where the bilinear taps straddle a crease


def test_back_facing_and_occluded_points_have_zero_confidence():
    surface = build_surface([make_box_mesh([BOXES[0], ((0.5, 0.1, 0.5), (0, -1, 0))])], [Slot("slot")], CPU)
    points, _ = sample_surface(surface, 3000)
    _, confidence = make_position_projection(surface, 0)(points)
    is_body_front = (points.triangle_indices < 12) & (points.normals[:, 1] < -0.9)
    center_distances = (points.positions[:, ::2] - torch.tensor([0, -0.1])).abs().amax(1)
    assert confidence[points.normals[:, 1] > 0.9].max() == 0
    assert confidence[is_body_front & (center_distances < 0.12)].max() == 0
    assert confidence[is_body_front & (center_distances > 0.4)].max() > 0.9


def test_visible_back_faces_are_sampled():
    surface = build_surface([make_box_mesh(BOXES[:1])], [Slot("slot")], CPU)
    surface.face_normals.neg_()
    surface.normals.neg_()
    gbuffer = render_gbuffer(surface, make_camera(0, 10, 300), 300, 300)
    points = SurfaceSamples(gbuffer.triangle_indices, gbuffer.positions, -gbuffer.normals)
    _, confidence = make_position_projection(surface, 0)(points)
    assert (gbuffer.facing_sign == -1).all()
    assert confidence.median() > 0.9
