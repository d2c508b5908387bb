"""Per-pixel color space conversions and transfer curves."""

import torch
from torch import Tensor

from burnish.compute.vector_math import evaluate_hermite
from burnish.srgb import decode_srgb, encode_srgb


def to_srgb(linear: Tensor) -> Tensor:
    return encode_srgb(linear.clamp(0, 1), torch.where)


def to_linear(srgb: Tensor) -> Tensor:
    return decode_srgb(srgb, torch.where)


def to_uint8(values: Tensor) -> Tensor:
    return (values.clamp(0, 1) * 255).round().to(torch.uint8)


def compute_luminance(rgb: Tensor) -> Tensor:
    return rgb @ rgb.new_tensor([0.2126, 0.7152, 0.0722])


def to_log_chromaticity(log_rgb: Tensor) -> Tensor:
    """`log_rgb` [..., 3] minus its mean over the channels."""
    return log_rgb - log_rgb.mean(-1, keepdim=True)


def apply_smoothstep(values: Tensor, low: float, high: float) -> Tensor:
    """Hermite interpolation from 0 at `low` to 1 at `high`."""
    return evaluate_hermite(((values - low) / (high - low)).clamp(0, 1))
