import numpy as np
import pytest
import torch
import trimesh
from PIL import Image, ImageDraw, ImageFilter

from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.surface import build_surface
from burnish.imaging import to_uint8
from burnish.job import Mesh, Slot, ignore_progress
from burnish.reference.alignment.aligner import Aligner
from burnish.reference.alignment.appearance import render_clay
from burnish.reference.alignment.round_mesh import compute_azimuths
from burnish.reference.analysis import MIN_IMAGE_SIZE, decode_reference
from burnish.reference.foreground import crop_foreground
from burnish.reference.matting import estimate_matte
from burnish.reference.report import make_reference_report
from burnish.reference.sheet import analyze_reference_views, split_sheet
from burnish.reference.translucency import resolve_translucency
from support.texturing_fixtures import BOXES, COLORS, CPU, make_box_mesh, make_camera, make_reference, replace_fields

SIZE = 256


def make_aligner(mesh):
    return Aligner(build_surface([mesh], [Slot("slot")], CPU))


@pytest.fixture(scope="module")
def aligner():
    return make_aligner(make_box_mesh())


def render_cutout(aligner, azimuth, elevation=10):
    """A shaded RGBA image, with one color for each component."""
    gbuffer = render_gbuffer(aligner.surface, make_camera(azimuth, elevation, SIZE), SIZE, SIZE)
    shading = render_clay(gbuffer, aligner.shadow_maps.compute_ambient_visibility(gbuffer.positions, gbuffer.normals))
    colors = torch.tensor(COLORS)[aligner.surface.component_ids[gbuffer.triangle_indices]] / 160
    rgba = torch.cat([shading * gbuffer.scatter_to_image(colors), gbuffer.mask[..., None]], -1)
    return Image.fromarray(to_uint8(rgba).numpy())


def decode_image(image):
    return decode_reference(make_reference(np.array(image)), CPU)


def make_sheet(aligner, azimuths, is_annotated=False):
    sheet = Image.new("RGBA", (SIZE * len(azimuths) + 60, SIZE + 30))
    draw = ImageDraw.Draw(sheet)
    for index, azimuth in enumerate(azimuths):
        cutout = render_cutout(aligner, azimuth)
        sheet.alpha_composite(cutout, (SIZE * index, 0))
        if is_annotated:
            draw.text((SIZE * index + 100, cutout.getbbox()[3] + 3), "VIEW", "magenta", font_size=16)
            draw.rectangle((sheet.width - 55, 10 + 50 * index, sheet.width - 10, 50 + 50 * index), COLORS[index])
    for row in (70, 150) if is_annotated else ():
        draw.line((5, row, sheet.width - 70, row), "magenta", 2)
    return sheet


