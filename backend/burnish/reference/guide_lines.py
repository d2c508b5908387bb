"""Removes the guide lines, ground lines, frame and title bar of a turnaround sheet."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor


@dataclass(frozen=True)
class GuideLineConfig:
    """Fractions are of the image's extent along the line, unless stated otherwise."""

    max_thickness_fraction: float = 0.008  # of the image's longer side
    min_max_thickness: int = 5  # pixels; the lower bound of that limit
    max_gap_fraction: float = 0.02  # between dashes
    min_length_fraction: float = 0.6
    min_exposed_fraction: float = 0.08  # the part of a line that is not on a figure
    end_fraction: float = 0.015  # the part at one end that must be off the figures
    min_end_exposure: float = 0.7  # of the line's pixels in that part
    min_overdraw_contrast: float = 0.01  # linear; a line with less contrast on the figures is behind them

    # The frame and the title bar.
    sample_grid_size: int = 64  # samples along each row and column
    background_tolerance: float = 0.03  # linear, on each channel and alpha
    min_background_fraction: float = 0.4  # of the image
    min_row_background_fraction: float = 0.25  # of a row or a column inside the frame
    frame_padding: int = 3  # pixels of its antialiased edge


DEFAULT_CONFIG = GuideLineConfig()


def trim_frame(rgba: Tensor, config: GuideLineConfig = DEFAULT_CONFIG) -> Tensor:
    """Crop an opaque image [H, W, 4] to its outermost rows and columns that show its dominant color, if it has one."""
    row_stride, column_stride = (side // config.sample_grid_size + 1 for side in rgba.shape[:2])
    samples = rgba[::row_stride, ::column_stride].flatten(0, 1)
    background = samples.median(0).values

    def is_background(pixels: Tensor) -> Tensor:
        return ((pixels - background).abs().amax(-1) < config.background_tolerance).float()

    def find_interior(rows: Tensor) -> slice:
        indices = (is_background(rows).mean(1) > config.min_row_background_fraction).nonzero()[:, 0].tolist()
        if not indices:
            return slice(None)
        start, stop = indices[0], indices[-1] + 1
        return slice(start + config.frame_padding * (start > 0), stop - config.frame_padding * (stop < len(rows)))

    if samples[:, 3].min() < 1 or is_background(samples).mean() < config.min_background_fraction:
        return rgba
    return rgba[find_interior(rgba[:, ::column_stride]), find_interior(rgba[::row_stride].transpose(0, 1))]


def remove_guide_lines(rgba: Tensor, mask: Tensor, config: GuideLineConfig = DEFAULT_CONFIG) -> Tensor | None:
    """The image [H, W, 4] with its lines inpainted, or None if it has none. mask: [h, w] bool, its foreground."""
    pixels = mask.cpu().numpy()
    rows, columns = _detect_lines(pixels, config), _detect_lines(pixels.T, config)
    if not rows and not columns:
        return None
    premultiplied = torch.cat([rgba[..., :3] * rgba[..., 3:], rgba[..., 3:]], -1)
    for start, stop in rows:
        _inpaint_rows(premultiplied, mask, start, stop, config)
    for start, stop in columns:
        _inpaint_rows(premultiplied.transpose(0, 1), mask.T, start, stop, config)
    premultiplied[..., :3] /= premultiplied[..., 3:].clamp(min=1e-4)
    return premultiplied


def _detect_lines(mask: np.ndarray, config: GuideLineConfig) -> list[tuple[int, int]]:
    """The first row and the row after the last of each horizontal line in mask [h, w].

    A line is long and thin, and has a free end, which a shelf or a rail of the object does not.
    """
    width = mask.shape[1]
    thickness = max(config.min_max_thickness, round(config.max_thickness_fraction * max(mask.shape))) | 1
    window = thickness + 2
    is_thin = mask & ~ndimage.maximum_filter1d(ndimage.minimum_filter1d(mask, window, 0), window, 0)
    is_line = np.zeros(len(mask), bool)
    end_length = max(2, round(config.end_fraction * width))
    for row in np.flatnonzero(is_thin.mean(1) > config.min_exposed_fraction):
        columns = np.flatnonzero(mask[row])
        run = max(np.split(columns, np.flatnonzero(np.diff(columns) > config.max_gap_fraction * width) + 1), key=len)
        exposure = max(is_thin[row, run[:end_length]].mean(), is_thin[row, run[-end_length:]].mean())
        is_line[row] = run[-1] - run[0] > config.min_length_fraction * width and exposure >= config.min_end_exposure
    return [(rows.start, rows.stop) for (rows,) in ndimage.find_objects(ndimage.label(is_line)[0])]


def _inpaint_rows(image: Tensor, mask: Tensor, start: int, stop: int, config: GuideLineConfig) -> None:
    """Interpolate image [H, W, 4] in place across the rows from `start` to `stop` of mask [h, w]."""
    scale_factor = len(image) / len(mask)
    above = max(0, round((start - 2) * scale_factor))
    below = min(len(image) - 1, round((stop + 2) * scale_factor) - 1)
    weights = torch.linspace(0, 1, below - above + 1, device=image.device)[:, None, None]
    interpolated = torch.lerp(image[above], image[below], weights)
    band = image[above : below + 1]
    is_on_figure = mask[max(0, start - 2)] & mask[min(len(mask) - 1, stop + 1)]
    is_on_figure = is_on_figure[torch.arange(image.shape[1], device=image.device) * mask.shape[1] // image.shape[1]]
    contrast = (band - interpolated)[:, is_on_figure].abs().amax((0, 2)).median() if is_on_figure.any() else 0
    is_replaced = ~is_on_figure | (contrast > config.min_overdraw_contrast)
    band[:, is_replaced] = interpolated[:, is_replaced]
