"""Morphology and connected components of bool masks [H, W]."""

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import pad

from burnish.imaging import dilate_image


def erode_mask(mask: Tensor, radius: int) -> Tensor:
    return ~dilate_image(~mask, radius)


def fill_holes(mask: Tensor) -> Tensor:
    labels = label_components(pad(~mask, (1, 1, 1, 1), value=True))
    return labels[1:-1, 1:-1] != labels[0, 0]


def label_components(mask: Tensor) -> Tensor:
    """[H, W] the 4-connected component of each pixel of a bool mask, from 1; 0 outside the mask."""
    return torch.tensor(ndimage.label(mask.cpu().numpy())[0], device=mask.device).long()


def select_components(mask: Tensor, seed_mask: Tensor, min_seed_count: int) -> Tensor:
    """The components of `mask` that contain at least `min_seed_count` pixels of `seed_mask`."""
    labels = label_components(mask)
    return mask & (labels[seed_mask].bincount(minlength=int(labels.max()) + 1) >= min_seed_count)[labels]


def compute_iou(a: Tensor, b: Tensor) -> float:
    """Intersection over union, also of two mattes."""
    return float(torch.minimum(a, b).sum() / torch.maximum(a, b).sum())