def composite_over_gradient(image):
    background = Image.linear_gradient("L").resize(image.size).point(lambda level: 200 + level // 5)
    return Image.alpha_composite(background.convert("RGBA"), image)


def add_shadow(cutout, color, sigma):
    alpha = Image.new("L", cutout.size)
    alpha.paste(cutout.getchannel("A").point(lambda level: level * 0.6), (16, 12))
    shadow = Image.new("RGBA", cutout.size, color)
    shadow.putalpha(alpha.filter(ImageFilter.GaussianBlur(sigma)))
    return Image.alpha_composite(shadow, cutout)


def compute_iou(alpha, cutout):
    actual, expected = alpha > 0.5, decode_image(cutout)[..., 3] > 0.5
    return (actual & expected).sum() / (actual | expected).sum()


def test_sheet_has_one_report_that_names_its_views(aligner):
    reference = make_reference(np.array(make_sheet(aligner, [0, 90, 180])))
    views = analyze_reference_views(reference, decode_reference(reference, CPU), aligner, [], 1536, ignore_progress)
    report = make_reference_report(aligner.surface, reference.name, views)
    assert (report.kind, report.summary) == ("same", "this object, seen from the front, back and right")
    assert max(report.overlay.shape[:2]) < 2 * min(report.overlay.shape[:2])


def test_guide_lines_captions_and_color_chips_are_removed_from_views(aligner):
    sheet = composite_over_gradient(make_sheet(aligner, [0, 90], is_annotated=True))
    images = split_sheet(make_reference(np.array(sheet)), decode_image(sheet), aligner)
    assert len(images) == 2
    for image in images:
        red, green, blue, _ = image.unbind(-1)
        assert not (torch.minimum(red, blue) > green + 0.2).any()


def test_view_hint_selects_first_view(aligner):
    sheet = make_sheet(aligner, [0, 90])
    view_hint = (make_camera(90, 10).rotation.T * torch.tensor([1, -1, -1])).tolist()
    reference = replace_fields(make_reference(np.array(sheet)), view=view_hint)
    first, _ = split_sheet(reference, decode_image(sheet), aligner)
    assert (first[..., 3] > 0.5).sum() == (decode_image(render_cutout(aligner, 90))[..., 3] > 0.5).sum()


def test_swatch_is_not_split(aligner):
    sheet = make_sheet(aligner, [0, 90])
    assert split_sheet(make_reference(np.array(sheet), "swatch"), decode_image(sheet), aligner) == []


def test_pair_of_identical_pieces_is_not_split():
    boxes = [(size, (x + offset, y, z)) for offset in (-0.9, 0.9) for size, (x, y, z) in BOXES[:2]]
    aligner = make_aligner(make_box_mesh(boxes))
    cutout = render_cutout(aligner, 0)
    assert split_sheet(make_reference(np.array(cutout)), decode_image(cutout), aligner) == []


@pytest.mark.parametrize(("color", "sigma"), [((150, 150, 150), 5), ((70, 80, 160), 0)])
def test_semi_transparent_shadow_is_removed(aligner, color, sigma):
    cutout = render_cutout(aligner, 30)
    rgba = decode_image(add_shadow(cutout, color, sigma))
    assert compute_iou(resolve_translucency(rgba[..., :3], rgba[..., 3], aligner)[1], cutout) > 0.99


def test_glass_is_kept_and_its_shadow_is_removed(aligner):
    cutout = render_cutout(aligner, 30)
    pixels = np.array(cutout)
    pixels[:90, :, 3] //= 3
    rgba = decode_image(add_shadow(Image.fromarray(pixels), (120, 120, 120), 4))
    assert compute_iou(resolve_translucency(rgba[..., :3], rgba[..., 3], aligner)[1], cutout) > 0.96


@pytest.mark.parametrize("sigma", [0, 6])
def test_opaque_shadow_is_keyed_out(aligner, sigma):
    cutout = render_cutout(aligner, 30).resize((2 * SIZE, 2 * SIZE))
    image = Image.alpha_composite(Image.new("RGBA", cutout.size, "white"), add_shadow(cutout, (60, 60, 60), sigma))
    no_prior = torch.zeros(8, 8)  # gives the segmenter no prompt
    assert compute_iou(estimate_matte(decode_image(image)[..., :3], no_prior, aligner), cutout) > 0.98


def make_cylinder_aligner(side_count, *extra_parts):
    mesh = trimesh.util.concatenate([trimesh.creation.cylinder(0.5, 1.3, sections=side_count), *extra_parts])
    return make_aligner(Mesh("cylinder", mesh.vertices, mesh.faces, 0 * mesh.faces[:, 0]))


def estimate_azimuth_degrees(aligner, cutout):
    rgba = decode_image(cutout)
    camera = aligner.align_camera(crop_foreground(rgba[..., :3], rgba[..., 3]), []).camera
    return float(compute_azimuths(camera.rotation[None]).rad2deg())


def test_image_of_round_object_lands_on_front():
    cutout = render_cutout(make_cylinder_aligner(64), 70, 20)
    ImageDraw.Draw(cutout).rectangle((105, 110, 150, 160), "white")
    assert abs(estimate_azimuth_degrees(make_cylinder_aligner(14), cutout)) < 3


def test_handle_determines_azimuth_of_round_mesh():
    aligner = make_cylinder_aligner(64, trimesh.creation.box((0.3, 0.1, 0.4)).apply_translation((0.6, 0, 0.1)))
    assert aligner.roundness is not None
    assert abs(estimate_azimuth_degrees(aligner, render_cutout(aligner, 50, 20)) - 50) < 5


def test_sheet_yields_at_most_max_view_count_views_and_reports_progress(aligner):
    reference = make_reference(np.array(make_sheet(aligner, [0, 90, 180])))
    rgba = decode_reference(reference, CPU)
    fractions = []
    views = analyze_reference_views(
        reference, rgba, aligner, [], 1536, lambda _, fraction: fractions.append(fraction), max_view_count=2
    )
    assert (len(views), fractions) == (2, [0, 0.5])


def test_thin_views_are_padded_to_the_minimum_image_size():
    aligner = make_aligner(make_box_mesh([((0.17, 0.17, 2), (0, 0, 0))]))
    sheet = Image.new("RGBA", (200, 70))
    for left in (20, 140):
        sheet.paste("red", (left, 10, left + 4, 56))
    images = split_sheet(make_reference(np.array(sheet)), decode_image(sheet), aligner)
    assert [min(image.shape[:2]) >= MIN_IMAGE_SIZE for image in images] == [True, True]


def test_strip_that_is_all_frame_is_not_split(aligner):
    strip = Image.new("RGB", (2000, 10))
    strip.paste("white", (0, 2, 2000, 8))
    assert split_sheet(make_reference(np.array(strip)), decode_image(strip), aligner) == []
