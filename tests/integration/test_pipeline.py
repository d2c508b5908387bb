import numpy as np
import pytest
import torch
import trimesh
from PIL import Image, ImageDraw
from scipy import ndimage

from burnish.errors import Cancelled, InputError
from burnish.job import Mesh, Request, Slot
from burnish.texturing.pipeline import get_default_pipeline
from support.texturing_fixtures import (
    BOXES,
    COLORS,
    compute_base_color_error,
    decode_pixels,
    make_box_mesh,
    make_reference,
    make_texture_set,
    render_materials,
    render_reference,
    replace_fields,
    run_texturing,
)

FRONT, BACK = (30, 20), (205, 15)
CUBE = [((1, 1, 1), (0, 0, 0))]


@pytest.fixture(scope="module")
def reference():
    return render_reference(make_box_mesh(), make_texture_set(), *FRONT)


@pytest.fixture(scope="module")
def result(reference):
    return run_texturing([make_box_mesh()], [reference])


@pytest.fixture(scope="module")
def swatch():
    """Streaky brown, lit from the left."""
    streaks = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(400, 400)), (1, 14))
    light = np.linspace(1.25, 0.7, 400)
    return ((1 + 0.1 * streaks / streaks.std()) * light)[..., None].dot([[140, 90, 50]]).clip(0, 255).astype(np.uint8)


def test_generate_colors_both_sides_on_existing_uvs(result):
    assert compute_base_color_error(make_box_mesh(), result, make_texture_set(), *FRONT) < 0.07
    assert compute_base_color_error(make_box_mesh(), result, make_texture_set(), *BACK) < 0.07
    assert result.assignments[0].new_uvs is None
    assert result.references[0].summary == "this object, seen from the front right"


@pytest.mark.field_report(7)
def test_generate_removes_lighting(result):
    gbuffer, materials = render_materials([make_box_mesh()], result, *FRONT)
    body = materials[gbuffer.triangle_indices < 12]
    assert body[:, 0].std() < 0.04
    assert body[:, 3].mean() < 0.1


@pytest.mark.field_report(6)
def test_two_colored_sphere_is_not_mistaken_for_colored_light():
    sphere, maps = trimesh.creation.icosphere(3), make_texture_set()
    uvs = np.stack([0 * sphere.triangles[..., 0], 0.5 + 0.49 * sphere.triangles[..., 2]], -1)
    mesh = Mesh("ball", sphere.vertices, sphere.faces, np.zeros(len(uvs), int), uvs=uvs)
    maps.base_color[:256], maps.base_color[256:] = COLORS[:2]
    gbuffer, materials = render_materials(
        [mesh], run_texturing([replace_fields(mesh, uvs=None)], [render_reference(mesh, maps, 0, 10)]), 0, 0
    )
    for side, color in zip((1, -1), COLORS, strict=False):
        actual = materials[side * gbuffer.positions[:, 2] > 0.5, :3].median(0).values
        assert (actual - torch.tensor(color) / 255).abs().max() < 0.12


@pytest.mark.field_report(8)
def test_generate_pads_uv_islands(result):
    assert result.texture_sets[0].base_color.max(-1).min() > 60


@pytest.mark.field_report(15)
def test_result_is_invariant_to_scale_translation_and_winding(reference, result):
    mesh = make_box_mesh()
    transformed = replace_fields(
        mesh, positions=mesh.positions * 1e-3 + 40, triangles=mesh.triangles[:, ::-1], uvs=mesh.uvs[:, ::-1]
    )
    assert (
        compute_base_color_error(mesh, run_texturing([transformed], [reference]), result.texture_sets[0], *BACK) < 0.02
    )


