"""The image formats that are read, and the reason for each common one that is not."""

import re

from PIL import Image

Image.init()

# TGA has no signature, so it is tried last.
PILLOW_FORMATS = ["PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "DDS", "QOI", "TGA"]
IMAGE_SUFFIXES = frozenset(
    {
        *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".tif", ".tiff", ".avif", ".heic", ".heif", ".hif"),
        *(".bmp", ".gif", ".dds", ".qoi", ".tga", ".ktx2"),
        *(".exr", ".hdr", ".psd", ".psb", ".jxl", ".jp2", ".j2k", ".ppm", ".pgm", ".pnm", ".pfm"),  # by OpenImageIO
    }
)
KTX2_SIGNATURE = b"\xabKTX 20\xbb"
RAW_DESCRIPTION = "a camera raw file"
UNSUPPORTED_SIGNATURES = {
    rb"II\*\x00.{4}CR|.{4}ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|IIU\x00": RAW_DESCRIPTION,
    rb"\xabKTX 11": "a KTX 1 texture",
    rb"gimp xcf": "a GIMP document",
    rb"PK\x03\x04.{26}mimetype(application/x-krita|image/openraster)": "a Krita or OpenRaster document",
    rb"%PDF|%!PS": "a PDF or PostScript document",
    rb"\s*(<\?xml.{,500}?)?<svg": "an SVG drawing",
    rb"\s*(?i:<!doctype html|<html)": "a web page",
}


class UnsupportedImageError(ValueError):
    """An intact file that cannot be decoded. The message describes it, as in "a camera raw file"."""


def get_pillow_formats(file: bytes) -> list[str]:
    """The formats to try. libheif is loaded only for an ISO base media file, such as HEIC or AVIF."""
    if file[4:8] != b"ftyp":
        return PILLOW_FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ["AVIF", "HEIF"]


def check_signature(file: bytes) -> None:
    for signature, description in UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, file, re.DOTALL):
            raise UnsupportedImageError(description)
