"""The custom properties and names of the materials and images that Burnish creates."""

from itertools import count

import bpy

CREATED_PROPERTY = "burnish_made"
FORMAT_PROPERTY = "burnish_format"  # datablocks of format 1 lack it
CURRENT_FORMAT = 2


def mark_created(datablock: bpy.types.ID) -> None:
    datablock[CREATED_PROPERTY] = True
    datablock[FORMAT_PROPERTY] = CURRENT_FORMAT


def make_unique_name(collection: bpy.types.bpy_prop_collection, prefix: str, suffix: str) -> str:
    """`prefix suffix`, then `prefix suffix 2` and so on. A prefix that exceeds Blender's name length is truncated."""
    max_bytes = bpy.types.ID.bl_rna.properties["name"].length_max - 1 - len(f" {suffix} 999".encode())
    name = f"{prefix.encode()[:max_bytes].decode(errors='ignore')} {suffix}".rstrip()
    candidates = (f"{name} {number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if candidate not in collection)


def remove_unused_images(images: list[bpy.types.Image | None]) -> None:
    bpy.data.batch_remove({image for image in images if image and not image.users})
