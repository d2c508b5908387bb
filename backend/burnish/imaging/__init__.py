"""Basic image operations. An image is [H, W, C], and linear unless its name says otherwise."""

from burnish.imaging.color import (
    apply_smoothstep,
    compute_luminance,
    to_linear,
    to_log_chromaticity,
    to_srgb,
    to_uint8,
)
from burnish.imaging.filters import (
    blur_image,
    blur_weighted,
    compute_gradient_magnitude,
    dilate_image,
    erode_image,
    get_bounding_box,
)
from burnish.imaging.masked_blur import blur_within_groups
from burnish.imaging.push_pull import inpaint_push_pull, inpaint_push_pull_in_place
from burnish.imaging.resampling import (
    make_pixel_centers,
    resize_image,
    resize_to_fit,
    sample_image,
    sample_nearest,
    scale_image,
)
