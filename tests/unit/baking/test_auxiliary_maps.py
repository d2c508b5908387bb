"""The alpha map, the removed light, a repaint's blend mask, and a reference with a view hint."""

import numpy as np
import pytest
import torch

from burnish.baking.auxiliary_maps import make_blend_field
from burnish.errors import InputError
from burnish.geometry.sampling import sample_surface
from burnish.geometry.surface import build_surface
from burnish.job import Slot
from burnish.rasterization.camera import rotation_from_angles
from burnish.reference.alignment import aligner as aligner_module
from burnish.reference.alignment.aligner import Aligner, describe_view_direction
from burnish.reference.analysis import analyze_reference, decode_reference
from support.relighting_fixtures import make_plane
from support.texturing_fixtures import (
    CPU,
    make_box_mesh,
    make_reference,
    make_texture_set,
    render_reference,
    replace_fields,
    run_texturing,
)


def test_alpha_card_gets_alpha_light_and_blend_maps():
    y, x = np.mgrid[-1:1:256j, -1:1:256j]
    leaf_mask = (x**2 / 0.4 + y**2 < 0.85) & (x**2 + (y + 0.4) ** 2 > 0.03)
    image = np.dstack([60 + 0 * x, 150 + 30 * np.sin(20 * x), 50 + 0 * x, 255 * leaf_mask]).astype(np.uint8)
    plane = make_plane()
    plane = replace_fields(plane, positions=plane.positions[:, [0, 2, 1]], chosen=np.array([True, False]))
    result = run_texturing([plane], [make_reference(image)], cut_out=True, keep_light=True)
    (maps,) = result.texture_sets
    (report,) = result.references
    assert ((maps.alpha[::2, ::2] > 127) == leaf_mask).mean() > 0.97 and report.kind == "same"
    assert (maps.base_color[..., 1] > maps.base_color[..., 0]).all()  # no black fringe, even where it is transparent
    assert report.overlay.shape[2] == 4 and (report.overlay == [0, 255, 255, 255]).all(2).sum() > 400

    lit_color = (maps.base_color / 255) ** 2.2 * (maps.light / 255) ** 2.2 * 2
    assert np.abs(lit_color[::2, ::2] ** (1 / 2.2) * 255 - image[..., :3])[leaf_mask].mean() < 8
    assert maps.blend[400, 400] == 255 and maps.blend[100, 100] == 0 and 0 < maps.blend[262, 262] < 255


def test_blend_field_fades_only_at_edges_shared_with_unselected_triangles():
    surface = build_surface([make_box_mesh()], [Slot("slot")], CPU)
    samples, _ = sample_surface(surface, 4000)
    front_face = (surface.face_normals[:, 1] < -0.9) & (torch.arange(48) < 12)
    whole_component = torch.arange(48) // 12 == 1
    repaint_mask = front_face | whole_component
    weights = make_blend_field(surface, repaint_mask)(samples)[:, 0]
    assert not weights[~repaint_mask[samples.triangle_indices]].any()
    assert (weights[whole_component[samples.triangle_indices]] == 1).all()
    assert 0.5 < (weights[front_face[samples.triangle_indices]] == 1).float().mean() < 0.9
    assert (make_blend_field(surface, torch.ones(48, dtype=torch.bool))(samples) == 1).all()


def make_rotation(azimuth_degrees, elevation_degrees):
    return rotation_from_angles(*torch.tensor([azimuth_degrees, elevation_degrees], dtype=torch.float32).deg2rad())


def test_view_hint_disambiguates_symmetric_silhouettes(monkeypatch):
    for name in ("SHADING_WEIGHT", "EDGE_WEIGHT", "FEATURE_WEIGHT"):
        monkeypatch.setattr(aligner_module, name, 0)
    box = make_box_mesh([((1.0, 0.5, 0.7), (0, 0, 0))])
    aligner = Aligner(build_surface([box], [Slot("slot")], CPU))
    reference = render_reference(box, make_texture_set(), 35, 20)

    def estimate_camera():
        return analyze_reference(reference, decode_reference(reference, CPU), aligner, [], 512).camera

    assert describe_view_direction(estimate_camera()) == "front right"
    reference.view = (make_rotation(230, 10).T * torch.tensor([1, -1, -1])).tolist()
    assert (estimate_camera().rotation - make_rotation(215, 20)).abs().max() < 0.06
    reference.view = [[1, 0, 0]] * 3
    with pytest.raises(InputError, match="must be a rotation"):
        estimate_camera()
