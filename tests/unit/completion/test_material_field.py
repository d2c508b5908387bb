"""The inpainting continues only the materials that the views provide."""

import torch
from torch.nn.functional import one_hot

from burnish.completion.material_field import MaterialField
from burnish.engines.geometry_analysis import analyze_geometry
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.sampling import sample_surface
from burnish.geometry.surface import build_surface
from burnish.intrinsics.material_view import MaterialView
from burnish.job import Slot
from burnish.models.view_synthesis import ViewNetwork
from support.texturing_fixtures import BOXES, CPU, make_box_mesh, make_camera


@torch.no_grad()
def test_symmetric_point_below_layer_confidence_is_not_observed_as_black():
    surface, components, shadow_maps, _ = analyze_geometry(build_surface([make_box_mesh(BOXES[:1])], [Slot("")], CPU))
    gbuffer = render_gbuffer(surface, make_camera(20, 15, 128), 128, 128)
    expected = torch.tensor([0.8, 0.7, 0.6, 0, 0.5, 0])
    confidence = torch.where(gbuffer.positions[:, 2] > 0, 1, 0.44)  # a symmetric layer's opacity is 0 below 0.45
    zeros = torch.zeros_like(confidence)
    view = MaterialView(gbuffer, expected.repeat(128, 128, 1), confidence, zeros, zeros, one_hot(zeros.long()).float())
    field = MaterialField(ViewNetwork(), surface, components, shadow_maps, [view], [], False)
    assert (field(sample_surface(surface, 5000)[0]) - expected).abs().max() < 0.02
