"""Repaints the selected faces: new maps are blended into the materials' existing maps."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from bpy.types import Material, Object

from burnish.errors import InputError
from burnish.job import MAX_SIZE, Assignment, Result

from ..datablocks import CREATED_PROPERTY
from ..images import pixels
from ..images.deferred_reader import DeferredImageReader
from ..materials import node_queries
from ..materials.adjustments import find_color_image
from ..materials.flatten import FlattenedMaterial, flatten_material
from ..meshes import arrays, modifiers, selection
from ..meshes.selection import ObjectSnapshot
from ..tasks import TaskCoroutine, TaskProgress
from ..tasks.threads import run_in_thread, run_in_threads
from .result import KEEP_MATERIAL

REQUIRED_MAP_LABELS = ("Base Color", "Metallic", "Roughness")
# [1, 1, C] the value of each optional map where it is missing.
NEUTRAL_MAPS = {
    label: np.array([[pixel]], np.uint8)
    for label, pixel in {"Normal": (128, 128, 255), "Alpha": (255,), "Light": (188, 188, 188)}.items()
}
# Barycentric coordinates [7, 3] at which a triangle is tested for repainted texels.
SAMPLE_BARYCENTRICS = np.vstack([np.full(3, 1 / 3), 0.1 + 0.7 * np.eye(3), 0.45 - 0.35 * np.eye(3)])
NEIGHBOR_OFFSETS = ((-2, 0), (2, 0), (0, -2), (0, 2))  # texels
Maps = dict[str, np.ndarray]  # by label


@dataclass
class OldMaterial:
    """A material before the repaint."""

    flattened: FlattenedMaterial
    preserved_labels: list[str]  # of the artist's own normal and alpha inputs, whose links are left unchanged
    uv_maps: set[str]  # the UV maps of the other images; "" is the default map


class RepaintCompositor:
    """Reads the old maps and blends the new ones over them. It holds no Blender data after construction."""

    def __init__(self, objects: list[Object], snapshots: list[ObjectSnapshot]) -> None:
        """Restricts `snapshots` to the slots that have selected faces, and those that share a texture set with one."""
        self._snapshots = snapshots
        self._image_reader = DeferredImageReader()
        self._old_materials: list[OldMaterial] = []
        self._old_maps: list[Maps] = []
        # For each snapshot, [T] indices into `_old_materials`, or -1.
        self._triangle_materials = [np.full(len(snapshot.faces), -1) for snapshot in snapshots]
        self._material_indices: dict[Material | None, int] = {}
        mesh_objects = selection.require_mesh_objects(objects)
        color_images = set()
        for obj, snapshot in zip(mesh_objects, snapshots, strict=True):
            face_selection = np.append(arrays.read_face_selection(obj.data), False)  # index -1 is never selected
            snapshot.mesh.chosen = face_selection[modifiers.find_original_faces(obj, snapshot)]
            materials = selection.get_evaluated_materials(obj)
            selected_slots = np.unique(snapshot.material_slots[snapshot.mesh.chosen])
            color_images |= {find_color_image(materials[slot]) for slot in selected_slots}
        shared_images = {image for image in color_images if image and CREATED_PROPERTY in image}
        for obj, snapshot, old_indices in zip(mesh_objects, snapshots, self._triangle_materials, strict=True):
            materials = selection.get_evaluated_materials(obj)
            selected_slots = np.unique(snapshot.material_slots[snapshot.mesh.chosen])
            for slot in np.unique(snapshot.material_slots):
                if slot in selected_slots:
                    old_indices[snapshot.material_slots == slot] = self._add_material(materials[slot], snapshot)
                elif find_color_image(materials[slot]) in shared_images:
                    with suppress(InputError):  # it keeps its maps, which is correct, since no face of it is selected
                        old_indices[snapshot.material_slots == slot] = self._add_material(materials[slot], snapshot)
            snapshot.set_texture_mask(old_indices >= 0)
        self._material_indices.clear()
        if not self._old_materials:
            raise InputError("Select the faces to repaint first, in Edit Mode.")

    def _add_material(self, material: Material | None, snapshot: ObjectSnapshot) -> int:
        """Returns its index in `_old_materials`."""
        if material not in self._material_indices:
            self._old_materials.append(_read_old_material(material, self._image_reader))
            self._material_indices[material] = len(self._old_materials) - 1
        index = self._material_indices[material]
        if {name or None for name in self._old_materials[index].uv_maps} - snapshot.uv_names:
            raise InputError(
                f"The images of {snapshot.mesh.name} are on another UV map than Burnish paints on; use Generate PBR."
            )
        return index

    def read_old_maps(self) -> TaskCoroutine[int]:
        """Returns their largest side length, which is the minimum size for the new maps."""
        yield from self._image_reader.read_pending()
        self._old_maps = yield from run_in_threads(material.flattened.compute_maps for material in self._old_materials)
        yield from run_in_thread(partial(_deduplicate_arrays, self._old_maps))
        return min(MAX_SIZE, max(max(image.shape[:2]) for maps in self._old_maps for image in maps.values()))

    def blend_maps(self, result: Result, new_map_sets: list[Maps]) -> TaskCoroutine[list[Maps]]:
        """One set of maps for each pair of a new set and an old material. The assignments are reindexed to match."""
        yield TaskProgress("Blending", 1.0)
        pairs = yield from run_in_thread(partial(self._reindex_assignments, result))
        if not pairs:
            raise InputError("The selected faces are too small to cover a texel; select more, or choose a larger Size.")
        map_sets = []
        blend_cache: dict[object, np.ndarray] = {}  # materials that shared a map share the blended one
        for set_index, old_index in pairs:
            old_maps = self._old_maps[old_index]
            blend = result.texture_sets[set_index].blend
            assert blend is not None
            # An optional map that the new set lacks becomes neutral on the selection, and is unchanged elsewhere.
            neutral_maps = {label: NEUTRAL_MAPS[label] for label in old_maps.keys() & NEUTRAL_MAPS.keys()}
            foreground = neutral_maps | new_map_sets[set_index]
            background = NEUTRAL_MAPS | old_maps
            keys = {
                label: (set_index, label, id(background[label]))
                for label in (*REQUIRED_MAP_LABELS, *NEUTRAL_MAPS)
                if label in foreground and label not in self._old_materials[old_index].preserved_labels
            }
            calls = {
                key: partial(_blend_map, background[label], foreground[label], blend)
                for label, key in keys.items()
                if key not in blend_cache
            }
            blend_cache |= zip(calls, (yield from run_in_threads(calls.values())), strict=True)
            map_sets.append({label: blend_cache[key] for label, key in keys.items()})
        return map_sets

    def _reindex_assignments(self, result: Result) -> list[tuple[int, int]]:
        """Returns the pairs (texture set index, old material index) that the assignments index afterward."""
        pairs: dict[tuple[int, int], int] = {}
        for snapshot, assignment, old_indices in zip(
            self._snapshots, result.assignments, self._triangle_materials, strict=True
        ):
            _protect_unselected_faces(snapshot, assignment, result)
            set_indices = assignment.texture_sets.copy()
            for old_index in np.unique(old_indices[set_indices >= 0]):
                if snapshot.new_uvs is not None and self._old_materials[old_index].uv_maps:
                    raise InputError(f"The UVs of {snapshot.mesh.name} overlap or tile; use Generate PBR first.")
                for set_index in np.unique(set_indices[(set_indices >= 0) & (old_indices == old_index)]):
                    pair_index = pairs.setdefault((set_index, old_index), len(pairs))
                    assignment.texture_sets[(set_indices == set_index) & (old_indices == old_index)] = pair_index
        return list(pairs)


def _deduplicate_arrays(map_sets: list[Maps]) -> None:
    """Replaces equal arrays with one object, in place."""
    arrays_by_digest: dict[object, np.ndarray] = {}
    for maps in map_sets:
        for label, array in maps.items():
            maps[label] = arrays_by_digest.setdefault(pixels.compute_digest(array), array)


def _protect_unselected_faces(snapshot: ObjectSnapshot, assignment: Assignment, result: Result) -> None:
    """Assigns KEEP_MATERIAL to the faces that share repainted texels with selected ones, and to unchanged sets."""
    mesh = snapshot.mesh
    set_indices = assignment.texture_sets
    shares_texels = np.zeros(len(snapshot.faces), bool)
    uvs = mesh.uvs if assignment.new_uvs is None else assignment.new_uvs
    assert uvs is not None and mesh.chosen is not None
    for set_index in np.unique(set_indices[set_indices >= 0]):
        blend = result.texture_sets[set_index].blend
        assert blend is not None
        unselected = (set_indices == set_index) & ~mesh.chosen
        if blend.any():
            shares_texels[unselected] = _sample_coverage(blend, uvs[unselected])
        else:
            set_indices[set_indices == set_index] = KEEP_MATERIAL
    faces = np.unique(snapshot.faces[shares_texels])
    if face_count := len(faces):
        set_indices[np.isin(snapshot.faces, faces)] = KEEP_MATERIAL
        result.notes.append(
            f"{mesh.name} has unselected faces ({face_count}) that share UVs with selected ones. "
            "They keep the earlier material, in a slot of their own."
        )


def _sample_coverage(blend: np.ndarray, uvs: np.ndarray) -> np.ndarray:
    """[T] whether each triangle's UVs [T, 3, 2] overlap the eroded non-zero area of blend [S, S]."""
    interior = np.logical_and.reduce([np.roll(blend > 0, offset, (0, 1)) for offset in NEIGHBOR_OFFSETS])
    sample_uvs = SAMPLE_BARYCENTRICS @ np.nan_to_num(uvs) % 1  # [T, 7, 2]
    texels = np.floor(sample_uvs * len(blend)).astype(int) % len(blend)
    return interior[::-1][texels[..., 1], texels[..., 0]].any(1)


