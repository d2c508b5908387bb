"""File names from the names of objects and materials. Blender imports this module too."""

import re
import unicodedata
from collections.abc import Iterable

MAX_NAME_LENGTH = 48  # characters, so that four bytes each still fit any file system
# On Windows, with any extension.
RESERVED_DEVICE_NAMES = re.compile(r"con|prn|aux|nul|(com|lpt)[0-9¹²³]", re.IGNORECASE)


def sanitize_filename(name: str) -> str:
    """Letters of any script with their marks, digits, `_` and `-`: the stem of a file name on every system."""
    characters = (
        character if character.isalnum() or character in "_-" or unicodedata.category(character)[0] == "M" else " "
        for character in unicodedata.normalize("NFC", name)
    )
    stem = "_".join("".join(characters).split()).strip("_-")[:MAX_NAME_LENGTH] or "material"
    return f"{stem}_" if RESERVED_DEVICE_NAMES.fullmatch(stem) else stem


def make_unique_filename(name: str, existing_stems: Iterable[str]) -> str:
    """`name` sanitized, and numbered if it would collide with one of `existing_stems` on any file system."""
    keys = {get_comparison_key(existing_stem) for existing_stem in existing_stems}
    suffix_number = 1
    stem = base_stem = sanitize_filename(name)
    while get_comparison_key(stem) in keys:
        suffix_number += 1
        stem = f"{base_stem}_{suffix_number}"
    return stem


def get_comparison_key(stem: str) -> str:
    """Windows compares names in upper case; macOS folds their case and decomposes their accents."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", stem).upper().casefold())
