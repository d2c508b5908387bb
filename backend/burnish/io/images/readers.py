"""Opens image files without color conversion, after checking their size."""

import io
import warnings

import numpy as np
import OpenImageIO as oiio
from PIL import ExifTags, Image, UnidentifiedImageError

from burnish import limits
from burnish.compute.memory import check_free_memory
from burnish.io.images.formats import (
    KTX2_SIGNATURE,
    RAW_DESCRIPTION,
    UnsupportedImageError,
    check_signature,
    get_pillow_formats,
)
from burnish.io.temporary_files import create_temporary_file

# libheif and libavif report damaged pixel data as RuntimeError.
PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError)
FLOAT_TYPES = (oiio.HALF, oiio.FLOAT, oiio.DOUBLE)

warnings.filterwarnings("ignore", "Corrupt EXIF data")  # either harmless, or reported as a damaged file
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
Image.MAX_IMAGE_PIXELS = limits.MAX_PIXEL_COUNT  # its own guard would reject 16K


def open_8_bit_image(file: bytes, name: str = "A texture of the mesh") -> Image.Image:
    """The file's stored values, with no color management, as data maps need them."""
    if (image := open_in_memory(file, name)) is not None and image.mode not in ("F", "I"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I;16") else image
    buffer = read_buffer(file, name)
    color, alpha = find_channels(buffer.spec().channelnames)
    return Image.fromarray(np.asarray(buffer.get_pixels(oiio.UINT8))[..., (color * 3)[:3] + alpha])


def open_in_memory(file: bytes, name: str) -> Image.Image | None:
    """The file as a Pillow image; None in a format that only OpenImageIO may know."""
    check_signature(file)
    if file.startswith(KTX2_SIGNATURE):
        return _transcode_ktx2(file, name)
    try:
        image = Image.open(io.BytesIO(file), formats=get_pillow_formats(file))
    except (UnidentifiedImageError, NotImplementedError):  # the second, for some DDS pixel formats
        return None
    except Image.DecompressionBombError as error:
        raise limits.make_pixel_limit_error(name) from error
    if image.format == "TIFF" and _is_raw(image.getexif()):
        raise UnsupportedImageError(RAW_DESCRIPTION)
    _check_size(name, *image.size)
    return image


def read_buffer(file: bytes, name: str) -> oiio.ImageBuf:
    """The file as an OpenImageIO buffer in memory, with alpha as stored."""
    config = oiio.ImageSpec()
    config["oiio:UnassociatedAlpha"] = 1
    with create_temporary_file("image", file) as path:
        buffer = oiio.ImageBuf(str(path), 0, 0, config)
        spec = buffer.nativespec()
        if buffer.geterror():
            raise UnidentifiedImageError(name)
        limits.check_pixel_count(name, spec.width, spec.height * spec.depth)
        limits.check_pixel_count(name, spec.full_width, spec.full_height)
        check_free_memory(name, spec.image_bytes() + 4 * spec.image_pixels())
        if not buffer.read(force=True):
            raise OSError(buffer.geterror())
    return buffer


def find_channels(names: tuple[str, ...]) -> tuple[list[int], list[int]]:
    """The color channels (three, or one gray) and the alpha channel if any, also in a layered EXR."""
    for layer in ["", *(name[:-1] for name in names if name.endswith("Combined.R")), names[0][:-1]]:
        if all(layer + channel in names for channel in "RGB"):
            color = [names.index(layer + channel) for channel in "RGB"]
            break
    else:
        layer = ""
        color = [0]
    return color, [index for index, name in enumerate(names) if name == layer + "A"]


def _check_size(name: str, width: int, height: int) -> None:
    limits.check_pixel_count(name, width, height)
    check_free_memory(name, 8 * width * height)


def _is_raw(tags: Image.Exif) -> bool:
    """DNG, NEF and ARW files are TIFFs whose first image is only a thumbnail."""
    is_thumbnail = tags.get(ExifTags.Base.NewSubfileType) == 1 and ExifTags.Base.SubIFDs in tags
    return is_thumbnail or ExifTags.Base.DNGVersion in tags


def _transcode_ktx2(file: bytes, name: str) -> Image.Image:
    import opengl_basisu  # slow to import

    try:
        texture = opengl_basisu.open(file)
        _check_size(name, texture.width, texture.height)
        image = Image.fromarray(texture.transcode(opengl_basisu.Target.RGBA8).data)
    except opengl_basisu.UnsupportedError as error:
        raise UnsupportedImageError("a KTX2 texture that is neither ETC1S nor 8-bit UASTC") from error
    image.info["is_linear"] = not texture.srgb
    return image
