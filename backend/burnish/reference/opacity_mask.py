"""References whose transparent areas are to be cut out of the mesh, such as a leaf on an alpha card."""

from dataclasses import replace

import torch
from torch import Tensor

from burnish.imaging import apply_smoothstep, inpaint_push_pull
from burnish.reference.alignment.aligner import Aligner
from burnish.reference.foreground import COLOR_ALPHA_RANGE, Foreground, crop_foreground, make_untruncated_foreground
from burnish.reference.masks import fill_holes


def make_cutout_foreground(color: Tensor, alpha: Tensor, aligner: Aligner) -> Foreground:
    """The mesh's silhouette is either the whole image or the object with its holes filled; return the better match."""
    rgba = torch.cat([inpaint_push_pull(color, apply_smoothstep(alpha, *COLOR_ALPHA_RANGE)), alpha[..., None]], -1)
    filled = fill_holes(alpha > 0.5).float()
    crops = (make_untruncated_foreground(rgba, torch.ones_like(alpha)), crop_foreground(rgba, filled))
    candidates = [replace(crop, color=crop.color[..., :3], opacity_mask=crop.color[..., 3:]) for crop in crops]
    return min(candidates, key=aligner.estimate_contour_distance)
