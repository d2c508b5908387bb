# mypy: disable-error-code="valid-type"
"""Each object's results, as obj.burnish_history. Selected objects that share a result are switched together."""

import uuid
from collections.abc import Sequence
from itertools import count

import bpy
from bpy.types import Material, Object

from ..datablocks import CREATED_PROPERTY, remove_unused_images
from ..materials import adjustments, node_queries
from ..meshes import selection


class HistorySlot(bpy.types.PropertyGroup):
    material: bpy.props.PointerProperty(type=Material)


class HistoryEntry(bpy.types.PropertyGroup):
    """Its `name` is the label."""

    job: bpy.props.StringProperty()  # the same on every object that a job textured
    settings: bpy.props.StringProperty()  # the job's settings, one phrase per line
    slots: bpy.props.CollectionProperty(type=HistorySlot)


def make_job_id() -> str:
    return uuid.uuid4().hex


def get_assigned_materials(obj: Object) -> list[Material | None]:
    return [slot.material for slot in obj.material_slots]


def is_current(obj: Object, entry: HistoryEntry) -> bool:
    return _get_entry_materials(entry, len(obj.material_slots)) == get_assigned_materials(obj)


def record_user_materials(obj: Object, job_id: str) -> None:
    """Call before changing slots: records the current materials if the artist assigned them."""
    _remap_entry_slots(obj)
    record_entry(obj, "Edited" if obj.burnish_history else "Original", job_id)


def record_entry(obj: Object, label: str, job_id: str, setting_phrases: Sequence[str] = ()) -> None:
    """Records the current materials, unless an entry already has them."""
    if not any(is_current(obj, entry) for entry in obj.burnish_history):
        name = _make_entry_name(obj, label, setting_phrases)
        entry = obj.burnish_history.add()
        entry.name = name
        entry.job = job_id
        entry.settings = "\n".join(setting_phrases)
        _store_materials(entry, get_assigned_materials(obj))


def _make_entry_name(obj: Object, label: str, setting_phrases: Sequence[str]) -> str:
    """A repeated label gets the settings that differ from its first use, and then a number if it is still taken."""
    if first_entry := obj.burnish_history.get(label):
        label = ", ".join(
            [label, *(phrase for phrase in setting_phrases if phrase not in first_entry.settings.split("\n"))]
        )
    candidates = (f"{label} ({number})" if number > 1 else label for number in count(1))
    return next(name for name in candidates if name not in obj.burnish_history)


def get_slider_value(obj: Object, label: str, slot_index: int, current: Material | None) -> float:
    """The value in `current`, or else in the newest result of that slot that has this slider."""
    history_materials = [
        entry.slots[slot_index].material for entry in obj.burnish_history if slot_index < len(entry.slots)
    ]
    for material in map(node_queries.get_unbaked_material, filter(None, [current, *reversed(history_materials)])):
        if CREATED_PROPERTY in material and adjustments.can_adjust(material, label):
            return adjustments.get_adjustment(material, label)
    return adjustments.NEUTRAL_VALUES[label]


def split_slot(obj: Object, source_index: int, new_index: int) -> None:
    """After faces move to an added slot, gives it the source slot's material in every entry."""
    for entry in obj.burnish_history:
        while len(entry.slots) <= new_index:
            entry.slots.add()
        entry.slots[new_index].material = entry.slots[source_index].material


def switch_result(job_id: str) -> None:
    for obj, _ in _find_entries(job_id):
        record_user_materials(obj, make_job_id())
        entry = next(candidate for candidate in obj.burnish_history if candidate.job == job_id)
        for slot, stored_slot in zip(obj.material_slots, entry.slots, strict=True):
            if slot.material != stored_slot.material:
                slot.link = "OBJECT" if selection.is_shared(obj.data) else slot.link
                slot.material = stored_slot.material


def _remap_entry_slots(obj: Object) -> None:
    """Reorders every entry to match the current slots. A new slot keeps its current material in all entries."""
    if not obj.burnish_history:
        return
    pairs = list(zip(_match_slots(obj), get_assigned_materials(obj), strict=True))
    for entry in obj.burnish_history:
        stored = _get_entry_materials(entry, 1 + max((index or 0 for index, _ in pairs), default=0))
        _store_materials(entry, [current if index is None else stored[index] for index, current in pairs])


def _match_slots(obj: Object) -> list[int | None]:
    """Each current slot's index in the entries, since the artist may have moved or added slots. None for a new one."""
    current = get_assigned_materials(obj)
    stored_count = max(len(entry.slots) for entry in obj.burnish_history)
    stored = max(  # the materials of the entry that is most similar to the current slots
        (_get_entry_materials(entry, stored_count) for entry in obj.burnish_history),
        key=lambda materials: len(set(materials) & set(current) - {None}),
    )
    displaced = [
        material if current[index : index + 1] != [material] else None for index, material in enumerate(stored)
    ]
    is_unmoved = [stored[index : index + 1] == [material] for index, material in enumerate(current)]
    moved_indices = {
        index: displaced.index(material)
        for index, material in enumerate(current)
        if material and material in displaced and not is_unmoved[index]
    }
    return [
        moved_indices.get(index, index if index < stored_count and index not in moved_indices.values() else None)
        for index in range(len(current))
    ]


def _store_materials(entry: HistoryEntry, materials: list[Material | None]) -> None:
    entry.slots.clear()
    for material in materials:
        entry.slots.add().material = material


def delete_result(job_id: str) -> None:
    """Also deletes the materials and images that Burnish created for it, if they have no other users."""
    materials = set()
    for obj, entry in (pair for pair in _find_entries(job_id) if not is_current(*pair)):
        materials |= {slot.material for slot in entry.slots if slot.material and CREATED_PROPERTY in slot.material}
        obj.burnish_history.remove(list(obj.burnish_history).index(entry))
    for material in materials:
        if material.users != material.use_fake_user:
            continue
        nodes = list(material.node_tree.nodes)
        images = {getattr(node, "image", None) for node in nodes} | {adjustments.get_light_image(material)}
        bpy.data.materials.remove(material)
        remove_unused_images([image for image in images if image and CREATED_PROPERTY in image])


def _get_entry_materials(entry: HistoryEntry, slot_count: int) -> list[Material | None]:
    return ([slot.material for slot in entry.slots] + [None] * slot_count)[:slot_count]


def _find_entries(job_id: str) -> list[tuple[Object, HistoryEntry]]:
    objects = (obj for obj in selection.get_active_and_selected() if obj.is_editable)
    return [(obj, entry) for obj in objects for entry in obj.burnish_history if entry.job == job_id]


CLASSES = (HistorySlot, HistoryEntry)