@pytest.mark.parametrize(("color", "noise_std"), [((180, 40, 30), 0), ((120, 120, 120), 1)])
def test_uniform_swatch_is_recognized(color, noise_std):
    pixels = np.random.default_rng(0).normal(0, noise_std, (200, 200, 1)) + color
    result = run_texturing([make_box_mesh()], [make_reference(pixels.round().astype(np.uint8))])
    assert result.references[0].kind == "swatch"
    assert np.abs(result.texture_sets[0].base_color.mean((0, 1)) - color).max() < 10


def test_white_background_is_matted(reference):
    canvas = Image.new("RGBA", (400, 400), "white")
    canvas.alpha_composite(Image.fromarray(decode_pixels(reference)))
    assert (
        compute_base_color_error(
            make_box_mesh(),
            run_texturing([make_box_mesh()], [make_reference(np.array(canvas))]),
            make_texture_set(),
            *BACK,
        )
        < 0.08
    )


def test_small_foreground_in_large_image_is_found(reference):
    canvas = Image.new("RGBA", (5000, 4000), "white")
    canvas.alpha_composite(Image.fromarray(decode_pixels(reference)), (3000, 500))
    result = run_texturing([make_box_mesh()], [make_reference(np.array(canvas)[..., :3])])
    assert compute_base_color_error(make_box_mesh(), result, make_texture_set(), *FRONT) < 0.08


def test_tightly_cropped_cutout_gives_same_result(reference):
    image = Image.fromarray(decode_pixels(reference))
    result = run_texturing([make_box_mesh()], [make_reference(np.array(image.crop(image.getbbox())))])
    assert compute_base_color_error(make_box_mesh(), result, make_texture_set(), *FRONT) < 0.07


def test_translucent_cutout_is_classified_as_object(reference):
    result = run_texturing(
        [make_box_mesh()], [make_reference((decode_pixels(reference) * [0, 0, 0, 0.4]).astype(np.uint8))]
    )
    assert result.references[0].summary == "this object, seen from the front right"


def test_full_frame_poster_maps_onto_plane():
    poster = np.array(COLORS, np.uint8).reshape(2, 2, 3).repeat(150, 0).repeat(200, 1)
    panel = make_box_mesh([((4, 0.02, 3), (0, 0, 0))])
    gbuffer, materials = render_materials([panel], run_texturing([panel], [make_reference(poster, "same")]), 0, 0)
    corners = gbuffer.scatter_to_image(materials)[[70, 70, 130, 130], [60, 140, 60, 140], :3]
    assert torch.cdist(corners, torch.tensor(COLORS) / 255).argmin(1).tolist() == [0, 1, 2, 3]


def test_swatch_with_thin_transparent_border_is_recognized(swatch):
    framed = np.pad(np.dstack([swatch, np.full(swatch.shape[:2], 230, np.uint8)]), ((2, 2), (2, 2), (0, 0)))
    result = run_texturing([make_box_mesh(CUBE)], [make_reference(framed), make_reference(swatch)])
    assert np.abs(result.texture_sets[0].base_color.mean((0, 1)) - swatch.mean((0, 1))).max() < 10
    assert result.notes == ["image.png was not used: no part of the mesh was left for it."]


def test_tiny_face_with_tiling_uvs_is_harmless(reference):
    mesh, tiny_face = make_box_mesh(), np.array([[0, -0.31, 0], [0.03, -0.31, 0], [0, -0.31, 0.03]])
    fields = {"positions": tiny_face, "triangles": [[32, 33, 34]], "slots": [0], "uvs": [[[0, 0], [2, 0], [0, 2]]]}
    extended = replace_fields(
        mesh, **{name: np.concatenate([getattr(mesh, name), values]) for name, values in fields.items()}
    )
    assert compute_base_color_error(mesh, run_texturing([extended], [reference]), make_texture_set(), *FRONT) < 0.07


def test_distant_objects_are_rejected(reference):
    with pytest.raises(InputError, match="too far apart"):
        run_texturing(
            [make_box_mesh(), replace_fields(make_box_mesh(), positions=make_box_mesh().positions + 500)], [reference]
        )


