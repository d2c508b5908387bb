"""Faults, limits and unusual setups. Each fault is reported and changes nothing, and the next Generate succeeds."""

import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import bpy
import numpy as np
import pytest
import renders
from job_helpers import assert_generate_fails, start_operator, tick_until
from scenes import (
    add_cube,
    assert_texture_aligned,
    get_principled_bsdf,
    get_source_node,
    make_material,
    read_pixels,
    select_objects,
    summarize_blend_data,
)

# GENERATE_SCRIPT is another Blender instance with the installed add-on, under OpenColorIO's built-in ACES.
ACES_CONFIG = "ocio://cg-config-v2.1.0_aces-v1.3_ocio-v2.3"
GENERATE_SCRIPT = """
import importlib, sys, bpy
from scenes import add_cube, assert_texture_aligned
bpy.ops.wm.read_homefile(use_empty=True)
bpy.ops.preferences.addon_enable(module=sys.argv[1])
addon = importlib.import_module(sys.argv[1])
addon.backend.serve_command = lambda python: sys.argv[2:]
bpy.context.scene.burnish.references.add().image = bpy.data.images.new("bumpy", 8, 8)
obj = add_cube()
bpy.ops.burnish.generate()
assert_texture_aligned(obj)
for node in obj.active_material.node_tree.nodes:
    if node.type == "TEX_IMAGE":
        space = node.image.colorspace_settings
        print(f"{node.label}: {'data' if space.is_data else space.name}")
print("Log:", addon.backend.get_client().log)
"""


def assert_next_generate_succeeds(addon):
    references = bpy.context.scene.burnish.references
    references.clear()
    references.add().image = bpy.data.images.new("next", 8, 8)
    obj = add_cube("Next")
    start_operator(addon)
    tick_until(addon)
    assert not addon.jobs.runner.task.error
    assert_texture_aligned(obj)


def assert_data_maps_are_non_color(obj):
    for name, value in [("Metallic", 200), ("Roughness", 100)]:
        image = get_source_node(get_principled_bsdf(obj.active_material), name).image
        assert image.colorspace_settings.is_data
        np.testing.assert_allclose(read_pixels(image)[..., :3], value / 255, atol=1e-6)


def test_generate_recovers_from_killed_backend(addon):
    add_cube(material=make_material(), uvs=False)
    bpy.data.images["reference"].name = "endless"
    before = summarize_blend_data()
    start_operator(addon)
    tick_until(addon, "Painting")
    addon.backend.get_client().start().process.kill()
    tick_until(addon)
    assert "stopped unexpectedly" in addon.jobs.runner.task.error and summarize_blend_data() == before
    assert_next_generate_succeeds(addon)


def test_unwritable_temporary_directory_fails_float_reference(addon, monkeypatch, tmp_path):
    add_cube()
    bpy.context.scene.burnish.references[0].image = bpy.data.images.new("float", 8, 8, float_buffer=True)
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
        assert_generate_fails("free some disk space")
    assert_next_generate_succeeds(addon)


@pytest.mark.parametrize(
    ("error", "message"), [(MemoryError(), "ran out of memory"), (OSError(errno.ENOSPC, "No space"), "disk is full")]
)
def test_memory_or_disk_error_in_blender_is_reported(addon, monkeypatch, error, message):
    def raise_error(_):
        raise error

    add_cube()
    before = summarize_blend_data()
    with monkeypatch.context() as patch:
        start_operator(addon)
        patch.setattr(addon.images.png, "encode_png", raise_error)
        tick_until(addon)
    assert message in addon.jobs.runner.task.error and summarize_blend_data() == before
    assert_next_generate_succeeds(addon)


def test_undoing_object_creation_during_job_is_reported(addon):
    bpy.ops.ed.undo_push(message="Empty")
    add_cube()
    bpy.ops.ed.undo_push(message="Cube")
    start_operator(addon)
    bpy.ops.ed.undo()
    before = summarize_blend_data()
    tick_until(addon)
    assert "Cube was deleted" in addon.jobs.runner.task.error and summarize_blend_data() == before
    bpy.ops.ed.redo()  # the failure has not cleared the redo stack
    assert "Cube" in bpy.data.objects
    assert_next_generate_succeeds(addon)


@pytest.mark.parametrize("collection_name", ["images", "materials", "scenes"])
def test_job_completes_after_its_inputs_are_deleted(addon, collection_name):
    obj = add_cube(material=make_material())
    datablocks = list(getattr(bpy.data, collection_name))
    start_operator(addon)
    if collection_name == "scenes":
        other = bpy.data.scenes.new("Other")
        other.collection.objects.link(obj)
        bpy.context.window_manager.windows[0].scene = other
    for datablock in datablocks:
        getattr(bpy.data, collection_name).remove(datablock)
    tick_until(addon)
    assert_texture_aligned(obj)
    assert_next_generate_succeeds(addon)


