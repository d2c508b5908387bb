"""What a .blend stores: Unpack Resources, and files of format 1."""

import json
import shutil

import bpy
import numpy as np
import pytest
from conftest import REPOSITORY_ROOT
from scenes import add_cube, get_slot_names, make_chest, read_pixels

COMPAT_DIRECTORY = REPOSITORY_ROOT / "tests/data/compat"
UNPACK_METHODS = ["USE_LOCAL", "WRITE_LOCAL", "USE_ORIGINAL", "WRITE_ORIGINAL"]


def read_images():
    """The pixels of each image that comes from a file, by name."""
    return {
        image.name: read_pixels(image).tobytes()
        for image in bpy.data.images
        if image.source == "FILE" and all(image.size)
    }


def save_file(path):
    bpy.ops.wm.save_as_mainfile(filepath=str(path))


def assert_unpacking_keeps_pixels(path, method):
    expected = read_images()
    bpy.ops.file.unpack_all(method=method)
    save_file(path)
    bpy.ops.wm.open_mainfile(filepath=str(path))
    actual = read_images()
    assert expected and [name for name in expected if actual.get(name) != expected[name]] == []


def generate_at_position(obj, x):
    """The fake engine encodes the position as color, so each `x` gives another base color."""
    obj.location.x = x
    bpy.ops.burnish.generate()
    return obj.active_material.node_tree.nodes.active.image


def fill_image(image, color):
    image.pixels.foreach_set(np.tile(np.float32(color), image.size[0] * image.size[1]))


@pytest.mark.parametrize("method", UNPACK_METHODS)
def test_two_files_unpack_into_one_directory_without_loss(addon, tmp_path, method):
    for x, name in enumerate(("first.blend", "second.blend")):
        bpy.ops.wm.read_homefile(use_empty=True)
        reference = bpy.context.scene.burnish.references.add()
        obj = add_cube()
        reference.image = bpy.data.images.new("bumpy", 8, 8)
        generate_at_position(obj, x)
        reference.image.name = "lit"
        fill_image(painted := generate_at_position(obj, x + 2), (x, 0, 1, 1))
        painted.pack()
        earlier_files = {path: path.read_bytes() for path in tmp_path.glob("textures/*")}
        save_file(tmp_path / name)
        assert_unpacking_keeps_pixels(tmp_path / name, method)
        assert all(path.read_bytes() == content for path, content in earlier_files.items())
    assert len(list(tmp_path.glob("textures/*"))) == 2 * (4 + 4 + 1)  # each file's last overlay too


def test_duplicated_and_appended_images_unpack_to_separate_files(addon, tmp_path):
    image = generate_at_position(add_cube(), 0)
    save_file(tmp_path / "library.blend")
    save_file(tmp_path / "scene.blend")
    with bpy.data.libraries.load(str(tmp_path / "library.blend")) as (_, appended):
        appended.images = [image.name]
    for copy, level in zip((image.copy(), *appended.images), (0, 255), strict=True):
        encoded = addon.images.png.encode_png(np.full((2, 2), level, np.uint8))
        copy.pack(data=encoded, data_len=len(encoded))
        copy.buffers_free()
        copy.use_fake_user = True
    assert_unpacking_keeps_pixels(tmp_path / "scene.blend", "USE_LOCAL")


def test_repacked_image_gets_unpack_path_without_saving(addon):
    fill_image(image := generate_at_position(add_cube(), 0), (1, 0, 0, 1))
    image.pack()
    assert bpy.app.timers.is_registered(timer := addon.file_handlers.poll_unpack_paths) and timer()
    assert image.packed_files[0].filepath == image.filepath_raw != ""