def test_back_reference_improves_back_side(reference):
    maps = make_texture_set()
    maps.base_color[171:256, :128] = COLORS[1]  # the body's back face
    result = run_texturing([make_box_mesh()], [reference, render_reference(make_box_mesh(), maps, *BACK)])
    assert (
        compute_base_color_error(make_box_mesh(), result, maps, *BACK)
        < 0.08
        < compute_base_color_error(make_box_mesh(), run_texturing([make_box_mesh()], [reference]), maps, *BACK)
    )


def test_differently_exposed_references_are_harmonized(reference):
    darker = (
        decode_pixels(render_reference(make_box_mesh(), make_texture_set(), *BACK)) * [0.78, 0.78, 0.78, 1]
    ).astype(np.uint8)
    result = run_texturing([make_box_mesh()], [reference, make_reference(darker)])
    sides = [render_materials([make_box_mesh()], result, azimuth, 0) for azimuth in (0, 180)]
    front, back = (materials[gbuffer.triangle_indices < 12, 0].median() for gbuffer, materials in sides)
    assert abs(front - back) < 0.05


@pytest.mark.field_report(5)
def test_text_is_preserved_and_not_copied_to_back():
    sign, maps = (
        make_box_mesh([((1.4, 0.2, 1), (0, 0, 0)), ((0.3, 0.6, 0.3), (0.4, -0.2, -0.65))]),
        make_texture_set([(220, 200, 150)] * 4, 2048),
    )
    canvas = Image.fromarray(maps.base_color)
    ImageDraw.Draw(canvas).text((90, 1130), "FRESH\nBREAD 24", fill=(20, 20, 20), font_size=64)
    maps.base_color = np.array(canvas)
    result = run_texturing([sign], [render_reference(sign, maps, 15, 10)], size=1024)
    front, back = (
        (render_materials([sign], result, azimuth, 0)[1][:, 0] < 0.45).float().mean() for azimuth in (0, 180)
    )
    assert front > 0.015
    assert back < front / 10


@pytest.mark.field_report(7)
@pytest.mark.field_report(9)
def test_swatch_covers_every_face_without_its_lighting(swatch):
    cube = make_box_mesh(CUBE)
    result = run_texturing([cube], [make_reference(swatch)])
    assert result.references[0].kind == "swatch"
    for side in ((0, 0), (90, 0), (180, 0), (270, 0), (0, 90), (0, -90)):
        red = render_materials([cube], result, *side)[1][:, 0]
        assert red.mean() == pytest.approx(135 / 255, abs=0.03)
        assert 0.025 < red.std() < 0.065


def test_seed_determines_result(swatch):
    first, repeated, other = (
        run_texturing([make_box_mesh(CUBE)], [make_reference(swatch)], seed=seed) for seed in (1, 1, 2)
    )
    assert np.array_equal(first.texture_sets[0].base_color, repeated.texture_sets[0].base_color)
    assert not np.array_equal(first.texture_sets[0].base_color, other.texture_sets[0].base_color)


