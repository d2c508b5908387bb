"""The selected objects with their materials, as a model to relight. Shapes use the letters of arrays.py."""

import bpy
import numpy as np
from bpy.types import Object

from burnish.scene import Model

from ..images.deferred_reader import DeferredImageReader
from ..materials.node_reader import MaterialDescription, read_material
from ..tasks import TaskCoroutine
from ..tasks.threads import run_in_threads
from . import arrays, selection
from .selection import ObjectSnapshot

MAX_TEXTURE_SIZE = 4096  # pixels per side; larger textures are downsampled before they are sent


def read_model(
    objects: list[Object], recenter: bool = False
) -> tuple[list[ObjectSnapshot], TaskCoroutine[Model], list[str]]:
    """Reads the scene now; the returned coroutine reads its images. The notes list unsupported material features."""
    image_reader = DeferredImageReader(MAX_TEXTURE_SIZE)
    snapshots, descriptions = selection.read_objects(
        objects, lambda obj, material, uv_name, uv_is_default: read_material(material, image_reader), recenter
    )
    offsets = np.cumsum([0] + [len(snapshot.corners) for snapshot in snapshots])
    triangle_count = offsets[-1]
    uv_set_count = max(1, *(len(description.mappings) for description in descriptions))
    uv_sets = np.zeros((uv_set_count, triangle_count, 3, 2), np.float32)
    has_colors = any(description.color_attribute is not None for description in descriptions)
    corner_colors = np.ones((triangle_count, 3, 3), np.float32) if has_colors else None
    for obj, snapshot, offset in zip(selection.require_mesh_objects(objects), snapshots, offsets, strict=False):
        mesh = selection.get_evaluated_object(obj).data
        for slot in np.unique(snapshot.mesh.slots):
            triangles = np.flatnonzero(snapshot.mesh.slots == slot)
            for uv_set, uvs in enumerate(_read_uv_sets(mesh, descriptions[slot])):
                uv_sets[uv_set, offset + triangles] = uvs.take(snapshot.corners[triangles], 0)
            colors = _read_color_attribute(mesh, descriptions[slot].color_attribute)
            if corner_colors is not None and colors is not None:
                corner_colors[offset + triangles] = colors[snapshot.corners[triangles]]

    def load_model() -> TaskCoroutine[Model]:
        yield from image_reader.read_pending()
        materials = yield from run_in_threads(description.to_scene_material for description in descriptions)
        return Model([snapshot.mesh for snapshot in snapshots], materials, uv_sets, corner_colors)

    notes = list(dict.fromkeys(note for description in descriptions for note in description.notes))
    return snapshots, load_model(), notes


def _read_uv_sets(mesh: bpy.types.Mesh, description: MaterialDescription) -> list[np.ndarray]:
    """[C, 2] for each of `description.mappings`."""
    default_name = arrays.get_default_uv_map(mesh)
    uv_sets = []
    for name, matrix in description.mappings:
        uv_map = name or default_name
        uvs = arrays.read_uvs(mesh, uv_map) if uv_map in mesh.uv_layers else np.zeros((len(mesh.loops), 2))
        affine = np.array(matrix, np.float32)[:2]
        uv_sets.append(uvs @ affine[:, :2].T + affine[:, 3])
    return uv_sets


def _read_color_attribute(mesh: bpy.types.Mesh, name: str | None) -> np.ndarray | None:
    """[C, 3]. An empty `name` selects the attribute that is used for rendering."""
    if name is None:
        return None
    layers = mesh.color_attributes
    if (layer := layers.get(name or layers.default_color_name)) is None:
        return None
    colors = arrays.read_property(layer.data, "color", np.float32, 4)[:, :3]
    return colors[arrays.read_corner_vertices(mesh)] if layer.domain == "POINT" else colors
