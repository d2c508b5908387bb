"""How Gaussians are rasterized, by the backend and by the viewport's shaders alike. Light to import."""

import math

# 2D Gaussians (surfels).
LOW_PASS_VARIANCE = 0.06  # pixels squared
MIN_ALPHA = 0.02  # a Gaussian ends where its alpha falls to this; a faint one, to this fraction of its peak
# Nearer Gaussians occlude farther ones, which shifts the image down every slope. Each is moved back up the slope.
SLOPE_BIAS = 0.6  # of its longer axis, so that a sliver moves as far as its neighbors and no crack opens
MAX_FRUSTUM_RATIO = 1.3  # in half frames from the center; beyond this, perspective stretches a Gaussian no further
OPAQUE_OPTICAL_DEPTH = 2.35  # at which a pixel counts as fully covered
PIXEL_FILTER_WEIGHT = 0.1  # of each neighboring pixel, along each axis

# 3D Gaussians use these, and of the above only MAX_FRUSTUM_RATIO.
LOW_PASS_VARIANCE_3D = 0.3
MIN_ALPHA_3D = 1 / 255

SH_CONSTANT = 0.5 / math.pi**0.5  # a stored Gaussian's color is 0.5, plus this times its first harmonic
