"""Bulk access to mesh data. Letters in shapes: V vertices, F faces, C face corners, T triangles."""

import bpy
import numpy as np


def read_property(collection: bpy.types.bpy_prop_collection, name: str, dtype: type, *shape: int) -> np.ndarray:
    """[len(collection), *shape] values of one property."""
    values: np.ndarray = np.empty((len(collection), *shape), dtype)
    collection.foreach_get(name, values.ravel())
    return values


def read_attribute(mesh: bpy.types.Mesh, name: str, count: int, dtype: type, *shape: int) -> np.ndarray:
    """[count, *shape]; zeros if `mesh` lacks the attribute. Dozens of times as fast as the legacy properties."""
    if (attribute := mesh.attributes.get(name)) is None:
        return np.zeros((count, *shape), dtype)
    return read_property(attribute.data, "vector" if shape else "value", dtype, *shape)


def read_world_positions(mesh: bpy.types.Mesh, matrix: np.ndarray) -> np.ndarray:
    """[V, 3] float64, so that a small object far from the origin keeps its shape."""
    positions = read_attribute(mesh, "position", len(mesh.vertices), np.float32, 3).astype(np.float64)
    return positions @ matrix[:3, :3].T + matrix[:3, 3]


def read_corner_vertices(mesh: bpy.types.Mesh) -> np.ndarray:
    """[C]"""
    return read_attribute(mesh, ".corner_vert", len(mesh.loops), np.int32)


def read_triangle_corners(mesh: bpy.types.Mesh) -> np.ndarray:
    """[T, 3]. foreach_get takes its fast path only for the native type, uint32."""
    return read_property(mesh.loop_triangles, "loops", np.uint32, 3).view(np.int32)


def read_face_selection(mesh: bpy.types.Mesh) -> np.ndarray:
    """[F]"""
    return read_attribute(mesh, ".select_poly", len(mesh.polygons), bool)


def read_face_starts(mesh: bpy.types.Mesh) -> np.ndarray:
    """[F] each face's first corner."""
    return read_property(mesh.polygons, "loop_start", np.int32)


def read_face_slots(mesh: bpy.types.Mesh) -> np.ndarray:
    """[F]"""
    return read_attribute(mesh, "material_index", len(mesh.polygons), np.int32)


def get_default_uv_map(mesh: bpy.types.Mesh) -> str:
    """The name of the UV map that is used for rendering; empty when there is none."""
    return next((layer.name for layer in mesh.uv_layers if layer.active_render), "")


def read_uvs(mesh: bpy.types.Mesh, name: str) -> np.ndarray:
    """[C, 2]"""
    return read_property(mesh.uv_layers[name].uv, "vector", np.float32, 2)
