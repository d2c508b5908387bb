"""Preprocesses the reference image for the transformer and for DINOv2."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from burnish.engines.lumitex.geometry_conditioning import BACKGROUND_GRAY
from burnish.models.dinov2 import PATCH_SIZE, normalize_imagenet

# The framing that the checkpoint was trained with.
IMAGE_SIZE = 512
MATTE_SIZE = 1024
OBJECT_FRACTION = 0.95  # of the image's side, spanned by the object's longer side


def center_on_gray(cutout: Image.Image, matte: Image.Image | None = None) -> Image.Image:
    """RGB, 512 pixels, with the object centered. matte: 1,024 pixels; by default, the alpha of `cutout`."""
    canvas_size = (MATTE_SIZE, MATTE_SIZE)
    matte = matte or cutout.getchannel("A").resize(canvas_size)
    pixels = np.array(cutout, np.float32) / 255
    alpha = pixels[..., 3:]
    on_white = (pixels[..., :3] * alpha + (1 - alpha)) * 255
    opaque_pixels = np.where(alpha > 0, on_white, BACKGROUND_GRAY - 1).astype(np.uint8)
    image = Image.fromarray(opaque_pixels).resize((IMAGE_SIZE, IMAGE_SIZE)).resize(canvas_size)

    left, top, right, bottom = matte.getbbox() or (0, 0, *canvas_size)
    width = max(1, right - left - 1)
    height = max(1, bottom - top - 1)
    scale = MATTE_SIZE * OBJECT_FRACTION / max(width, height)
    size = max(1, int(width * scale)), max(1, int(height * scale))
    crop_box = (left, top, left + width, top + height)
    offset = ((MATTE_SIZE - size[0]) // 2, (MATTE_SIZE - size[1]) // 2)
    canvas = Image.new("RGB", canvas_size, (BACKGROUND_GRAY,) * 3)
    canvas.paste(image.crop(crop_box).resize(size), offset, matte.crop(crop_box).resize(size))
    return canvas.resize((IMAGE_SIZE, IMAGE_SIZE))


def preprocess_for_dino(reference: Image.Image, patches_per_side: int) -> Tensor:
    """[1, 3, S, S]"""
    resized = reference.resize((PATCH_SIZE * patches_per_side,) * 2, Image.Resampling.BILINEAR)
    return normalize_imagenet(torch.tensor(np.array(resized))[None] / 255)


def extract_dino_features(encoder: nn.Module, reference: Image.Image, patches_per_side: int) -> Tensor:
    """[1, L, C] the patch tokens, without the class token."""
    pixels = preprocess_for_dino(reference, patches_per_side).to(next(encoder.parameters()))
    return encoder(pixels).last_hidden_state[:, 1:]
