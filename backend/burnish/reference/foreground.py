"""The matted object of a reference image, cropped with a margin."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from burnish.imaging import apply_smoothstep, get_bounding_box, inpaint_push_pull, scale_image

COLOR_ALPHA_RANGE = (0.3, 0.95)  # smoothstep edges from alpha to the weight of a pixel's own color


@dataclass(frozen=True)
class ForegroundCropConfig:
    margin_fraction: float = 0.12  # of the object's longer side
    margin_pixels: int = 2  # added to the fraction
    border_divisor: int = 300  # the image's longer side over the width of the border that is tested for truncation
    min_truncated_fraction: float = 0.01  # length of border that the object must touch, over its longer side
    trim_fraction: float = 0.025  # of the image's longer side, removed at a truncating edge of an estimated matte
    min_trim_divisor: int = 8  # the crop's shorter side over the widest such trim


DEFAULT_CONFIG = ForegroundCropConfig()


@dataclass(frozen=True)
class Foreground:
    color: Tensor  # [H, W, 3] linear, not premultiplied
    alpha: Tensor  # [H, W]
    is_truncated: tuple[bool, ...]  # whether the image's left, top, right and bottom edges truncate the object
    origin: Tensor  # [2] column and row of this crop in the image
    opacity_mask: Tensor | None = None  # [H, W, 1] when the image is to cut holes in the mesh

    def dilate_colors(self) -> Tensor:
        """[H, W, 3] the object's colors extended outward, so that resampling mixes in no background."""
        return inpaint_push_pull(self.color, apply_smoothstep(self.alpha, *COLOR_ALPHA_RANGE))

    def resize_to(self, max_side_length: int) -> tuple[Tensor, Tensor, float]:
        """Color, alpha, and the scale factor that makes the longer side `max_side_length`."""
        scale_factor = max_side_length / max(self.alpha.shape)
        alpha = self.alpha[..., None]
        scaled = scale_image(torch.cat([self.color * alpha, alpha], -1), scale_factor)
        premultiplied, alpha = scaled.split([3, 1], -1)
        return premultiplied / alpha.clamp(min=1e-4), alpha[..., 0], scale_factor


def crop_foreground(color: Tensor, alpha: Tensor, config: ForegroundCropConfig = DEFAULT_CONFIG) -> Foreground:
    """Crop to the object and a margin around it."""
    mask = alpha > 0.5
    low, high = get_bounding_box(mask)
    object_size = (high - low).max()
    margin = config.margin_fraction * object_size + config.margin_pixels
    origin = (low - margin).clamp(min=0).floor()
    left, top = origin.long().tolist()
    right, bottom = (high + margin).long().tolist()
    border = max(1, max(mask.shape) // config.border_divisor)
    edges = (mask[:, :border].any(1), mask[:border].any(0), mask[:, -border:].any(1), mask[-border:].any(0))
    is_truncated = tuple(bool(edge.sum() > config.min_truncated_fraction * object_size) for edge in edges)
    return Foreground(color[top:bottom, left:right], alpha[top:bottom, left:right], is_truncated, origin)


def crop_matted_foreground(color: Tensor, alpha: Tensor, config: ForegroundCropConfig = DEFAULT_CONFIG) -> Foreground:
    """Also trim truncating edges: an estimated matte includes thin background between the object and the border."""
    foreground = crop_foreground(color, alpha, config)
    height, width = alpha.shape
    trim = min(round(config.trim_fraction * max(height, width)), min(foreground.alpha.shape) // config.min_trim_divisor)
    left, top, right, bottom = (trim * is_truncated for is_truncated in foreground.is_truncated)
    window = slice(top, height - bottom), slice(left, width - right)
    if any(foreground.is_truncated) and (alpha[window] > 0.5).any():
        return crop_foreground(color[window], alpha[window], config)
    return foreground


def make_untruncated_foreground(
    color: Tensor, alpha: Tensor, config: ForegroundCropConfig = DEFAULT_CONFIG
) -> Foreground:
    """Pad the image first, so that an object that touches its edges does not count as truncated."""
    padding = (round(config.margin_fraction * max(alpha.shape)) + config.margin_pixels,) * 4
    return crop_foreground(pad(color, (0, 0, *padding)), pad(alpha, padding), config)
