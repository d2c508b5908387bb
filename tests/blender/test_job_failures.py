"""Invalid input raises a one-line error and changes nothing; jobs tolerate scene edits while they run."""

import time

import bpy
import pytest
from job_helpers import assert_generate_fails, start_operator, tick_until
from scenes import (
    add_cube,
    assert_texture_aligned,
    read_pixels,
    read_uvs,
    select_objects,
    stack_uvs,
    summarize_blend_data,
)


def test_generate_rejects_empty_selection(addon):
    assert_generate_fails("Select a mesh")


def test_generate_rejects_missing_reference(addon):
    add_cube()
    bpy.data.images.remove(bpy.data.images["reference"])
    assert_generate_fails("Open a reference")


def test_generate_rejects_mesh_without_faces(addon):
    add_cube().data.clear_geometry()
    assert_generate_fails("Cube has no faces")


def test_generate_rejects_invalid_and_deleted_reference_file(addon, tmp_path):
    add_cube()
    path = tmp_path / "notes.png"
    path.write_text("not an image")
    bpy.ops.burnish.open_reference(filepath=str(path))
    assert_generate_fails("notes.png cannot be read as an image")
    path.unlink()
    assert_generate_fails("notes.png cannot be read from")


def test_generate_rejects_modifier_that_discards_uvs(addon):
    add_cube(uvs=False).modifiers.new("Modifier", "REMESH").mode = "BLOCKS"
    assert_generate_fails("Cube has a modifier that discards UVs")


def test_generate_rejects_mesh_at_uv_map_limit(addon):
    obj = add_cube()
    stack_uvs(obj)
    for _ in range(7):
        obj.data.uv_layers.new()
    assert_generate_fails("Cube needs a new UV map but already has 8")


@pytest.mark.parametrize(("name", "message"), [("bad", "bad shows no object"), ("crash", "stopped unexpectedly")])
def test_generate_succeeds_after_failure(addon, name, message):
    obj = add_cube(uvs=False)
    image = bpy.data.images["reference"]
    image.name = name
    assert_generate_fails(message)
    image.name = "reference"
    bpy.ops.burnish.generate()
    assert_texture_aligned(obj)
    assert not addon.jobs.runner.task.error


def test_generate_reports_missing_backend_python(addon, tmp_path):
    add_cube()
    preferences = bpy.context.preferences.addons[addon.__name__].preferences
    preferences.backend_python = str(tmp_path / "python")
    try:
        assert_generate_fails("choose it in Preferences")
    finally:
        preferences.property_unset("backend_python")


@pytest.mark.parametrize(
    "stop_job", [lambda: bpy.ops.burnish.cancel(), lambda: bpy.ops.wm.read_homefile(use_empty=True)]
)
@pytest.mark.field_report(21)
def test_cancel_or_file_load_frees_backend(addon, stop_job):
    add_cube()
    bpy.data.images["reference"].name = "endless"
    start_operator(addon)
    tick_until(addon, "Painting")
    assert not bpy.ops.burnish.generate.poll()
    stop_job()
    assert not bpy.app.timers.is_registered(addon.jobs.runner.task.tick) and not bpy.data.materials

    bpy.context.scene.burnish.references.clear()
    bpy.ops.burnish.pick_reference(image=bpy.data.images.new("reference", 8, 8).name)
    obj = add_cube()
    start_operator(addon)
    tick_until(addon)
    assert_texture_aligned(obj)


def test_job_survives_undo_of_rename(addon):
    stack_uvs(add_cube())
    bpy.ops.ed.undo_push(message="Cube")
    bpy.context.object.name = "Renamed"
    bpy.ops.ed.undo_push(message="Rename")
    start_operator(addon)
    bpy.ops.ed.undo()
    tick_until(addon)
    assert_texture_aligned(bpy.data.objects["Cube"])


def test_deleted_and_edited_objects_are_skipped(addon):
    kept, deleted, edited = objects = [add_cube(name) for name in ("Kept", "Deleted", "Edited")]
    select_objects(*objects)
    start_operator(addon)
    bpy.data.objects.remove(deleted)
    stack_uvs(edited)
    tick_until(addon)
    assert_texture_aligned(kept)
    assert not edited.material_slots and len(bpy.data.images) == 4
    assert sorted(note.split()[0] for note in addon.jobs.runner.task.notes[-2:]) == ["Deleted", "Edited"]


def test_job_fails_when_only_object_is_deleted(addon):
    add_cube()
    start_operator(addon)
    bpy.ops.object.delete()
    before = summarize_blend_data()
    tick_until(addon)
    assert "Cube was deleted" in addon.jobs.runner.task.error and summarize_blend_data() == before


def test_job_waits_for_object_mode(addon):
    obj = add_cube()
    start_operator(addon)
    bpy.ops.object.mode_set(mode="EDIT")
    tick_until(addon, "Return to Object Mode to finish")
    assert not obj.material_slots
    bpy.ops.object.mode_set(mode="OBJECT")
    tick_until(addon)
    assert_texture_aligned(obj)


def tick_until_image_is_preloaded(addon):
    image_count = len(bpy.data.images)
    while len(bpy.data.images) == image_count:
        assert addon.jobs.runner.task.tick()
        time.sleep(0.005)


def test_cancel_removes_preloaded_images(addon):
    add_cube()
    before = summarize_blend_data()
    start_operator(addon)
    tick_until_image_is_preloaded(addon)
    bpy.ops.burnish.cancel()
    assert summarize_blend_data() == before


def test_job_survives_undo_that_frees_preloaded_image(addon):
    add_cube()
    for _ in range(2):
        bpy.ops.ed.undo_push()
    start_operator(addon)
    tick_until_image_is_preloaded(addon)
    bpy.ops.ed.undo()
    tick_until(addon)
    assert_texture_aligned(bpy.data.objects["Cube"])
    assert sorted(bpy.data.images.keys()) == ["Cube Base Color", "Cube Metallic", "Cube Roughness", "reference"]


def test_preloaded_image_matches_packed_file(addon):
    obj = add_cube()
    bpy.ops.burnish.generate()
    image = obj.active_material.node_tree.nodes.active.image
    assert image.has_data and not image.is_dirty and image.packed_file.size < 3 * 256**2 / 2
    preloaded_pixels = read_pixels(image)
    image.buffers_free()
    assert (read_pixels(image) == preloaded_pixels).all()


def test_background_unwrap_matches_in_process_unwrap(addon, monkeypatch):
    small = add_cube("Small", uvs=False)
    bpy.ops.burnish.generate()
    monkeypatch.setattr(addon.meshes.smart_uv_project, "MAX_IN_PROCESS_CORNERS", 0)
    large = add_cube("Large", uvs=False)
    start_operator(addon)
    tick_until(addon, "Unwrapping")
    assert addon.jobs.runner.task.progress
    tick_until(addon)
    assert read_uvs(large) == read_uvs(small)
    assert_texture_aligned(large)


def test_job_fails_when_object_is_deleted_during_background_unwrap(addon, monkeypatch):
    monkeypatch.setattr(addon.meshes.smart_uv_project, "MAX_IN_PROCESS_CORNERS", 0)
    obj = add_cube(uvs=False)
    start_operator(addon)
    tick_until(addon, "Unwrapping")
    bpy.data.objects.remove(obj)
    tick_until(addon)
    assert "Cube was deleted" in addon.jobs.runner.task.error
