"""A generated map that is not yet assigned to a material.

Blender would decode all of a result's files at the first redraw, in one long stall. So each image is created and loaded
in a tick of its own beforehand, and is removed again unless a material takes it.
"""

from functools import partial

import bpy
import numpy as np

from ..tasks import TaskCoroutine
from ..tasks.threads import run_in_thread
from . import image_io, png, unpacking

PENDING_NAME = ".Burnish texture"  # the leading dot hides it in lists


class PendingTexture:
    def __init__(self, pixels: np.ndarray, is_data: bool) -> None:
        """pixels: see `png.encode_png`. A worker thread may construct it."""
        self._pixels = pixels
        self._is_data = is_data
        self._encoded = png.encode_png(pixels)
        self._session_uid: int | None = None

    def preload_image(self) -> TaskCoroutine[None]:
        """Decodes an uncompressed file, which is three times as fast, and then packs the compressed one instead."""
        uncompressed = yield from run_in_thread(partial(png.encode_png, self._pixels, compress=False))
        image = image_io.create_packed_image(PENDING_NAME, uncompressed, self._is_data)
        self._session_uid = image.session_uid
        if not all(image.size):
            raise MemoryError
        image.pack(data=self._encoded, data_len=len(self._encoded))
        yield None

    def take_image(self, name: str) -> bpy.types.Image:
        image = image_io.find_image(self._session_uid)
        self._session_uid = None
        if image is None:  # an undo has freed it
            return image_io.create_packed_image(name, self._encoded, self._is_data)
        image.name = name
        unpacking.assign_unpack_path(image)
        return image

    def discard_image(self) -> None:
        if self._session_uid and (image := image_io.find_image(self._session_uid)):
            bpy.data.images.remove(image)