def test_file_copy_neither_replaces_nor_loads_edited_unpacked_map(addon, tmp_path):
    image = generate_at_position(add_cube(), 0)
    save_file(tmp_path / "copy.blend")
    save_file(tmp_path / "scene.blend")
    bpy.ops.file.unpack_all(method="USE_LOCAL")
    fill_image(image, (1, 0, 0, 1))
    image.save()
    earlier_files = {path: path.read_bytes() for path in tmp_path.glob("textures/*")}
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "copy.blend"))
    assert_unpacking_keeps_pixels(tmp_path / "copy.blend", "WRITE_LOCAL")
    assert all(path.read_bytes() == content for path, content in earlier_files.items())


@pytest.mark.parametrize("method", ["USE_LOCAL", "REMOVE"])
def test_unpacking_unsaved_file_keeps_pixels(addon, tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").mkdir()
    generate_at_position(add_cube(), 0)
    assert_unpacking_keeps_pixels(tmp_path / "project/scene.blend", method)


needs_blender_5 = pytest.mark.skipif(bpy.app.version < (5, 0), reason="scene.blend was saved by Blender 5.2")


@needs_blender_5
def test_format_1_file_keeps_settings_and_history(real_addon):
    expected = json.loads((COMPAT_DIRECTORY / "scene.json").read_text())
    bpy.ops.wm.open_mainfile(filepath=str(COMPAT_DIRECTORY / "scene.blend"))
    settings = bpy.context.scene.burnish
    obj = bpy.data.objects["Suzanne"]
    references = [
        {
            "image": item.image.name,
            "kind": item.kind,
            "detected": item.detected,
            "overlay": item.overlay,
            "view": list(item.view),
        }
        for item in settings.references
    ]
    actual_settings = {name: getattr(settings, name) for name in expected["settings"]} | {"references": references}
    assert actual_settings == expected["settings"]
    assert expected["objects"]["Suzanne"] == {
        "history": obj.burnish_history.keys(),
        "history_materials": [
            [slot.material and slot.material.name for slot in entry.slots] for entry in obj.burnish_history
        ],
        "materials": get_slot_names(obj),
    }
    assert {material.name: material.burnish_paint for material in bpy.data.materials} == expected["burnish_paint"]


@needs_blender_5
@pytest.mark.parametrize(
    ("method", "is_appended"), [("USE_LOCAL", False), ("WRITE_ORIGINAL", False), ("WRITE_LOCAL", True)]
)
def test_format_1_file_unpacks_without_overwriting_user_files(real_addon, tmp_path, method, is_appended):
    (tmp_path / "textures").mkdir()
    user_files = [tmp_path / "textures" / name for name in ("Suzanne_Base_Color.png", "Burnish_texture.png")]
    for path in user_files:
        path.write_bytes(b"the artist's")
    source = shutil.copy(COMPAT_DIRECTORY / "scene.blend", tmp_path / "source.blend")
    if is_appended:
        save_file(tmp_path / "scene.blend")
        with bpy.data.libraries.load(str(source)) as (_, appended):
            appended.objects = ["Suzanne"]
        bpy.context.scene.collection.objects.link(appended.objects[0])
    else:
        bpy.ops.wm.open_mainfile(filepath=str(source))
    assert_unpacking_keeps_pixels(tmp_path / "scene.blend", method)
    assert all(path.read_bytes() == b"the artist's" for path in user_files)


def test_format_1_results_get_base_names_from_history(addon, tmp_path):
    obj = make_chest("Wood", "Iron", "Gold")
    bpy.ops.burnish.generate()
    for slot, name in zip(obj.material_slots, ("Chest PBR", "Chest PBR.001", "Brass"), strict=True):
        slot.material.name = name
        for key in set(slot.material.keys()) - {"burnish_made"}:
            del slot.material[key]
    save_file(tmp_path / "scene.blend")
    bpy.ops.wm.revert_mainfile()
    obj = bpy.data.objects["Chest"]
    assert get_slot_names(obj) == ["Chest PBR", "Chest PBR.001", "Brass"]
    bpy.ops.burnish.generate()
    assert get_slot_names(obj) == ["Wood PBR", "Iron PBR", "Brass PBR"]
