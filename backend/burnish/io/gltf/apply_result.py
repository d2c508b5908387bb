"""Apply a Result to a Document. Materials change and UV sets are added; everything else is preserved."""

import copy

import numpy as np

from burnish.geometry.topology import split_vertices
from burnish.io.gltf.document import Document, Json
from burnish.io.gltf.extensions import KNOWN_EXTENSIONS
from burnish.io.gltf.material_reader import find_material_users, flip_v, get_material, is_opaque
from burnish.io.gltf.material_references import update_material_references
from burnish.io.gltf.material_writer import MaterialWriter
from burnish.io.gltf.non_finite import repair_attributes
from burnish.io.gltf.notes import NoteGroups
from burnish.io.gltf.prune import prune_after_edit
from burnish.io.gltf.scene import PrimitiveInstance
from burnish.io.gltf.submeshes import Submesh, iterate_submeshes
from burnish.job import Result


def apply_result(
    original: Document, instances: list[list[PrimitiveInstance]], result: Result, set_names: list[str]
) -> Document:
    """A copy of `original` with `result` applied. `set_names` has one name per texture set.

    Whatever cannot be preserved is reported in `original.notes`.
    """
    document = Document(copy.deepcopy(original.json), list(original.views), original.notes)
    notes = NoteGroups()
    for name in original.compressions:
        notes.add_name("The GLB is written without the input's compression", name)
    with prune_after_edit(document):
        repair_attributes(document, notes)
        writer = MaterialWriter(document, result.texture_sets, set_names, notes)
        _apply_to_nodes(document, instances, result, writer)
        update_material_references(document, writer.store_materials(), notes)
    original.notes.extend(note for note in notes.format_notes() if note not in original.notes)
    return document


def _apply_to_nodes(
    document: Document, instances: list[list[PrimitiveInstance]], result: Result, writer: MaterialWriter
) -> None:
    node_submeshes: dict[int, list[Submesh]] = {}
    for submesh in iterate_submeshes(instances, result):
        node_submeshes.setdefault(submesh.instance.node_index, []).append(submesh)

    # Nodes that shared a mesh still share it if their submeshes are equal.
    mesh_indices: dict[tuple[object, ...], int] = {}
    replaced_indices = set()
    original_meshes = list(document.json["meshes"])
    for node_index, submeshes in node_submeshes.items():
        mesh_index = document.json["nodes"][node_index]["mesh"]
        key = (mesh_index, *(submesh.get_cache_key() for submesh in submeshes))
        if key not in mesh_indices:
            mesh = _apply_to_mesh(document, original_meshes[mesh_index], submeshes, writer)
            if mesh_index in replaced_indices:
                mesh_indices[key] = document.add_item("meshes", mesh)
            else:
                mesh_indices[key] = mesh_index
                document.json["meshes"][mesh_index] = mesh
                replaced_indices.add(mesh_index)
        document.json["nodes"][node_index]["mesh"] = mesh_indices[key]


def _apply_to_mesh(document: Document, mesh: Json, submeshes: list[Submesh], writer: MaterialWriter) -> Json:
    """Each primitive keeps its index. One that is split has its further submeshes appended."""
    # One set index for the whole mesh, since Blender makes one UV map per TEXCOORD index.
    uv_set = max(_find_free_uv_set(primitive) for primitive in mesh["primitives"])
    primitives = copy.deepcopy(mesh["primitives"])
    replaced_indices = set()
    for submesh in submeshes:
        original = mesh["primitives"][submesh.instance.primitive_index]
        primitive = _extract_primitive(document, original, submesh, uv_set)
        if submesh.instance.primitive_index in replaced_indices:
            primitives.append(primitive)
        else:
            primitives[submesh.instance.primitive_index] = primitive
            replaced_indices.add(submesh.instance.primitive_index)
        if submesh.texture_set >= 0:
            _assign_material(original, primitive, submesh, uv_set, writer)
    return mesh | {"primitives": primitives}


