"""Pixels are requested while nodes are read, and loaded later over several ticks, to keep the UI responsive."""

from collections.abc import Callable
from functools import partial

import bpy
import numpy as np

from ..tasks import TaskCoroutine
from ..tasks.threads import run_in_thread
from . import image_io
from .pixels import to_srgb, to_uint8

# Returns [H, W, C] uint8 after `read_pending`. It accesses no Blender data, so a worker thread may call it.
PixelGetter = Callable[[], np.ndarray]

UNLIMITED_SIDE_LENGTH = 2**16  # pixels; no image is downsampled


class DeferredImageReader:
    def __init__(self, max_side_length: int = UNLIMITED_SIDE_LENGTH, as_data: bool = False) -> None:
        """max_side_length: larger images are downsampled by striding. as_data: float colors are not sRGB-encoded."""
        self._max_side_length = max_side_length
        self._as_data = as_data
        self._names: dict[int, str] = {}  # by session_uid
        self._pixels: dict[int, np.ndarray] = {}

    def request_pixels(self, image: bpy.types.Image | None) -> PixelGetter | None:
        """RGBA, top row first; None for an image that cannot be read."""
        if image is None or not (image.session_uid in self._names or image_io.is_readable(image)):
            return None
        self._names[image.session_uid] = image.name
        return partial(self._pixels.__getitem__, image.session_uid)

    def read_pending(self) -> TaskCoroutine[None]:
        for uid, name in self._names.items():
            yield None
            shape = image_io.get_validated_shape(image_io.require_loaded(image_io.find_image(uid), name))
            # The page faults of a new buffer take longer than the copy, so a thread incurs them.
            output_buffer = yield from run_in_thread(partial(np.ones, shape, np.float32))
            yield None
            image = image_io.require_loaded(image_io.find_image(uid), name)
            needs_encoding = not self._as_data and image.is_float and image_io.is_srgb_encoded(image)
            matrix = image_io.get_rec709_matrix() if needs_encoding else None
            pixels = image_io.read_pixels(image, output_buffer)
            self._pixels[uid] = yield from run_in_thread(partial(self._convert_pixels, pixels, matrix))
            del output_buffer, pixels

    def _convert_pixels(self, pixels: np.ndarray, to_rec709: np.ndarray | None) -> np.ndarray:
        stride = -(-max(pixels.shape[:2]) // self._max_side_length)
        pixels = pixels[::stride, ::stride]
        if to_rec709 is not None:
            pixels[..., :3] = to_srgb(pixels[..., :3] / pixels[..., 3:].clip(1e-6) @ to_rec709)
        return to_uint8(pixels)
