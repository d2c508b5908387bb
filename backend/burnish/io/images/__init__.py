"""Decodes and encodes image files."""

from burnish.io.images.decode import decode_image
from burnish.io.images.encode import encode_exr, encode_png
from burnish.io.images.formats import IMAGE_SUFFIXES
from burnish.io.images.readers import PILLOW_ERRORS, open_8_bit_image

__all__ = ["IMAGE_SUFFIXES", "PILLOW_ERRORS", "decode_image", "encode_exr", "encode_png", "open_8_bit_image"]
