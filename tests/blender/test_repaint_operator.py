"""Repaint in Edit Mode, and on faces that share UVs."""

import bmesh
import bpy
import numpy as np
import pytest
from job_helpers import start_operator, tick_until
from scenes import (
    add_cube,
    get_slot_names,
    make_chest,
    make_material,
    sample_base_colors,
    select_faces,
    select_objects,
    summarize_blend_data,
)


def start_editing(*objects):
    """Enters Edit Mode with the top faces selected."""
    for obj in objects:
        select_faces(obj, lambda face: face.normal.z > 0.9)
    select_objects(*objects)
    bpy.context.view_layer.objects.active = objects[0]
    bpy.ops.object.mode_set(mode="EDIT")


def get_edit_state():
    """The selected faces of each object in Edit Mode, and the selected objects."""
    edited = (obj for obj in bpy.data.objects if obj.mode == "EDIT")
    faces = {obj.name: [face.select for face in bmesh.from_edit_mesh(obj.data).faces] for obj in edited}
    return faces, {obj.name for obj in bpy.context.selected_objects}


def test_repaint_preserves_edit_mode_on_failure_and_success(addon):
    first = add_cube("First", make_material())
    second = add_cube("Second", uvs=False)
    unedited = add_cube("Bystander")
    start_editing(first, second)
    unedited.select_set(True)
    expected = get_edit_state()
    reference = bpy.data.images["reference"]
    reference.name = "bad"
    with pytest.raises(RuntimeError, match="shows no object"):
        bpy.ops.burnish.repaint()
    assert get_edit_state() == expected
    reference.name = "reference"
    bpy.ops.burnish.repaint()
    assert get_edit_state() == expected
    assert [get_slot_names(obj) for obj in (first, second, unedited)] == [["Old PBR"], ["Second PBR"], []]
    assert second.data.uv_layers.keys() == ["Burnish"]


def test_repaint_allows_editing_while_job_runs(addon):
    obj = add_cube(material=make_material())
    start_editing(obj)
    start_operator(addon, bpy.ops.burnish.repaint)
    assert bpy.context.mode == "EDIT_MESH"
    bpy.ops.mesh.select_all(action="INVERT")
    bmesh.from_edit_mesh(obj.data).verts.ensure_lookup_table()
    bmesh.from_edit_mesh(obj.data).verts[0].co.x = -1.5
    expected = get_edit_state()
    tick_until(addon)
    assert get_edit_state() == expected and get_slot_names(obj) == ["Old PBR"] and obj.data.vertices[0].co.x == -1.5

    start_operator(addon, bpy.ops.burnish.repaint)
    bpy.ops.mesh.subdivide()
    expected = get_edit_state()
    before = summarize_blend_data()
    tick_until(addon)
    assert "deleted or edited" in addon.jobs.runner.task.error
    assert get_edit_state() == expected and summarize_blend_data() == before


@pytest.mark.parametrize("undo", [True, False], ids=["button", "script"])
def test_single_undo_reverts_repaint_in_edit_mode(addon, undo):
    obj = add_cube(material=make_material())
    bpy.ops.ed.undo_push(message="Cube")
    start_editing(obj)
    bpy.ops.ed.undo_push(message="Select")
    expected = get_edit_state()
    before = summarize_blend_data()
    bpy.ops.burnish.repaint("EXEC_DEFAULT", undo)
    bpy.ops.ed.undo()
    assert get_edit_state() == expected and summarize_blend_data() == before
    bpy.ops.ed.redo()
    assert get_edit_state() == expected and get_slot_names(bpy.data.objects["Cube"]) == ["Old PBR"]


def test_repaint_keeps_texture_set_shared_between_slots(addon):
    obj = make_chest("Wood", "Iron", "Gold")
    bpy.ops.burnish.generate()
    image_count = len(bpy.data.images)
    _, before = sample_base_colors(obj)
    obj.location.x = 4  # the fake engine paints the position
    select_faces(obj, lambda face: face.material_index < 2)
    bpy.ops.burnish.repaint()
    is_changed = (sample_base_colors(obj)[1] != before).any(1)
    assert is_changed.tolist() == [triangle.material_index < 2 for triangle in obj.data.loop_triangles]
    assert len({slot.material.node_tree.nodes.active.image for slot in obj.material_slots}) == 1
    assert len(bpy.data.images) == image_count + 3


def test_repaint_rejects_selection_that_covers_no_texel(addon):
    obj = add_cube(material=make_material())
    for corner in list(obj.data.uv_layers[0].uv)[:4]:
        corner.vector *= 1e-4
    select_faces(obj, lambda face: face.index == 0)
    before = summarize_blend_data()
    with pytest.raises(RuntimeError, match="too small to cover a texel"):
        bpy.ops.burnish.repaint()
    assert summarize_blend_data() == before


def test_repaint_preserves_unselected_face_with_overlapping_uvs(addon):
    bpy.ops.mesh.primitive_grid_add(x_subdivisions=6, y_subdivisions=6)
    obj = bpy.context.object
    uvs = obj.data.uv_layers[0].uv
    faces = obj.data.polygons
    for target, source in zip(faces[0].loop_indices, faces[35].loop_indices, strict=True):
        uvs[target].vector = uvs[source].vector
    bpy.ops.burnish.generate()
    _, before = sample_base_colors(obj)
    obj.location.x = 4
    select_faces(obj, lambda face: face.index == 35)
    bpy.ops.burnish.repaint()
    assert np.flatnonzero((sample_base_colors(obj)[1] != before).any(1)).tolist() == [70, 71]
    assert [face.material_index for face in obj.data.polygons] == [1] + [0] * 35
    assert "share UVs with selected ones" in addon.jobs.runner.task.notes[-1]
    bpy.ops.burnish.switch_result(job=obj.burnish_history[1].job)
    assert (sample_base_colors(obj)[1] == before).all()
