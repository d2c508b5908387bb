"""Selects a Gaussian rasterizer (gsplat for 2D Gaussians on CUDA, if it is installed), and filters its images."""

import importlib.util
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from burnish.rasterization.camera import PinholeCamera
from burnish.splat_constants import OPAQUE_OPTICAL_DEPTH, PIXEL_FILTER_WEIGHT
from burnish.splatting.gaussians import MAX_ALPHA, Gaussians
from burnish.splatting.gsplat_backend import GsplatRasterizer
from burnish.splatting.rasterizer_2d import Rasterizer2D
from burnish.splatting.rasterizer_3d import Rasterizer3D


class GaussianRasterizer(Protocol):
    """Gaussians that are projected for one camera, and can be composited with any colors."""

    @property
    def visible_indices(self) -> Tensor:
        """[W] ascending; the only rows that `composite` reads."""

    def composite(self, values: Tensor) -> Tensor:
        """[H, W, 4] the first three columns of `values` [N, C], composited front to back, premultiplied; and alpha."""


def rasterize_gaussians(gaussians: Gaussians, camera: PinholeCamera) -> GaussianRasterizer:
    if not gaussians.is_2d:
        return Rasterizer3D(gaussians, camera)  # gsplat does not report visibility, and shading dominates their cost
    if gaussians.means.is_cuda and importlib.util.find_spec("gsplat"):
        return GsplatRasterizer(gaussians, camera)
    return Rasterizer2D(gaussians, camera)


def compute_coverage_gain(alpha: Tensor) -> Tensor:
    """[H, W, 1] the factor that corrects a composited image to the true coverage of an opaque surface.

    The alpha of overlapping Gaussians neither ends at a silhouette nor reaches 1 inside it, but their optical depth is
    proportional to the covered fraction of the pixel. The slope bias separates them along a concave crease, so a pixel
    that is half covered is raised to match its neighbors on both sides.
    """
    coverage = (-torch.log1p(-alpha.clamp(max=MAX_ALPHA)) / OPAQUE_OPTICAL_DEPTH).clamp_(max=1)
    padded = pad(coverage, (0, 0, 1, 1, 1, 1))
    horizontal = padded[1:-1, :-2].minimum(padded[1:-1, 2:])
    vertical = padded[:-2, 1:-1].minimum(padded[2:, 1:-1])
    return horizontal.maximum(vertical).clamp_(coverage, 2 * coverage) / alpha.clamp(min=1e-6)


def apply_pixel_filter(image: Tensor) -> Tensor:
    """`image` [H, W, C] blurred to match Cycles' pixel filter. Occlusion between Gaussians sharpens their edges."""
    for axis in (0, 1):
        filtered = image * (1 - 2 * PIXEL_FILTER_WEIGHT)
        last = image.shape[axis] - 1
        for target, source, length in ((0, 1, last), (1, 0, last), (0, 0, 1), (last, last, 1)):
            filtered.narrow(axis, target, length).add_(image.narrow(axis, source, length), alpha=PIXEL_FILTER_WEIGHT)
        image = filtered
    return image
