"""Gaussians, and the filter and cutoffs with which they are rasterized."""

from dataclasses import dataclass

from torch import Tensor

from burnish.splat_constants import LOW_PASS_VARIANCE, LOW_PASS_VARIANCE_3D, MIN_ALPHA, MIN_ALPHA_3D


@dataclass(frozen=True)
class Gaussians:
    """3D Gaussians have three axes, and 2D Gaussians (surfels) have two.

    A 2D Gaussian is visible only from the side where its axes wind counterclockwise, and is offset by SLOPE_BIAS.
    """

    means: Tensor  # [N, 3]
    axes: Tensor  # [N, 2 or 3, 3]; the covariance is the sum of their outer products
    opacities: Tensor  # [N]

    def __len__(self) -> int:
        return len(self.means)

    @property
    def is_2d(self) -> bool:
        return self.axes.shape[1] == 2


@dataclass(frozen=True)
class SplatSettings:
    low_pass_variance: float  # pixels squared, added to each projected Gaussian without changing its integral
    min_alpha: float  # where a Gaussian is truncated
    min_transmittance: float  # where compositing of a pixel stops


SETTINGS_2D = SplatSettings(LOW_PASS_VARIANCE, MIN_ALPHA, min_transmittance=0.04)
SETTINGS_3D = SplatSettings(LOW_PASS_VARIANCE_3D, MIN_ALPHA_3D, min_transmittance=1e-4)  # gsplat's
MAX_ALPHA = 0.999
