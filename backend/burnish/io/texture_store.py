"""Stores the texture files of an OBJ or PLY in a Document."""

import contextlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Self

import cv2
import numpy as np

from burnish.io.gltf.document import Document, Json
from burnish.io.images import PILLOW_ERRORS, encode_png, open_8_bit_image
from burnish.io.images.gltf_textures import convert_texture
from burnish.io.source import Source, read_file

CLAMP_TO_EDGE = 33071
CHANNEL_INDICES = {"r": 0, "g": 1, "b": 2, "m": 3}  # by the argument of -imfchan
MAX_RESAMPLED_SIZE = 4096


@dataclass(frozen=True)
class TextureMap:
    """An image, read at `uv * scale + offset` with v up."""

    name: str  # as the file spells it
    path: Path | None  # None if it is missing
    scale: tuple[float, ...] = (1, 1)
    offset: tuple[float, ...] = (0, 0)
    is_clamped: bool = False
    channel: str = ""  # of a scalar map: a key of CHANNEL_INDICES, or anything else for luminance
    strength: float = 1  # of a normal map
    is_color: bool = False
    is_inverted: bool = False  # of a scalar map

    @property
    def mapping(self) -> Hashable:
        return self.scale, self.offset, self.is_clamped


class TextureStore:
    """Converts and stores each image once, however many materials use it."""

    def __init__(self, document: Document, source: Source) -> None:
        self.document = document
        self.source = source
        self._files: dict[Hashable, bytes | None] = {}
        self._image_indices: dict[Hashable, int] = {}
        self._texture_indices: dict[Hashable, int] = {}
        self._classifications: dict[Hashable, bool] = {}

    def read_texture(self, texture_map: TextureMap) -> bytes | None:
        """A PNG or JPEG. None, with a note, if the file is missing or unreadable."""
        if (key := (texture_map.path, texture_map.is_color)) not in self._files:
            self._files[key] = None
            with contextlib.suppress(*PILLOW_ERRORS):
                if texture_map.path:
                    file = read_file(texture_map.path)
                    self._files[key] = convert_texture(file, texture_map.name, texture_map.is_color)
        if self._files[key] is None:
            self.source.report_missing(texture_map.name)
        return self._files[key]

    def read_pixels(self, texture_map: TextureMap) -> np.ndarray:
        """[H, W, 4] uint8, of a map that `read_texture` accepts."""
        return np.asarray(open_8_bit_image(self.read_texture(texture_map) or b"", texture_map.name).convert("RGBA"))

    def read_scalars(self, texture_map: TextureMap) -> np.ndarray:
        """[H, W] uint8, likewise."""
        pixels = self.read_pixels(texture_map)
        channel = CHANNEL_INDICES.get(texture_map.channel)
        scalars = cv2.cvtColor(pixels, cv2.COLOR_RGBA2GRAY) if channel is None else pixels[..., channel]
        return 255 - scalars if texture_map.is_inverted else scalars

    def classify_texture(self, texture_map: TextureMap, predicate: Callable[[Self, TextureMap], bool]) -> bool:
        """The result of `predicate`, which is cached because it decodes the image."""
        if (key := (texture_map, predicate)) not in self._classifications:
            self._classifications[key] = predicate(self, texture_map)
        return self._classifications[key]

    def add_texture(self, texture_map: TextureMap) -> Json:
        """A glTF textureInfo, for a map that `read_texture` accepts."""
        key = (texture_map.path, texture_map.is_color)
        if key not in self._image_indices:
            self._add_image(key, self.read_texture(texture_map) or b"", texture_map)
        return self._make_texture_info(key, texture_map)

    def add_packed_texture(self, channels: list[TextureMap | None]) -> Json:
        """A glTF textureInfo with one scalar map, or white, in each of its three or four channels.

        A glTF texture has one transform, so maps with different ones are resampled over the UV square.
        """
        maps = list(filter(None, channels))
        is_resampled = len({texture_map.mapping for texture_map in maps}) > 1
        if (key := tuple(channels)) not in self._image_indices:
            planes = {texture_map: self.read_scalars(texture_map) for texture_map in maps}
            if is_resampled:
                planes = {texture_map: _resample_plane(plane, texture_map) for texture_map, plane in planes.items()}
                for texture_map in maps:
                    prefix = "has maps with different transforms in one glTF texture, so"
                    self.source.add_grouped_note(prefix, texture_map.name, " were resampled for UVs from 0 to 1")
            height, width = np.max([plane.shape for plane in planes.values()], 0)
            white = np.full((1, 1), 255, np.uint8)
            pixels = np.dstack(
                [cv2.resize(planes[channel] if channel else white, (width, height)) for channel in channels]
            )
            self._add_image(key, encode_png(pixels), maps[0])
        return self._make_texture_info(key, TextureMap("", None) if is_resampled else maps[0])

    def _add_image(self, key: Hashable, file: bytes, texture_map: TextureMap) -> None:
        mime_type = "image/png" if file.startswith(b"\x89PNG") else "image/jpeg"
        image = {"name": PureWindowsPath(texture_map.name).stem, "mimeType": mime_type}
        self._image_indices[key] = self.document.add_item(
            "images", image | {"bufferView": self.document.add_view(file)}
        )

    def _make_texture_info(self, image_key: Hashable, texture_map: TextureMap) -> Json:
        if (key := (image_key, texture_map.is_clamped)) not in self._texture_indices:
            texture = {"source": self._image_indices[image_key]}
            if texture_map.is_clamped:
                texture["sampler"] = self.document.add_item(
                    "samplers", {"wrapS": CLAMP_TO_EDGE, "wrapT": CLAMP_TO_EDGE}
                )
            self._texture_indices[key] = self.document.add_item("textures", texture)
        texture_info: Json = {"index": self._texture_indices[key]}
        (scale_u, scale_v), (offset_u, offset_v) = texture_map.scale, texture_map.offset
        if (scale_u, scale_v, offset_u, offset_v) != (1, 1, 0, 0):
            transform = {"scale": [scale_u, scale_v], "offset": [offset_u, 1 - scale_v - offset_v]}  # glTF's v is down
            add_extension(self.document, texture_info, "KHR_texture_transform", transform)
        return texture_info


def add_extension(document: Document, owner: Json, name: str, content: Json) -> None:
    owner.setdefault("extensions", {})[name] = content
    if name not in document.json.setdefault("extensionsUsed", []):
        document.json["extensionsUsed"].append(name)


def _resample_plane(plane: np.ndarray, texture_map: TextureMap) -> np.ndarray:
    """The [H, W] plane with its transform applied, over the UV square."""
    source_size = np.array(plane.shape[::-1])
    scale = np.array(texture_map.scale)
    size = np.ceil(source_size * np.abs(scale)).clip(source_size, np.maximum(source_size, MAX_RESAMPLED_SIZE))
    step = scale * source_size / size
    origin = np.array(texture_map.offset) * source_size + step / 2 - 0.5
    matrix = np.column_stack([np.diag(step), origin])  # from output to source pixels, both with the bottom row first
    border = cv2.BORDER_REPLICATE if texture_map.is_clamped else cv2.BORDER_WRAP
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(plane[::-1], matrix, size.astype(int).tolist(), flags=flags, borderMode=border)[::-1]
