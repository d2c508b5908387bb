"""Which detail is copied to the hidden side of an object, and which is not."""

import pytest
import torch

from burnish.demo.teapot import make_teapot
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.surface import build_surface
from burnish.intrinsics.detail_masks import compute_non_repeatable_masks, detect_mosaic
from burnish.job import Slot
from support.texturing_fixtures import (
    CPU,
    make_box_mesh,
    make_camera,
    make_result,
    render_materials,
    render_reference,
    run_texturing,
)


@pytest.fixture
def plane_view():
    """A G-buffer of one planar patch, and the column and row of each pixel."""
    surface = build_surface([make_box_mesh([((1, 0.1, 1), (0, 0, 0))])], [Slot("slot")], CPU)
    gbuffer = render_gbuffer(surface, make_camera(0, 0, 400), 400, 400)
    return gbuffer, gbuffer.pixel_indices % 400, gbuffer.pixel_indices // 400


def test_label_mask_includes_frame_of_text_but_not_distant_mark(plane_view):
    gbuffer, column, row = plane_view
    distance = torch.maximum((column - 150).abs(), (row - 200).abs())
    text_mask = (distance < 36).float()
    is_frame = (distance - 45).abs() < 2
    is_mark = ((column - 300).abs() < 4) & ((row - 120).abs() < 4)
    materials = torch.where((is_frame | is_mark)[:, None], 0.9, 0.3).repeat(1, 5)
    _, mask = compute_non_repeatable_masks(gbuffer, text_mask, materials, 0 * row, torch.ones(len(row)))
    assert mask[is_frame].min() > 0.9
    assert mask[is_mark].max() == 0


def test_detect_mosaic_responds_to_varying_hue_but_not_intensity(plane_view):
    _, column, row = plane_view
    pixel_coords = torch.stack([column, row], 1).float()
    tile_ids = (column // 8 + row // 8) % 3
    brass = torch.tensor([0.9, 0.7, 0.3]) * (0.3 + 0.35 * tile_ids[:, None])
    for srgb, expected in ((0.1 + 0.7 * torch.eye(3)[tile_ids], 1), (brass, 0)):
        mosaic = detect_mosaic(pixel_coords, srgb, 0 * row, torch.ones(len(row)))
        assert mosaic.mean() == pytest.approx(expected, abs=0.01)


def test_periodic_pattern_keeps_its_period_on_hidden_side():
    mesh, maps = make_teapot(512)
    result = run_texturing([mesh], [render_reference(mesh, maps, 20, 18)])

    def render_petal_mask(textured):
        _, materials = render_materials([mesh], textured, 215, 10)
        return (materials[:, 0] > 0.55) & (materials[:, 1] < 0.4)

    actual = render_petal_mask(result)
    expected = render_petal_mask(make_result(mesh, maps))
    assert (expected & actual).sum() / (expected | actual).sum() > 0.5
