"""Bake, with the real renderer in the backend."""

import bpy
import numpy as np
import pytest
import renders
from scenes import (
    add_cube,
    get_principled_bsdf,
    get_source_node,
    make_material,
    read_glb,
    read_pixels,
    read_uvs,
    select_objects,
    stack_uvs,
)


@pytest.fixture
def crate_and_floor(addon):
    bpy.context.scene.burnish.size = "512"
    bpy.ops.mesh.primitive_plane_add(size=4, location=(0, 0, -0.5))
    floor = bpy.context.object
    crate = add_cube(material=make_material(), size=1)
    get_principled_bsdf(crate.active_material).inputs["Base Color"].default_value = (0.6, 0.2, 0.1, 1)
    select_objects(floor, crate)
    renders.add_camera()
    return crate, floor


def test_occlusion_bake_is_added_to_material_and_exported_to_gltf(crate_and_floor, tmp_path):
    crate, floor = crate_and_floor
    old_material = crate.active_material
    for _ in range(2):  # the second replaces the first
        bpy.ops.burnish.bake()
    assert [crate.active_material.name, floor.active_material.name] == ["Old Baked 2", "Plane Baked 2"]
    assert old_material.use_fake_user and len(old_material.node_tree.nodes) == 2
    assert get_principled_bsdf(crate.active_material).inputs["Base Color"].default_value[0] == pytest.approx(0.6)
    (node,) = (node for node in floor.active_material.node_tree.nodes if node.type == "TEX_IMAGE")
    middle_row = read_pixels(node.image)[256, :, 0]
    assert node.image.colorspace_settings.is_data and middle_row[185] < 0.7 < 0.92 < middle_row[5]

    bpy.ops.export_scene.gltf(filepath=str(tmp_path / "out.glb"))
    materials = read_glb(tmp_path / "out.glb")["materials"]
    assert len(materials) == 2 and all("occlusionTexture" in material for material in materials)


def test_lighting_bake_is_emissive_and_unwraps_overlapping_uvs(crate_and_floor):
    crate, _ = crate_and_floor
    stack_uvs(crate)
    stacked_uvs = read_uvs(crate)
    settings = bpy.context.scene.burnish
    settings.hdri = str(renders.HDRI_DIRECTORY / "sunrise.exr")
    settings.bake = "lit"
    bpy.ops.burnish.apply_light()
    expected = renders.render_cycles()

    bpy.ops.burnish.bake()
    assert read_uvs(crate) == stacked_uvs and crate.data.uv_layers.keys()[1:] == ["Burnish"]
    bpy.context.scene.world = None
    assert (
        renders.compute_psnr(renders.render_cycles(8), expected) > 22
    )  # specular light is baked for a view along the normal


def test_lighting_bake_keeps_alpha_mask(crate_and_floor):
    crate, _ = crate_and_floor
    tree = crate.active_material.node_tree
    mask_node = tree.nodes.new("ShaderNodeTexImage")
    mask_node.image = bpy.data.images.new("holes", 2, 1, alpha=True)
    mask_node.image.pixels = np.array([1, 1, 1, 1, 1, 1, 1, 0])
    tree.links.new(mask_node.outputs["Alpha"], get_principled_bsdf(crate.active_material).inputs["Alpha"])
    bpy.context.scene.burnish.bake = "lit"
    for _ in range(2):
        bpy.ops.burnish.bake()
        (mix,) = (node for node in crate.active_material.node_tree.nodes if node.type == "MIX_SHADER")
        assert get_source_node(mix, 0).image == mask_node.image and get_source_node(mix, 2).type == "EMISSION"


def test_repeated_bake_uses_source_material(crate_and_floor):
    crate, _ = crate_and_floor
    settings = bpy.context.scene.burnish
    means = []
    settings.hdri = str(renders.HDRI_DIRECTORY / "forest.exr")
    settings.bake = "lit"
    for settings.strength in (0.5, 0.05):
        bpy.ops.burnish.bake()
        means.append(read_pixels(crate.active_material.node_tree.nodes.active.image)[..., :3].mean())
    assert means[1] < 0.5 * means[0]

    settings.bake = "occlusion"
    bpy.ops.burnish.bake()
    assert get_principled_bsdf(crate.active_material).inputs["Base Color"].default_value[0] == pytest.approx(0.6)


def test_adjustments_persist_across_bakes(crate_and_floor):
    settings = bpy.context.scene.burnish
    settings.hdri = str(renders.HDRI_DIRECTORY / "forest.exr")
    bpy.ops.burnish.generate()
    settings.roughness = 0.25
    for settings.bake in ("occlusion", "lit"):
        bpy.ops.burnish.bake()
        assert settings.roughness == 0.25
    bpy.ops.burnish.generate()
    crate, _ = crate_and_floor
    assert get_source_node(get_principled_bsdf(crate.active_material), "Roughness").inputs[1].default_value == 0.25


def test_occlusion_bake_keeps_material_animation(crate_and_floor):
    crate, _ = crate_and_floor
    get_principled_bsdf(crate.active_material).inputs["Roughness"].keyframe_insert("default_value")
    bpy.ops.burnish.bake()
    assert crate.active_material.node_tree.animation_data.action


def test_bake_rejects_instances(crate_and_floor):
    crate, floor = crate_and_floor
    crate.parent = floor
    floor.instance_type = "VERTS"
    with pytest.raises(RuntimeError, match="Plane shows instances"):
        bpy.ops.burnish.bake()
