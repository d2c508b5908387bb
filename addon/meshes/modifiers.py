"""Propagates data through an object's modifiers, on a temporary copy. Shapes use the letters of arrays.py."""

from collections.abc import Iterator
from contextlib import contextmanager

import bpy
import numpy as np
from bpy.types import Object

from . import arrays
from .selection import ObjectSnapshot, get_evaluated_object

TEMPORARY_ATTRIBUTE = "burnish_carrier"


def evaluate_uvs(obj: Object, uvs: np.ndarray) -> np.ndarray:
    """Maps `uvs` [C, 2] from the original mesh to the evaluated mesh; zero where a modifier discards them."""
    with _make_temporary_copy(obj) as copy:
        copy.data.uv_layers.new(name=TEMPORARY_ATTRIBUTE, do_init=False).uv.foreach_set("vector", uvs.ravel())
        evaluated_mesh = get_evaluated_object(copy).data
        if TEMPORARY_ATTRIBUTE not in evaluated_mesh.uv_layers:
            return np.zeros((len(evaluated_mesh.loops), 2), np.float32)
        return arrays.read_uvs(evaluated_mesh, TEMPORARY_ATTRIBUTE)


def find_original_faces(obj: Object, snapshot: ObjectSnapshot) -> np.ndarray:
    """[T] for each triangle, the index of its face in the original mesh, or -1."""
    if snapshot.has_original_topology:
        return snapshot.faces
    with _make_temporary_copy(obj) as copy:
        face_ids = np.arange(1, len(copy.data.polygons) + 1, dtype=np.int32)  # new faces with no source get 0
        copy.data.attributes.new(TEMPORARY_ATTRIBUTE, "INT", "FACE").data.foreach_set("value", face_ids)
        evaluated_mesh = get_evaluated_object(copy).data
        face_ids = arrays.read_attribute(evaluated_mesh, TEMPORARY_ATTRIBUTE, len(evaluated_mesh.polygons), np.int32)
        return face_ids[snapshot.faces] - 1


@contextmanager
def _make_temporary_copy(obj: Object) -> Iterator[Object]:
    copy = obj.copy()
    mesh = obj.data.copy()
    copy.data = mesh
    bpy.context.scene.collection.objects.link(copy)
    try:
        yield copy
    finally:
        bpy.data.objects.remove(copy)
        bpy.data.meshes.remove(mesh)
