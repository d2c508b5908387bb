"""Encodes small image files with known colors."""

import io

import OpenImageIO as oiio
from PIL import ImageCms

ORANGE = (255, 128, 0)
LINEAR_ORANGE = (1, 0.2159, 0)
# 8 x 4 texels, opaque ORANGE on the left and transparent blue on the right, from the Basis Universal 2.10 encoder.
KTX2_FILES = {
    "etc1s": (
        "ab4b5458203230bb0d0a1a0a000000000100000008000000040000000000000000000000010000000100000001000000680000003c00"
        "0000a400000024000000c8000000000000008d000000000000005501000000000000020000000000000000000000000000003c000000"
        "0000000002003800a301020003030000080800000000000000003f000000000000000000ffffffff40003f0f0000000000000000ffff"
        "ffff1f0000004b545877726974657200426173697320556e6976657273616c20322e31300000040003002c0000000d0000002c000000"
        "00000000000000000000000001000000010000000100000020c0440000000000009220410430110000000000802c1000260000000000"
        "001004800900000000000004e0b65455555505000000a8aaaaaa0200c144000000000000f25f8d009800100000000040940098002000"
        "00000081e20060020000000000000104003a18"
    ),
    "uastc": (
        "ab4b5458203230bb0d0a1a0a000000000100000008000000040000000000000000000000010000000100000000000000680000002c00"
        "0000940000002c00000000000000000000000000000000000000c000000000000000200000000000000020000000000000002c000000"
        "0000000002002800a601020003030000100000000000000000007f030000000000000000ffffffff1f0000004b545877726974657200"
        "426173697320556e6976657273616c20322e31300000040000007f7f0000f71f10e03ffa100000000000000000001700e01f0002e001"
        "0000000000000000"
    ),
}


def encode_with_pillow(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def encode_with_oiio(path, pixels, pixel_type, channel_names=None, **attributes):
    height, width, channel_count = pixels.shape
    spec = oiio.ImageSpec(width, height, channel_count, pixel_type)
    if channel_names:
        spec.channelnames = channel_names
        spec.alpha_channel = next((index for index, name in enumerate(channel_names) if name.endswith("A")), -1)
    for name, value in attributes.items():
        spec.attribute(name, *(value if isinstance(value, tuple) else [value]))
    output = oiio.ImageOutput.create(str(path))
    assert output.open(str(path), spec) and output.write_image(pixels) and output.close()
    return path.read_bytes()


def make_swapped_profile():
    """sRGB with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
