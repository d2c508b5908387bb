"""Switching, adjusting and repainting results, and excluding material slots."""

import bpy
import numpy as np
import pytest
from scenes import (
    add_cube,
    assert_texture_aligned,
    get_principled_bsdf,
    get_slot_names,
    get_source_node,
    make_chest,
    make_material,
    read_pixels,
    sample_base_colors,
    select_faces,
    select_objects,
    summarize_blend_data,
)


def set_reference_name(name):
    """The fake engine selects extra maps by the reference's name."""
    bpy.context.scene.burnish.references[0].image.name = name


def test_generate_excludes_glass_unless_enabled(addon):
    frame = make_material("Frame")
    glass = make_material("Glass")
    get_principled_bsdf(glass).inputs["Transmission Weight"].default_value = 1
    window = add_cube(material=frame)
    pane = add_cube("Pane", glass, uvs=False, location=(3, 0, 0))
    window.data.materials.append(glass)
    window.data.polygons[0].material_index = 1
    select_objects(window, pane)
    bpy.ops.burnish.generate()
    assert [slot.material == glass for slot in window.material_slots] == [False, True]
    assert pane.active_material == glass and not pane.data.uv_layers and not pane.burnish_history

    generated_material = window.material_slots[0].material
    glass.burnish_paint = True
    generated_material.burnish_paint = False
    bpy.ops.burnish.generate()
    assert window.material_slots[0].material == generated_material and window.material_slots[1].material != glass

    select_objects(pane)
    pane.active_material.burnish_paint = False
    with pytest.raises(RuntimeError, match="Every material of the selection is left out"):
        bpy.ops.burnish.generate()


def test_results_can_be_switched_and_deleted_and_are_saved(addon, tmp_path):
    old_material = make_material()
    first = add_cube(material=old_material)
    second = add_cube("Bare", location=(3, 0, 0))
    select_objects(first, second)
    bpy.ops.burnish.generate()
    first_result = [first.active_material, second.active_material]
    before = summarize_blend_data()
    bpy.ops.burnish.another()
    assert [entry.name for entry in first.burnish_history] == ["Original", "reference, seed 0", "reference, seed 1"]
    job_ids = [entry.job for entry in first.burnish_history]
    bpy.ops.burnish.switch_result(job=job_ids[0])
    assert [first.active_material, second.active_material] == [old_material, None]
    bpy.ops.burnish.switch_result(job=job_ids[1])
    assert [first.active_material, second.active_material] == first_result
    bpy.ops.burnish.forget_result(job=job_ids[2])
    assert summarize_blend_data() == before

    first.active_material = make_material("By hand")
    bpy.ops.burnish.switch_result(job=job_ids[0])
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "kept.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "kept.blend"))
    first = bpy.data.objects["Cube"]
    bpy.ops.burnish.switch_result(job=first.burnish_history[-1].job)
    assert first.active_material.name == "By hand"
    bpy.ops.burnish.switch_result(job=job_ids[1])
    assert_texture_aligned(first)


def test_switch_result_assigns_slots_added_by_later_result(addon):
    obj = add_cube(material=(old_material := make_material()))
    for loop in obj.data.polygons[0].loop_indices:
        obj.data.uv_layers[0].uv[loop].vector.x += 1
    bpy.ops.burnish.generate()
    bpy.ops.burnish.switch_result(job=obj.burnish_history[0].job)
    assert [slot.material for slot in obj.material_slots] == [old_material, old_material]


def test_switch_result_tracks_moved_and_added_slots_and_ignores_duplicate(addon):
    wood, steel, decal = map(make_material, ("Wood", "Steel", "Decal"))
    obj = add_cube(material=wood)
    obj.data.materials.append(steel)
    obj.data.polygons[0].material_index = 1
    bpy.ops.burnish.generate()
    duplicate = obj.copy()
    generated_material = obj.material_slots[0].material
    duplicate.data = obj.data.copy()
    bpy.context.scene.collection.objects.link(duplicate)
    select_objects(obj)
    bpy.ops.object.material_slot_move(direction="DOWN")
    obj.data.materials.append(decal)
    bpy.ops.burnish.switch_result(job=obj.burnish_history[0].job)
    assert [slot.material for slot in obj.material_slots] == [steel, wood, decal] and len(obj.burnish_history) == 2
    assert duplicate.material_slots[0].material == generated_material


