"""Keeps Unpack Resources from losing the images that Burnish created.

Blender unpacks to `packed_files[0].filepath`. Depending on the method, it replaces an existing file there or loads it
in place of the packed one. So each image's file name ends in a random token, which is renewed on any conflict.
"""

import re
import secrets
from pathlib import Path, PureWindowsPath

import bpy
from bpy.types import Image

from burnish import filenames

from ..datablocks import CREATED_PROPERTY

DIRECTORY = "textures"
TOKEN_BYTES = 4
MANAGED_STEM = re.compile(rf"^$|_[0-9a-f]{{{2 * TOKEN_BYTES}}}$")


def assign_unpack_path(image: Image, suffix: str = ".png") -> None:
    """Sets the path of a packed image to one that no other image or file has."""
    path = f"//{DIRECTORY}/{filenames.sanitize_filename(image.name)}_{secrets.token_hex(TOKEN_BYTES)}{suffix}"
    image.filepath_raw = image.packed_files[0].filepath = path


def get_unpack_path(image: Image) -> PureWindowsPath:
    """Relative to the .blend, with either separator."""
    return PureWindowsPath(image.packed_files[0].filepath.removeprefix("//"))


def repair_unpack_paths() -> None:
    """A duplicated or appended image has the path of its source, and packing a painted image clears its path."""
    used_names = {""}
    for image in _get_managed_images():
        if (path := get_unpack_path(image)).name in used_names:
            assign_unpack_path(image, path.suffix or ".png")
        used_names.add(path.name)


def resolve_file_conflicts() -> None:
    """A copy of the .blend, or an earlier unpack, may have written a file whose content has diverged since."""
    for image in _get_managed_images():
        path = get_unpack_path(image)
        try:
            if Path(bpy.path.abspath(f"//{DIRECTORY}"), path.name).read_bytes() == image.packed_file.data:
                continue
        except OSError:
            continue
        assign_unpack_path(image, path.suffix)


def _get_managed_images() -> list[Image]:
    """The packed images whose path Burnish assigned or is empty. A path that the artist chose has no token."""
    packed = (
        image for image in bpy.data.images if CREATED_PROPERTY in image and image.packed_file and not image.library
    )
    return [image for image in packed if MANAGED_STEM.search(get_unpack_path(image).stem)]
