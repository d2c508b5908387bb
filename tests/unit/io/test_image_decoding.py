"""Image decoding: color, alpha, orientation, bit depth and damaged files."""

import struct

import numpy as np
import pytest
from PIL import Image

from burnish.errors import InputError
from burnish.io.images import decode_image
from support.image_fixtures import LINEAR_ORANGE, ORANGE, encode_with_oiio, encode_with_pillow, make_swapped_profile


@pytest.mark.parametrize(
    "kind, mode",
    [("PNG", "RGB"), ("PNG", "P"), ("JPEG", "RGB"), ("JPEG", "CMYK"), ("WEBP", "RGB"), ("TIFF", "CMYK"), ("TIFF", "P")],
)
def test_every_format_decodes_to_same_linear_color(kind, mode):
    image = Image.new("RGB", (30, 20), ORANGE).convert(mode, palette=Image.Palette.ADAPTIVE)
    pixels = decode_image("a", encode_with_pillow(image, kind, lossless=True), 64)
    assert pixels.shape == (20, 30, 4) and pixels.dtype == np.float32
    assert np.allclose(pixels, [*LINEAR_ORANGE, 1], atol=0.02)


def test_gray_alpha_and_palette_transparency_are_decoded():
    assert np.allclose(
        decode_image("a", encode_with_pillow(Image.new("LA", (4, 4), (128, 51)), "PNG"), 8),
        [0.2159] * 3 + [0.2],
        atol=1e-3,
    )
    assert not decode_image("a", encode_with_pillow(Image.new("P", (4, 4)), "PNG", transparency=0), 8)[..., 3].any()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "16-bit TIFF"])
def test_exif_orientation_is_applied(kind, tmp_path):
    stored = np.zeros((16, 32, 3), np.uint8)
    stored[:, :16] = 255  # a quarter turn clockwise brings the left half to the top
    exif = Image.Exif()
    exif[274] = 6
    if kind == "16-bit TIFF":
        file = encode_with_oiio(tmp_path / "a.tif", stored, "uint16", Orientation=6)
    else:
        file = encode_with_pillow(Image.fromarray(stored), kind, exif=exif)
    pixels = decode_image("a", file, 64)
    assert pixels.shape == (32, 16, 4)
    assert pixels[:12, :, :3].min() > 0.9 and pixels[20:, :, :3].max() < 0.1


@pytest.mark.parametrize("suffix, channels", [("png", 1), ("png", 3), ("tif", 1), ("tif", 3)])
def test_16_bits_keep_their_precision(suffix, channels, tmp_path):
    gradient = np.arange(32768, 32868, dtype=np.uint16)[None, :, None].repeat(2, 0).repeat(channels, 2)
    pixels = decode_image("a", encode_with_oiio(tmp_path / f"a.{suffix}", gradient, "uint16"), 128)
    assert (np.diff(pixels[0, :, :3], axis=0) > 0).all()
    assert np.allclose(pixels[0, 0], [0.214] * 3 + [1], atol=1e-3)


def test_icc_profile_is_applied(tmp_path):
    profile = make_swapped_profile()
    image = Image.new("RGB", (4, 4), ORANGE)
    tag = (f"uint8[{len(profile)}]", np.frombuffer(profile, np.uint8))
    tiff_16_bit = encode_with_oiio(tmp_path / "a.tif", np.asarray(image), "uint16", ICCProfile=tag)
    for file in (encode_with_pillow(image, "PNG", icc_profile=profile), tiff_16_bit):
        assert np.allclose(decode_image("a", file, 8)[..., :3], LINEAR_ORANGE[::-1], atol=0.01)
    damaged = encode_with_pillow(image, "PNG", icc_profile=b"not a profile")
    assert np.allclose(decode_image("a", damaged, 8)[..., :3], LINEAR_ORANGE, atol=0.01)


