"""NaN and infinity, which glTF allows neither in vertex attributes nor in its JSON."""

import numpy as np

from burnish.io.gltf.document import FLOAT, Document
from burnish.io.gltf.notes import NoteGroups

DEFAULT_VALUES = {"NORMAL": [0, 0, 1], "TANGENT": [1, 0, 0, 1], "COLOR": [1, 1, 1, 1]}  # zero for other attributes


def repair_attributes(document: Document, notes: NoteGroups) -> None:
    """Give a default value to each vertex of an attribute that has a non-finite component."""
    repaired: dict[int, int] = {}  # by original accessor
    for mesh in document.json["meshes"]:
        for primitive in mesh["primitives"]:
            for table in [primitive["attributes"], *primitive.get("targets", [])]:
                for name, index in table.items():
                    if index not in repaired:
                        is_morph_target = table is not primitive["attributes"]
                        default = None if is_morph_target else DEFAULT_VALUES.get(name.partition("_")[0])
                        repaired[index] = _repair_accessor(document, index, default)
                    if repaired[index] != index:
                        table[name] = repaired[index]
                        notes.add_name("NaN or infinite vertex values were replaced with defaults", name)


def _repair_accessor(document: Document, index: int, default: list[int] | None) -> int:
    if document.json["accessors"][index]["componentType"] != FLOAT:
        return index
    values = document.read_accessor(index)  # [V, width]
    if (is_finite := np.isfinite(values).all(1, keepdims=True)).all():
        return index
    replacement = np.array(default[: values.shape[1]] if default else 0, np.float32)
    return document.add_attribute_like(index, np.where(is_finite, values, replacement))
