"""A glTF file in memory: its JSON, the bytes of each buffer view, and accessor reading and writing."""

import json
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from burnish.compute.memory import check_free_memory
from burnish.io.gltf.notes import NoteGroups

Json = dict[str, Any]

COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
UNSIGNED_SHORT = 5123
UNSIGNED_INT = 5125
FLOAT = 5126
CONTAINER_TYPES = (dict, list)
USER_PROPERTIES = ("name", "extras", "extensions")
VERTEX_BUFFER = 34962
INDEX_BUFFER = 34963
GLB_JSON_OFFSET = 20  # bytes: the file's header and the JSON chunk's
GLB_HEADERS_SIZE = 28  # bytes: those and the binary chunk's


@dataclass
class Document:
    json: Json  # its bufferViews name no buffer, and its images no file: the bytes are all in `views`
    views: list[bytes] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # writing appends to it; `read_asset` makes it the Source's list
    compressions: list[str] = field(default_factory=list)  # the extensions that were decoded while loading

    def add_item(self, kind: str, item: Json) -> int:
        """Append to one of the top-level lists, and return the new index."""
        self.json.setdefault(kind, []).append(item)
        return len(self.json[kind]) - 1

    def get_name(self, kind: str, index: int) -> str:
        """The name of an item in a top-level list, for messages."""
        return str(self.json[kind][index].get("name") or f"{kind.removesuffix('s')} {index}")

    def read_accessor(self, index: int) -> np.ndarray:
        """An accessor as [count, width], in its stored dtype."""
        accessor = self.json["accessors"][index]
        dtype = COMPONENT_DTYPES[accessor["componentType"]]
        width = COMPONENT_COUNTS[accessor["type"]]
        if "bufferView" in accessor:
            values = self._read_array(accessor, dtype, accessor["count"], width)
        else:  # the file's size does not bound this count
            check_free_memory("The mesh", 8 * width * accessor["count"])
            values = np.zeros((accessor["count"], width), dtype)
        if sparse := accessor.get("sparse"):
            index_dtype = COMPONENT_DTYPES[sparse["indices"]["componentType"]]
            rows = self._read_array(sparse["indices"], index_dtype, sparse["count"], 1)
            values = values.copy()
            values[rows[:, 0]] = self._read_array(sparse["values"], dtype, sparse["count"], width)
        return values

    def read_floats(self, index: int) -> np.ndarray:
        """An accessor as [count, width] float64, with normalized integers scaled."""
        values = self.read_accessor(index)
        if self.json["accessors"][index].get("normalized"):
            return np.maximum(values / np.iinfo(values.dtype).max, -1)
        return values.astype(np.float64)

    def add_attribute(self, values: np.ndarray, normalized: bool = False) -> int:
        """Store [V, width] vertex data, and return its accessor."""
        rows = np.ascontiguousarray(values).view(np.uint8)
        if padding := -rows.shape[1] % 4:  # each vertex is aligned to four bytes
            rows = np.pad(rows, [(0, 0), (0, padding)])
        accessor = {
            "bufferView": self.add_view(rows.tobytes(), target=VERTEX_BUFFER, byteStride=rows.shape[1]),
            "componentType": next(code for code, dtype in COMPONENT_DTYPES.items() if dtype == values.dtype),
            "type": next(name for name, width in COMPONENT_COUNTS.items() if width == values.shape[1]),
            "count": len(values),
        }
        if np.isfinite(bounds := np.array([values.min(0), values.max(0)])).all():
            accessor["min"], accessor["max"] = bounds.tolist()
        return self.add_item("accessors", accessor | ({"normalized": True} if normalized else {}))

    def add_attribute_like(self, index: int, values: np.ndarray) -> int:
        """Store [V, width] vertex data with the type, name and extras of the accessor `index`."""
        original = self.json["accessors"][index]
        new_index = self.add_attribute(values, original.get("normalized", False))
        self.json["accessors"][new_index] |= {
            key: original[key] for key in ("type", *USER_PROPERTIES) if key in original
        }
        return new_index

    def add_indices(self, triangles: np.ndarray) -> int:
        """Store [T, 3] vertex indices, and return their accessor."""
        component_type = UNSIGNED_SHORT if triangles.max() < 65535 else UNSIGNED_INT
        view_index = self.add_view(triangles.astype(COMPONENT_DTYPES[component_type]).tobytes(), target=INDEX_BUFFER)
        accessor = {
            "bufferView": view_index,
            "componentType": component_type,
            "type": "SCALAR",
            "count": triangles.size,
        }
        return self.add_item("accessors", accessor)

    def add_texture(self, png: bytes, name: str) -> int:
        """Store a repeating, mip-mapped texture, and return its index."""
        image = self.add_item("images", {"name": name, "mimeType": "image/png", "bufferView": self.add_view(png)})
        return self.add_item("textures", {"source": image})

    def add_view(self, data: bytes, **properties: int) -> int:
        self.views.append(data)
        return self.add_item("bufferViews", properties)

    def to_glb(self) -> bytes:
        blocks = [data + bytes(-len(data) % 4) for data in self.views]
        offsets = np.cumsum([0, *map(len, blocks)]).tolist()
        views = [
            view | {"buffer": 0, "byteOffset": offset, "byteLength": len(data)}
            for view, data, offset in zip(self.json["bufferViews"], self.views, offsets, strict=False)
        ]
        buffer = {
            key: value for old_buffer in reversed(self.json.get("buffers", [])) for key, value in old_buffer.items()
        }
        buffer = {key: buffer[key] for key in USER_PROPERTIES if key in buffer} | {"byteLength": offsets[-1]}
        content = self.json | {"bufferViews": views, "buffers": [buffer]}
        text = self._encode_json({key: value for key, value in content.items() if value != [] or key == "extras"})
        text += b" " * (-len(text) % 4)
        header = struct.pack("<4sIII4s", b"glTF", 2, GLB_HEADERS_SIZE + len(text) + offsets[-1], len(text), b"JSON")
        return b"".join([header, text, struct.pack("<I4s", offsets[-1], b"BIN\0"), *blocks])

    def _encode_json(self, content: Json) -> bytes:
        try:
            return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()
        except ValueError:
            notes = NoteGroups()
            text = json.dumps(_remove_non_finite(content, "", notes), separators=(",", ":"), allow_nan=False)
            self.notes.extend(note for note in notes.format_notes() if note not in self.notes)
            return text.encode()

    def _read_array(self, descriptor: Json, dtype: str, count: int, width: int) -> np.ndarray:
        view_index = descriptor["bufferView"]
        item_size = np.dtype(dtype).itemsize
        stride = self.json["bufferViews"][view_index].get("byteStride") or item_size * width
        offset = descriptor.get("byteOffset", 0)
        # numpy's bounds check overflows on large integers, and then reads outside the buffer.
        end = offset + (count - 1) * stride + item_size * width
        if min(count, offset, stride) < 0 or end > len(self.views[view_index]):
            raise EOFError
        return np.ndarray((count, width), dtype, self.views[view_index], offset, (stride, item_size))


