"""Converts between image datablocks, encoded files and arrays."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import bpy
import numpy as np
from mathutils import Color

from burnish import limits
from burnish.errors import InputError

from ..datablocks import mark_created
from ..tasks.temporary_directory import create_temporary_directory
from . import png, unpacking
from .pixels import to_uint8

# The common formats, which every Blender decodes, by their signature.
SUFFIXES = {
    png.SIGNATURE: ".png",
    b"\xff\xd8": ".jpg",
    b"RIFF": ".webp",
    b"II*\0": ".tif",
    b"MM\0*": ".tif",
    b"\x76\x2f\x31\x01": ".exr",
}
SIGNATURES = tuple(SUFFIXES)
# The backend also decodes these itself, with their orientation and color tags: HEIF and AVIF, JPEG XL, JPEG 2000, PSD,
# KTX2, BMP, GIF, DDS, QOI, Radiance HDR and Netpbm.
BACKEND_SIGNATURE = re.compile(
    rb"....(ftyp|JXL |jP  )|\xff[\x0a\x4f]|8BPS|\xabKTX|BM|GIF8|DDS |qoif|#\?|P[1-6Ff]\s", re.DOTALL
)
OVERLAY_NAME = ".Burnish alignment"  # the leading dot hides it in lists
SRGB_NAMES = ("sRGB", "sRGB Encoded Rec.709 (sRGB)", "sRGB - Texture", "Utility - sRGB - Texture")


def find_image(session_uid: int | None) -> bpy.types.Image | None:
    return next((image for image in bpy.data.images if image.session_uid == session_uid), None)


def get_file_path(image: bpy.types.Image) -> str | None:
    """None if `image` is packed, generated or has unsaved changes."""
    on_disk = image.source == "FILE" and not (image.is_dirty or image.packed_file)
    return bpy.path.abspath(image.filepath, library=image.library) if on_disk else None


def is_readable(image: bpy.types.Image) -> bool:
    """A file with one of SIGNATURES is assumed to be readable, and is not decoded."""
    if image.source == "FILE" and not image.has_data:
        header = image.packed_file.data if image.packed_file else b""
        with suppress(OSError), open(get_file_path(image) or "", "rb") as file:
            header = file.read(len(png.SIGNATURE))
        if header.startswith(SIGNATURES):
            return True
    return image.source != "TILED" and all(image.size)


def has_thumbnail(image: bpy.types.Image) -> bool:
    """False for a format that only the backend decodes, such as HEIC. Blender's own formats are not loaded."""
    return Path(image.filepath).suffix.lower() in bpy.path.extensions_image or all(image.size)


def read_encoded_image(image: bpy.types.Image) -> bytes:
    """The current content of `image` as a file, whether it is on disk, packed or unsaved."""
    if image.source == "FILE" and not image.is_dirty:
        encoded = image.packed_file.data if image.packed_file else _read_from_disk(image)
        if encoded.startswith(SIGNATURES) or BACKEND_SIGNATURE.match(encoded):
            return encoded
        if not image.packed_file:
            image.buffers_free()  # the file may have been edited since Blender decoded it
    return encode_pixels(require_loaded(image, image.name), compress=False)


def encode_pixels(image: bpy.types.Image, compress: bool) -> bytes:
    """A PNG file of a loaded image, or an EXR file if it has float pixels."""
    pixels = read_pixels(image)
    return _encode_exr(pixels) if image.is_float else png.encode_png(to_uint8(pixels), compress)


def require_loaded(image: bpy.types.Image | None, name: str) -> bpy.types.Image:
    if not (image and all(image.size)):  # reading the size decodes the file
        raise InputError(f"{name} cannot be read as an image.")
    return image


def read_pixels(image: bpy.types.Image, output_buffer: np.ndarray | None = None) -> np.ndarray:
    """[H, W, 4] float32, top row first, of a loaded image. output_buffer: see `read_raw_pixels`."""
    height, width, channels = get_validated_shape(image)
    pixels = read_raw_pixels(image, output_buffer)
    if channels < 4:
        pixels = np.dstack([np.broadcast_to(pixels, (height, width, 3)), np.ones((height, width), np.float32)])
    return pixels[::-1]