def test_sliders_insert_readable_nodes_and_remove_them_at_neutral_value(addon, read_material):
    obj = add_cube()
    settings = bpy.context.scene.burnish
    set_reference_name("lit")
    bpy.ops.burnish.generate()
    material = obj.active_material
    node_count = len(material.node_tree.nodes)
    unadjusted = read_material(material).to_scene_material()
    settings.metallic, settings.roughness, settings.delighting = -1, 0.2, 0
    assert (settings.metallic, settings.roughness, settings.delighting) == pytest.approx((-1, 0.2, 0))
    assert get_source_node(get_principled_bsdf(material), "Roughness").inputs[1].default_value == pytest.approx(0.2)
    description = read_material(material)
    adjusted = description.to_scene_material()
    assert adjusted.metallic.pixels.max() == 0 and adjusted.roughness.pixels.max() == 151 and not description.notes
    linear = addon.images.pixels.SRGB_TO_LINEAR
    np.testing.assert_allclose(linear[adjusted.base_color.pixels], linear[unadjusted.base_color.pixels] / 2, atol=0.005)
    settings.metallic, settings.roughness, settings.delighting = 0, 0, 1
    assert len(material.node_tree.nodes) == node_count
    assert_texture_aligned(obj)


def test_slider_values_apply_to_new_results(addon, read_material):
    obj = add_cube()
    settings = bpy.context.scene.burnish
    set_reference_name("lit")
    bpy.ops.burnish.generate()
    settings.metallic, settings.roughness, settings.delighting = -1, 0.2, 0
    expected = read_material(obj.active_material).to_scene_material()
    set_reference_name("swatch")  # its result has no light map, so no De-lighting slider
    bpy.ops.burnish.generate()
    set_reference_name("lit")
    bpy.ops.burnish.switch_result(job=obj.burnish_history[0].job)
    for run_job in (bpy.ops.burnish.generate, bpy.ops.burnish.another, bpy.ops.burnish.repaint):
        run_job()
        assert (settings.metallic, settings.roughness, settings.delighting) == pytest.approx((-1, 0.2, 0))
        actual = read_material(obj.active_material).to_scene_material()
        for name in ("base_color", "metallic", "roughness"):
            assert (getattr(actual, name).pixels == getattr(expected, name).pixels).all()
    add_cube("Other")
    bpy.ops.burnish.generate()
    assert (settings.metallic, settings.roughness, settings.delighting) == (0, 0, 1)


def test_repaint_of_user_maps_ignores_offset_of_earlier_result(addon):
    obj = add_cube(material=(old_material := make_material()))
    node = old_material.node_tree.nodes.new("ShaderNodeTexImage")
    node.image = bpy.data.images.new("roughness", 8, 8, is_data=True)
    old_material.node_tree.links.new(node.outputs[0], get_principled_bsdf(old_material).inputs["Roughness"])
    bpy.ops.burnish.generate()
    bpy.context.scene.burnish.roughness = 0.5
    bpy.ops.burnish.switch_result(job=obj.burnish_history[0].job)
    bpy.ops.burnish.repaint()
    assert (
        obj.active_material != old_material
        and get_source_node(get_principled_bsdf(obj.active_material), "Roughness").type == "TEX_IMAGE"
    )


def test_history_labels_list_differing_settings(addon):
    obj = add_cube()
    settings = bpy.context.scene.burnish
    bpy.ops.burnish.generate()
    bpy.ops.burnish.generate()
    settings.size = "512"
    bpy.ops.burnish.generate()
    settings.references[0].kind = "swatch"
    settings.cut_out = True
    bpy.ops.burnish.generate()
    assert obj.burnish_history.keys()[1:] == [
        "reference, seed 0",
        "reference, seed 0 (2)",
        "reference, seed 0, 512 px",
        "reference, seed 0, Swatch, 512 px, Cut Out",
    ]


def test_results_are_named_after_user_materials(addon):
    long_name = "木" * 100
    obj = make_chest("Wood", "Iron.001", long_name)
    long_name = obj.material_slots[2].name
    bpy.ops.burnish.generate()
    assert get_slot_names(obj)[:2] == ["Wood PBR", "Iron.001 PBR"]
    obj.material_slots[1].material.name = "Steel"
    bpy.ops.burnish.generate()
    assert get_slot_names(obj)[:2] == ["Wood PBR 2", "Steel PBR"] and get_slot_names(obj)[2].endswith("木 PBR 2")
    assert addon.materials.naming.get_base_name(obj.material_slots[2].material) == long_name
    assert not any(".001" in name.removeprefix("Wood Iron.001") for name in bpy.data.images.keys())  # noqa: SIM118