def test_similar_object_transfers_materials_per_component(reference):
    other = make_box_mesh(
        [
            ((0.7, 0.7, 1.7), (0, 0, -0.3)),
            ((0.9, 0.6, 0.6), (-0.1, -0.1, 0.85)),
            BOXES[2],
            ((0.9, 0.2, 0.2), (0.8, 0, 0)),
        ]
    )
    result = run_texturing([other], [reference])
    assert result.references[0].kind == "similar"
    gbuffer, materials = render_materials([other], result, *BACK)
    for box_index in (0, 1, 3):
        color = materials[gbuffer.triangle_indices // 12 == box_index, :3].median(0).values
        assert (torch.tensor(COLORS) / 255 - color).norm(dim=1).argmin() == box_index


@pytest.mark.parametrize(
    ("uvs", "reason"),
    [
        (None, "had no UVs"),
        (make_box_mesh().uvs * 0 + 0.5, "almost no room"),
        (make_box_mesh().uvs * 20, "tiling"),
        (make_box_mesh().uvs % [0.25, 1] * [4, 1], "overlapping"),
    ],
)
@pytest.mark.field_report(16)
def test_unusable_uvs_are_replaced(swatch, uvs, reason):
    result = run_texturing([replace_fields(make_box_mesh(), uvs=uvs)], [make_reference(swatch, "swatch")])
    assert reason in result.notes[0]
    new_uvs = result.assignments[0].new_uvs
    assert new_uvs.shape == (48, 3, 2)
    assert 0 <= new_uvs.min() < new_uvs.max() <= 1


@pytest.mark.field_report(16)
def test_uvs_in_another_tile_and_stacked_copies_are_kept(swatch):
    cube = make_box_mesh(CUBE)
    copy = replace_fields(cube, positions=cube.positions + 2, uvs=cube.uvs + 3)
    result = run_texturing([cube, copy], [make_reference(swatch, "swatch")])
    assert [assignment.new_uvs for assignment in result.assignments] == [None, None]


@pytest.mark.field_report(13)
def test_overlapping_layouts_get_separate_texture_sets(swatch):
    meshes = [make_box_mesh(CUBE), make_box_mesh([((2, 0.5, 0.7), (0, 0, 1))])]
    result = run_texturing(meshes, [make_reference(swatch, "swatch")])
    assert [assignment.texture_sets.max() for assignment in result.assignments] == [0, 1]
    assert result.notes == []


def test_faces_outside_texture_mask_are_unassigned(swatch):
    result = run_texturing(
        [replace_fields(make_box_mesh(), painted=np.arange(48) < 12)], [make_reference(swatch, "swatch")]
    )
    assert result.assignments[0].texture_sets.tolist() == [0] * 12 + [-1] * 36


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"triangles": np.zeros((0, 3), int)}, "figure has no faces"),
        ({"positions": make_box_mesh().positions * np.nan}, "figure has vertices .*NaN"),
        ({"positions": make_box_mesh().positions * 0}, "figure has no surface"),
        ({"triangles": make_box_mesh().triangles + 9}, "figure has faces that refer"),
    ],
)
@pytest.mark.field_report(11)
def test_invalid_mesh_error_names_the_mesh(reference, fields, message):
    with pytest.raises(InputError, match=message):
        run_texturing([replace_fields(make_box_mesh(), **fields)], [reference])


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.zeros((300, 300, 4), np.uint8), "transparent all over"),
        (np.full((300, 300, 3), 255, np.uint8), "blank"),
        (np.linspace(60, 220, 300).astype(np.uint8)[:, None, None].repeat(300, 1).repeat(3, 2), "blank"),
        (np.full((8, 300, 3), 90, np.uint8), "too small"),
    ],
)
@pytest.mark.field_report(11)
def test_empty_image_error_names_the_image(pixels, message):
    with pytest.raises(InputError, match=f"image.png .*{message}"):
        run_texturing([make_box_mesh()], [make_reference(pixels)])


@pytest.mark.parametrize("settings", [{"size": 100}, {"size": 9000}, {"device": "abacus"}, {"device": "cuda:63"}])
def test_invalid_setting_error_names_the_value(reference, settings):
    with pytest.raises(InputError, match=str(*settings.values())):
        run_texturing([make_box_mesh()], [reference], **settings)


def test_progress_is_monotonic_and_can_cancel(swatch):
    fractions = []

    def record_progress(stage, fraction):
        fractions.append(fraction)
        if stage == "Baking":
            raise Cancelled

    with pytest.raises(Cancelled):
        get_default_pipeline().generate_textures(
            Request([make_box_mesh()], [Slot("slot")], [make_reference(swatch)], 512), record_progress
        )
    assert fractions == sorted(fractions)
    assert len(fractions) > 4
