"""Stops the viewport from drawing the previewed meshes, which would show through alpha masks and at silhouettes.

Only the dependency graph's evaluated copies are changed. Files, undo steps and final renders never contain those, and
an object can still be picked, is outlined when selected, and casts its shadow.
"""

from collections.abc import Iterable

import bpy
from bpy.types import Depsgraph, Material, Object

from ..materials import node_queries


class VisibilityOverrides:
    """Objects and materials are identified by session_uid."""

    def __init__(self) -> None:
        self._overridden_uids: set[int] = set()
        self._instanced_uids: set[int] = set()

    def scan_instances(self, depsgraph: Depsgraph, previewed_uids: set[int]) -> None:
        """Record the objects and materials that other objects' instances use, since those must stay visible."""
        self._instanced_uids = set()
        data_pointers = set()
        for instance in depsgraph.object_instances:
            if instance.is_instance and instance.parent.original.session_uid not in previewed_uids:
                obj = instance.object
                self._instanced_uids.add(obj.original.session_uid)
                if obj.data and obj.data.as_pointer() not in data_pointers:
                    data_pointers.add(obj.data.as_pointer())
                    self._instanced_uids |= _get_materials([obj]).keys()

    def apply_overrides(self, depsgraph: Depsgraph, objects: list[Object]) -> None:
        """Override only `objects`. Call it after each evaluation of `depsgraph`, which may reset the copies."""
        # For an ID that is not in the graph, evaluated_get returns the original, which must never be changed.
        copies = {obj.session_uid: obj.evaluated_get(depsgraph) for obj in objects}
        copies = {uid: obj for uid, obj in copies.items() if obj.is_evaluated and uid not in self._instanced_uids}
        materials = _get_materials(copies.values())
        if materials:
            other_objects = (obj for obj in depsgraph.objects if obj.original.session_uid not in copies)
            shared_uids = self._instanced_uids | _get_materials(other_objects).keys()
            materials = {
                uid: material
                for uid, material in materials.items()
                if uid not in shared_uids and not _exports_viewport_alpha(material)
            }
        uids = copies.keys() | materials.keys()
        _tag_originals(self._overridden_uids - uids)
        self._overridden_uids = uids
        # An assignment is reported as another update, so a value that is already set is not assigned again.
        for obj in copies.values():
            if obj.visible_camera or obj.show_in_front:
                obj.visible_camera = obj.show_in_front = False
        for material in (material.evaluated_get(depsgraph) for material in materials.values()):
            if material.is_evaluated and material.diffuse_color[3]:  # Solid shading ignores visible_camera
                material.diffuse_color[3] = 0

    def reset_overrides(self) -> None:
        """Remove the overrides at the next evaluation, which also makes the viewport render again."""
        _tag_originals(self._overridden_uids)
        self._overridden_uids = set()


def _tag_originals(uids: set[int]) -> None:
    """The next evaluation replaces the copies of these objects and materials."""
    for data_block in (*bpy.data.objects, *bpy.data.materials) if uids else ():
        if data_block.session_uid in uids:
            data_block.update_tag(refresh={"OBJECT"} if isinstance(data_block, Object) else set())


def _exports_viewport_alpha(material: Material) -> bool:
    """Blender's OBJ exporter writes the evaluated copy's alpha, unless a Principled BSDF is linked to the output."""
    output = node_queries.get_output_node(material)
    return not (output and any(link.from_node.type == "BSDF_PRINCIPLED" for link in output.inputs[0].links))


def _get_materials(objects: Iterable[Object]) -> dict[int, Material]:
    """The original materials of the evaluated `objects`, by session_uid."""
    materials = (slot.material.original for obj in objects for slot in obj.material_slots if slot.material)
    return {material.session_uid: material for material in materials}
