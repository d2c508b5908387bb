"""Encodes pixels as PNG and EXR files."""

from pathlib import Path

import cv2
import numpy as np
import OpenImageIO as oiio

from burnish.io.images.color_management import HALF_FLOAT_MAX
from burnish.io.temporary_files import create_temporary_file, make_disk_full_error


def encode_png(pixels: np.ndarray) -> bytes:
    """A PNG of [H, W], [H, W, 3] or [H, W, 4] uint8. OpenCV's defaults favor speed."""
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
    return cv2.imencode(".png", pixels)[1].tobytes()


def encode_exr(pixels: np.ndarray) -> bytes:
    """An EXR of [H, W, 4] linear, premultiplied floats, in half precision."""
    with create_temporary_file("image.exr") as path:
        buffer = oiio.ImageBuf(pixels.clip(max=HALF_FLOAT_MAX))
        if not buffer.write(str(path), oiio.HALF) or not _is_complete(path):
            buffer.geterror()  # or it is printed at exit
            raise make_disk_full_error()
        return path.read_bytes()


def _is_complete(path: Path) -> bool:
    """OpenImageIO does not report a write that fails as the file is closed."""
    buffer = oiio.ImageBuf(str(path))
    is_readable = buffer.read(force=True)
    buffer.geterror()
    return is_readable
