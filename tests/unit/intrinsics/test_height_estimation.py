"""Height estimation, and the conversion of heights to tangent-space normal maps."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch.nn.functional import normalize

from burnish.baking.texture_maps import bake_maps
from burnish.baking.uv_layout import UvLayout
from burnish.geometry.gbuffer import render_gbuffer, sample_normal_and_occlusion_maps
from burnish.geometry.surface import Surface, build_surface
from burnish.job import Request, Slot
from burnish.rasterization.camera import make_square_cameras, rotation_from_angles
from burnish.texturing.pipeline import get_default_pipeline
from support.relighting_fixtures import make_plane
from support.texturing_fixtures import CPU, make_box_mesh, make_reference, replace_fields, run_texturing

WAVE_VECTOR = torch.tensor([9.0, -5, 0])
WAVE_AMPLITUDE = 0.03


@dataclass
class SineHeightField:
    surface: Surface
    channel_count = 1
    has_height = True

    def __call__(self, points):
        heights = WAVE_AMPLITUDE * (points.positions @ WAVE_VECTOR).sin()
        return torch.stack([0 * heights, heights], 1)


@pytest.mark.parametrize(
    "uv_transform", [[[1, 0], [0, 1]], [[0, -1], [1, 0]], [[-1, 0], [0, 1]], [[0.7, 0.1], [0.3, 0.4]]]
)
def test_normal_map_matches_height_gradient_for_any_uv_transform(uv_transform):
    plane = make_plane()
    plane = replace_fields(plane, uvs=(plane.uvs - 0.5) @ np.array(uv_transform) * 0.9 + 0.5)
    surface = build_surface([plane], [Slot("slot")], CPU)
    layout = UvLayout(surface.uvs, torch.zeros(2).long(), torch.zeros(2), [512], {})
    (maps,) = bake_maps(SineHeightField(surface), layout, lambda *_: None)
    surface.slots[0].normal_map = maps.normal

    camera = make_square_cameras(rotation_from_angles(torch.tensor(0.0), torch.tensor(1.2)), 64)
    gbuffer = render_gbuffer(surface, camera, 64, 64)
    gradient = WAVE_AMPLITUDE * (gbuffer.positions @ WAVE_VECTOR).cos()[:, None] * WAVE_VECTOR
    actual, _ = sample_normal_and_occlusion_maps(surface, gbuffer)
    assert (actual - normalize(gbuffer.normals - gradient, dim=1)).norm(dim=1).quantile(0.95) < 0.025


def test_seams_get_height_and_printed_text_stays_flat():
    """Two swatches with the same two colors: boards with dark seams, and lines of text."""
    slopes = []
    for has_seams in (True, False):
        image = Image.new("RGB", (480, 480), (190, 150, 105))
        draw = ImageDraw.Draw(image)
        for row in range(20, 480, 56):
            if has_seams:
                draw.line([0, row, 480, row], (70, 50, 35), 3)
            else:
                draw.text((12, row), "KEEP DRY 42 this side up", (70, 50, 35), font_size=36)
        (maps,) = run_texturing([make_plane()], [make_reference(np.array(image), "swatch")]).texture_sets
        slopes.append(np.quantile(np.linalg.norm(maps.normal[..., :2] / 127.5 - 1, axis=-1), 0.98))
    seam_slope, text_slope = slopes
    assert seam_slope > 0.08
    assert text_slope < seam_slope / 2


def test_no_normal_map_is_generated_for_slot_that_has_one():
    slot = Slot("slot", np.full((4, 4, 3), (128, 128, 255), np.uint8))
    swatch = make_reference(np.full((64, 64, 3), 120, np.uint8), "swatch")
    result = get_default_pipeline().generate_textures(
        Request([make_box_mesh()], [slot], [swatch], 512), lambda *_: None
    )
    assert result.texture_sets[0].normal is None
