"""New UVs in a form that Blender can store. Shapes use the letters of arrays.py.

The engine unwraps the evaluated triangles, but a UV map is stored on the face corners of the original mesh.
The two disagree when a seam crosses a quad or a modifier creates faces. Blender then unwraps the original mesh, and
the engine uses those UVs as the modifiers evaluate them.
"""

from collections.abc import Callable

import numpy as np
from bpy.types import Object

from burnish.errors import InputError

from . import modifiers
from .selection import ObjectSnapshot, SlotDescription

MAX_UV_MAP_COUNT = 8  # Blender's limit
MAX_DEGENERATE_FRACTION = 0.75  # of the surface area; with more, a modifier is assumed to discard UVs
CENTER_DECIMALS = 5  # faces whose UV centers agree to this precision are duplicates


def can_store_any_uvs(snapshot: ObjectSnapshot) -> bool:
    """Whether each triangle is a face of the original mesh."""
    return snapshot.has_original_topology and snapshot.corners.max() + 1 == snapshot.corners.size


def to_corner_uvs(snapshot: ObjectSnapshot, uvs: np.ndarray) -> np.ndarray | None:
    """The engine's UVs [T, 3, 2] as [C, 2]; None when the original mesh's corners cannot store them."""
    if not snapshot.has_original_topology:
        return None
    corner_uvs = np.zeros((snapshot.corners.max() + 1, 2), np.float32)
    corner_uvs[snapshot.corners] = uvs
    return corner_uvs if np.allclose(corner_uvs[snapshot.corners], uvs, rtol=0, atol=1e-6) else None


def check_uv_map_limit(obj: Object) -> None:
    if len(obj.data.uv_layers) >= MAX_UV_MAP_COUNT:
        raise InputError(f"{obj.name} needs a new UV map but already has {MAX_UV_MAP_COUNT}; remove one first.")


def apply_uv_layout(
    pairs: list[tuple[ObjectSnapshot, Object]],
    layout: list[np.ndarray],
    slots: list[SlotDescription],
    make_slot: Callable[[SlotDescription], SlotDescription],
) -> None:
    """Assigns `layout`, [C, 2] on each object's original corners, to the snapshots of `pairs`.

    make_slot: from an existing slot, makes the one that is appended to `slots` for the new UVs.
    """
    # New slots keep this layout apart from the other objects' UVs, and from maps that belong to the old UVs.
    slot_remap = np.arange(len(slots))
    for index in np.unique(np.concatenate([snapshot.mesh.slots for snapshot, _ in pairs])):
        slot_remap[index] = len(slots)
        slots.append(make_slot(slots[index]))

    for (snapshot, obj), uvs in zip(pairs, layout, strict=True):
        check_uv_map_limit(obj)
        mesh = snapshot.mesh
        snapshot.new_uvs = uvs
        mesh.uvs = (uvs if snapshot.has_original_topology else modifiers.evaluate_uvs(obj, uvs))[snapshot.corners]
        mesh.slots = slot_remap[mesh.slots]
        edges = mesh.positions[mesh.triangles[:, 1:]] - mesh.positions[mesh.triangles[:, :1]]  # [T, 2, 3]
        areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
        if (
            not snapshot.has_original_topology
            and areas[_is_degenerate(mesh.uvs)].sum() > MAX_DEGENERATE_FRACTION * areas.sum()
        ):
            raise InputError(f"{obj.name} has a modifier that discards UVs; apply it first.")


def exclude_duplicate_faces(snapshot: ObjectSnapshot) -> bool:
    """Masks out faces whose UVs modifiers have duplicated or left degenerate. Returns whether there are any."""
    uvs = snapshot.mesh.uvs
    assert uvs is not None
    # Copies of a face may be triangulated differently, so compare the centers of their corners.
    _, first_indices = np.unique(snapshot.corners, return_index=True)
    corner_uvs = uvs.reshape(-1, 2)[first_indices]
    corner_faces = snapshot.faces[first_indices // 3]
    uv_sums = np.stack([np.bincount(corner_faces, axis) for axis in corner_uvs.T], 1)
    centers = uv_sums / np.bincount(corner_faces)[:, None]
    _, unique_faces = np.unique(centers.round(CENTER_DECIMALS), axis=0, return_index=True)
    texture_mask = np.isin(snapshot.faces, unique_faces) & ~_is_degenerate(uvs)
    snapshot.mesh.painted = texture_mask if snapshot.mesh.painted is None else texture_mask & snapshot.mesh.painted
    return not texture_mask.all()


def _is_degenerate(uvs: np.ndarray) -> np.ndarray:
    """[T] whether the UVs [T, 3, 2] have no area."""
    return np.abs(np.linalg.det(uvs[:, 1:] - uvs[:, :1])) < 1e-12