@pytest.mark.field_report(20)
def test_concurrent_blender_instance_generates_under_aces(addon):
    add_cube()
    bpy.data.images["reference"].name = "endless"
    start_operator(addon)
    tick_until(addon, "Painting")
    client = addon.backend.get_client()
    backend = client.start()
    output_lines = subprocess.run(
        [sys.executable, "-c", GENERATE_SCRIPT, addon.__name__, *client.command],
        cwd=Path(__file__).parent,
        env=os.environ | {"OCIO": ACES_CONFIG},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout.splitlines()
    assert {"Base Color: sRGB - Texture", "Metallic: data", "Roughness: data", "Normal: data"} <= set(output_lines)
    assert f"Log: {client.log}" not in output_lines

    assert addon.jobs.runner.task.tick() and addon.jobs.runner.task.progress.stage == "Painting"
    bpy.ops.burnish.cancel()
    assert_next_generate_succeeds(addon)
    assert client.start() is backend


@pytest.mark.field_report(20)
@pytest.mark.skipif(bpy.app.version < (5, 0), reason="the working space is fixed")
def test_generate_supports_acescg_working_space(addon):
    bpy.ops.wm.set_working_color_space(working_space="ACEScg")
    image = bpy.data.images.new("float", 1, 1, float_buffer=True)
    image.pixels = [0.6131, 0.0702, 0.0206, 1]  # the red of Rec.709
    image_reader = addon.images.deferred_reader.DeferredImageReader()
    get_pixels = image_reader.request_pixels(image)
    addon.tasks.run_to_completion(image_reader.read_pending())
    assert get_pixels()[0, 0].tolist() == pytest.approx([255, 0, 0, 255], abs=2)
    obj = add_cube()
    bpy.ops.burnish.generate()
    assert_texture_aligned(obj)
    assert_data_maps_are_non_color(obj)
    assert (
        get_source_node(get_principled_bsdf(obj.active_material), "Base Color").image.colorspace_settings.name == "sRGB"
    )


def translate_node_names(owner):
    """Renames the nodes as a Japanese interface does. The `bpy` wheel is built without translations."""
    for node in owner.node_tree.nodes:
        node.name = {"BSDF_PRINCIPLED": "プリンシプルBSDF", "OUTPUT_MATERIAL": "マテリアル出力"}.get(
            node.type, "ノード"
        )
    return owner


@pytest.mark.field_report(19)
def test_lighting_adjustments_and_export_are_independent_of_node_names(addon, read_material, monkeypatch, tmp_path):
    create_world = addon.compat.create_world
    monkeypatch.setattr(addon.compat, "create_world", lambda name: translate_node_names(create_world(name)))
    scene = bpy.context.scene
    scene.burnish.hdri = str(renders.HDRI_DIRECTORY / "forest.exr")
    bpy.ops.burnish.apply_light()
    translate_node_names(scene.world)
    assert addon.lighting.world.select_light(scene, None).label == "the world's forest.exr"

    obj = add_cube()
    bpy.ops.burnish.generate()
    material = translate_node_names(obj.active_material)
    scene.burnish.roughness = 0.2
    assert read_material(translate_node_names(material)).to_scene_material().roughness.pixels.max() == 151

    image = material.node_tree.nodes.active.image
    builder = addon.materials.node_builder
    unlit = builder.build_unlit_material("Unlit", image, 1, material, None)
    assert read_material(translate_node_names(unlit)).emission.pixels is not None
    obj.active_material = translate_node_names(builder.build_occlusion_material("Occluded", image, material, None))
    bpy.ops.burnish.export(directory=str(tmp_path), preset="godot")
    (orm_path,) = tmp_path.glob("*_orm.png")
    assert np.rint(renders.read_image_file(orm_path)[0, 0, 1:3] * 255).tolist() == [151, 200]


@pytest.mark.field_report(19)
@pytest.mark.parametrize("has_material", [True, False])
def test_generate_supports_japanese_node_names_and_paths(addon, monkeypatch, tmp_path, has_material):
    create_material = addon.compat.create_material
    monkeypatch.setattr(addon.compat, "create_material", lambda name: translate_node_names(create_material(name)))
    path = tmp_path / "資料 é" / "木目 café.png"
    bpy.data.images["reference"].save_render(str(path))
    bpy.ops.burnish.open_reference(filepath=str(path))
    bpy.context.scene.burnish.references[0].image.name = "bumpy"
    obj = add_cube("椅子", translate_node_names(make_material("木")) if has_material else None)
    obj.data.uv_layers[0].name = "UVマップ"
    for _ in range(2):
        assert bpy.ops.burnish.generate() == {"FINISHED"}
        assert_texture_aligned(obj)
        assert_data_maps_are_non_color(obj)
    assert get_source_node(get_principled_bsdf(obj.active_material), "Normal").type == "NORMAL_MAP"


def test_unpacked_textures_are_unique_and_stay_in_textures_directory(addon, tmp_path):
    names = ["椅子", "机子", "a.b", "a_b", "A_B", "../../up", "x" * 60 + "1", "x" * 60 + "2"]
    select_objects(*[add_cube(name) for name in names])
    bpy.ops.burnish.generate()
    (tmp_path / "deep/down").mkdir(parents=True)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "deep/down/scene.blend"))
    bpy.ops.file.unpack_all(method="WRITE_LOCAL")
    files = list(tmp_path.rglob("*.png"))
    assert len({file.name.casefold() for file in files}) == 3 * len(names)
    assert {file.parent for file in files} == {tmp_path / "deep/down/textures"}


def test_limits_are_checked_before_request_is_sent(sent_requests, monkeypatch):
    from burnish import limits

    obj = add_cube()
    obj.modifiers.new("Modifier", "SUBSURF").levels = 1
    monkeypatch.setattr(limits, "MAX_TRIANGLE_COUNT", 47)
    assert_generate_fails("Cube has more than 47 triangles")
    monkeypatch.setattr(limits, "MAX_TRIANGLE_COUNT", 48)
    monkeypatch.setattr(limits, "MAX_PIXEL_COUNT", 63)
    assert_generate_fails("reference has too many pixels")
    assert not sent_requests
    monkeypatch.setattr(limits, "MAX_PIXEL_COUNT", 64)
    assert bpy.ops.burnish.generate() == {"FINISHED"}
