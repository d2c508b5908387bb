"""Ways in which the textures of similar tools go wrong. One real job serves the first tests; the rest only bake."""

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image, ImageDraw

from burnish.baking.texture_maps import bake_maps
from burnish.baking.uv_layout import UvLayout
from burnish.errors import BackendError
from burnish.geometry.gbuffer import sample_texture
from burnish.geometry.surface import build_surface
from burnish.job import Mesh, Slot
from support.fake_backend import make_grid_uvs
from support.texturing_fixtures import (
    CPU,
    decode_pixels,
    make_box_mesh,
    make_reference,
    make_result,
    make_texture_set,
    render_materials,
    render_reference,
    replace_fields,
    run_texturing,
)

SKIN = (215, 165, 135)
BROW = (45, 30, 25)
BLUE = (50, 90, 190)
BACKGROUND = (40, 200, 60)
VIEW = (20, 12)


@pytest.fixture(scope="module")
def render_scene():
    """The default cube in front of an upright plane of eight triangles, textured from a render of it."""
    x, z = np.mgrid[0:1:3j, 0:1:3j].reshape(2, -1)
    triangles = np.array(
        [[[index, index + 3, index + 4], [index, index + 4, index + 1]] for index in (0, 1, 3, 4)]
    ).reshape(-1, 3)
    uvs = np.stack([0.3 + 0.68 * x, 0.02 + 0.96 * z], 1)[triangles]
    plane = Mesh("plane", np.stack([5 * x - 3, 0 * x + 2, 5 * z - 1], 1), triangles, np.zeros(8, int), uvs=uvs)
    meshes = [plane, make_box_mesh([((2, 2, 2), (0.6, 0, -0.6))])]
    maps = make_texture_set([BLUE, SKIN, SKIN, SKIN])
    canvas = Image.fromarray(maps.base_color)
    for left in (195, 340):
        ImageDraw.Draw(canvas).arc((left, 90, left + 115, 190), 205, 335, BROW, 7)
    maps.base_color = np.array(canvas)

    joined_mesh = join_meshes(meshes)
    image = Image.new("RGBA", (400, 400), BACKGROUND)
    image.alpha_composite(Image.fromarray(decode_pixels(render_reference(joined_mesh, maps, *VIEW))))
    result = run_texturing(meshes, [make_reference(np.array(image.convert("RGB")))])
    assert result.references[0].kind == "same"

    def render_colors(azimuth, elevation):
        """For each pixel: whether it shows the plane, the expected color, and the actual color."""
        gbuffer, actual = render_materials(meshes, result, azimuth, elevation)
        expected = render_materials([joined_mesh], make_result(joined_mesh, maps), azimuth, elevation)[1]
        return gbuffer.triangle_indices < 8, expected[:, :3], actual[:, :3]

    return render_colors


def join_meshes(meshes):
    first, second = meshes
    second = replace_fields(second, triangles=second.triangles + len(first.positions))
    fields = ("positions", "triangles", "slots", "uvs")
    return replace_fields(
        first, **{name: np.concatenate([getattr(mesh, name) for mesh in (first, second)]) for name in fields}
    )


def to_chromaticity(colors):
    return colors / colors.sum(-1, keepdim=True)


def compute_chromaticity_error(colors, expected):
    return (to_chromaticity(colors) - to_chromaticity(torch.tensor(expected).float())).abs().amax(-1)


@pytest.mark.field_report(6)
def test_generate_preserves_eyebrows_and_skin_color(render_scene):
    on_plane, expected, actual = render_scene(0, 0)
    brows, skin = (on_plane & ((expected * 255 - torch.tensor(color)).abs().amax(1) < 25) for color in (BROW, SKIN))
    assert brows.sum() > 50 and actual[brows, 0].median() < 0.4 * actual[skin, 0].median()
    assert compute_chromaticity_error(actual[skin].median(0).values, SKIN) < 0.02


@pytest.mark.field_report(9)
@pytest.mark.parametrize("view_angles", [(0, 0), (90, 0), (180, 0), (270, 0), (0, 89), (0, -89)])
def test_generate_textures_every_face_without_smearing(render_scene, view_angles):
    _, expected, actual = render_scene(*view_angles)
    assert ((actual - expected).abs().amax(1) > 0.25).float().mean() < 0.015


@pytest.mark.field_report(10)
@pytest.mark.parametrize("view_angles", [VIEW, (-35, -10), (60, 40)])
def test_occluder_and_background_do_not_bleed(render_scene, view_angles):
    on_plane, _, actual = render_scene(*view_angles)
    red, green, blue = actual.T
    assert (blue > red)[on_plane].float().mean() < 0.002 and (blue < red)[~on_plane].float().mean() < 0.002
    assert (green > red.maximum(blue)).float().mean() < 0.002


class FakeField:
    """A field whose colors are any function of position."""

    channel_count = 5
    has_height = False

    def __init__(self, mesh, colors):
        self.surface = build_surface([mesh], [Slot("slot")], CPU)
        self.compute_colors = colors

    def __call__(self, points):
        return self.compute_colors(points.positions)[:, [0, 1, 2, 0, 1]]

    def bake_textures(self):
        count = len(self.surface.triangles)
        layout = UvLayout(self.surface.uvs, torch.zeros(count, dtype=int), torch.zeros(count), [512], {})
        return next(bake_maps(self, layout, lambda *_: None)).to_texture_set()


@pytest.mark.field_report(8)
def test_small_islands_have_no_seams_at_any_mip_level():
    sphere = trimesh.creation.icosphere(2)
    cells = make_grid_uvs(320)
    uvs = cells.mean(1, keepdims=True) * 0.5 + cells * 0.5  # islands of 13 texels, with as many between them
    field = FakeField(
        Mesh("ball", sphere.vertices, sphere.faces, np.zeros(320, int), uvs=uvs),
        lambda positions: 0.6 + 0.2 * positions,
    )
    mip_level = torch.tensor(field.bake_textures().base_color) / 255
    corners = field.surface.positions[field.surface.triangles]
    edge_midpoints = [((values + values.roll(1, 1)) / 2).flatten(0, 1) for values in (field.surface.uvs, corners)]
    while len(mip_level) > 1:
        actual = sample_texture(mip_level, edge_midpoints[0])
        assert actual.min() > 0.39 and actual.max() < 0.81  # only the colors of the field
        if len(mip_level) >= 64:  # further down, a texel is larger than an island
            assert (actual - field.compute_colors(edge_midpoints[1])).abs().max() < 0.04
        mip_level = mip_level.unflatten(0, (-1, 2)).unflatten(2, (-1, 2)).mean((1, 3))


@pytest.mark.field_report(11)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_bake_rejects_non_finite_field(value):
    with pytest.raises(BackendError, match=r"came out invalid \(NaN\), so nothing was changed"):
        FakeField(
            make_box_mesh(), lambda positions: torch.where(positions[:, :1] > 0.6, value, positions.abs())
        ).bake_textures()


@pytest.mark.field_report(11)
def test_bake_rejects_empty_map():
    with pytest.raises(BackendError, match="came out empty"):
        FakeField(
            replace_fields(make_box_mesh(), uvs=make_box_mesh().uvs * 20), lambda positions: positions.abs()
        ).bake_textures()
