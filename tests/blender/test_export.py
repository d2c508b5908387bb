"""Export presets."""

import os
import tempfile
import time

import bpy
import numpy as np
import pytest
import renders
from job_helpers import start_operator, tick_until
from mathutils import Matrix
from scenes import (
    add_cube,
    assert_texture_aligned,
    get_principled_bsdf,
    get_slot_names,
    make_chest,
    make_material,
    read_glb,
    read_pixels,
    sample_base_colors,
    select_faces,
    select_objects,
    stack_uvs,
    summarize_blend_data,
)

METALLIC = 200  # from the fake engine
ROUGHNESS = 151  # the fake engine's value plus the slider's 0.2


def import_mesh(directory):
    (path,) = (candidate for candidate in directory.iterdir() if candidate.suffix != ".png")
    (bpy.ops.import_scene.gltf if path.suffix == ".glb" else bpy.ops.import_scene.fbx)(filepath=str(path))


@pytest.fixture
def textured_cube(addon):
    """Textured on a UV map that Burnish added."""
    obj = add_cube()
    settings = bpy.context.scene.burnish
    stack_uvs(obj)
    settings.references[0].image.name = "bumpy"
    bpy.ops.burnish.generate()
    obj.active_material.name = "Crate"
    settings.roughness = 0.2
    return obj


@pytest.mark.parametrize(
    ("preset", "mesh_name", "color_map", "expected_pixels"),
    [
        (
            "gltf",
            "Cube.glb",
            "Crate_baseColor",
            {"Crate_occlusionRoughnessMetallic": (255, ROUGHNESS, METALLIC, 255), "Crate_normal": (100, 128, 250, 255)},
        ),
        (
            "unreal",
            "SM_Cube.fbx",
            "T_Crate_BC",
            {"T_Crate_ORM": (255, ROUGHNESS, METALLIC, 255), "T_Crate_N": (100, 127, 250, 255)},
        ),
        (
            "unity",
            "Cube.fbx",
            "Crate_BaseMap",
            {"Crate_MetallicSmoothness": (METALLIC, 255, 0, 255 - ROUGHNESS), "Crate_Normal": (100, 128, 250, 255)},
        ),
        (
            "godot",
            "Cube.glb",
            "Crate_albedo",
            {"Crate_orm": (255, ROUGHNESS, METALLIC, 255), "Crate_normal": (100, 128, 250, 255)},
        ),
    ],
)
def test_preset_packs_and_names_maps(
    addon, read_material, textured_cube, tmp_path, preset, mesh_name, color_map, expected_pixels
):
    before = summarize_blend_data()
    uvs = addon.meshes.arrays.read_uvs(textured_cube.data, "Burnish")
    bpy.ops.burnish.export(directory=str(directory := tmp_path / "新 é"), preset=preset)
    assert summarize_blend_data() == before and bpy.context.scene.burnish.roughness == pytest.approx(0.2)
    assert {path.name for path in directory.iterdir()} == {
        mesh_name,
        *(f"{name}.png" for name in (color_map, *expected_pixels)),
    }
    for name, expected in expected_pixels.items():
        assert tuple(np.rint(renders.read_image_file(directory / f"{name}.png")[9, 9] * 255)) == expected

    bpy.data.objects.remove(textured_cube)
    import_mesh(directory)
    (imported,) = bpy.context.scene.objects
    if mesh_name.endswith("glb"):
        assert_texture_aligned(imported)
        assert read_material(imported.active_material).to_scene_material().roughness.pixels.max() == ROUGHNESS
    else:
        assert b"LayerElementSmoothing" in (directory / mesh_name).read_bytes()
        np.testing.assert_allclose(
            addon.meshes.arrays.read_uvs(imported.data, imported.data.uv_layers[0].name), uvs, atol=1e-5
        )


