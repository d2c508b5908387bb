"""Small scenes, and inspection helpers that are independent of the add-on's code."""

import json
import struct

import bpy
import numpy as np

POSITION_RANGE = 8  # of the positions that support/fake_backend.py encodes as colors


def add_cube(name="Cube", material=None, uvs=True, **transform):
    bpy.ops.mesh.primitive_cube_add(calc_uvs=uvs, **transform)
    obj = bpy.context.object
    obj.name = name
    if material:
        obj.data.materials.append(material)
    return obj


def select_objects(*objects):
    for obj in bpy.context.scene.objects:
        obj.select_set(obj in objects)


def make_material(name="Old"):
    material = bpy.data.materials.new(name)
    if bpy.app.version < (5, 0):
        material.use_nodes = True
    return material


def make_chest(*material_names):
    """A cube whose faces cycle through the materials."""
    obj = add_cube("Chest")
    for name in material_names:
        obj.data.materials.append(make_material(name))
    for face in obj.data.polygons:
        face.material_index = face.index % len(material_names)
    return obj


def select_faces(obj, predicate):
    """In Object Mode, with their vertices and edges, which Edit Mode derives the selection from."""
    bpy.context.tool_settings.mesh_select_mode = False, False, True
    for element in (*obj.data.vertices, *obj.data.edges):
        element.select = False
    for face in obj.data.polygons:
        face.select = predicate(face)


def get_slot_names(obj):
    return [slot.name for slot in obj.material_slots]


def stack_uvs(obj):
    """Maps every face to the whole UV square."""
    obj.data.uv_layers[0].uv.foreach_set("vector", [0, 0, 1, 0, 1, 1, 0, 1] * len(obj.data.polygons))


def read_uvs(obj, layer=0):
    return [tuple(corner.vector) for corner in obj.data.uv_layers[layer].uv]


def get_principled_bsdf(material):
    (node,) = (node for node in material.node_tree.nodes if node.type == "BSDF_PRINCIPLED")
    return node


def get_source_node(node, name):
    return node.inputs[name].links[0].from_node


def read_pixels(image):
    """[H, W, 4], bottom row first."""
    values = np.empty((image.size[1], image.size[0], 4), np.float32)
    image.pixels.foreach_get(values.ravel())
    return values


def sample_base_colors(obj):
    """The world position [T, 3] and the base color [T, 3] at the center of each evaluated triangle."""
    evaluated = obj.evaluated_get(bpy.context.evaluated_depsgraph_get())
    mesh = evaluated.data
    positions = []
    colors = []
    pixel_cache = {}
    default_uv_map = next(layer.name for layer in mesh.uv_layers if layer.active_render)
    for triangle in mesh.loop_triangles:
        material = evaluated.material_slots[triangle.material_index].material.original
        node = get_source_node(get_principled_bsdf(material), "Base Color")
        layer = mesh.uv_layers[
            get_source_node(node, "Vector").uv_map if node.inputs["Vector"].links else default_uv_map
        ]
        if node.image not in pixel_cache:
            pixel_cache[node.image] = read_pixels(node.image)
        u, v = np.mean([layer.uv[loop].vector for loop in triangle.loops], 0) % 1 * node.image.size[0]
        colors.append(pixel_cache[node.image][int(v), int(u), :3])
        positions.append(np.mean([evaluated.matrix_world @ mesh.vertices[index].co for index in triangle.vertices], 0))
    return np.array(positions), np.array(colors)


def decode_texture_positions(obj):
    """Each triangle's position, and the position that the fake engine encoded in the texel at its center."""
    positions, colors = sample_base_colors(obj)
    return positions, (colors * 2 - 1) * POSITION_RANGE


def assert_texture_aligned(obj):
    np.testing.assert_allclose(*decode_texture_positions(obj), atol=0.15)


def read_glb(path):
    """The JSON chunk."""
    content = path.read_bytes()
    return json.loads(content[20 : 20 + struct.unpack_from("<I", content, 12)[0]])


def summarize_blend_data():
    """Enough of the file to tell whether anything was added, removed or reassigned."""
    collection_names = ("objects", "meshes", "materials", "images", "scenes", "shape_keys")
    return {name: sorted(getattr(bpy.data, name).keys()) for name in collection_names} | {
        obj.name: (obj.data.name, obj.data.uv_layers.keys(), [slot.name for slot in obj.material_slots])
        for obj in bpy.data.objects
        if obj.type == "MESH"
    }
