"""Decodes image files of any supported format and color space to linear pixels."""

import io
from collections.abc import Iterator

import cv2
import numpy as np
import OpenImageIO as oiio
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from burnish.errors import InputError
from burnish.io.images.color_management import apply_profile, make_srgb_transform, read_rec709_matrix
from burnish.io.images.color_tags import SRGB, ColorEncoding, read_color_encoding
from burnish.io.images.formats import UnsupportedImageError
from burnish.io.images.readers import FLOAT_TYPES, PILLOW_ERRORS, find_channels, open_in_memory, read_buffer
from burnish.io.images.streaming_resize import downsample_strips, get_fitted_size, get_strip_bounds

PNG_BIT_DEPTH_OFFSET = 24


def decode_image(name: str, file: bytes, max_side_length: int, is_data: bool = False) -> np.ndarray:
    """[H, W, 4] float32, linear Rec.709, straight alpha, top row first, at most `max_side_length` pixels per side.

    is_data: ignore the color tags of an integer image, so that encoding the result as sRGB gives its stored values.
    """
    try:
        image = open_in_memory(file, name)
        if file.startswith(b"\x89PNG"):
            Image.open(io.BytesIO(file)).verify()  # or libpng would print its own warnings
        encoding = SRGB if is_data or image is None else read_color_encoding(file, image)
        if image is not None and not _is_high_bit_depth(file, image):
            image.draft(None, get_fitted_size(image.width, image.height, max_side_length))
            ImageOps.exif_transpose(image, in_place=True)
            return linearize_image(image, encoding, max_side_length)
        buffer = read_buffer(file, name)
        if image is None and not is_data and (profile := buffer.spec().getattribute("ICCProfile")) is not None:
            encoding = ColorEncoding(icc_profile=bytes(profile))
        return _linearize_buffer(buffer, encoding, max_side_length)
    except UnsupportedImageError as error:
        raise InputError(f"{name} is {error}, which Burnish cannot read; export it as a PNG or JPEG.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not a readable image; it is damaged, or in an unknown format.") from error
    except PILLOW_ERRORS as error:
        raise InputError(f"{name} is cut short or damaged.") from error


def _is_high_bit_depth(file: bytes, image: Image.Image) -> bool:
    """Whether it is a PNG or TIFF that Pillow would truncate to 8 bits. Other files need no temporary copy."""
    if image.format == "TIFF":
        return image.mode != "CMYK" and np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 1)) > 8
    return image.format == "PNG" and file[PNG_BIT_DEPTH_OFFSET] == 16


def linearize_image(image: Image.Image, encoding: ColorEncoding, max_side_length: int) -> np.ndarray:
    """An 8-bit image, as `decode_image` returns it."""
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    transform = make_srgb_transform(encoding.icc_profile, mode)

    def read_strips() -> Iterator[np.ndarray]:
        for top, bottom in get_strip_bounds(image.height):
            strip = image.crop((0, top, image.width, bottom))
            rgba = strip.convert("RGBA")
            if transform:
                alpha = rgba.getchannel("A")
                rgba = transform.apply((strip if mode == "CMYK" else rgba).convert(mode))
                rgba.putalpha(alpha)
            yield np.asarray(rgba)

    pixels = downsample_strips(read_strips(), image.size, 255, max_side_length, False, encoding.transfer)
    encoding.convert_primaries(pixels)
    return pixels


def _linearize_buffer(buffer: oiio.ImageBuf, encoding: ColorEncoding, max_side_length: int) -> np.ndarray:
    """encoding: applies if the buffer holds integers."""
    spec = buffer.nativespec()
    is_integer = spec.format.basetype not in FLOAT_TYPES
    if buffer.orientation != 1:
        buffer = oiio.ImageBufAlgo.reorient(buffer)
    color, alpha = find_channels(spec.channelnames)
    channel_pairs = [index for pair in zip([*(color * 3)[:3], *alpha], range(4), strict=False) for index in pair]
    bounds = buffer.roi_full

    def read_strips() -> Iterator[np.ndarray]:
        for top, bottom in get_strip_bounds(bounds.height):
            region = oiio.ROI(bounds.xbegin, bounds.xend, bounds.ybegin + top, bounds.ybegin + bottom)
            stored = np.asarray(buffer.get_pixels(oiio.UINT16 if is_integer else oiio.FLOAT, region))  # [H, W, C]
            rgba = np.full((*stored.shape[:2], 4), 65535 if is_integer else 1, stored.dtype)
            cv2.mixChannels([stored], [rgba], channel_pairs)
            yield rgba

    is_premultiplied = bool(alpha) and not spec.getattribute("oiio:UnassociatedAlpha")
    size = bounds.width, bounds.height
    pixels = downsample_strips(
        read_strips(), size, 65535 * is_integer, max_side_length, is_premultiplied, encoding.transfer
    )

    if not is_integer:
        pixels[..., :3] = (pixels[..., :3] @ read_rec709_matrix(spec).T).clip(0)
    elif encoding.icc_profile:
        apply_profile(pixels, encoding.icc_profile, "L" if len(color) == 1 else "RGB")
    else:
        encoding.convert_primaries(pixels)
    return pixels
