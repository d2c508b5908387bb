"""Whether a request is what job.py and scene.py describe, and within the limits. Light to import."""

import reprlib
from collections.abc import Sequence

import numpy as np

from burnish import limits
from burnish.errors import InputError
from burnish.job import MAX_SIZE, MIN_SIZE, Mesh, Request, Slot
from burnish.scene import BakeRequest, Lighting, Look, Material, Model, PreviewRequest, Sky

MAX_COORDINATE = 1e30  # from the origin; its square must not overflow
# The dtypes that an array may have, as prefixes of numpy's names.
INTEGER_DTYPES = ("int", "uint")
REAL_DTYPES = ("float", "int", "uint")
BYTE_DTYPES = ("uint8",)
BOOL_DTYPES = ("bool",)


def check_request(request: Request | BakeRequest | PreviewRequest) -> None:
    if isinstance(request, Request):
        limits.check_reference_count(len(request.references))
        _check_meshes_and_slots(request.meshes, len(request.slots))
        for slot in request.slots:
            _check_slot(slot)
        return
    _check_model(request.model)
    if isinstance(request, BakeRequest):
        _check_lighting(request.sky, request.lighting)


def check_choice(value: object, choices: Sequence[str], kind: str) -> None:
    """choices: two or more. kind: with its article."""
    *others, last = choices
    if value not in (*others, last):
        raise InputError(f"{value!r} is not {kind}; choose {', '.join(others)} or {last}.")


def check_size(size: int) -> None:
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"The size must be from {MIN_SIZE} to {MAX_SIZE} pixels, not {size}.")


def check_shade_request(request: Look) -> None:
    if len(request.eye) != 4 or not np.isfinite(request.eye).all():
        raise InputError(f"The preview's eye must be four numbers, not {reprlib.repr(request.eye)}.")
    _check_lighting(request.sky, request.lighting)


def check_meshes(meshes: list[Mesh]) -> None:
    for mesh in meshes:
        _check_array(mesh.name, "triangles", mesh.triangles, INTEGER_DTYPES, None, 3)
    name = meshes[0].name if len(meshes) == 1 else "The selection"
    limits.check_triangle_count(name, sum(len(mesh.triangles) for mesh in meshes))
    for mesh in meshes:
        _check_mesh(mesh)


def _check_mesh(mesh: Mesh) -> None:
    name = mesh.name
    triangle_count = len(mesh.triangles)
    if triangle_count == 0:
        raise InputError(f"{name} has no faces to texture.")
    _check_array(name, "positions", mesh.positions, REAL_DTYPES, None, 3)
    _check_array(name, "slots", mesh.slots, INTEGER_DTYPES, triangle_count)
    _check_array(name, "normals", mesh.normals, REAL_DTYPES, triangle_count, 3, 3)
    _check_array(name, "UVs", mesh.uvs, REAL_DTYPES, triangle_count, 3, 2)
    _check_array(name, "painted faces", mesh.painted, BOOL_DTYPES, triangle_count)
    _check_array(name, "chosen faces", mesh.chosen, BOOL_DTYPES, triangle_count)
    if mesh.triangles.min() < 0 or mesh.triangles.max() >= len(mesh.positions):
        raise InputError(f"{name} has faces that refer to vertices it does not have.")
    is_used = np.zeros(len(mesh.positions), bool)
    is_used[mesh.triangles] = True
    max_coordinate = float(np.abs(mesh.positions[is_used]).max())
    if not np.isfinite(max_coordinate):
        raise InputError(f"{name} has vertices whose position is not a number (NaN or infinite).")
    if max_coordinate > MAX_COORDINATE:
        raise InputError(f"{name} has vertices too far from the origin to work with.")


def _check_meshes_and_slots(meshes: list[Mesh], slot_count: int) -> None:
    check_meshes(meshes)
    for mesh in meshes:
        if mesh.slots.min() < 0 or mesh.slots.max() >= slot_count:
            raise InputError(f"{mesh.name} has faces that refer to materials it does not have.")


def _check_slot(slot: Slot) -> None:
    _check_image(slot.name, "normal map", slot.normal_map, BYTE_DTYPES, 3)
    _check_image(slot.name, "occlusion map", slot.occlusion_map, BYTE_DTYPES)


def _check_model(model: Model) -> None:
    _check_meshes_and_slots(model.meshes, len(model.materials))
    triangle_count = sum(len(mesh.triangles) for mesh in model.meshes)
    _check_array("The model", "UV sets", model.uv_sets, REAL_DTYPES, None, triangle_count, 3, 2)
    _check_array("The model", "tints", model.tints, REAL_DTYPES, triangle_count, 3, 3)
    for material in model.materials:
        _check_material(material, len(model.uv_sets))


def _check_material(material: Material, uv_set_count: int) -> None:
    for role in ("base_color", "metallic", "roughness", "normal", "emission", "alpha"):
        if (texture := getattr(material, role)) and texture.pixels is not None:
            _check_image(material.name, f"{role.replace('_', ' ')} map", texture.pixels, BYTE_DTYPES, None)
            if not 0 <= texture.uv_set < uv_set_count:
                raise InputError(f"{material.name} reads UV set {texture.uv_set}, which the model does not have.")


def _check_lighting(environment_source: Sky | None, lighting: Lighting | None) -> None:
    if environment_source:
        _check_image(environment_source.name, "image", environment_source.pixels, REAL_DTYPES, 3)
    if lighting and [len(row) for row in (*lighting.turn, lighting.gain)] != [3] * 4:
        raise InputError("The lighting must have a turn of three by three numbers, and a gain of three.")


def _check_image(
    owner: str, role: str, pixels: np.ndarray | None, dtypes: tuple[str, ...], *channel_shape: int | None
) -> None:
    if pixels is not None:
        _check_array(owner, role, pixels, dtypes, None, None, *channel_shape)
        if pixels.size == 0:
            raise InputError(f"The {role} of {owner} is empty.")
        limits.check_pixel_count(f"The {role} of {owner}", *pixels.shape[:2])


def _check_array(owner: str, role: str, array: np.ndarray | None, dtypes: tuple[str, ...], *shape: int | None) -> None:
    """None in `shape` matches any length."""
    if array is None:
        return
    lengths = zip(shape, array.shape, strict=False)
    has_shape = array.ndim == len(shape) and all(expected in (None, actual) for expected, actual in lengths)
    if not has_shape or not array.dtype.name.startswith(dtypes):
        expected = ", ".join("any" if length is None else str(length) for length in shape)
        actual = f"{list(array.shape)} {array.dtype.name}"
        raise InputError(f"{owner} has its {role} as {actual}, where [{expected}] {dtypes[0]} is needed.")
