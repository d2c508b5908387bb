"""Converts linear RGBA tensors to the values that a PNG holds."""

import numpy as np
import torch
from torch import Tensor

from burnish.imaging import to_srgb, to_uint8


def unpremultiply_alpha(image: Tensor) -> Tensor:
    """[H, W, 4] with straight alpha, from a premultiplied one."""
    alpha = image[..., 3:]
    return torch.cat([image[..., :3] / alpha.clamp(min=1e-4), alpha], -1)


def to_srgb_bytes(image: Tensor) -> np.ndarray:
    """[H, W, 4] uint8 sRGB, from a linear one. Both have straight alpha."""
    return to_uint8(torch.cat([to_srgb(image[..., :3]), image[..., 3:]], -1)).cpu().numpy()
