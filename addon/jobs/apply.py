"""Applies a JobResult to the objects. Array shapes use the letters of meshes/arrays.py."""

from dataclasses import dataclass

import bpy
import numpy as np
from bpy.types import Image, Material, Object
from mathutils import Color

from burnish.errors import InputError
from burnish.job import GENERATED_NORMAL_MAP_PREFIX

from ..datablocks import CREATED_PROPERTY, make_unique_name, mark_created
from ..images import image_io, references
from ..images.pending_texture import PendingTexture
from ..materials import adjustments, naming, node_builder, node_queries
from ..meshes import arrays, modifiers, selection, uv_transfer
from ..meshes.selection import UV_NAME, ObjectSnapshot
from . import history
from .result import KEEP_MATERIAL, JobResult

NAME_SUFFIXES = {"pbr": "PBR", "repaint": "PBR", "occlusion": "Baked", "lit": "Lit"}


@dataclass
class SlotChange:
    """One slot that gets a new material."""

    slot_index: int
    old_material: Material | None
    texture_set: int  # or KEEP_MATERIAL
    moved_faces: np.ndarray | None = None  # [N] original face indices; only for a new slot
    source_slot_index: int | None = None  # the previous slot of moved_faces


class MaterialFactory:
    """Creates each material and image of a JobResult once."""

    def __init__(self, result: JobResult, changes: list[tuple[Object, SlotChange]]) -> None:
        self.notes: list[str] = []
        self._result = result
        self._materials: dict[object, Material] = {}
        self._images: dict[PendingTexture, Image] = {}
        self._object_names: dict[int, str] = {}  # of the first object that uses each texture set
        self._user_names: dict[PendingTexture, list[str]] = {}  # the base names of the materials that use each texture
        for obj, change in changes:
            if change.texture_set != KEEP_MATERIAL:
                self._object_names.setdefault(change.texture_set, obj.name)
                for texture in result.textures[change.texture_set].values():
                    self._user_names.setdefault(texture, []).append(self._get_base_name(change))

    def get_material(self, obj: Object, change: SlotChange, uv_map: str | None) -> Material | None:
        if change.texture_set == KEEP_MATERIAL:
            return change.old_material
        if (key := (change.texture_set, change.old_material, uv_map)) not in self._materials:
            material = self._materials[key] = self._create_material(change, uv_map)
            self._restore_sliders(material, obj, change)
        return self._materials[key]

    def _get_base_name(self, change: SlotChange) -> str:
        if change.old_material:
            return naming.get_base_name(change.old_material)
        return self._object_names[change.texture_set]

    def _create_material(self, change: SlotChange, uv_map: str | None) -> Material:
        result = self._result
        old_material = change.old_material
        base_name = self._get_base_name(change)
        name = make_unique_name(bpy.data.materials, base_name, NAME_SUFFIXES[result.kind])
        if old_material and old_material.is_editable:
            old_material.use_fake_user = True
        if result.kind == "lit":
            material = node_builder.build_unlit_material(
                name, self._get_image(change, "Lit"), result.strength, old_material, uv_map
            )
        elif result.kind == "occlusion":
            has_pbr_maps = bool(result.average_colors)
            pbr_material = self._create_pbr_material(".Burnish", change, uv_map) if has_pbr_maps else old_material
            occlusion_image = self._get_image(change, "Occlusion")
            material = node_builder.build_occlusion_material(name, occlusion_image, pbr_material, uv_map)
            if pbr_material != old_material:
                bpy.data.materials.remove(pbr_material)
        else:
            material = self._create_pbr_material(name, change, uv_map)
        mark_created(material)
        naming.set_base_name(material, base_name)
        return material

    def _create_pbr_material(self, name: str, change: SlotChange, uv_map: str | None) -> Material:
        result = self._result
        old_material = change.old_material
        keeps_user_normal = node_queries.has_user_normal(old_material) or node_queries.is_displaced(old_material)
        unused_labels = {"Occlusion", "Normal"} if keeps_user_normal else {"Occlusion"}
        maps = {
            label: self._get_image(change, label)
            for label in result.textures[change.texture_set]
            if label not in unused_labels
        }
        if result.kind == "repaint":
            return node_builder.build_repainted_material(name, maps, old_material, uv_map)
        replaced_shaders = node_builder.find_replaced_shaders(old_material) if old_material else ()
        if old_material and (shaders := sorted({node.bl_label for node in replaced_shaders})):
            self.notes.append(
                f"{name} is without the {', '.join(shaders)} of {old_material.name}, which stays under Results."
            )
        return node_builder.build_principled_material(
            name, maps, Color(result.average_colors[change.texture_set]), old_material, uv_map
        )

    def _get_image(self, change: SlotChange, label: str) -> Image:
        if (texture := self._result.textures[change.texture_set][label]) not in self._images:
            name = naming.join_names(self._user_names[texture], self._object_names[change.texture_set])
            prefix, suffix = (f"{GENERATED_NORMAL_MAP_PREFIX} {name}", "") if label == "Normal" else (name, label)
            self._images[texture] = texture.take_image(make_unique_name(bpy.data.images, prefix, suffix))
        return self._images[texture]

    def _restore_sliders(self, material: Material, obj: Object, change: SlotChange) -> None:
        """An occlusion bake that copies the material has its sliders already."""
        old_material = change.old_material
        kind = self._result.kind
        for label in adjustments.NEUTRAL_VALUES if self._result.average_colors else ():
            if not adjustments.can_adjust(material, label):
                continue
            # An offset from the history would also change the faces that a repaint leaves as they are.
            if (
                kind != "repaint"
                or label == "Base Color"
                or (old_material and CREATED_PROPERTY in old_material and adjustments.can_adjust(old_material, label))
            ):
                value = history.get_slider_value(obj, label, change.slot_index, old_material)
                adjustments.set_adjustment(material, label, value)


