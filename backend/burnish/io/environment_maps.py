"""Reads an HDRI of any size as a small equirectangular image with the same energy."""

from pathlib import Path

import cv2
import numpy as np
import OpenImageIO as oiio

from burnish import limits
from burnish.errors import InputError
from burnish.io.images.color_management import HALF_FLOAT_MAX, read_rec709_matrix
from burnish.io.images.decode import decode_image
from burnish.io.images.readers import FLOAT_TYPES, find_channels
from burnish.io.source import read_file
from burnish.io.temporary_files import create_temporary_file
from burnish.scene import Sky

MAX_WIDTH = 2048
STRIP_ROWS = 256
MAX_RADIANCE = 1e9  # far above any photograph, and still safe to sum


def read_environment_image(environment_source: Sky) -> np.ndarray:
    """[H, W, 3] float32, linear Rec.709, finite and not negative."""
    if environment_source.pixels is not None:
        return _sanitize_pixels(environment_source.pixels.astype(np.float32))
    if environment_source.path is not None:
        return _read_environment_file(environment_source.name, Path(environment_source.path))
    with create_temporary_file("environment", environment_source.file or b"") as path:
        return _read_environment_file(environment_source.name, path)


def _read_environment_file(name: str, path: Path) -> np.ndarray:
    if not path.is_file():
        read_file(path)  # raises the specific error
    if str(path).encode(errors="ignore").decode() != str(path):
        raise InputError(f"{name} cannot be opened, because its path is not valid Unicode; rename it.")
    if (file := oiio.ImageInput.open(str(path))) is None:
        oiio.geterror()  # or it is printed at exit
        raise InputError(f"{name} is not a readable .hdr or .exr image.")
    try:
        spec = file.spec()
        if spec.format.basetype not in FLOAT_TYPES:
            return decode_image(name, read_file(path), MAX_WIDTH)[..., :3]
        if max(spec.width, spec.height) > limits.MAX_SIDE_LENGTH:
            raise limits.make_pixel_limit_error(name)
        return _read_strips(name, file)
    finally:
        file.close()


def _read_strips(name: str, file: oiio.ImageInput) -> np.ndarray:
    spec = file.spec()
    width, height = min(MAX_WIDTH, spec.width), min(MAX_WIDTH // 2, spec.height)
    color_channels = (find_channels(spec.channelnames)[0] * 3)[:3]
    strips = []
    step = spec.tile_height * -(-STRIP_ROWS // spec.tile_height) if spec.tile_height else STRIP_ROWS
    for top in range(spec.y, spec.y + spec.height, step):
        row_range = (top, min(top + step, spec.y + spec.height))
        channel_range = (min(color_channels), max(color_channels) + 1)
        if spec.tile_height:
            strip = file.read_tiles(0, 0, spec.x, spec.x + spec.width, *row_range, 0, 1, *channel_range, oiio.FLOAT)
        else:
            strip = file.read_scanlines(0, 0, *row_range, 0, *channel_range, oiio.FLOAT)
        if strip is None:
            file.geterror()
            raise InputError(f"{name} is cut short or damaged.")
        strip = _sanitize_pixels(np.asarray(strip).reshape(row_range[1] - top, spec.width, -1))
        strip = cv2.resize(strip, (width, len(strip)), interpolation=cv2.INTER_AREA).reshape(len(strip), width, -1)
        strips.append(strip[..., np.subtract(color_channels, channel_range[0])])
    image = cv2.resize(np.concatenate(strips), (width, height), interpolation=cv2.INTER_AREA)
    return (image @ read_rec709_matrix(spec).T).clip(0)


def _sanitize_pixels(pixels: np.ndarray) -> np.ndarray:
    """A NaN takes the mean of its neighbors. An infinity is a sun that overflowed half floats."""
    if not np.isfinite(pixels).all():
        is_nan = np.isnan(pixels)
        pixels = np.nan_to_num(pixels, posinf=HALF_FLOAT_MAX, neginf=0)
        sums = cv2.blur(pixels, (3, 3)).reshape(pixels.shape)
        counts = cv2.blur((~is_nan).astype(np.float32), (3, 3)).reshape(pixels.shape)
        pixels = np.where(is_nan, sums / counts.clip(0.01), pixels)
    return pixels.clip(0, MAX_RADIANCE)
