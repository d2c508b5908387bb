"""The node tree and its images."""

import bpy
import numpy as np
import pytest
from scenes import (
    add_cube,
    assert_texture_aligned,
    get_principled_bsdf,
    get_source_node,
    make_material,
    read_pixels,
    stack_uvs,
    summarize_blend_data,
)


def add_data_image_node(tree, name, color):
    node = tree.nodes.new("ShaderNodeTexImage")
    node.image = bpy.data.images.new(name, 1, 2, is_data=True)
    node.image.pixels = [0, 0, 0, 1, *color, 1]  # the bottom row is black
    return node


def test_generate_arranges_nodes_and_keeps_old_material(addon):
    old_material = make_material()
    old_material.node_tree.nodes.new("ShaderNodeTexNoise")
    obj = add_cube(material=old_material)
    bpy.ops.burnish.generate()
    (material,) = obj.data.materials
    nodes = material.node_tree.nodes
    assert sorted(node.type for node in nodes) == ["BSDF_PRINCIPLED", "OUTPUT_MATERIAL", *["TEX_IMAGE"] * 3]
    assert len({tuple(node.location) for node in nodes}) == 5
    assert all(link.from_node.location.x < link.to_node.location.x for link in material.node_tree.links)
    assert nodes.active == get_source_node(get_principled_bsdf(material), "Base Color")
    assert nodes.active.image.colorspace_settings.name == "sRGB"
    assert old_material.use_fake_user and len(old_material.node_tree.nodes) == 3 and not material.use_fake_user


def test_generate_preserves_other_inputs_and_animation(addon):
    old_material = make_material()
    tree = old_material.node_tree
    expected = {"Transmission Weight": 0.25, "Coat Weight": 1, "Sheen Weight": 0.5, "Alpha": 0.75}
    for name, value in expected.items():
        get_principled_bsdf(old_material).inputs[name].default_value = value
    old_material.use_backface_culling = True
    old_material.pass_index = 3
    output = get_principled_bsdf(old_material).outputs[0].links[0].to_node
    scale = tree.nodes.new("ShaderNodeMath")
    tree.links.new(
        add_data_image_node(tree, "glow", (1, 0, 0)).outputs[0],
        get_principled_bsdf(old_material).inputs["Emission Color"],
    )
    tree.links.new(tree.nodes.new("ShaderNodeVolumeAbsorption").outputs[0], output.inputs["Volume"])
    tree.links.new(scale.outputs[0], get_principled_bsdf(old_material).inputs["Roughness"])
    mix = tree.nodes.new("ShaderNodeMixShader")
    tree.links.new(tree.nodes.new("ShaderNodeBsdfTransparent").outputs[0], mix.inputs[1])
    tree.links.new(get_principled_bsdf(old_material).outputs[0], mix.inputs[2])
    tree.links.new(mix.outputs[0], output.inputs["Surface"])
    for frame, value in (1, 0), (9, 4):
        for socket in (get_principled_bsdf(old_material).inputs["Emission Strength"], scale.inputs[0]):
            socket.default_value = value
            socket.keyframe_insert("default_value", frame=frame)
    obj = add_cube(material=old_material)
    bpy.ops.burnish.generate()
    add_cube("Bystander", old_material)
    assert_texture_aligned(obj)
    material = obj.active_material
    assert {name: get_principled_bsdf(material).inputs[name].default_value for name in expected} == expected
    assert material.use_backface_culling and material.pass_index == 3
    assert get_source_node(get_principled_bsdf(material), "Emission Color").image.name == "glow"
    assert {"VOLUME_ABSORPTION", "BSDF_TRANSPARENT"} < {node.type for node in material.node_tree.nodes}
    for frame, value in (1, 0), (9, 4):
        bpy.context.scene.frame_set(frame)
        assert (
            get_principled_bsdf(material).inputs["Emission Strength"].default_value
            == scale.inputs[0].default_value
            == value
        )


