"""Encodes an RGBA cutout as the flow model's image tokens."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from burnish.models.dinov2 import normalize_imagenet
from burnish.renderers.relittrellis.layers import normalize_layer

# The framing that the checkpoint was trained with.
IMAGE_SIZE = 518
MIN_FOREGROUND_ALPHA = 205  # of 255; more transparent pixels do not extend the bounding box
CROP_SCALE = 1.2  # the crop's side, relative to the longer side of the bounding box


def center_on_black(cutout: Image.Image) -> np.ndarray:
    """[518, 518, 3] uint8, with the object centered."""
    alpha = np.array(cutout.getchannel("A"))
    rows, columns = np.nonzero(alpha >= min(MIN_FOREGROUND_ALPHA, alpha.max()))
    x = (columns.min() + columns.max()) / 2
    y = (rows.min() + rows.max()) / 2
    radius = max(1, int(CROP_SCALE * max(np.ptp(columns), np.ptp(rows))) // 2)
    box = round(x - radius), round(y - radius), round(x + radius), round(y + radius)  # Pillow would round halves up
    cropped = cutout.crop(box).resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.LANCZOS)
    pixels = np.array(cropped, np.float32) / 255
    return (pixels[..., :3] * pixels[..., 3:] * 255).astype(np.uint8)


def encode_image(encoder: nn.Module, cutout: Image.Image, device: torch.device) -> Tensor:
    """[M, C] every token of DINOv2's last block, normalized without DINOv2's final affine layer norm."""
    pixels = normalize_imagenet(torch.tensor(center_on_black(cutout), device=device)[None] / 255)
    tokens = encoder.encoder(encoder.embeddings(pixels)).last_hidden_state[0]  # type: ignore[operator]
    return normalize_layer(tokens, 1e-5)
