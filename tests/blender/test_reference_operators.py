"""Every kind of Blender image reaches the backend with the pixels that Blender displays."""

from pathlib import Path
from unittest import mock

import bpy
import numpy as np
import pytest
from scenes import add_cube, read_pixels

COLORS = np.random.default_rng(0).integers(0, 256, (300, 500, 4)).astype(np.float32) / 255


def make_image(colors, **options):
    image = bpy.data.images.new("painted", 500, 300, alpha=True, **options)
    image.pixels.foreach_set(colors.ravel())
    return image


def write_image(path, file_format):
    image = make_image(COLORS)
    image.file_format = file_format
    image.save(filepath=str(path))
    return path


def generate_and_read_sent_pixels(sent_requests, path):
    add_cube()
    bpy.ops.burnish.generate()
    path.write_bytes(sent_requests[0].references[-1].file)
    return read_pixels(bpy.data.images.load(str(path)))


@pytest.mark.parametrize("packed", [False, True])
def test_generate_sends_unmodified_file_with_settings(sent_requests, tmp_path, packed):
    path = write_image(tmp_path / "参考 é $(x).jpg", "JPEG")
    content = path.read_bytes()
    settings = bpy.context.scene.burnish
    bpy.ops.burnish.open_reference(filepath=str(path))
    settings.references[1].kind = "swatch"
    settings.size = "512"
    settings.seed = 5
    if packed:
        settings.references[1].image.pack()
        path.unlink()
    add_cube()
    bpy.ops.burnish.generate()
    (request,) = sent_requests
    assert [reference.kind for reference in request.references] == ["auto", "swatch"]
    assert (request.references[1].file, request.size, request.seed) == (content, 512, 5)
    assert settings.references[1].detected == f"{len(content)} bytes"
    settings.references[1].kind = "same"
    assert settings.references[1].detected == ""


def test_generate_sends_unsaved_image(sent_requests, tmp_path):
    image = make_image(COLORS)
    bpy.ops.burnish.pick_reference(image=image.name)
    np.testing.assert_allclose(generate_and_read_sent_pixels(sent_requests, tmp_path / "sent.png"), COLORS, atol=1e-6)
    assert image.is_dirty and not image.filepath


def test_generate_sends_unsaved_float_image(sent_requests, tmp_path):
    hdr_colors = COLORS * np.float32([4, 4, 4, 1])
    bpy.ops.burnish.pick_reference(image=make_image(hdr_colors, float_buffer=True).name)
    np.testing.assert_allclose(
        generate_and_read_sent_pixels(sent_requests, tmp_path / "sent.exr"), hdr_colors, atol=0.01
    )


def test_generate_converts_format_that_only_blender_reads(sent_requests, tmp_path):
    bpy.ops.burnish.open_reference(filepath=str(write_image(tmp_path / "old.rgb", "IRIS")))
    np.testing.assert_allclose(generate_and_read_sent_pixels(sent_requests, tmp_path / "sent.png"), COLORS, atol=1e-6)


@pytest.mark.parametrize(
    ("suffix", "header"),
    [(".HEIC", b"\0\0\0\x1cftypheic"), (".jxl", b"\xff\x0a"), (".gif", b"GIF89a"), (".ktx2", b"\xabKTX 20\xbb")],
)
def test_generate_sends_format_that_only_backend_reads(addon, sent_requests, tmp_path, monkeypatch, suffix, header):
    monkeypatch.setattr(addon.ui.generate_panel, "draw_paragraph", mock.Mock())
    path = tmp_path / f"photo{suffix}"
    content = header + bytes(range(256))
    path.write_bytes(content)
    patterns = bpy.ops.burnish.open_reference.get_rna_type().properties["filter_glob"].default
    assert f"*{suffix.lower()}" in patterns.split(";")
    bpy.ops.burnish.open_reference(filepath=str(path))
    addon.ui.generate_panel._draw_reference(layout := mock.Mock(), bpy.context, 1)
    layout.template_icon.assert_not_called()
    add_cube()
    bpy.ops.burnish.generate()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    path.unlink()
    bpy.ops.wm.revert_mainfile()
    bpy.ops.burnish.generate()
    bpy.ops.file.unpack_all(method="WRITE_LOCAL")
    bpy.ops.burnish.generate()
    assert [request.references[1].file for request in sent_requests] == [content] * 3
    assert [unpacked_path.read_bytes() for unpacked_path in tmp_path.glob(f"textures/*{suffix}")] == [content]


