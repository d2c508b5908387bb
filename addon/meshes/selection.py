"""Reads the selected objects as the viewport shows them. Shapes use the letters of arrays.py."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import bpy
import numpy as np
import numpy.ma  # which np.unique would import during the first click
from bpy.types import Object

from burnish.errors import InputError
from burnish.job import Mesh
from burnish.limits import check_triangle_count

from ..materials import node_queries
from . import arrays

UV_NAME = "Burnish"
INSTANCING_MODIFIERS = {"NODES", "PARTICLE_SYSTEM"}
MAX_ORIGIN_DISTANCE = 1000.0  # beyond it, even float64 rounding can change the engine's decisions
SlotDescription = TypeVar("SlotDescription")
# Takes an object, one of its materials, the name of the UV map to texture, and whether that is the default UV map.
SlotReader = Callable[[Object, bpy.types.Material | None, str, bool], SlotDescription]


@dataclass
class ObjectSnapshot:
    """A selected object as it was read. Holds no Blender data, which an undo would free."""

    session_uid: int
    fingerprint: int
    mesh: Mesh
    corners: np.ndarray  # [T, 3] corners of the evaluated mesh
    faces: np.ndarray  # [T] faces of the evaluated mesh
    material_slots: np.ndarray  # [T] slots of the evaluated object
    has_original_topology: bool  # no modifier changes the faces, so evaluated corners are the original ones
    uv_map: str | None  # the UV map of mesh.uvs, unless it is the default one
    uv_names: set[str | None]  # the names by which a material may refer to that map; None is the default
    new_uvs: np.ndarray | None = None  # [C, 2] on the original mesh's corners, to be added with the result

    @property
    def is_painted(self) -> bool:
        return self.mesh.painted is None or bool(self.mesh.painted.any())

    def set_texture_mask(self, mask: np.ndarray) -> None:
        """mask: [T] bool. A full mask is always sent as None, so that the backend's cache key is stable."""
        self.mesh.painted = None if mask.all() else mask

    @property
    def stale_message(self) -> str:
        """The error message for when `find_object` returns None."""
        return f"{self.mesh.name} was deleted or edited while it was being textured."

    def find_object(self) -> Object | None:
        """The object, unless it has been deleted or edited so that the result no longer fits it."""
        for obj in bpy.data.objects:
            if obj.session_uid == self.session_uid and obj.users_scene:
                return obj if _compute_fingerprint(obj) == self.fingerprint else None
        return None


def require_mesh_objects(objects: list[Object]) -> list[Object]:
    if not (meshes := [obj for obj in objects if obj.type == "MESH"]):
        raise InputError("Select a mesh first.")
    return meshes


def read_objects(
    objects: list[Object], read_slot: SlotReader[SlotDescription], recenter: bool
) -> tuple[list[ObjectSnapshot], list[SlotDescription]]:
    """The meshes' slots index the descriptions of their materials.

    recenter: a distant selection is moved so that its first object is at the origin.
    """
    meshes = require_mesh_objects(objects)
    for obj in meshes:
        obj.data.update_tag()  # some edits from scripts leave the evaluated mesh out of date
    evaluated_meshes = (get_evaluated_object(obj).data for obj in meshes)
    triangle_count = sum(len(mesh.loops) - 2 * len(mesh.polygons) for mesh in evaluated_meshes)
    check_triangle_count(meshes[0].name if len(meshes) == 1 else "The selection", triangle_count)
    slots: dict[object, SlotDescription] = {}
    location = np.array(get_evaluated_object(meshes[0]).matrix_world.translation, np.float64)
    origin = location if recenter and np.linalg.norm(location) > MAX_ORIGIN_DISTANCE else np.zeros(3)
    snapshots = [_read_object(obj, origin, slots, read_slot) for obj in meshes]
    return snapshots, list(slots.values())


def get_materials(objects: Iterable[Object]) -> list[bpy.types.Material]:
    return list(dict.fromkeys(slot.material for obj in objects for slot in obj.material_slots if slot.material))


def get_active_and_selected() -> list[Object]:
    objects = bpy.context.view_layer.objects
    return list(dict.fromkeys(obj for obj in (objects.active, *objects.selected) if obj))


def is_shared(mesh: bpy.types.Mesh) -> bool:
    return mesh.users - mesh.use_fake_user > 1


def get_evaluated_object(obj: Object) -> Object:
    return obj.evaluated_get(bpy.context.evaluated_depsgraph_get())


def get_evaluated_materials(obj: Object) -> list[bpy.types.Material | None]:
    """One for each slot of the evaluated object, and at least one. A lighting bake is replaced by its source."""
    slots = get_evaluated_object(obj).material_slots
    return [slot.material and node_queries.get_unbaked_material(slot.material.original) for slot in slots] or [None]