def _assign_material(original: Json, primitive: Json, submesh: Submesh, uv_set: int, writer: MaterialWriter) -> None:
    """Give `primitive` its new material, and adapt the attributes that would distort it."""
    document = writer.document
    notes = writer.notes
    object_name = submesh.instance.mesh.name
    material = writer.assign_material(original, primitive, submesh, uv_set)
    is_newly_masked = is_opaque(get_material(document, original)) and not is_opaque(material.json)
    moved_colors = material.replaces_base_color and _disable_vertex_colors(document, primitive, not is_newly_masked)
    if moved_colors and any(user.get("material") != original.get("material") for user in find_material_users(original)):
        notes.add_name("Vertex colors moved to COLOR_1, so they no longer tint the other variants", object_name)
    if submesh.new_uvs is not None and material.adds_normal_map and "TANGENT" in primitive["attributes"]:
        for table in [primitive["attributes"], *primitive.get("targets", [])]:
            table.pop("TANGENT", None)
        notes.add_name("Stored tangents were removed, because the new normal map is on new UVs", object_name)
    if primitive.get("indices") != original.get("indices"):
        for name in sorted(original.get("extensions", {}).keys() - KNOWN_EXTENSIONS):
            notes.add_name(f"Vertices or faces were renumbered, so {name} may no longer match them", object_name)


def _extract_primitive(document: Document, original: Json, submesh: Submesh, uv_set: int) -> Json:
    """A primitive with only the submesh's faces, and with its new UVs if it has any."""
    primitive = copy.deepcopy(original)
    if submesh.new_uvs is None and submesh.face_mask.all():
        return primitive
    triangles = submesh.triangles
    attributes = primitive["attributes"]
    if submesh.new_uvs is not None:
        corner_indices, triangles = split_vertices(triangles, submesh.new_uvs)
        vertex_indices = submesh.triangles.ravel()[corner_indices]
        for table in [attributes, *primitive.get("targets", [])]:
            for name, accessor in table.items():
                table[name] = document.add_attribute_like(accessor, document.read_accessor(accessor)[vertex_indices])
        uv_accessor = document.add_attribute(flip_v(submesh.new_uvs.reshape(-1, 2)[corner_indices]))
        for set_index in range(uv_set + 1):  # glTF allows no gaps in the numbering
            attributes.setdefault(f"TEXCOORD_{set_index}", uv_accessor)
    primitive.pop("mode", None)
    return primitive | {"indices": document.add_indices(triangles)}


def _disable_vertex_colors(document: Document, primitive: Json, keep_alpha: bool) -> bool:
    """COLOR_0 tints the base color. Shift each COLOR_n to n + 1 and make COLOR_0 white, as Blender's exporter does.

    Returns whether anything moved.
    """
    attributes = primitive["attributes"]
    targets = primitive.get("targets", [])
    if "COLOR_0" not in attributes:
        return False
    is_morphed = any("COLOR_0" in target for target in targets)
    is_white = document.read_floats(attributes["COLOR_0"])[:, : 3 if keep_alpha else 4].min() == 1
    if is_white and not is_morphed:
        return False
    for table in [attributes, *targets]:
        color_names = [name for name in table if name.startswith("COLOR_")]
        moved = {f"COLOR_{_parse_set_index(name) + 1}": table.pop(name) for name in color_names}
        table.update(moved)
        if "COLOR_1" not in table:
            continue
        colors = document.read_floats(table["COLOR_1"])  # [V, 3 or 4]; offsets in a morph target
        if keep_alpha and colors.shape[1] == 4:
            colors[:, :3] = table is attributes
            table["COLOR_0"] = document.add_attribute(colors.astype(np.float32))
        elif table is attributes:
            table["COLOR_0"] = document.add_attribute(np.full((len(colors), 4), 255, np.uint8), normalized=True)
    return True


def _find_free_uv_set(primitive: Json) -> int:
    uv_names = [name for name in primitive["attributes"] if name.startswith("TEXCOORD_")]
    return max((_parse_set_index(name) + 1 for name in uv_names), default=0)


def _parse_set_index(attribute_name: str) -> int:
    """The n of COLOR_n or TEXCOORD_n."""
    return int(attribute_name.partition("_")[2])