def apply_result(result: JobResult) -> list[str]:
    """Returns the notes to display. Raises only before it has modified the scene."""
    plans = []
    stale_messages = []
    for snapshot, assignment in zip(result.snapshots, result.assignments, strict=True):
        obj = snapshot.find_object()
        if obj is None:
            stale_messages.append(snapshot.stale_message)
            continue
        if snapshot.new_uvs is not None:
            uv_transfer.check_uv_map_limit(obj)
        materials = selection.get_evaluated_materials(obj)
        plans.append((obj, snapshot, materials, _plan_slot_changes(obj, snapshot, assignment.texture_sets)))
    if not plans:
        raise InputError(stale_messages[0])

    factory = MaterialFactory(result, [(obj, change) for obj, _, _, changes in plans for change in changes])
    previous_job_id = history.make_job_id()
    job_id = history.make_job_id()
    for obj, snapshot, materials, changes in plans:
        if not changes:
            continue
        history.record_user_materials(obj, previous_job_id)
        uv_map = _prepare_mesh(obj, snapshot, materials, changes)
        # An object-linked slot does not affect the mesh's other users, and overrides a material from Geometry Nodes.
        link_to_object = selection.is_shared(obj.data) or any(modifier.type == "NODES" for modifier in obj.modifiers)
        for change in changes:
            if change.source_slot_index is not None:
                history.split_slot(obj, change.source_slot_index, change.slot_index)
            if link_to_object:
                obj.material_slots[change.slot_index].link = "OBJECT"
            obj.material_slots[change.slot_index].material = factory.get_material(obj, change, uv_map)
        history.record_entry(obj, result.label, job_id, result.setting_phrases)
    result.discard_unused_textures()  # before the undo step is pushed
    _update_references(result)
    return [*result.notes, *factory.notes, *stale_messages]


def _plan_slot_changes(obj: Object, snapshot: ObjectSnapshot, texture_sets: np.ndarray) -> list[SlotChange]:
    """A slot gets its first triangle's texture set. Faces with another set, such as a UDIM tile, get a new slot."""
    materials = selection.get_evaluated_materials(obj)
    triangle_slots = snapshot.material_slots
    is_textured = texture_sets >= 0
    materials += [None] * (triangle_slots.max() + 1 - len(materials))
    used_slots, first_triangles = np.unique(triangle_slots[is_textured], return_index=True)
    slot_sets = np.full(len(materials), -1)
    slot_sets[used_slots] = texture_sets[is_textured][first_triangles]
    changes = [SlotChange(int(slot), materials[slot], int(slot_sets[slot])) for slot in used_slots]

    is_kept = (texture_sets == KEEP_MATERIAL) & (slot_sets[triangle_slots] >= 0)
    needs_new_slot = is_kept | (is_textured & (texture_sets != slot_sets[triangle_slots]))  # [T]
    if needs_new_slot.any():
        original_faces = modifiers.find_original_faces(obj, snapshot)
        faces, representatives = np.unique(original_faces, return_index=True)  # copies of a face follow the first
        representatives = representatives[(faces >= 0) & needs_new_slot[representatives]]
        pairs = np.column_stack([triangle_slots[representatives], texture_sets[representatives]])
        for slot_index, pair in enumerate(np.unique(pairs, axis=0), len(materials)):
            moved_faces = original_faces[representatives[(pairs == pair).all(1)]]
            changes.append(SlotChange(slot_index, materials[pair[0]], int(pair[1]), moved_faces, int(pair[0])))
    return changes


def _prepare_mesh(
    obj: Object, snapshot: ObjectSnapshot, materials: list[Material | None], changes: list[SlotChange]
) -> str | None:
    """Adds the slots and UVs that the result needs. Returns the UV map to name in the material, if any."""
    slot_count = max(change.slot_index for change in changes) + 1
    if snapshot.new_uvs is None and slot_count <= len(obj.data.materials):
        return snapshot.uv_map
    if selection.is_shared(obj.data):
        obj.data = obj.data.copy()
    mesh = obj.data

    for slot in range(len(mesh.materials), slot_count):
        # A material that a modifier adds keeps its slot index.
        mesh.materials.append(materials[slot] if slot < len(materials) else None)
    face_slots = arrays.read_face_slots(mesh)
    for change in changes:
        if change.moved_faces is not None:
            face_slots[change.moved_faces] = change.slot_index
    mesh.polygons.foreach_set("material_index", face_slots)

    uv_map = snapshot.uv_map
    if snapshot.new_uvs is not None:
        layer = mesh.uv_layers.new(name=UV_NAME, do_init=False)
        layer.uv.foreach_set("vector", snapshot.new_uvs.ravel())
        layer.active = True  # for editing and Solid shading; the old map stays the one that renders by default
        uv_map = layer.name
    mesh.update()
    return uv_map


def _update_references(result: JobResult) -> None:
    for scene in (candidate for candidate in bpy.data.scenes if candidate.session_uid == result.scene_uid):
        for reference in scene.burnish.references:
            reference.clear_detection()
            uid = reference.image and reference.image.session_uid
            if report := result.reports.get(uid):
                references.store_packed_copy(reference, result.reference_files[uid])
                reference.detected = report.summary
                if report.overlay is not None:
                    reference.overlay = image_io.create_overlay(report.overlay)