def find_instancer_names(objects: list[Object]) -> list[str]:
    """The mesh objects that have instances, which `read_objects` ignores."""
    meshes = require_mesh_objects(objects)
    modifier_types = {modifier.type for obj in meshes for modifier in obj.modifiers}
    if not (modifier_types & INSTANCING_MODIFIERS or any(obj.is_instancer for obj in meshes)):
        return []  # listing a large scene's instances is slow
    instances = bpy.context.evaluated_depsgraph_get().object_instances
    parents = {instance.parent.original for instance in instances if instance.is_instance}
    return [obj.name for obj in meshes if obj in parents]


def _read_object(
    obj: Object, origin: np.ndarray, slots: dict[object, SlotDescription], read_slot: SlotReader[SlotDescription]
) -> ObjectSnapshot:
    evaluated_mesh = get_evaluated_object(obj).data
    if not evaluated_mesh.polygons:
        raise InputError(f"{obj.name} has no faces to texture.")

    matrix = np.array(get_evaluated_object(obj).matrix_world, np.float64)
    matrix[:3, 3] -= origin
    corners = arrays.read_triangle_corners(evaluated_mesh)
    if np.linalg.det(matrix[:3, :3]) < 0:
        corners = corners[:, ::-1]
    faces = arrays.read_property(evaluated_mesh.loop_triangle_polygons, "value", np.int32)
    vertices = arrays.read_corner_vertices(evaluated_mesh)
    materials = get_evaluated_materials(obj)
    material_slots = arrays.read_face_slots(evaluated_mesh)[faces].clip(0, len(materials) - 1)
    uv_name, uv_is_default = _choose_uv_map(evaluated_mesh)

    request_slots = np.zeros(len(materials), np.int32)
    for index in np.unique(material_slots):
        material = materials[index]
        key = (material, uv_is_default) if material else obj
        if key not in slots:
            slots[key] = read_slot(obj, material, uv_name, uv_is_default)
        request_slots[index] = list(slots).index(key)

    mesh = Mesh(
        name=obj.name,
        positions=arrays.read_world_positions(evaluated_mesh, matrix),
        triangles=vertices[corners],
        slots=request_slots[material_slots],
        normals=_read_world_normals(evaluated_mesh, matrix).take(corners, 0),
        uvs=arrays.read_uvs(evaluated_mesh, uv_name).take(corners, 0) if uv_name else None,
    )
    has_original_topology = len(evaluated_mesh.polygons) == len(obj.data.polygons) and np.array_equal(
        vertices, arrays.read_corner_vertices(obj.data)
    )
    uv_map = None if uv_is_default else uv_name
    return ObjectSnapshot(
        obj.session_uid,
        _compute_fingerprint(obj),
        mesh,
        corners,
        faces,
        material_slots,
        has_original_topology,
        uv_map,
        {uv_map, uv_name},
    )


def _choose_uv_map(mesh: bpy.types.Mesh) -> tuple[str, bool]:
    """The newest UV map that Burnish added, else the one used for rendering; and whether it is that default."""
    layers = sorted(
        mesh.uv_layers, key=lambda layer: (layer.name.startswith(UV_NAME) * layer.name, layer.active_render)
    )
    return (layers[-1].name, layers[-1].active_render) if layers else ("", True)


def _read_world_normals(mesh: bpy.types.Mesh, matrix: np.ndarray) -> np.ndarray:
    """[C, 3]. Uses the cofactor matrix, since an object with a zero scale has no inverse."""
    x, y, z = matrix[:3, :3].T
    cofactors = np.cross([y, z, x], [z, x, y]) * np.copysign(1, np.linalg.det(matrix[:3, :3]))
    normals = arrays.read_property(mesh.corner_normals, "vector", np.float32, 3)
    normals = normals @ (cofactors / (np.abs(cofactors).max() or 1)).astype(np.float32)
    return normals / np.sqrt(np.einsum("ij,ij->i", normals, normals)).clip(1e-30)[:, None]


def _compute_fingerprint(obj: Object) -> int:
    """Changes with the faces, slots or UVs, but not when the object is moved, posed or sculpted."""
    mesh = obj.data
    buffers = [arrays.read_corner_vertices(mesh), arrays.read_face_starts(mesh), arrays.read_face_slots(mesh)]
    buffers += [arrays.read_uvs(mesh, name) for name in mesh.uv_layers.keys()]  # noqa: SIM118  (not a dict)
    return hash((len(get_evaluated_object(obj).data.loops), *(zlib.crc32(buffer.data) for buffer in buffers)))
