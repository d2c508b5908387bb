"""The sRGB transfer curves, for numpy arrays and torch tensors. Light to import: Blender uses it too."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Array = TypeVar("Array", bound=Any)


def encode_srgb(linear: Array, where: Callable[..., Any] = np.where) -> Array:
    """where: `torch.where` for a tensor. The clip keeps the unused branch and its gradient finite."""
    return where(linear < 0.0031308, 12.92 * linear, 1.055 * linear.clip(min=0.003) ** (1 / 2.4) - 0.055)


def decode_srgb(srgb: Array, where: Callable[..., Any] = np.where) -> Array:
    """The inverse of `encode_srgb`."""
    return where(srgb < 0.04045, srgb / 12.92, ((srgb.clip(min=0.04) + 0.055) / 1.055) ** 2.4)
