"""Image formats beyond PNG, JPEG, WebP, TIFF and EXR, and the color tags of each format."""

import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from burnish.errors import InputError
from burnish.io import images
from burnish.io.images import decode_image, open_8_bit_image
from support.image_fixtures import (
    KTX2_FILES,
    LINEAR_ORANGE,
    ORANGE,
    encode_with_oiio,
    encode_with_pillow,
    make_swapped_profile,
)

pillow_heif.register_heif_opener()  # the fixtures are encoded with it

ORANGE_IMAGE = Image.new("RGB", (64, 64), ORANGE)
P3_ORANGE = (239, 135, 51)  # ORANGE in Display P3
P3_CHRM = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
ADOBE_ORANGE = (227, 127, 30)  # ORANGE in Adobe RGB


def assert_decodes_to(file, linear_color, tolerance=0.015):
    assert np.allclose(decode_image("a", file, 64)[..., : len(linear_color)], linear_color, atol=tolerance)


def make_psd(values, bit_depth=8, mode=3):
    """A flattened 4 x 4 Photoshop document with one value from 0 to 255 for each channel."""
    header = struct.pack(">4sH6xHIIHH", b"8BPS", 1, len(values), 4, 4, bit_depth, mode)
    return header + bytes(14) + b"".join(bytes([value]) * (16 * bit_depth // 8) for value in values)


def make_png(color, bit_depth=8, **chunks):
    file = cv2.imencode(".png", np.full((4, 4, 3), color[::-1], f"u{bit_depth // 8}") * (257 if bit_depth == 16 else 1))
    blocks = [name.encode() + content for name, content in chunks.items()]
    tags = b"".join(
        struct.pack(">I", len(block) - 4) + block + struct.pack(">I", zlib.crc32(block)) for block in blocks
    )
    return file[1].tobytes()[:33] + tags + file[1].tobytes()[33:]


def make_heif(color, image_format, primaries_code, transfer_code):
    file = encode_with_pillow(Image.new("RGB", (64, 64), color), image_format, quality=100, save_nclx_profile=True)
    start = file.index(b"colrnclx") + 8
    return file[:start] + struct.pack(">HH", primaries_code, transfer_code) + file[start + 4 :]


def test_decoders_are_imported_lazily(tmp_path):
    (path := tmp_path / "a.heic").write_bytes(encode_with_pillow(ORANGE_IMAGE, "HEIF"))
    script = (
        "import sys, burnish.io.images as images; print(*sys.modules); "
        "print(images.open_8_bit_image(open(sys.argv[1], 'rb').read()).format)"
    )
    *module_names, image_format = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert {"chardet", "DracoPy", "meshopt", "opengl_basisu", "pillow_heif"}.isdisjoint(module_names)
    assert image_format == "HEIF"


def test_every_listed_suffix_is_decoded(tmp_path):
    special_files = {".psd": make_psd(ORANGE), ".ktx2": bytes.fromhex(KTX2_FILES["uastc"])}
    special_files[".psb"] = b"8BPS\0\2" + special_files[".psd"][6:34] + bytes(4) + special_files[".psd"][34:]
    for suffix in sorted(images.IMAGE_SUFFIXES - {".pgm"}):
        if suffix in special_files:
            file = special_files[suffix]
        elif suffix in (".exr", ".hdr", ".pfm"):
            file = encode_with_oiio(tmp_path / f"a{suffix}", np.full((4, 4, 3), LINEAR_ORANGE, np.float32), "float")
        elif suffix == ".jxl":
            pixels = np.array(ORANGE_IMAGE)
            pixels[32:] = np.random.default_rng(0).integers(0, 256, (32, 64, 3))  # OpenImageIO needs 128 bytes
            file = encode_with_oiio(tmp_path / "a.jxl", pixels, "uint8")
        else:
            file = encode_with_pillow(ORANGE_IMAGE, Image.registered_extensions()[suffix], quality=100)
        assert np.allclose(decode_image(suffix, file, 64)[0, 0], [*LINEAR_ORANGE, 1], atol=0.02), suffix
        assert open_8_bit_image(file).convert("RGB").getpixel((0, 0))[0] > 250, suffix


@pytest.mark.parametrize("bit_depth", [8, 16])
def test_psd_is_decoded(bit_depth):
    assert_decodes_to(make_psd(ORANGE, bit_depth), [*LINEAR_ORANGE, 1])
    assert_decodes_to(make_psd([128], bit_depth, mode=1), [0.2159] * 3 + [1])
    assert_decodes_to(make_psd([*ORANGE, 0], bit_depth), [*LINEAR_ORANGE, 1])  # a saved selection, not transparency


@pytest.mark.parametrize("codec", KTX2_FILES)
def test_ktx2_is_decoded_with_alpha(codec):
    file = bytes.fromhex(KTX2_FILES[codec])
    assert np.allclose(np.asarray(open_8_bit_image(file))[0, 3:5], [[*ORANGE, 255], [0, 0, 255, 0]], atol=6)
    assert np.allclose(decode_image("a", file, 64)[0, 0], [*LINEAR_ORANGE, 1], atol=0.01)
    with pytest.raises(InputError, match="cut short or damaged"):
        decode_image("a", file[:150], 64)


def test_heic_keeps_orientation_alpha_and_icc_profile():
    pixels = np.full((64, 128, 4), (*ORANGE, 255), np.uint8)
    pixels[:, 64:, 3] = 0
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    file = encode_with_pillow(
        Image.fromarray(pixels), "HEIF", quality=100, exif=exif.tobytes(), icc_profile=make_swapped_profile()
    )
    actual = decode_image("a", file, 128)
    assert actual.shape == (128, 64, 4) and actual[80:, :, 3].max() < 0.02
    assert np.allclose(actual[:48], [*LINEAR_ORANGE[::-1], 1], atol=0.02)


def test_10_bit_avif_is_decoded():
    options = [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 100]
    file = cv2.imencode(".avif", np.full((8, 8, 3), (0, 514, 1023), np.uint16), options)[1].tobytes()
    assert_decodes_to(file, LINEAR_ORANGE)


def test_unsupported_formats_are_rejected_by_name():
    uastc = bytes.fromhex(KTX2_FILES["uastc"])
    messages = {
        encode_with_pillow(ORANGE_IMAGE, "TIFF", tiffinfo={ExifTags.Base.DNGVersion: b"\1\4\0\0"}): "a camera raw file",
        b"\0\0\0\x18ftypcrx " + bytes(64): "a camera raw file",
        b'<?xml version="1.0"?>\n<svg/>': "an SVG drawing",
        b"gimp xcf v011\0": "a GIMP document",
        b"<!DOCTYPE html>": "a web page",
        uastc[:12] + struct.pack("<I", 146) + uastc[16:]: "a KTX2 texture that is neither ETC1S nor",
        b"text": "not a readable image",
    }
    for file, message in messages.items():
        with pytest.raises(InputError, match=f"^photo is {message}"):
            decode_image("photo", file, 64)


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF", "PSD"])
def test_truncated_files_are_rejected(image_format, capfd):
    file = make_psd(ORANGE) if image_format == "PSD" else encode_with_pillow(ORANGE_IMAGE, image_format)
    for length in (20, len(file) - 20):
        with pytest.raises(InputError, match=r"^a is (cut short|not a readable)"):
            decode_image("a", file[:length], 64)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("image_format", ["AVIF", "HEIF"])
@pytest.mark.parametrize(
    ("stored", "primaries_code", "transfer_code", "expected"),
    [
        (P3_ORANGE, 12, 13, LINEAR_ORANGE),
        (ORANGE, 2, 2, LINEAR_ORANGE),  # unspecified
        ((178, 68, 9), 9, 8, LINEAR_ORANGE),  # linear Rec.2020
        ((148,) * 3, 9, 16, (1, 1, 1)),  # PQ's reference white
        ((191,) * 3, 9, 18, (1, 1, 1)),  # HLG's
        ((104,) * 3, 1, 1, (0.18,) * 3),
    ],
)
def test_nclx_is_applied(image_format, stored, primaries_code, transfer_code, expected):
    assert_decodes_to(make_heif(stored, image_format, primaries_code, transfer_code), expected, 0.025)


@pytest.mark.parametrize("bit_depth", [8, 16])
def test_png_color_chunks_are_applied_by_precedence(bit_depth):
    linear_gama = struct.pack(">I", 100_000)
    iccp = b"swapped\0\0" + zlib.compress(make_swapped_profile())
    for stored, chunks, expected in [
        ((255, 55, 0), {"gAMA": linear_gama}, LINEAR_ORANGE),
        ((219, 62, 8), {"gAMA": linear_gama, "cHRM": P3_CHRM}, LINEAR_ORANGE),
        (ORANGE, {"gAMA": linear_gama, "cHRM": P3_CHRM, "sRGB": b"\0"}, LINEAR_ORANGE),
        (ORANGE[::-1], {"gAMA": linear_gama, "iCCP": iccp}, LINEAR_ORANGE),
        (P3_ORANGE, {"gAMA": linear_gama, "iCCP": iccp, "cICP": bytes([12, 13, 0, 1])}, LINEAR_ORANGE),
        ((235, 126, 16), {"cICP": bytes([1, 13, 0, 0])}, LINEAR_ORANGE),  # narrow range
        (ORANGE, {"gAMA": bytes(4), "cHRM": bytes(32)}, LINEAR_ORANGE),  # invalid
    ]:
        assert_decodes_to(make_png(stored, bit_depth, **chunks), expected)
    dark = make_png((10, 10, 10), bit_depth, gAMA=struct.pack(">I", 45455))
    assert_decodes_to(dark, [10 / 255 / 12.92] * 3, 1e-5)


@pytest.mark.parametrize(
    ("color_space", "interop_index", "stored"),
    [(0xFFFF, "R03", ADOBE_ORANGE), (2, "R98", ADOBE_ORANGE), (1, "R03", ORANGE), (0xFFFF, "R98", ORANGE)],
)
def test_exif_adobe_rgb_is_applied(color_space, interop_index, stored):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: color_space, ExifTags.IFD.Interop: {1: interop_index}}
    assert_decodes_to(
        encode_with_pillow(Image.new("RGB", (8, 8), stored), "JPEG", quality=100, exif=exif), LINEAR_ORANGE, 0.025
    )


def test_data_maps_ignore_color_tags():
    tags = PngImagePlugin.PngInfo()
    tags.add(b"gAMA", struct.pack(">I", 100_000))
    for file in (
        encode_with_pillow(ORANGE_IMAGE, "PNG", pnginfo=tags),
        make_png(ORANGE, 16, cICP=bytes([9, 16, 0, 1])),
    ):
        assert open_8_bit_image(file).getpixel((0, 0)) == ORANGE
        assert np.allclose(decode_image("a", file, 64, is_data=True)[..., :3], LINEAR_ORANGE, atol=1e-3)
