"""Applies modifiers to a mesh with shape keys, which Blender's exporters cannot. Runs in the background process."""

import bmesh
import bpy
import numpy as np
from bpy.types import Object

from ..meshes import arrays, selection


def apply_modifiers(obj: Object) -> bool:
    """Leaves only the Armature modifiers. Returns False if the others could not be applied, and were dropped."""
    modifiers = [modifier for modifier in obj.modifiers if modifier.type != "ARMATURE"]
    if not (obj.data.shape_keys and any(modifier.show_viewport for modifier in modifiers)):
        return True
    obj.data = obj.data.copy()  # other objects may share it
    shapes = _evaluate_shape_keys(obj)
    basis = shapes[0]
    is_applicable = all(
        len(shape.vertices) == len(basis.vertices)
        and np.array_equal(arrays.read_corner_vertices(shape), arrays.read_corner_vertices(basis))
        for shape in shapes[1:]
    )
    if is_applicable:
        # Writing through a BMesh resizes the existing keys, so that their animation and drivers stay.
        geometry = bmesh.new()
        geometry.from_mesh(basis)
        geometry.to_mesh(obj.data)
        geometry.free()
        for key, shape in zip(obj.data.shape_keys.key_blocks, shapes, strict=True):
            key.data.foreach_set("co", arrays.read_property(shape.vertices, "co", np.float32, 3).ravel())
    for modifier in modifiers:
        obj.modifiers.remove(modifier)
    return is_applicable


def _evaluate_shape_keys(obj: Object) -> list[bpy.types.Mesh]:
    """For each key, the mesh at its full value, after every modifier but the Armatures."""
    shapes = []
    copy = obj.copy()
    copy.data = obj.data.copy()
    copy.show_only_shape_key = True
    bpy.context.scene.collection.objects.link(copy)
    for modifier in [modifier for modifier in copy.modifiers if modifier.type == "ARMATURE"]:
        copy.modifiers.remove(modifier)
    for index, key in enumerate(copy.data.shape_keys.key_blocks):
        copy.active_shape_key_index = index
        key.mute = False
        key.vertex_group = ""
        evaluated = selection.get_evaluated_object(copy)
        depsgraph = bpy.context.evaluated_depsgraph_get()
        shapes.append(bpy.data.meshes.new_from_object(evaluated, preserve_all_data_layers=True, depsgraph=depsgraph))
    bpy.data.objects.remove(copy)
    return shapes
