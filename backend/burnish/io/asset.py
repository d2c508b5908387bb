"""Reads a mesh file into the meshes and slots of a Request."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from burnish.errors import InputError
from burnish.io.coordinates import compute_area_vectors, normalize_vectors
from burnish.io.gltf.document import Document, Json
from burnish.io.gltf.face_selection import select_faces
from burnish.io.gltf.loader import load_gltf
from burnish.io.gltf.material_reader import SlotReader
from burnish.io.gltf.scene import PrimitiveInstance, read_primitive_instances
from burnish.io.obj import load_obj
from burnish.io.ply import load_ply
from burnish.io.source import Source, read_file
from burnish.io.stl import load_stl
from burnish.job import Mesh, Slot

LOADERS: dict[str, Callable[[bytes, Source], Document]] = {
    ".glb": load_gltf,
    ".gltf": load_gltf,
    ".obj": load_obj,
    ".ply": load_ply,
    ".stl": load_stl,
}
MALFORMED_FILE_ERRORS = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
)


@dataclass
class Asset:
    source: Source
    document: Document
    meshes: list[Mesh]
    slots: list[Slot]
    primitive_instances: list[list[PrimitiveInstance]]  # for each mesh, the sources of its triangles, in order
    texturing_notes: list[str]  # those of `source.notes` that do not apply to relighting


def read_asset(path: str | PathLike[str]) -> Asset:
    """Read a GLB, glTF, OBJ, PLY or STL file: one Mesh for each object, in world space, Z up."""
    source = Source(Path(path))
    file = read_file(source.path)
    if not (load := LOADERS.get(source.path.suffix.lower())):
        raise InputError(f"{source.path} is not a GLB, glTF, OBJ, PLY or STL mesh.")
    if not file:
        raise InputError(f"{source.path} is empty.")
    with report_malformed_file(source), np.errstate(all="ignore"):  # NaN vertices get their own error below
        asset = _build_asset(source, load(file, source))
    if not asset.meshes:
        raise InputError(f"{source.path} has no faces to texture.")
    for mesh in asset.meshes:
        if not np.isfinite(mesh.positions).all():
            raise InputError(f"{mesh.name} has vertices whose position is NaN or infinite.")
    return asset


@contextmanager
def report_malformed_file(source: Source) -> Iterator[None]:
    """Convert the errors that malformed content raises to an InputError."""
    try:
        yield
    except MALFORMED_FILE_ERRORS as error:
        raise InputError(f"{source.path} is cut short or damaged.") from error


def _build_asset(source: Source, document: Document) -> Asset:
    document.notes = source.notes
    instances = list(read_primitive_instances(document))
    reader = SlotReader(document)
    texturing_notes = select_faces(document, instances, reader.textures)
    source.notes.extend(texturing_notes)
    objects: dict[tuple[int, bool], list[PrimitiveInstance]] = {}  # faces without UVs form a mesh of their own
    material_uvs: dict[int, list[np.ndarray]] = {int(instance.mesh.slots[0]): [] for instance in instances}
    for instance in instances:
        objects.setdefault((instance.node_index, instance.mesh.uvs is None), []).append(instance)
        if instance.mesh.uvs is not None:
            material_uvs[int(instance.mesh.slots[0])].append(instance.mesh.uvs)
    groups = list(objects.values())
    material_indices = np.array(sorted(material_uvs), np.int32)
    materials: list[Json] = [*document.json.get("materials", []), {}]
    slots = [
        reader.read_slot(materials[index], source.path.stem, material_uvs[index]) for index in material_indices.tolist()
    ]
    meshes = [_join_meshes([instance.mesh for instance in group], material_indices) for group in groups]
    for mesh in meshes:
        mesh.name = f"{mesh.name} in {source.path}" if len(meshes) > 1 else str(source.path)
    return Asset(source, document, meshes, slots, groups, texturing_notes)


def _join_meshes(meshes: list[Mesh], material_indices: np.ndarray) -> Mesh:
    """material_indices: [M] the document's indices of the slots, sorted."""
    starts = np.cumsum([0] + [len(mesh.positions) for mesh in meshes]).tolist()
    uvs = [mesh.uvs for mesh in meshes if mesh.uvs is not None]
    has_normals = any(mesh.normals is not None for mesh in meshes)
    texture_masks = [np.ones(len(mesh.triangles), bool) if mesh.painted is None else mesh.painted for mesh in meshes]
    return Mesh(
        name=meshes[0].name,
        positions=np.concatenate([mesh.positions for mesh in meshes]),
        triangles=np.concatenate([mesh.triangles + start for mesh, start in zip(meshes, starts, strict=False)]),
        slots=np.searchsorted(material_indices, np.concatenate([mesh.slots for mesh in meshes])).astype(np.int32),
        normals=np.concatenate([_get_corner_normals(mesh) for mesh in meshes]) if has_normals else None,
        uvs=np.concatenate(uvs) if uvs else None,
        painted=np.concatenate(texture_masks) if any(mesh.painted is not None for mesh in meshes) else None,
    )


def _get_corner_normals(mesh: Mesh) -> np.ndarray:
    """[T, 3, 3], flat where the file gives none."""
    if mesh.normals is not None:
        return mesh.normals
    face_normals = normalize_vectors(compute_area_vectors(mesh.positions[mesh.triangles]))
    return face_normals.astype(np.float32)[:, None].repeat(3, 1)
