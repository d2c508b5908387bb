"""Which existing files Export replaces, and which temporary files it removes."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import bpy
import numpy as np
import pytest
from scenes import add_cube, get_principled_bsdf, make_material, read_glb, select_objects

KILLED_EXPORT_SCRIPT = """
import os, pathlib, sys
from burnish.staging import create_staging_directory

with create_staging_directory(pathlib.Path(sys.argv[1])) as directory:
    (directory / "Wood_albedo.png").write_bytes(b"partial")
    os._exit(1)
"""


@pytest.fixture
def fake_writer(addon, monkeypatch):
    """Writes two maps in this process, which avoids starting a background Blender process."""

    def write_maps(*arguments):
        color = get_principled_bsdf(bpy.context.object.active_material).inputs["Base Color"].default_value[0]
        for name, value in {"Wood_albedo": color, "Wood_orm": bpy.context.scene.burnish.roughness}.items():
            (arguments[-1] / f"{name}.png").write_bytes(addon.images.png.encode_png(np.uint8([[255 * value]])))
        return []

    def call_in_process(function, *arguments, fallback_error):
        yield None
        return function(*arguments)

    monkeypatch.setattr(addon.export.writer, "write_export_files", write_maps)
    monkeypatch.setattr(addon.tasks.background_blender, "call_function", call_in_process)


def run_export(directory, preset="godot", **properties):
    bpy.ops.burnish.export(directory=str(directory), preset=preset, **properties)
    return read_files(directory)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def assert_export_fails(directory, message):
    files_before = read_files(directory)
    with pytest.raises(RuntimeError, match=f"{message}.*Overwrite"):
        run_export(directory)
    assert read_files(directory) == files_before


def set_color(obj, red):
    get_principled_bsdf(obj.active_material).inputs["Base Color"].default_value = red, 0, 0, 1


def test_export_is_replaced_after_editing_and_moving_project(addon, tmp_path):
    (project := tmp_path / "project").mkdir()
    add_cube(material=make_material("Wood"))
    bpy.ops.wm.save_as_mainfile(filepath=str(project / "chair.blend"))
    first_files = run_export(project / "out", "unity")
    project = project.rename(tmp_path / "moved")
    bpy.ops.wm.open_mainfile(filepath=str(project / "chair.blend"))
    set_color(bpy.context.object, 0.1)
    second_files = run_export(project / "out", "unity")
    assert second_files.keys() == first_files.keys()
    assert all(second_files[name] != first_files[name] for name in ("Cube.fbx", "Wood_BaseMap.png"))


@pytest.mark.parametrize("is_saved", [True, False])
def test_same_object_name_in_another_file_is_another_asset(fake_writer, tmp_path, is_saved):
    def create_file(name, red):
        bpy.ops.wm.read_homefile(use_empty=True)
        set_color(add_cube(material=make_material("Wood")), red)
        if is_saved:
            bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / name))

    create_file("chair.blend", 0.1)
    run_export(tmp_path / "out")
    create_file("table.blend", 0.9)
    assert_export_fails(tmp_path / "out", r"Wood_albedo\.png is the result of another asset")


def test_overwrite_is_required_for_edited_map_but_not_after_save_as(fake_writer, tmp_path):
    add_cube(material=make_material("Wood"))
    bpy.ops.burnish.generate()
    first_files = run_export(directory := tmp_path / "out")
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "chair_v2.blend"))
    bpy.context.scene.burnish.roughness = 0.2
    assert run_export(directory)["Wood_orm.png"] != first_files["Wood_orm.png"]
    (directory / "Wood_orm.png").write_bytes(b"edited")
    assert_export_fails(directory, r"Wood_orm\.png was edited")
    assert run_export(directory, overwrite=True)["Wood_orm.png"].startswith(b"\x89PNG")


def test_objects_share_identical_maps(fake_writer, tmp_path):
    add_cube("Chair", material := make_material("Wood"))
    first_files = run_export(tmp_path)
    select_objects(add_cube("Table", material))
    assert run_export(tmp_path) == first_files


def test_objects_with_same_material_name_get_separate_maps(addon, tmp_path):
    add_cube("Chair", material := make_material("Material"))
    bpy.ops.burnish.generate()
    chair_files = run_export(tmp_path)
    # The fake engine encodes the position as color, so only the albedo differs.
    select_objects(add_cube("Table", material, location=(4, 0, 0)))
    bpy.ops.burnish.generate()
    first_files = run_export(tmp_path)
    assert first_files.keys() - chair_files.keys() == {
        "Table.glb",
        "Table_Material_albedo.png",
        "Table_Material_orm.png",
    }
    assert chair_files.items() <= first_files.items()
    assert [entry["name"] for entry in read_glb(tmp_path / "Table.glb")["materials"]] == ["Material"]
    for name in first_files.keys() - chair_files.keys():
        (tmp_path / name).write_bytes(b"edited")
    assert run_export(tmp_path, overwrite=True) == first_files


def test_overwrite_replaces_mesh_and_maps_of_another_asset(addon, tmp_path):
    exports = []
    for red in (0.1, 0.5, 0.9):  # the ORM map stays the same
        bpy.ops.wm.read_homefile(use_empty=True)
        set_color(add_cube(material=make_material("Wood")), red)
        exports.append(run_export(tmp_path, overwrite=True))
    assert exports[0].keys() == exports[2].keys() and exports[1]["Wood_albedo.png"] != exports[2]["Wood_albedo.png"]


def test_export_keeps_input_images_and_removes_stale_staging_directory(addon, fake_writer, tmp_path):
    import burnish

    tree = add_cube(material=make_material("Wood")).active_material.node_tree
    (path := tmp_path / "Wood_albedo.png").write_bytes(addon.images.png.encode_png(np.full((2, 2), 51, np.uint8)))
    node = tree.nodes.new("ShaderNodeTexImage")
    original_content = path.read_bytes()
    node.image = bpy.data.images.load(str(path))
    tree.links.new(node.outputs[0], get_principled_bsdf(bpy.context.object.active_material).inputs["Base Color"])
    subprocess.run(
        [sys.executable, "-c", KILLED_EXPORT_SCRIPT, tmp_path], cwd=Path(burnish.__path__[0]).parent, check=False
    )
    assert len(os.listdir(tmp_path)) == 2
    files = run_export(tmp_path, overwrite=True)
    assert files.keys() == {"Wood_albedo.png", "Wood_albedo_new.png", "Wood_orm.png"}
    assert files["Wood_albedo.png"] == original_content


@pytest.mark.skipif(sys.platform == "win32", reason="checks the mode that Windows turns into an owner-only ACL")
def test_staging_directory_has_default_permissions(addon, tmp_path, monkeypatch):
    def record_mode(*arguments, **keywords):
        (staging_directory,) = tmp_path.glob("out/.burnish-*")
        modes.append(stat.S_IMODE(staging_directory.stat().st_mode))
        raise addon.export.exporter.InputError("Stopped by the test.")

    modes = []
    add_cube(material=make_material())
    monkeypatch.setattr(addon.tasks.background_blender, "call_function", record_mode)
    with pytest.raises(RuntimeError, match="Stopped by the test"):
        run_export(tmp_path / "out")
    assert modes == [stat.S_IMODE((tmp_path / "out").stat().st_mode)]
