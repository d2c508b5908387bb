"""The names of results. `Wood PBR`, `Wood PBR 2` and `Wood Baked` all have the base name `Wood`, which Export uses."""

import re
from collections.abc import Iterable

from bpy.types import Material

from burnish.filenames import MAX_NAME_LENGTH

from ..datablocks import CREATED_PROPERTY

# Custom properties. The stored base name applies until the artist renames the material.
BASE_NAME_PROPERTY = "burnish_base_name"
ASSIGNED_NAME_PROPERTY = "burnish_assigned_name"
RESULT_SUFFIX = re.compile(r" (PBR|Baked|Lit)( \d+)?(\.\d+)?$")
DUPLICATE_SUFFIX = re.compile(r"\.\d+$")


def get_base_name(material: Material) -> str:
    if CREATED_PROPERTY not in material:
        return material.name
    if DUPLICATE_SUFFIX.sub("", material.name) == material.get(ASSIGNED_NAME_PROPERTY):
        return material[BASE_NAME_PROPERTY]
    return RESULT_SUFFIX.sub("", material.name)


def set_base_name(material: Material, base_name: str) -> None:
    material[BASE_NAME_PROPERTY] = base_name
    material[ASSIGNED_NAME_PROPERTY] = DUPLICATE_SUFFIX.sub("", material.name)


def join_names(base_names: Iterable[str], object_name: str) -> str:
    """The name of maps that several materials share: all their names, or `object_name` if those are too long."""
    unique = list(dict.fromkeys(base_names))
    joined = " ".join(unique)
    return joined if len(unique) == 1 or len(joined) <= MAX_NAME_LENGTH else object_name
