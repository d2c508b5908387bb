"""Downsamples an image as it is read, so that only a strip of it is ever held as floats."""

from collections.abc import Callable, Iterable

import cv2
import numpy as np

from burnish.io.images.color_management import HALF_FLOAT_MAX

STRIP_ROWS = 64


def get_strip_bounds(height: int) -> list[tuple[int, int]]:
    return [(top, min(top + STRIP_ROWS, height)) for top in range(0, height, STRIP_ROWS)]


def get_fitted_size(width: int, height: int, max_side_length: int) -> tuple[int, int]:
    scale = min(1, max_side_length / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def downsample_strips(
    strips: Iterable[np.ndarray],
    size: tuple[int, int],
    max_value: int,
    max_side_length: int,
    is_premultiplied: bool,
    transfer: Callable[[np.ndarray], np.ndarray],  # from integers scaled to [0, 1], to linear values
) -> np.ndarray:
    """Area-filter strips [STRIP_ROWS, W, 4] in linear premultiplied form. max_value: of integers; 0 for floats."""
    width, height = get_fitted_size(*size, max_side_length)
    levels = np.linspace(0, 1, max_value + 1, dtype=np.float32)
    table = np.stack([transfer(levels).astype(np.float32)] * 3 + [levels], -1)[None]  # [1, levels, 4]
    resized_rows = np.empty((size[1], width, 4), np.float32)
    for (row, _), strip in zip(get_strip_bounds(size[1]), strips, strict=True):
        if not max_value:
            strip = np.nan_to_num(strip).clip(0, np.array([HALF_FLOAT_MAX] * 3 + [1], np.float32))
        else:
            if is_premultiplied:  # integers are premultiplied after their transfer function
                strip = np.rint(max_value * _unpremultiply_alpha(strip / np.float32(max_value)).clip(0, 1)).astype(
                    strip.dtype
                )
            strip = cv2.LUT(strip, table)
        if (max_value or not is_premultiplied) and strip[..., 3].min() < 1:
            strip[..., :3] *= strip[..., 3:]
        resized_rows[row : row + STRIP_ROWS] = cv2.resize(strip, (width, len(strip)), interpolation=cv2.INTER_AREA)
    pixels = cv2.resize(resized_rows, (width, height), interpolation=cv2.INTER_AREA)
    pixels[..., 3][pixels[..., 3] > 1 - 1e-5] = 1  # undo the filter's rounding
    return _unpremultiply_alpha(pixels)


def _unpremultiply_alpha(rgba: np.ndarray) -> np.ndarray:
    alpha = rgba[..., 3:]
    rgba[..., :3] *= np.divide(1, alpha, out=np.zeros_like(alpha), where=alpha > 1e-6)
    return rgba
