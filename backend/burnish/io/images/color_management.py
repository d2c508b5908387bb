"""Converts from the color space that a file declares to linear Rec.709."""

import io

import numpy as np
import OpenImageIO as oiio
from PIL import Image, ImageCms
from scipy.ndimage import map_coordinates

from burnish.srgb import decode_srgb, encode_srgb

HALF_FLOAT_MAX = 65504.0
PROFILE_GRID_STEP = 5  # uint8 levels; it must divide 255
D65 = (0.3127, 0.329)
REC709 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, *D65)  # xy of red, green, blue and white


def srgb_to_linear(srgb: np.ndarray) -> np.ndarray:
    return decode_srgb(srgb).astype(np.float32)


def make_srgb_transform(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None without a profile that matches `mode`. The pixels are then treated as sRGB, as in a browser."""
    if not profile:
        return None
    try:
        intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
        flags = ImageCms.Flags.BLACKPOINTCOMPENSATION
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", intent, flags)
    except ImageCms.PyCMSError:
        return None


def tabulate_profile(profile: bytes, mode: str) -> np.ndarray | None:
    """[52, ..., 3] uint8 sRGB values on a grid of stored ones. None if the profile is sRGB, or is unusable."""
    if not (transform := make_srgb_transform(profile, mode)):
        return None
    channel_count = len(mode)
    levels = np.arange(0, 256, PROFILE_GRID_STEP, dtype=np.uint8)
    grid = np.stack(np.meshgrid(*[levels] * channel_count, indexing="ij"), -1)  # [52, ..., channel_count]
    converted = transform.apply(Image.frombytes(mode, (grid.size // channel_count, 1), grid.tobytes()))
    table = np.asarray(converted).reshape(*grid.shape[:-1], 3)
    return table if np.abs(table.astype(int) - grid).max() > 1 else None


def apply_profile(pixels: np.ndarray, profile: bytes, mode: str) -> None:
    """Correct [H, W, 4] pixels that were read as sRGB. Pillow converts 8 bits only, so interpolate a grid of them."""
    if (table := tabulate_profile(profile, mode)) is None:
        return
    stored = encode_srgb(pixels[..., : len(mode)].transpose(2, 0, 1))
    for channel in range(3):
        values = srgb_to_linear(table[..., channel] / 255)
        pixels[..., channel] = map_coordinates(values, stored * (len(table) - 1), order=1, mode="nearest")


def read_rec709_matrix(spec: oiio.ImageSpec) -> np.ndarray:
    """[3, 3], from the primaries that a float image declares, such as those of ACES."""
    if str(space := spec.getattribute("colorInteropID")).startswith("lin_"):
        primaries = oiio.ImageBuf(np.eye(3, dtype=np.float32)[None])
        converted = oiio.ImageBufAlgo.colorconvert(primaries, space, "lin_rec709_scene", colorconfig="ocio://default")
        if not converted.geterror():
            return np.asarray(converted.get_pixels())[0].T
    return get_rec709_matrix(spec.getattribute("chromaticities") or REC709)


def get_rec709_matrix(chromaticities: tuple[float, ...]) -> np.ndarray:
    """[3, 3] float32, from linear RGB with the given xy of red, green, blue and white."""
    matrix = np.linalg.solve(_get_cone_response_matrix(REC709), _get_cone_response_matrix(chromaticities))
    return matrix.astype(np.float32)


def _get_cone_response_matrix(chromaticities: tuple[float, ...]) -> np.ndarray:
    """[3, 3] from RGB to Bradford cone responses relative to its white, given the xy of red, green, blue and white."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    bradford = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
    cones = bradford @ np.stack([x, y, 1 - x - y])  # [3, 4]
    return cones[:, :3] * np.linalg.solve(cones[:, :3], cones[:, 3]) / cones[:, 3:]