def test_generate_replaces_other_shader_and_keeps_normal_and_alpha(addon):
    old_material = make_material()
    tree = old_material.node_tree
    output = get_principled_bsdf(old_material).outputs[0].links[0].to_node
    tree.nodes.remove(get_principled_bsdf(old_material))
    node_types = ("ShaderNodeMixShader", "ShaderNodeBsdfTransparent", "ShaderNodeBsdfDiffuse", "ShaderNodeBump")
    mix, transparent, diffuse, bump = map(tree.nodes.new, node_types)
    for node, socket in zip(
        (add_data_image_node(tree, "leaf", (1, 1, 1)), transparent, diffuse), mix.inputs, strict=True
    ):
        tree.links.new(node.outputs[0], socket)
    tree.links.new(bump.outputs[0], diffuse.inputs["Normal"])
    tree.links.new(mix.outputs[0], output.inputs["Surface"])
    old_material.use_backface_culling = True
    obj = add_cube(material=old_material)
    bpy.context.scene.burnish.references[0].image.name = "bumpy"
    bpy.ops.burnish.generate()
    assert_texture_aligned(obj)
    node = get_principled_bsdf(obj.active_material)
    assert node.inputs["Alpha"].is_linked and get_source_node(node, "Alpha").image.name == "leaf"
    assert get_source_node(node, "Normal").type == "BUMP" and obj.active_material.use_backface_culling
    assert "without the Diffuse BSDF of Old" in addon.jobs.runner.task.notes[-1]


@pytest.mark.field_report(18)
@pytest.mark.field_report(19)
def test_textures_persist_after_saving_and_moving_file(addon, tmp_path):
    add_cube("椅子 ../é", make_material())
    bpy.ops.burnish.generate()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    (tmp_path / "別 é").mkdir()
    bpy.ops.wm.open_mainfile(filepath=str((tmp_path / "scene.blend").rename(tmp_path / "別 é/scene.blend")))
    (obj,) = bpy.data.objects
    assert_texture_aligned(obj)
    for name, value in [("Metallic", 200), ("Roughness", 100)]:
        image = get_source_node(get_principled_bsdf(obj.active_material), name).image
        assert image.packed_file and image.colorspace_settings.is_data
        assert image.filepath.count("/") + image.filepath.count("\\") == 3
        np.testing.assert_allclose(read_pixels(image)[..., :3], value / 255, atol=1e-6)
    assert "Old" in bpy.data.materials


def test_single_undo_reverts_generate(addon):
    stack_uvs(add_cube(material=make_material()))
    bpy.ops.ed.undo_push(message="Before")
    before = summarize_blend_data()
    bpy.ops.burnish.generate("EXEC_DEFAULT", True)  # with undo, as from a button
    assert summarize_blend_data() != before
    bpy.ops.ed.undo()
    assert summarize_blend_data() == before and not bpy.data.materials["Old"].use_fake_user
    assert not addon.jobs.runner.task.notes
    bpy.ops.ed.redo()
    assert_texture_aligned(bpy.data.objects["Cube"])


@pytest.mark.parametrize("new_uvs", [False, True])
def test_gltf_normal_and_occlusion_maps_are_sent_and_stay_linked(sent_requests, new_uvs):
    old_material = make_material()
    tree = old_material.node_tree
    normal, separate, group = map(tree.nodes.new, ["ShaderNodeNormalMap", "ShaderNodeSeparateColor", "ShaderNodeGroup"])
    group.node_tree = bpy.data.node_groups.new("glTF Material Output", "ShaderNodeTree")
    group.node_tree.interface.new_socket("Occlusion", socket_type="NodeSocketFloat")
    tree.links.new(add_data_image_node(tree, "normal", (0.2, 0.4, 1)).outputs[0], normal.inputs["Color"])
    tree.links.new(normal.outputs[0], get_principled_bsdf(old_material).inputs["Normal"])
    tree.links.new(add_data_image_node(tree, "packed", (0, 0.6, 0)).outputs[0], separate.inputs[0])
    tree.links.new(separate.outputs[1], group.inputs[0])
    obj = add_cube(material=old_material)
    if new_uvs:
        stack_uvs(obj)
    bpy.ops.burnish.generate()

    assert sent_requests[0].slots[0].normal_map.tolist() == [[[51, 102, 255]], [[0, 0, 0]]]
    assert sent_requests[0].slots[0].occlusion_map.tolist() == [[153], [0]]
    last_request = sent_requests[-1]
    assert (last_request.slots[last_request.meshes[0].slots[0]].normal_map is None) == new_uvs
    assert_texture_aligned(obj)
    (group,) = (node for node in obj.active_material.node_tree.nodes if node.type == "GROUP")
    image_nodes = [
        get_source_node(get_source_node(get_principled_bsdf(obj.active_material), "Normal"), "Color"),
        get_source_node(get_source_node(group, 0), 0),
    ]
    assert [node.image.name for node in image_nodes] == ["normal", "packed"]
    assert not any(node.inputs["Vector"].links for node in image_nodes) and obj.data.uv_layers["UVMap"].active_render


