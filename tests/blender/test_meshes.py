"""The texture is aligned with the evaluated mesh, and the rest of the scene is unchanged."""

import bpy
import numpy as np
import pytest
from scenes import (
    add_cube,
    assert_texture_aligned,
    decode_texture_positions,
    make_material,
    read_uvs,
    select_objects,
    stack_uvs,
    summarize_blend_data,
)


@pytest.mark.field_report(12)
def test_generate_leaves_mesh_data_unchanged(addon):
    obj = add_cube(location=(1, 2, 3))
    obj.vertex_groups.new(name="Arm").add([0], 0.25, "REPLACE")
    obj.shape_key_add()
    key = obj.shape_key_add()
    key.data[0].co.z -= 1
    key.value = 1
    mesh = obj.data
    before = (read_uvs(obj), [tuple(vertex.co) for vertex in obj.data.vertices])
    assert bpy.ops.burnish.generate() == {"FINISHED"}
    assert_texture_aligned(obj)
    assert obj.data == mesh and len(mesh.uv_layers) == 1
    assert (read_uvs(obj), [tuple(vertex.co) for vertex in mesh.vertices]) == before
    assert (obj.vertex_groups["Arm"].weight(0), key.data[0].co.z) == (0.25, -2)


@pytest.mark.parametrize("scale", [(-1, 2, 0.5), (1, 2, 3)])
@pytest.mark.field_report(15)
def test_winding_and_normals_point_outward_at_any_scale(sent_requests, scale):
    bpy.ops.mesh.primitive_ico_sphere_add(subdivisions=1, calc_uvs=False, rotation=(1, 2, 3))
    obj = bpy.context.object
    obj.scale = scale
    bpy.ops.burnish.generate()
    (request,) = sent_requests
    corners = request.meshes[0].positions[request.meshes[0].triangles]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    assert ((normals * corners.mean(1)).sum(1) > 0).all()
    expected = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    np.testing.assert_allclose(request.meshes[0].normals[:, 0], expected, atol=1e-5)
    assert request.meshes[0].uvs is None  # a triangle mesh is left for the engine to unwrap
    assert_texture_aligned(obj)


def test_uvs_and_positions_are_independent_of_distance_from_origin(sent_requests):
    objects = []
    for location in (0, 0, 0), (512_000, 4_649_000, 1_200):
        bpy.ops.mesh.primitive_monkey_add(size=0.5, calc_uvs=False, location=location, rotation=(1, 2, 3))
        objects.append(bpy.context.object)
        bpy.ops.burnish.generate()
    near = sent_requests[0].meshes[0]
    far = sent_requests[-1].meshes[0]
    assert read_uvs(objects[1]) == read_uvs(objects[0]) and (far.positions == near.positions).all()


def test_skipped_instances_are_named_in_note(addon):
    child = add_cube("Child")
    parent = add_cube("Parent")
    child.parent = parent
    parent.instance_type = "VERTS"
    bpy.ops.burnish.generate()
    assert "instances that Parent shows were not textured" in addon.jobs.runner.task.notes[-1]


def test_generate_uses_render_uv_map_instead_of_active_one(addon):
    obj = add_cube()
    obj.data.uv_layers.new(name="Final").active_render = True
    stack_uvs(obj)
    obj.data.uv_layers.active_index = 0
    bpy.ops.burnish.generate()
    assert obj.data.uv_layers.keys() == ["UVMap", "Final"]
    assert_texture_aligned(obj)


@pytest.mark.parametrize("modifier", [None, "SUBSURF", "BEVEL", "SIMPLE_DEFORM", "TRIANGULATE"])
@pytest.mark.parametrize("uv_state", ["good", "missing", "stacked"])
@pytest.mark.field_report(14)
@pytest.mark.field_report(16)
def test_texture_aligns_for_any_uv_state_and_modifier(sent_requests, uv_state, modifier):
    obj = add_cube(uvs=uv_state != "missing")
    if uv_state == "stacked":
        stack_uvs(obj)
    if modifier:
        obj.modifiers.new("Modifier", modifier)
    old_uvs = read_uvs(obj) if uv_state != "missing" else None
    bpy.ops.burnish.generate()
    assert_texture_aligned(obj)
    assert len(sent_requests) == (2 if uv_state == "stacked" else 1)
    assert (
        obj.data.uv_layers.keys()
        == {"good": ["UVMap"], "missing": ["Burnish"], "stacked": ["UVMap", "Burnish"]}[uv_state]
    )
    if old_uvs:
        assert read_uvs(obj) == old_uvs and obj.data.uv_layers[0].active_render
    assert (len(bpy.data.objects), len(bpy.data.meshes), len(bpy.data.scenes)) == (1, 1, 1)
    assert obj.select_get() and bpy.context.object == obj and bpy.context.mode == "OBJECT"


