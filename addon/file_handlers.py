"""Keeps Burnish's datablocks valid when a .blend is opened, saved or appended to."""

import bpy
from bpy.app import handlers

from . import migration
from .datablocks import CREATED_PROPERTY
from .images import image_io, references, unpacking

POLL_INTERVAL = 0.5  # seconds


@handlers.persistent
def prepare_opened_file(*_: object) -> None:
    _prepare_datablocks()
    unpacking.resolve_file_conflicts()
    for scene in bpy.data.scenes:
        for reference in () if scene.library else scene.burnish.references:
            references.show_available_image(reference)


@handlers.persistent
def prepare_added_images(_: bpy.types.Scene, depsgraph: bpy.types.Depsgraph) -> None:
    """Blender has no handler for a duplicated datablock, and before 4.3 none for an appended one."""
    if depsgraph.id_type_updated("IMAGE"):
        _prepare_datablocks()


def poll_unpack_paths() -> float:
    """A timer, since packing an image notifies no handler."""
    unpacking.repair_unpack_paths()
    return POLL_INTERVAL


@handlers.persistent
def prepare_saving(*_: object) -> None:
    """Packs the unpacked images that the saved file would not find, and repairs the unpack paths.

    A file that has never been saved unpacks to the working directory, and a failed unpack writes nothing.
    """
    for image in bpy.data.images:
        if CREATED_PROPERTY not in image or image.library or image_io.get_file_path(image) is None:
            continue
        if references.is_missing(image):
            if image.has_data:
                encoded_image = image_io.encode_pixels(image, compress=True)
                image.pack(data=encoded_image, data_len=len(encoded_image))
        elif not bpy.data.filepath and image.filepath_raw.startswith("//"):
            image.pack()
    unpacking.repair_unpack_paths()


@handlers.persistent
def check_saved_file(*_: object) -> None:
    """The file may be in another directory now."""
    unpacking.resolve_file_conflicts()


def _prepare_datablocks() -> None:
    migration.migrate_datablocks()
    unpacking.repair_unpack_paths()


HANDLERS = (
    (handlers.load_post, prepare_opened_file),
    (handlers.depsgraph_update_post, prepare_added_images),
    (handlers.save_pre, prepare_saving),
    (handlers.save_post, check_saved_file),
)