def get_validated_shape(image: bpy.types.Image) -> tuple[int, int, int]:
    width, height = image.size
    limits.check_pixel_count(image.name, width, height)
    return height, width, image.channels


def read_raw_pixels(image: bpy.types.Image, output_buffer: np.ndarray | None = None) -> np.ndarray:
    """[H, W, C] float32, bottom row first. Reuses `output_buffer` if it has that shape."""
    shape = image.size[1], image.size[0], image.channels
    pixels = (
        output_buffer if output_buffer is not None and output_buffer.shape == shape else np.empty(shape, np.float32)
    )
    image.pixels.foreach_get(pixels.ravel())
    return pixels


def is_srgb_encoded(image: bpy.types.Image) -> bool:
    """Whether its colors are sRGB-encoded after conversion to uint8."""
    space = image.colorspace_settings
    return not space.is_data and ("linear" not in space.name.lower() or image.is_float)  # is_float loads it


def convert_to_rec709(color: Sequence[float] | np.ndarray) -> list[float]:
    """[3] linear, of a color in Blender's working space."""
    return list(Color(color[:3]).from_scene_linear_to_rec709_linear())


def get_rec709_matrix() -> np.ndarray:
    """[3, 3] for row vectors of colors in Blender's working space."""
    return np.array([convert_to_rec709(axis) for axis in np.eye(3)], np.float32)


def create_packed_image(name: str, encoded: bytes, is_data: bool, default_suffix: str = "") -> bpy.types.Image:
    """An image that holds an encoded file inside the .blend. default_suffix: for a format that SUFFIXES lacks."""
    image = bpy.data.images.new(name, 1, 1)
    mark_created(image)
    image.pack(data=encoded, data_len=len(encoded))
    suffix = next((suffix for signature, suffix in SUFFIXES.items() if encoded.startswith(signature)), default_suffix)
    unpacking.assign_unpack_path(image, suffix)
    image.source = "FILE"
    space = image.colorspace_settings
    if is_data:
        space.is_data = True
    else:  # each OCIO configuration has its own name for sRGB
        available_spaces = space.bl_rna.properties["name"].enum_items
        space.name = next((candidate for candidate in SRGB_NAMES if candidate in available_spaces), space.name)
    return image


def create_overlay(pixels: np.ndarray) -> bpy.types.Image:
    """From [H, W, 4] uint8. Its preview is filled in, since Blender 4 renders none in a Workbench scene."""
    image = create_packed_image(OVERLAY_NAME, png.encode_png(pixels), is_data=False)
    preview = image.preview_ensure()
    preview_pixels = pixels[::-1] / np.float32(255)
    preview_pixels[..., :3] *= preview_pixels[..., 3:]
    preview.image_size = pixels.shape[1::-1]
    preview.image_pixels_float.foreach_set(preview_pixels.ravel())
    return image


def _read_from_disk(image: bpy.types.Image) -> bytes:
    path = Path(bpy.path.abspath(image.filepath, library=image.library))
    try:
        limits.check_file_size(image.name, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{image.name} cannot be read from {path} ({error.strerror}).") from error


def _encode_exr(pixels: np.ndarray) -> bytes:
    """A linear Rec.709 file of [H, W, 4] pixels in Blender's working space."""
    matrix = np.eye(4, dtype=np.float32)
    matrix[:3, :3] = get_rec709_matrix()
    copy = bpy.data.images.new("Burnish", pixels.shape[1], pixels.shape[0], alpha=True, float_buffer=True, is_data=True)
    try:
        copy.pixels.foreach_set((pixels[::-1] @ matrix).ravel())
        copy.file_format = "OPEN_EXR"
        with create_temporary_directory() as directory:
            path = directory / "reference.exr"
            copy.save(filepath=str(path))
            return path.read_bytes()
    finally:
        bpy.data.images.remove(copy)