@pytest.mark.parametrize("preset", ["gltf", "unity"])
def test_export_includes_rig_shape_keys_and_modifiers(addon, textured_cube, tmp_path, preset):
    bpy.ops.object.armature_add()
    textured_cube.modifiers.new("rig", "ARMATURE").object = textured_cube.parent = rig = bpy.context.object
    textured_cube.vertex_groups.new(name=rig.data.bones[0].name).add(range(8), 1, "REPLACE")
    for name in ("Basis", "Smile"):
        textured_cube.shape_key_add(name=name)
    (row := add_cube("Row", textured_cube.active_material)).modifiers.new("twice", "ARRAY")
    select_objects(textured_cube, row)
    bpy.ops.burnish.export(directory=str(tmp_path), preset=preset)
    assert not rig.select_get()
    bpy.data.batch_remove([textured_cube, row, rig])
    import_mesh(tmp_path)
    imported = bpy.data.objects
    assert (
        imported["Cube"].find_armature()
        and imported["Cube"].data.shape_keys
        and len(imported["Row"].data.loop_triangles) == 24
    )


def test_modifiers_are_applied_unless_shape_keys_change_topology(addon, tmp_path):
    objects = [add_cube(name, make_material(name)) for name in ("Mirrored", "Welded")]
    for obj, modifier_type in zip(objects, ("MIRROR", "WELD"), strict=True):
        obj.data.transform(Matrix.Translation((2, 0, 0)))
        obj.modifiers.new("Modifier", modifier_type)
        obj.shape_key_add(name="Basis")
        key = obj.shape_key_add(name="Smile")
        key.data[0].co = key.data[1].co
        key.value = 0
        key.keyframe_insert("value", frame=1)
        key.value = 1
        key.keyframe_insert("value", frame=9)
    get_principled_bsdf(objects[0].active_material).inputs["Coat Weight"].default_value = 1
    row = add_cube("Row", objects[0].active_material)
    row.modifiers.new("twice", "ARRAY")
    select_objects(*objects, row)
    row.driver_add("location", 0).driver.expression = "len(str(frame))"
    bpy.ops.burnish.export(directory=str(tmp_path), preset="gltf")
    notes = "\n".join(addon.export.exporter.task.notes)
    bpy.data.batch_remove([*objects, row])
    import_mesh(tmp_path)
    meshes = {obj.name: obj.data for obj in bpy.context.scene.objects}
    assert {name: len(mesh.loop_triangles) for name, mesh in meshes.items()} == {
        "Mirrored": 24,
        "Welded": 12,
        "Row": 24,
    }
    basis, smile = meshes["Mirrored"].shape_keys.key_blocks
    moved = {(*start.co, *end.co) for start, end in zip(basis.data, smile.data, strict=True) if start.co != end.co}
    assert moved == {(1, -1, -1, 1, -1, 1), (-1, -1, -1, -1, -1, 1)}
    assert meshes["Mirrored"].shape_keys.animation_data and meshes["Welded"].shape_keys
    assert "Drivers that need Python" in notes
    assert "modifiers of Welded were not applied" in notes and "Mirrored are without its coat" in notes


def test_shared_texture_set_is_exported_once_with_base_names(addon, tmp_path):
    obj = make_chest("Wood", "Iron", "Gold")
    bpy.context.scene.burnish.references[0].image.name = "bumpy"
    bpy.ops.burnish.generate()
    obj.location.x = 4  # the fake engine encodes the position as color
    for slot_index in (0, 1):
        select_faces(obj, lambda face, index=slot_index: face.material_index == index)
        bpy.ops.burnish.repaint()
    expected = obj.active_material.node_tree.nodes.active.image
    bpy.ops.burnish.export(directory=str(tmp_path), preset="unreal")
    assert {path.name for path in tmp_path.glob("*.png")} == {
        f"T_Wood_Iron_Gold_{suffix}.png" for suffix in ("BC", "ORM", "N")
    }
    np.testing.assert_allclose(
        renders.read_image_file(tmp_path / "T_Wood_Iron_Gold_BC.png"), read_pixels(expected), atol=0.001
    )
    bpy.ops.wm.read_homefile(use_empty=True)
    import_mesh(tmp_path)
    assert get_slot_names(bpy.data.objects["Chest"]) == ["Wood", "Iron", "Gold"]


def test_texture_set_names_are_stable_across_exports(addon, tmp_path):
    wood = make_material("Wood")
    iron = make_material("Iron")
    select_objects(add_cube("Lid", wood), add_cube("Lock", iron), add_cube("Body", wood))
    for _ in range(2):
        bpy.ops.burnish.generate()
        bpy.ops.burnish.export(directory=str(tmp_path), preset="godot")
        gltf = read_glb(tmp_path / "Body.glb")
        assert sorted(material["name"] for material in gltf["materials"]) == ["Iron", "Wood", "Wood_2"]
        assert "Iron_Base_Color" in {image["name"] for image in gltf["images"]}
        assert {path.stem for path in tmp_path.glob("*.png")} == {
            f"{name}_{suffix}" for name in ("Wood", "Wood_2", "Iron") for suffix in ("albedo", "orm")
        }


