"""Arithmetic on 8-bit images [H, W, C]."""

import hashlib

import numpy as np

from burnish.srgb import decode_srgb, encode_srgb

STRIP_ROWS = 256
SRGB_TO_LINEAR = decode_srgb(np.linspace(0, 1, 256, dtype=np.float32))  # of each sRGB byte


def to_srgb(linear: np.ndarray) -> np.ndarray:
    return encode_srgb(linear.clip(0, 1))


def to_uint8(values: np.ndarray) -> np.ndarray:
    """Quantizes `values` from 0 to 1."""
    scaled = np.empty(values.shape, np.uint8)
    for first_row in range(0, len(values), STRIP_ROWS):  # a float copy of a whole 16K image would take 4 GB
        scaled[first_row : first_row + STRIP_ROWS] = np.rint(
            values[first_row : first_row + STRIP_ROWS].clip(0, 1) * 255
        )
    return scaled


def compute_digest(pixels: np.ndarray) -> object:
    """A hashable value that is equal for equal arrays."""
    return pixels.shape, hashlib.sha256(np.ascontiguousarray(pixels).data).digest()


def resize_bilinear(image: np.ndarray, height: int, width: int) -> np.ndarray:
    if image.shape[:2] in ((height, width), (1, 1)):
        return np.broadcast_to(image, (height, width, image.shape[2]))
    for axis, output_length in enumerate((height, width)):
        last_index = image.shape[axis] - 1
        coords = ((np.arange(output_length, dtype=np.float32) + 0.5) * (last_index + 1) / output_length - 0.5).clip(
            0, last_index
        )
        lower = coords.astype(int)
        weight = np.expand_dims(coords % 1, (1 - axis, 2))
        image = blend_images(image.take(lower, axis), image.take(np.minimum(lower + 1, last_index), axis), weight)
    return image


def blend_images(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Linear interpolation, which gives exactly `first` where `weight` is 0."""
    return (first + (second.astype(np.float32) - first) * weight + 0.5).astype(np.uint8)