def test_generate_keeps_multiplied_occlusion_and_alpha_mask(sent_requests):
    old_material = make_material()
    tree = old_material.node_tree
    mix = tree.nodes.new("ShaderNodeMix")
    mix.data_type = "RGBA"
    mix.blend_type = "MULTIPLY"
    tree.links.new(tree.nodes.new("ShaderNodeTexChecker").outputs[0], mix.inputs[6])
    tree.links.new(add_data_image_node(tree, "ao", (0.4, 0.4, 0.4)).outputs[0], mix.inputs[7])
    tree.links.new(mix.outputs[2], get_principled_bsdf(old_material).inputs["Base Color"])
    tree.links.new(
        add_data_image_node(tree, "leaf", (1, 1, 1)).outputs[0], get_principled_bsdf(old_material).inputs["Alpha"]
    )
    obj = add_cube(material=old_material)
    bpy.ops.burnish.generate()
    assert sent_requests[0].slots[0].occlusion_map.tolist() == [[102], [0]]
    mix = get_source_node(get_principled_bsdf(obj.active_material), "Base Color")
    assert [get_source_node(mix, index).image.name for index in (6, 7)] == ["Old Base Color", "ao"]
    assert get_source_node(get_principled_bsdf(obj.active_material), "Alpha").image.name == "leaf"
    assert not any(node.type == "TEX_CHECKER" for node in obj.active_material.node_tree.nodes)


@pytest.mark.field_report(24)
def test_generate_switches_solid_viewport_to_material_preview(addon):
    add_cube()
    (viewport,) = addon.redraw.get_viewports()
    assert viewport.spaces.active.shading.type == "SOLID"
    bpy.ops.burnish.generate()
    assert viewport.spaces.active.shading.type == "MATERIAL"


@pytest.mark.parametrize("new_uvs", [False, True])
def test_generated_normal_map_uses_same_uv_map_and_is_replaced(sent_requests, new_uvs):
    obj = add_cube(material=make_material())
    if new_uvs:
        stack_uvs(obj)
    bpy.context.scene.burnish.references[0].image.name = "bumpy"
    maps = []
    for _ in range(2):
        bpy.ops.burnish.generate()
        normal_map = get_source_node(get_principled_bsdf(obj.active_material), "Normal")
        image_node = get_source_node(normal_map, "Color")
        assert image_node.image.colorspace_settings.is_data and read_pixels(image_node.image)[0, 0, 0] == pytest.approx(
            100 / 255
        )
        assert normal_map.uv_map == (get_source_node(image_node, "Vector").uv_map if new_uvs else "")
        assert sum(node.type == "NORMAL_MAP" for node in obj.active_material.node_tree.nodes) == 1
        maps.append(image_node.image)
    assert maps[0] != maps[1] and sent_requests[-1].slots[0].normal_map is None


def test_user_bump_takes_precedence_over_generated_normal_map(addon):
    old_material = make_material()
    old_material.node_tree.links.new(
        old_material.node_tree.nodes.new("ShaderNodeBump").outputs[0],
        get_principled_bsdf(old_material).inputs["Normal"],
    )
    obj = add_cube(material=old_material)
    bpy.context.scene.burnish.references[0].image.name = "bumpy"
    bpy.ops.burnish.generate()
    assert get_source_node(get_principled_bsdf(obj.active_material), "Normal").type == "BUMP"
    assert not any("Relief" in image.name for image in bpy.data.images)


def test_displaced_material_gets_no_normal_map(addon):
    old_material = make_material()
    nodes = old_material.node_tree.nodes
    old_material.node_tree.links.new(nodes.new("ShaderNodeDisplacement").outputs[0], nodes["Material Output"].inputs[2])
    obj = add_cube(material=old_material)
    bpy.context.scene.burnish.references[0].image.name = "bumpy"
    bpy.ops.burnish.generate()
    assert not get_principled_bsdf(obj.active_material).inputs["Normal"].links


def test_generated_normal_map_is_recognized_after_gltf_round_trip(sent_requests, tmp_path):
    obj = add_cube(material=make_material())
    bpy.context.scene.burnish.references[0].image.name = "bumpy"
    bpy.ops.burnish.generate()
    bpy.ops.export_scene.gltf(filepath=str(tmp_path / "cube.glb"), use_selection=True)
    bpy.data.objects.remove(obj)
    bpy.ops.import_scene.gltf(filepath=str(tmp_path / "cube.glb"))
    assert get_principled_bsdf(bpy.context.object.active_material).inputs["Normal"].links
    bpy.ops.burnish.generate()
    assert len(sent_requests) == 2 and sent_requests[-1].slots[0].normal_map is None
