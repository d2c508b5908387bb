"""Prepares the references for the pretrained models: RGBA cutouts, and the rotation that makes their side the front."""

import math

import torch
from PIL import Image
from torch import Tensor

from burnish.imaging import get_bounding_box
from burnish.io.images.conversion import to_srgb_bytes
from burnish.reference.analysis import ObjectReference, Swatch

MIN_ALPHA = 0.02  # pixels at or below it become transparent
CROP_SCALE = 1.04  # a cutout's side, relative to the longer side of the foreground's bounding box


def make_cutouts(references: list[ObjectReference | Swatch]) -> list[Image.Image]:
    """Square RGBA images with a transparent margin. Swatches are used only if no reference shows an object."""
    foregrounds = [reference.foreground for reference in references if isinstance(reference, ObjectReference)]
    swatches = [reference for reference in references if isinstance(reference, Swatch)]
    return [_crop_to_square(source.color, source.alpha) for source in foregrounds or swatches]


def _crop_to_square(color: Tensor, alpha: Tensor) -> Image.Image:
    mask = alpha > MIN_ALPHA
    box_min, box_max = get_bounding_box(mask)
    size = int((box_max - box_min).max() * CROP_SCALE) + 2
    left, top = ((box_min + box_max - size) / 2).floor().long().tolist()
    pixels = to_srgb_bytes(torch.cat([color, (alpha * mask)[..., None]], -1))
    return Image.fromarray(pixels).crop((left, top, left + size, top + size))


def compute_front_rotation(references: list[ObjectReference | Swatch], device: torch.device) -> Tensor:
    """[3, 3] rotates the side that the first object reference shows to -Y.

    The angle is a multiple of 90 degrees about Z, which keeps the mesh axis-aligned with the views.
    """
    cameras = (reference.camera for reference in references if isinstance(reference, ObjectReference))
    right_axis = next((camera.rotation[0].tolist() for camera in cameras), [1, 0, 0])
    quadrant = round(math.atan2(right_axis[1], right_axis[0]) / math.pi * 2) % 4
    cos, sin = ((1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0))[quadrant]
    return torch.tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], device=device)
