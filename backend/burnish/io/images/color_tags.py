"""How an integer image declares its colors: an ICC profile, ITU-T H.273 code points, PNG chunks or EXIF."""

import contextlib
import io
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from burnish.io.images.color_management import D65, REC709, get_rec709_matrix, srgb_to_linear

Transfer = Callable[[np.ndarray], np.ndarray]  # from stored values in [0, 1] to linear light, where white is 1

ADOBE_RGB = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06, *D65)
ADOBE_RGB_GAMMA = 563 / 256
P3_RGB = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
SMPTE_170 = (0.63, 0.34, 0.31, 0.595, 0.155, 0.07, *D65)
PRIMARIES = {  # by H.273 ColourPrimaries
    4: (0.67, 0.33, 0.21, 0.71, 0.14, 0.08, 0.31, 0.316),
    5: (0.64, 0.33, 0.29, 0.6, 0.15, 0.06, *D65),
    6: SMPTE_170,
    7: SMPTE_170,
    9: (0.708, 0.292, 0.17, 0.797, 0.131, 0.046, *D65),
    11: (*P3_RGB, 0.314, 0.351),
    12: (*P3_RGB, *D65),
}
LINEAR_CODE = 8
PQ_CODE = 16
HLG_CODE = 18
# Reference white, from ITU-R BT.2408.
PQ_WHITE_NITS = 203
HLG_WHITE_SIGNAL = 0.75
PNG_UNIT = 100_000  # gAMA and cHRM hold integer multiples of 1 / PNG_UNIT
MIN_SRGB_GAMA = 0.45  # writers store 1/2.2 for sRGB
MAX_SRGB_GAMA = 0.46
CHROMATICITY_TOLERANCE = 0.002  # within which a cHRM chunk means Rec.709


@dataclass(frozen=True)
class ColorEncoding:
    """The default is sRGB. An `icc_profile` replaces the other fields."""

    transfer: Transfer = srgb_to_linear
    chromaticities: tuple[float, ...] = REC709  # xy of red, green, blue and white
    is_hdr: bool = False
    icc_profile: bytes | None = None

    def convert_primaries(self, pixels: np.ndarray) -> None:
        """Convert [H, W, 4] linear pixels to Rec.709 in place, clipping colors outside its gamut."""
        if self.chromaticities != REC709:
            converted = pixels[..., :3] @ get_rec709_matrix(self.chromaticities).T
            pixels[..., :3] = converted.clip(0, None if self.is_hdr else 1)


SRGB = ColorEncoding()


def read_color_encoding(file: bytes, image: Image.Image) -> ColorEncoding:
    """The tag with the highest precedence, as PNG and HEIF order them. image: `file`, opened by Pillow."""
    chunks = _read_png_chunks(file) if image.format == "PNG" else {}
    if len(cicp := chunks.get(b"cICP", b"")) == 4:
        primaries_code, transfer_code, _, full_range_flag = cicp
        return _from_code_points(primaries_code, transfer_code, is_full_range=bool(full_range_flag))
    if profile := image.info.get("icc_profile"):
        return ColorEncoding(icc_profile=profile)
    if b"sRGB" in chunks:
        return SRGB
    if b"gAMA" in chunks or b"cHRM" in chunks:
        return _from_png_chunks(chunks.get(b"gAMA", b""), chunks.get(b"cHRM", b""))
    if image.format in ("AVIF", "HEIF") and (nclx := _read_nclx(file)):  # the decoder has expanded a narrow range
        return _from_code_points(nclx["color_primaries"], nclx["transfer_characteristics"])
    if "exif" in image.info and _is_adobe_rgb(image.getexif()):
        return ColorEncoding(_make_power_transfer(ADOBE_RGB_GAMMA), ADOBE_RGB)
    return ColorEncoding(TRANSFERS[LINEAR_CODE]) if image.info.get("is_linear") else SRGB


def _from_code_points(primaries_code: int, transfer_code: int, is_full_range: bool = True) -> ColorEncoding:
    """A code that is unspecified or unknown means sRGB."""
    transfer = TRANSFERS.get(transfer_code, srgb_to_linear)

    def decode_narrow_range(values: np.ndarray) -> np.ndarray:
        return transfer(((255 * values - 16) / 219).clip(0, 1))

    is_hdr = transfer_code in (PQ_CODE, HLG_CODE)
    return ColorEncoding(
        transfer if is_full_range else decode_narrow_range, PRIMARIES.get(primaries_code, REC709), is_hdr
    )


def _read_png_chunks(file: bytes) -> dict[bytes, bytes]:
    """The chunks before the pixel data, by type. Pillow does not report cICP."""
    chunks = {}
    offset = 8
    while (chunk_type := file[offset + 4 : offset + 8]) not in (b"IDAT", b""):
        end = offset + 8 + int.from_bytes(file[offset : offset + 4])
        chunks[chunk_type] = file[offset + 8 : end]
        offset = end + 4
    return chunks


def _from_png_chunks(gama: bytes, chrm: bytes) -> ColorEncoding:
    chromaticities: Sequence[float] = REC709
    if len(chrm) == 32:
        declared = np.roll(struct.unpack(">8I", chrm), -2) / PNG_UNIT  # white is stored first
        if declared[1::2].min() > 0 and not np.allclose(declared, REC709, atol=CHROMATICITY_TOLERANCE):
            chromaticities = declared.tolist()
    exponent = int.from_bytes(gama) / PNG_UNIT
    is_srgb = not exponent or (MIN_SRGB_GAMA <= exponent <= MAX_SRGB_GAMA and chromaticities is REC709)
    return ColorEncoding(srgb_to_linear if is_srgb else _make_power_transfer(1 / exponent), tuple(chromaticities))


def _read_nclx(file: bytes) -> dict[str, int] | None:
    """The primary image's `colr` box. libheif parses an AVIF's container too; Pillow does not report the box."""
    import pillow_heif

    with contextlib.suppress(ValueError, RuntimeError):  # libavif reads some containers that libheif rejects
        return pillow_heif.open_heif(io.BytesIO(file)).info.get("nclx_profile")
    return None


def _is_adobe_rgb(exif: Image.Exif) -> bool:
    """Cameras write the interoperability index R03, or the non-standard ColorSpace 2."""
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    if ExifTags.IFD.Interop in tags and exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03":
        return tags.get(ExifTags.Base.ColorSpace) != 1  # an editor that converts to sRGB may leave the index
    return tags.get(ExifTags.Base.ColorSpace) == 2


def _make_power_transfer(gamma: float) -> Transfer:
    return lambda values: values**gamma


def _decode_bt709(values: np.ndarray) -> np.ndarray:
    return np.where(values < 0.081, values / 4.5, ((values + 0.099) / 1.099) ** (1 / 0.45))


def _decode_pq(values: np.ndarray) -> np.ndarray:
    """SMPTE ST 2084."""
    power = values.astype(np.float64) ** (32 / 2523)
    nits = 10_000 * ((power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
    return nits / PQ_WHITE_NITS


def _decode_hlg(values: np.ndarray) -> np.ndarray:
    """ITU-R BT.2100, to scene light."""
    signal = np.append(values, HLG_WHITE_SIGNAL)
    light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return light[:-1] / light[-1]


TRANSFERS: dict[int, Transfer] = {  # by H.273 TransferCharacteristics
    **dict.fromkeys((1, 6, 14, 15), _decode_bt709),
    4: _make_power_transfer(2.2),
    5: _make_power_transfer(2.8),
    LINEAR_CODE: _make_power_transfer(1),
    PQ_CODE: _decode_pq,
    HLG_CODE: _decode_hlg,
}