def test_unity_preset_packs_occlusion_in_green(addon):
    levels = {"Metallic": 10, "Roughness": 55, "Occlusion": 30}
    presets = addon.export.presets
    packed = presets.pack_maps(
        presets.PRESETS["unity"], {key: np.full((1, 1, 1), levels[key], np.uint8) for key in levels}
    )
    assert packed["{}_MetallicSmoothness"].tolist() == [[[10, 30, 0, 200]]]


def test_lighting_bake_is_exported_as_base_color_with_base_name(addon, textured_cube, tmp_path):
    image = textured_cube.active_material.node_tree.nodes.active.image
    textured_cube.active_material = addon.materials.node_builder.build_unlit_material(
        "Cube Lit.002", image, 2, textured_cube.active_material, "Burnish"
    )
    bpy.ops.burnish.export(directory=str(tmp_path), preset="unreal")
    np.testing.assert_allclose(renders.read_image_file(tmp_path / "T_Cube_BC.png"), read_pixels(image), atol=0.001)
    assert "strength of 2, unlit shader" in addon.export.exporter.task.notes[1]


def test_file_names_are_unique_and_stay_in_output_directory(addon, tmp_path):
    names = ("../../out", "a/b", "A\\B", "CON")
    select_objects(*[add_cube(f"../{name}", make_material(name)) for name in names])
    bpy.ops.burnish.export(directory=str(tmp_path / "a/b/c"), preset="godot")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.parent for path in files} == {tmp_path / "a/b/c"} and len({path.name.lower() for path in files}) == 9


def test_unwritable_directory_is_named_in_error(textured_cube, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RuntimeError, match=r"file.maps cannot be written"):
        bpy.ops.burnish.export(directory=str(tmp_path / "file/maps"))


