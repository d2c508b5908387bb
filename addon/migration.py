"""Upgrades datablocks of format 1, which Burnish 0.1.0 saved, to format 2. They may be opened or appended."""

import bpy
from bpy.types import ID, Material

from .datablocks import CREATED_PROPERTY, FORMAT_PROPERTY, mark_created
from .images import image_io, unpacking
from .materials import naming


def migrate_datablocks() -> None:
    _migrate_images()
    _migrate_materials()


def _migrate_images() -> None:
    """In format 1, unpack paths repeat, and overlays lack CREATED_PROPERTY."""
    for image in bpy.data.images:
        if _is_format_1(image) and (CREATED_PROPERTY in image or image.name.startswith(image_io.OVERLAY_NAME)):
            mark_created(image)
            if image.packed_file and (path := unpacking.get_unpack_path(image)).parent.name == unpacking.DIRECTORY:
                unpacking.assign_unpack_path(image, path.suffix)


def _migrate_materials() -> None:
    """In format 1, results are named after an object. The history has the names of the materials they replaced."""
    outdated = {material for material in bpy.data.materials if CREATED_PROPERTY in material and _is_format_1(material)}
    for obj in bpy.data.objects if outdated else ():
        base_names: dict[int, str] = {}  # by slot index
        for entry in obj.burnish_history:
            for index, material in enumerate(slot.material for slot in entry.slots):
                if material in outdated and index in base_names and _is_named_after_object(material):
                    naming.set_base_name(material, base_names[index])
                if material:
                    base_names[index] = naming.get_base_name(material)
    for material in outdated:
        mark_created(material)


def _is_format_1(datablock: ID) -> bool:
    return FORMAT_PROPERTY not in datablock and not datablock.library


def _is_named_after_object(material: Material) -> bool:
    """False once the artist has renamed it."""
    object_name = naming.RESULT_SUFFIX.sub("", material.name)
    return object_name != material.name and object_name in bpy.data.objects
