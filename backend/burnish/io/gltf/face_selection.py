"""Selects the faces of a Document that get new maps, and the existing UVs that those maps may use."""

import numpy as np

from burnish.io.gltf.document import Document, Json
from burnish.io.gltf.extensions import TRANSMISSION, get_extension
from burnish.io.gltf.material_reader import (
    TextureReader,
    exceeds_unit_square,
    get_base_color,
    get_material,
    get_opacity_texture,
)
from burnish.io.gltf.notes import NoteGroups
from burnish.io.gltf.scene import PrimitiveInstance

# Both are exclusive, as in the add-on.
MIN_GLASS_TRANSMISSION = 0.5
MAX_GLASS_OPACITY = 0.5


def select_faces(document: Document, instances: list[PrimitiveInstance], textures: TextureReader) -> list[str]:
    """Set `painted` and `uvs` on the mesh of each instance. Returns notes on what is excluded."""
    notes = NoteGroups()
    materials = [get_material(document, instance.get_primitive(document)) for instance in instances]
    is_only_glass = all(map(_is_glass, materials))
    for instance, material in zip(instances, materials, strict=True):
        mesh = instance.mesh
        if _is_glass(material) and not is_only_glass:
            mesh.painted = np.zeros(len(mesh.triangles), bool)
            notes.add_name("Glass was left as it is", document.get_name("materials", int(mesh.slots[0])))
            continue
        if len(mesh.triangles) > len(instance.triangles):  # GPU instances share the maps of the first
            mesh.painted = np.arange(len(mesh.triangles)) < len(instance.triangles)
        if _wraps_opacity(mesh.uvs, get_opacity_texture(material), textures):
            mesh.uvs = None  # new maps repeat, and the opacity shares a texture with one of them
            message = "UVs that reach outside a clamped or mirrored opacity texture cannot carry new maps"
            notes.add_name(message, document.get_name("materials", int(mesh.slots[0])))

    nodes = document.json.get("nodes", [])
    visible_meshes = {nodes[instance.node_index]["mesh"] for instance in instances}
    for index, node in enumerate(nodes):
        if "mesh" in node and node["mesh"] not in visible_meshes:
            message = "Meshes that are hidden, outside the default scene or without faces were left as they are"
            notes.add_name(message, document.get_name("nodes", index))
    return notes.format_notes()


def _wraps_opacity(uvs: np.ndarray | None, texture_info: Json | None, textures: TextureReader) -> bool:
    if uvs is None or texture_info is None:
        return False
    return exceeds_unit_square(uvs, textures.read_sampler(texture_info)) and textures.has_transparency(texture_info)


def _is_glass(material: Json) -> bool:
    transmission = get_extension(material, TRANSMISSION)
    if transmission.get("transmissionFactor", 0) > MIN_GLASS_TRANSMISSION and "transmissionTexture" not in transmission:
        return True
    if material.get("alphaMode") != "BLEND":
        return False
    _, rgba_factor = get_base_color(material)
    return rgba_factor[3] < MAX_GLASS_OPACITY