def test_repaint_changes_only_selected_faces(addon):
    obj = add_cube()
    settings = bpy.context.scene.burnish
    set_reference_name("bumpy")
    bpy.ops.burnish.generate()
    set_reference_name("plain")
    get_principled_bsdf(obj.active_material).inputs["Coat Weight"].default_value = 1
    positions, before = sample_base_colors(obj)
    obj.location.x = 4
    settings.roughness = 0.3
    select_faces(obj, lambda face: face.normal.z > 0.9)
    bpy.ops.burnish.repaint()
    is_top = positions[:, 2] > 0.99
    after = sample_base_colors(obj)[1]
    assert (after[~is_top] == before[~is_top]).all() and (after[is_top, 0] > before[is_top, 0] + 0.2).all()
    assert get_principled_bsdf(obj.active_material).inputs["Coat Weight"].default_value == 1
    assert settings.roughness == pytest.approx(0.3) and len(obj.burnish_history) == 3
    assert sum(node.type == "TEX_IMAGE" for node in obj.active_material.node_tree.nodes) == 4
    normal_map_node = get_source_node(get_principled_bsdf(obj.active_material), "Normal")
    normal_x = read_pixels(get_source_node(normal_map_node, "Color").image)[..., 0]
    assert np.unique(np.rint(normal_x * 255)).tolist() == [100, 128]  # the old normals are reset on the selection only


def test_repaint_keeps_constant_color_on_mesh_with_modifier(addon):
    obj = add_cube(material=make_material())
    get_principled_bsdf(obj.active_material).inputs["Base Color"].default_value = 1, 0, 0, 1
    obj.modifiers.new("smooth", "SUBSURF").subdivision_type = "SIMPLE"
    bpy.ops.object.mode_set(mode="EDIT")
    bpy.ops.mesh.select_all(action="DESELECT")
    with pytest.raises(RuntimeError, match="Select the faces to repaint"):
        bpy.ops.burnish.repaint()
    bpy.ops.object.mode_set(mode="OBJECT")
    select_faces(obj, lambda face: face.normal.z > 0.9)
    bpy.ops.burnish.repaint()
    positions, colors = sample_base_colors(obj)
    assert ((colors == [1, 0, 0]).all(1) == (positions[:, 2] < 0.99)).all()


def test_repaint_rejects_procedural_material(addon):
    tree = add_cube(material=make_material()).active_material.node_tree
    tree.links.new(
        tree.nodes.new("ShaderNodeTexNoise").outputs[0],
        get_principled_bsdf(bpy.data.materials["Old"]).inputs["Roughness"],
    )
    before = summarize_blend_data()
    with pytest.raises(RuntimeError, match="Old cannot be repainted in part, because of its Noise Texture node"):
        bpy.ops.burnish.repaint()
    assert summarize_blend_data() == before


def test_cut_out_setting_controls_alpha_link(addon):
    obj = add_cube()
    settings = bpy.context.scene.burnish
    settings.cut_out = True
    bpy.ops.burnish.generate()
    mask = get_source_node(get_principled_bsdf(obj.active_material), "Alpha")
    assert mask.operation == "ROUND" and np.unique(read_pixels(get_source_node(mask, 0).image)).tolist() == [0, 1]
    settings.cut_out = False
    bpy.ops.burnish.generate()
    assert not get_principled_bsdf(obj.active_material).inputs["Alpha"].is_linked


def test_use_view_sends_viewport_rotation_with_reference(addon, sent_requests):
    add_cube()
    bpy.ops.burnish.use_view(index=0)
    bpy.ops.burnish.generate()
    bpy.ops.burnish.forget_view(index=0)
    bpy.ops.burnish.generate()
    expected = addon.redraw.get_viewports()[0].spaces.active.region_3d.view_matrix.inverted().to_3x3()
    np.testing.assert_allclose(sent_requests[0].references[0].view, expected, atol=1e-5)
    assert sent_requests[1].references[0].view is None
