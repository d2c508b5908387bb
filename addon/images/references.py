"""The packed copy of a reference, which substitutes for the artist's image while that is missing.

The artist's image is never packed: it would stop following its file, and Unpack Resources could overwrite that file.
Throughout, `reference` is an item of `scene.burnish.references`.
"""

import os

import bpy
from bpy.types import Image, PropertyGroup

from .. import datablocks
from . import image_io


def get_original_image(reference: PropertyGroup) -> Image:
    return reference.original or reference.image


def get_available_image(reference: PropertyGroup) -> Image:
    """The original, unless its pixels are lost and there is a packed copy."""
    original = get_original_image(reference)
    has_lost_pixels = original.source == "GENERATED" and not original.is_dirty
    return reference.packed_copy if reference.packed_copy and (has_lost_pixels or is_missing(original)) else original


def is_missing(image: Image) -> bool:
    return (path := image_io.get_file_path(image)) is not None and not os.path.isfile(path)


def show_available_image(reference: PropertyGroup) -> None:
    if reference.image and (image := get_available_image(reference)) != reference.image:
        reference.image = image


def store_packed_copy(reference: PropertyGroup, encoded: bytes) -> None:
    """encoded: the image file that a result was generated from."""
    show_available_image(reference)
    image = reference.image
    old_copy = reference.packed_copy
    if image == old_copy or (old_copy and old_copy.packed_file and old_copy.packed_file.data == encoded):
        return
    discard_packed_copy(reference)
    if image_io.get_file_path(image) is None and not image.is_dirty:  # the .blend already stores it
        return
    if old_copy and not image.is_dirty:
        image.reload()  # its file has been edited
    name = datablocks.make_unique_name(bpy.data.images, image.name, "(packed)")
    copy = image_io.create_packed_image(
        name, encoded, is_data=False, default_suffix=os.path.splitext(image.filepath)[1]
    )
    if color_space := image.colorspace_settings.name:  # empty once Blender has failed to decode the file
        copy.colorspace_settings.name = color_space
    reference.original = image
    reference.packed_copy = copy


def discard_packed_copy(reference: PropertyGroup) -> None:
    copy = reference.packed_copy
    reference.original = None
    reference.packed_copy = None
    datablocks.remove_unused_images([copy])
