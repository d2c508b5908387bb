"""Converts the textures of OBJ and PLY files for glTF, which takes PNG or JPEG and ignores color tags."""

import numpy as np
from PIL import ExifTags, Image

from burnish import limits
from burnish.io.images.color_management import tabulate_profile
from burnish.io.images.color_tags import SRGB, ColorEncoding, read_color_encoding
from burnish.io.images.decode import decode_image, linearize_image
from burnish.io.images.encode import encode_png
from burnish.io.images.readers import open_8_bit_image, open_in_memory
from burnish.srgb import encode_srgb


def convert_texture(file: bytes, name: str, is_color: bool) -> bytes:
    """`file` itself if glTF reads it correctly, else a PNG. A color texture becomes sRGB; data keeps its values.

    EXIF orientation is ignored, as 3D programs ignore it.
    """
    source = open_in_memory(file, name)
    encoding = read_color_encoding(file, source) if source and is_color else SRGB
    if source and _is_srgb(encoding) and _is_gltf_image(source):
        source.load()  # raises for damaged pixel data
        return file
    image = open_8_bit_image(file, name)
    pixels = np.array(image.convert("RGBA"))
    if is_color and not (source and _is_srgb(encoding)):
        if source:  # without alpha, so that transparent texels keep their color
            opaque = image if image.mode == "CMYK" else image.convert(Image.getmodebase(image.mode).replace("P", "RGB"))
            linear = linearize_image(opaque, encoding, limits.MAX_SIDE_LENGTH)
        else:
            linear = decode_image(name, file, limits.MAX_SIDE_LENGTH)
        pixels[..., :3] = np.rint(255 * encode_srgb(linear[..., :3].clip(0, 1)))
    return encode_png(pixels if pixels[..., 3].min() < 255 else pixels[..., :3])


def _is_srgb(encoding: ColorEncoding) -> bool:
    if profile := encoding.icc_profile:
        return profile[16:20] == b"RGB " and tabulate_profile(profile, "RGB") is None
    return encoding == SRGB


def _is_gltf_image(image: Image.Image) -> bool:
    if image.format == "JPEG":  # browsers would apply the orientation
        return image.mode != "CMYK" and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return image.format == "PNG"