@pytest.mark.parametrize(
    "name, kind, stored, attributes",
    [
        ("a.exr", "half", [0.5, 0.108, 0, 0.5], {}),
        ("a.tif", "float", [0.5, 0.108, 0, 0.5], {}),
        ("a.tif", "uint16", [0.5, 0.251, 0, 0.5], {}),
        ("a.tif", "uint8", [0.5, 0.251, 0, 0.5], {}),
        ("a.tif", "uint16", [1, 0.502, 0, 0.5], {"oiio:UnassociatedAlpha": 1}),
        ("a.png", "uint16", [1, 0.502, 0, 0.5], {"oiio:UnassociatedAlpha": 1}),
    ],
)
def test_alpha_is_unpremultiplied(name, kind, stored, attributes, tmp_path):
    file = encode_with_oiio(tmp_path / name, np.tile(np.float32(stored), (4, 4, 1)), kind, **attributes)
    assert np.allclose(decode_image("a", file, 8), [*LINEAR_ORANGE, 0.5], atol=0.01)


def test_exr_keeps_highlights_and_sanitizes_invalid_pixels(tmp_path):
    stored = np.float32([[[8, 8, 8], [np.nan, -1, np.inf]]])
    pixels = decode_image("a", encode_with_oiio(tmp_path / "a.exr", stored, "float"), 8)
    assert np.allclose(pixels[0, 0], [8, 8, 8, 1]) and np.isfinite(pixels).all() and pixels.min() >= 0


def test_layered_exr_decodes_combined_pass(tmp_path):
    names = tuple(f"View.{layer}.{channel}" for layer in ("Albedo", "Combined") for channel in "RGBA")
    stored = np.tile(np.float32([9, 9, 9, 1, 0.1, 0.2, 0.3, 0.5]), (2, 2, 1))
    assert np.allclose(
        decode_image("a", encode_with_oiio(tmp_path / "a.exr", stored, "float", names), 8), [0.2, 0.4, 0.6, 0.5]
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {"colorInteropID": "lin_ap1_scene"},
        {"chromaticities": ("float[8]", (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767))},
    ],
)
@pytest.mark.field_report(20)
def test_acescg_exr_is_converted_to_rec709(attributes, tmp_path):
    red = np.tile(np.float32([0.6131, 0.0702, 0.0206]), (2, 2, 1))  # Rec.709's red, in ACEScg
    file = encode_with_oiio(tmp_path / "a.exr", red, "float", **attributes)
    assert np.allclose(decode_image("a", file, 8), [1, 0, 0, 1], atol=0.002)


def test_downsampling_is_linear_and_alpha_weighted():
    stripes = np.tile(np.uint8([[255, 255, 255, 255], [0, 0, 0, 255], [0, 255, 0, 0], [0, 255, 0, 0]]), (200, 100, 1))
    pixels = decode_image("a", encode_with_pillow(Image.fromarray(stripes), "PNG"), 100)
    assert pixels.shape == (50, 100, 4) and np.allclose(pixels, 0.5, atol=1e-5)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF", "half.exr", "uint16.png", "uint16.tif"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF data")
@pytest.mark.parametrize("length", [0, 30, 2000])
def test_truncated_file_raises_input_error_without_stderr_output(kind, length, tmp_path, capfd):
    noise = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    file = (
        encode_with_oiio(tmp_path / kind, noise, kind.split(".")[0])
        if "." in kind
        else encode_with_pillow(Image.fromarray(noise), kind)
    )
    with pytest.raises(InputError, match=r"^my image is (cut short|not a readable)"):
        decode_image("my image", file[:length], 64)
    assert capfd.readouterr().err == ""


def test_oversized_image_is_rejected():
    header = b"BM" + struct.pack("<IIIIiiHH", 0, 0, 54, 40, 20000, 20000, 1, 24) + bytes(100)
    with pytest.raises(InputError, match="too many pixels"):
        decode_image("a", header, 64)