def test_generate_reads_unevaluated_script_edit(addon):
    obj = add_cube()
    bpy.context.evaluated_depsgraph_get()
    obj.data.uv_layers.remove(obj.data.uv_layers[0])
    bpy.ops.burnish.generate()
    assert_texture_aligned(obj)


def test_second_generate_reuses_uv_map(sent_requests):
    obj = add_cube()
    stack_uvs(obj)
    bpy.ops.burnish.generate()
    bpy.ops.burnish.generate()
    assert len(sent_requests) == 3 and obj.data.uv_layers.keys() == ["UVMap", "Burnish"]
    assert_texture_aligned(obj)


@pytest.mark.parametrize("modifier", ["MIRROR", "ARRAY"])
@pytest.mark.field_report(14)
def test_modifier_copies_share_texture_of_original_faces(addon, modifier):
    obj = add_cube()
    for vertex in obj.data.vertices:
        vertex.co.x += 2
    obj.modifiers.new("Modifier", modifier)
    bpy.ops.burnish.generate()
    positions, decoded = decode_texture_positions(obj)
    np.testing.assert_allclose(decoded[:12], positions[:12], atol=0.15)
    assert (decoded[12:, 0] > 0.8).all() and (decoded[12:, 0] < 3.2).all()
    assert "look alike" in addon.jobs.runner.task.notes[-1]


@pytest.mark.field_report(14)
def test_material_set_by_geometry_nodes_is_overridden(addon):
    obj = add_cube(material=make_material("First"))
    tree = bpy.data.node_groups.new("Nodes", "GeometryNodeTree")
    for side in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=side, socket_type="NodeSocketGeometry")
    node_types = ("NodeGroupInput", "GeometryNodeSubdivideMesh", "GeometryNodeSetMaterial", "NodeGroupOutput")
    nodes = [tree.nodes.new(node_type) for node_type in node_types]
    for index in range(3):
        tree.links.new(nodes[index].outputs[0], nodes[index + 1].inputs[0])
    nodes[2].inputs["Material"].default_value = make_material("Set")
    obj.modifiers.new("Nodes", "NODES").node_group = tree
    bpy.ops.burnish.generate()
    assert_texture_aligned(obj)


@pytest.mark.parametrize("subdivided", [False, True])
@pytest.mark.field_report(17)
def test_every_udim_tile_is_written(addon, subdivided):
    obj = add_cube(material=make_material())
    for corner in list(obj.data.uv_layers[0].uv)[12:]:
        corner.vector.x += 1
    if subdivided:
        obj.modifiers.new("Modifier", "SUBSURF")
    bpy.ops.burnish.generate()
    assert len(obj.material_slots) == 2
    assert_texture_aligned(obj)


@pytest.mark.field_report(13)
def test_objects_and_slots_are_sent_in_one_request(sent_requests):
    wood = make_material("Wood")
    metal = make_material("Metal")
    first = add_cube("First", wood)
    second = add_cube("Second", metal, uvs=False, location=(3, 0, 0))
    first.data.materials.append(metal)
    first.data.polygons[0].material_index = 1
    bpy.ops.object.empty_add()
    select_objects(first, second, bpy.context.object)
    bpy.ops.burnish.generate()
    (request,) = sent_requests
    assert [request.slots[slot].name for slot in request.meshes[0].slots] == ["Metal"] * 2 + ["Wood"] * 10
    assert [face.material_index for face in first.data.polygons] == [1, 0, 0, 0, 0, 0]
    assert_texture_aligned(first)
    assert_texture_aligned(second)


@pytest.mark.parametrize("has_uvs", [True, False])
@pytest.mark.field_report(13)
def test_unselected_users_of_mesh_and_material_are_unchanged(addon, has_uvs):
    old_material = make_material()
    obj = add_cube("Selected", old_material, has_uvs)
    other = add_cube("Other", old_material)
    linked_duplicate = bpy.data.objects.new("Duplicate", obj.data)
    bpy.context.scene.collection.objects.link(linked_duplicate)
    select_objects(obj)
    before = summarize_blend_data()
    bpy.ops.burnish.generate()
    assert_texture_aligned(obj)
    assert [summarize_blend_data()[user.name] for user in (linked_duplicate, other)] == [
        before["Duplicate"],
        before["Other"],
    ]
    assert len(old_material.node_tree.nodes) == 2
    assert (obj.data == linked_duplicate.data) == has_uvs  # they stay instances unless the mesh itself had to change