def iterate_objects(value: object) -> Iterator[Json]:
    """Every JSON object at or below `value` in document order, except those in `extras`."""
    stack = [value]
    while stack:
        if isinstance(value := stack.pop(), dict):
            yield value
            stack += [
                child
                for key, child in reversed(value.items())
                if isinstance(child, CONTAINER_TYPES) and key != "extras"
            ]
        elif isinstance(value, list):
            stack += reversed(value)


def find_texture_references(materials: object) -> list[tuple[Json, str]]:
    """Every property of `materials` that holds a textureInfo object, as (owner, key)."""
    return [
        (owner, key)
        for owner in iterate_objects(materials)
        for key, texture_info in owner.items()
        if key.endswith("Texture") and isinstance(texture_info, dict) and "index" in texture_info
    ]


def _remove_non_finite(value: object, path: str, notes: NoteGroups) -> object:
    """A copy without the properties that hold NaN or infinity, so that their defaults apply."""

    def is_non_finite(item: object) -> bool:
        if isinstance(item, list):
            return any(map(is_non_finite, item))
        return isinstance(item, float) and not math.isfinite(item)

    if isinstance(value, list):
        return [_remove_non_finite(item, f"{path}/{index}", notes) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    finite = {}
    for key, item in value.items():
        if is_non_finite(item):
            notes.add_name("Properties that held NaN or infinity were removed", f"{path}/{key}")
        else:
            finite[key] = _remove_non_finite(item, f"{path}/{key}", notes)
    return finite