def _blend_map(background: np.ndarray, foreground: np.ndarray, blend: np.ndarray) -> np.ndarray:
    """[H, W, C] uint8, at the larger of the two sizes. blend: [S, S] uint8, the weight of `foreground`."""
    size = np.maximum(background.shape[:2], foreground.shape[:2]).tolist()
    weight = pixels.resize_bilinear(blend[..., None], *size) / np.float32(255)
    return pixels.blend_images(
        pixels.resize_bilinear(background, *size), pixels.resize_bilinear(np.atleast_3d(foreground), *size), weight
    )


def _read_old_material(material: Material, image_reader: DeferredImageReader) -> OldMaterial:
    """Raises InputError if flattening would drop a feature of a required map."""
    flattened = flatten_material(material, image_reader, apply_adjustments=False)
    dropped = sorted(name for label in REQUIRED_MAP_LABELS for name in flattened.dropped_features.get(label, ()))
    if dropped:
        raise InputError(f"{material.name} cannot be repainted in part, because of its {dropped[0]}; use Generate PBR.")
    preserved_labels = ["Normal"] * node_queries.has_user_normal(material)
    preserved_labels += ["Alpha"] * node_queries.has_user_alpha(material)
    blended_labels = {*REQUIRED_MAP_LABELS, *NEUTRAL_MAPS} - set(preserved_labels)
    uv_maps = {name for label, name in flattened.uv_maps.items() if label in blended_labels}
    return OldMaterial(flattened, preserved_labels, uv_maps)