@pytest.mark.parametrize("file_format", ["BMP", "JPEG2000", "HDR"])
def test_generate_does_not_reencode_format_that_backend_reads(sent_requests, tmp_path, file_format):
    bpy.ops.burnish.open_reference(filepath=str(path := write_image(tmp_path / "photo", file_format)))
    add_cube()
    bpy.ops.burnish.generate()
    assert sent_requests[0].references[1].file == path.read_bytes()


def test_missing_reference_uses_packed_copy_until_file_is_restored(sent_requests, tmp_path):
    path = write_image(tmp_path / "photo.jpg", "JPEG")
    content = path.read_bytes()
    bpy.ops.burnish.open_reference(filepath=str(path))
    add_cube()
    bpy.ops.burnish.use_view(index=1)
    bpy.ops.burnish.generate()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    path.unlink()
    bpy.ops.wm.revert_mainfile()
    reference = bpy.context.scene.burnish.references[1]
    assert tuple(reference.image.size) == (500, 300) and reference.detected and any(reference.view)
    bpy.ops.burnish.generate()
    assert (sent_requests[-1].references[1].name, sent_requests[-1].references[1].file) == ("photo.jpg", content)

    edited = write_image(path, "PNG").read_bytes()
    bpy.ops.burnish.generate()
    assert sent_requests[-1].references[1].file == edited and reference.image.name == "photo.jpg"
    bpy.ops.burnish.remove_reference(index=1)
    assert [image.name for image in bpy.data.images if "photo" in image.name] == ["photo.jpg"]


@pytest.mark.parametrize("file_format", ["PNG", "IRIS"])
def test_reference_edited_on_disk_is_reloaded_and_not_overwritten(sent_requests, tmp_path, file_format):
    path = write_image(tmp_path / "photo.png", file_format)
    bpy.ops.burnish.open_reference(filepath=str(path))
    image = bpy.context.scene.burnish.references[1].image
    add_cube()
    bpy.ops.burnish.generate()
    replacement = make_image(1 - COLORS)
    replacement.file_format = file_format
    replacement.save(filepath=str(path))
    edited = path.read_bytes()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.file.unpack_all(method="WRITE_ORIGINAL")
    sent_requests.clear()
    np.testing.assert_allclose(
        generate_and_read_sent_pixels(sent_requests, tmp_path / "sent.png"), 1 - COLORS, atol=1e-6
    )
    assert path.read_bytes() == edited and not image.packed_file and Path(bpy.path.abspath(image.filepath)) == path


def test_panel_reports_missing_reference_instead_of_detection(addon, tmp_path, monkeypatch):
    reference = bpy.context.scene.burnish.references[0]
    lines = []
    reference.image = bpy.data.images.load(str(path := write_image(tmp_path / "photo.png", "PNG")))
    reference.detected = "a material swatch"
    for module in (addon.ui.generate_panel, addon.ui.widgets):
        monkeypatch.setattr(module, "draw_paragraph", lambda layout, context, text, icon: lines.append(text))
    addon.ui.generate_panel._draw_reference(mock.Mock(), bpy.context, 0)
    path.unlink()
    addon.ui.generate_panel._draw_reference(mock.Mock(), bpy.context, 0)
    assert lines == ["Used as a material swatch", f"The file of photo.png is missing: {path}"]


def test_remove_reference_deletes_entry(addon):
    bpy.ops.burnish.pick_reference(image=make_image(COLORS).name)
    bpy.ops.burnish.remove_reference(index=0)
    assert [reference.image.name for reference in bpy.context.scene.burnish.references] == ["painted"]