def test_unsaved_image_edits_are_exported(textured_cube, tmp_path):
    image = textured_cube.active_material.node_tree.nodes.active.image
    image.pixels.foreach_set(np.tile(np.float32([0, 1, 0, 1]), len(image.pixels) // 4))
    bpy.ops.burnish.export(directory=str(tmp_path), preset="gltf")
    assert (renders.read_image_file(tmp_path / "Crate_baseColor.png") == [0, 1, 0, 1]).all()
    bpy.ops.import_scene.gltf(filepath=str(tmp_path / "Cube.glb"))
    assert (sample_base_colors(bpy.context.object)[1] == [0, 1, 0]).all()


@pytest.mark.parametrize("preset", ["gltf", "unity"])
def test_export_keeps_transform_of_unselected_parent(textured_cube, tmp_path, preset):
    bpy.ops.object.empty_add(location=(1, 2, 3))
    textured_cube.parent = bpy.context.object
    add_cube("Bystander")
    select_objects(textured_cube)
    bpy.ops.burnish.export(directory=str(tmp_path), preset=preset)
    bpy.data.batch_remove(list(bpy.data.objects))
    import_mesh(tmp_path)
    (imported,) = bpy.context.scene.objects
    np.testing.assert_allclose(imported.matrix_world.translation, (1, 2, 3), atol=1e-4)


def test_export_keeps_scene_name_and_empties_with_cross_scene_driver(textured_cube, tmp_path):
    bpy.ops.object.empty_add()
    textured_cube.parent = root = bpy.context.object
    other = bpy.data.scenes.new("Backdrop")
    other["height"] = 3.0
    (driver := root.driver_add("location", 2).driver).type = "SUM"
    target = driver.variables.new().targets[0]
    target.id_type = "SCENE"
    target.id = other
    target.data_path = '["height"]'
    select_objects(textured_cube, root)
    before = summarize_blend_data()
    bpy.ops.burnish.export(directory=str(tmp_path), preset="gltf")
    gltf = read_glb(tmp_path / "Cube.glb")
    assert [scene["name"] for scene in gltf["scenes"]] == ["Scene"] and summarize_blend_data() == before
    assert {node["name"]: node.get("translation") for node in gltf["nodes"]} == {"Cube": None, "Empty": [0, 3, 0]}


def test_loaded_image_is_exported_after_its_file_is_deleted(addon, tmp_path):
    tree = (material := make_material()).node_tree
    add_cube(material=material)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    for name, level in (("Metallic", 51), ("Roughness", 204)):
        (tmp_path / f"{name}.png").write_bytes(addon.images.png.encode_png(np.full((2, 2), level, np.uint8)))
        node = tree.nodes.new("ShaderNodeTexImage")
        node.image = bpy.data.images.load(f"//{name}.png")
        node.image.colorspace_settings.is_data = True
        tree.links.new(node.outputs[0], get_principled_bsdf(material).inputs[name])
    assert all(node.image.size)
    (tmp_path / "Roughness.png").unlink()
    bpy.ops.burnish.export(directory="//out", preset="godot")
    assert np.rint(renders.read_image_file(tmp_path / "out/Old_orm.png")[0, 0] * 255).tolist() == [255, 204, 51, 255]
    assert [(image.filepath, image.use_fake_user) for image in bpy.data.images if image.filepath] == [
        ("//Metallic.png", False),
        ("//Roughness.png", False),
    ]


def test_linked_objects_are_exported(textured_cube, tmp_path):
    bpy.data.libraries.write(library := str(tmp_path / "library.blend"), {textured_cube})
    with bpy.data.libraries.load(library, link=True) as (_, linked):
        linked.objects = ["Cube"]
    bpy.context.scene.collection.objects.link(linked.objects[0])
    textured_cube.active_material = make_material()
    select_objects(*linked.objects)
    bpy.ops.burnish.export(directory=str(tmp_path / "out"), preset="godot")
    assert (tmp_path / "out/Crate_albedo.png").exists()
    assert [material["name"] for material in read_glb(tmp_path / "out/Cube.glb")["materials"]] == ["Crate"]


@pytest.mark.skipif(bpy.app.version < (5, 0), reason="the working space is fixed")
def test_constant_colors_are_converted_from_working_space(addon, tmp_path):
    bpy.ops.wm.set_working_color_space(working_space="ACEScg")
    shader = get_principled_bsdf(add_cube(material=make_material()).active_material)
    shader.inputs["Base Color"].default_value = 0.6131, 0.0702, 0.0206, 1
    bpy.ops.burnish.export(directory=str(tmp_path), preset="godot")
    np.testing.assert_allclose(renders.read_image_file(tmp_path / "Old_albedo.png")[0, 0], (1, 0, 0, 1), atol=0.01)


def test_export_uses_scene_state_at_invocation(addon, textured_cube, tmp_path):
    task = addon.export.exporter.task
    start_operator(addon, bpy.ops.burnish.export, directory=str(tmp_path), preset="godot")
    assert not bpy.ops.burnish.export.poll() and bpy.ops.burnish.generate.poll()
    bpy.ops.wm.read_homefile(use_empty=True)
    tick_until(addon, task=task)
    assert task.notes[0].startswith("Wrote 4 files") and (tmp_path / "Cube.glb").exists()


def test_canceled_export_removes_temporary_files(addon, textured_cube, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", temporary_directory := str(tmp_path_factory.mktemp("temporary")))
    monkeypatch.setattr(tempfile, "tempdir", temporary_directory)
    (existing_path := tmp_path / "Cube.glb").write_text("old")
    start_operator(addon, bpy.ops.burnish.export, directory=str(tmp_path), preset="godot")
    while not list(tmp_path.glob(".burnish-*/*.png")):
        assert addon.export.exporter.task.tick()
        time.sleep(0.01)
    bpy.ops.burnish.cancel_export()
    assert (
        list(tmp_path.iterdir()) == [existing_path]
        and existing_path.read_text() == "old"
        and not os.listdir(temporary_directory)
    )


def test_background_process_crash_is_reported(addon, textured_cube, tmp_path, monkeypatch):
    (script := tmp_path / "crash.py").write_text("import os; os._exit(3)")
    monkeypatch.setattr(addon.tasks.background_blender, "MAIN", script)
    with pytest.raises(RuntimeError, match="background Blender process that exports has stopped"):
        bpy.ops.burnish.export(directory=str(tmp_path / "out"))
    assert not list((tmp_path / "out").iterdir())
