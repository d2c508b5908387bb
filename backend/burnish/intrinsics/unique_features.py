"""Finds the features that occur once or as a pair, such as eyes, a mouth, a visor or an emblem.

Such a feature is a blob: an extremal region of one color channel, enclosed by the surface around it. Hair, clothes and
belts continue around the object, so they reach its outline on both sides. A pattern has many similar blobs.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from burnish.geometry.gbuffer import GBuffer

OPPONENT_AXES = ((1 / 3, 1 / 3, 1 / 3), (0.8, -0.8, 0), (0.4, 0.4, -0.8))  # intensity, red-green and yellow-blue
NEIGHBORHOOD = np.ones((3, 3), np.uint8)
BACKGROUND_DEPTH = 9  # surface radii
COLOR_SAMPLE_COUNT = 200  # pixels that estimate how common a color is


@dataclass(frozen=True)
class UniqueFeatureConfig:
    """Colors and contrasts are in sRGB, on the opponent axes. Areas are in pixels of the subsampled view."""

    side_length: int = 320  # of the subsampled view, approximately
    occlusion_threshold: float = 0.04  # surface radii; on the second difference of depth

    # Blobs.
    threshold_step: float = 0.05
    max_area_fraction: float = 0.2  # of the object's pixels
    max_contact_variance: float = 0.1  # of the coordinates of a blob's pixels on the outline, divided by its area
    edge_contrast: float = 0.09  # a blob consists of the pixels above this contrast
    min_peak_contrast: float = 0.14
    peak_contrast_slope: float = 1.5  # times a blob's area fraction, is added to it: a large, faint blob is shading
    min_area: int = 3

    # Blobs of the object's common color.
    common_intensity_weight: float = 0.6
    common_color_distance: float = 0.12
    min_common_fraction: float = 0.3  # of the object's pixels within that distance of a common color
    max_common_fraction: float = 0.6  # of a blob's pixels that may have such a color

    # Repetition.
    max_blob_count: int = 500  # only the largest are compared
    max_similar_count: int = 4  # including the blob itself
    similar_area_ratio: float = 4
    similar_distance: float = 0.8  # between two blobs' colors and contrasts, relative to the contrast

    # Rare colors that occur mostly in unique blobs. These complete a pair of which the outline cuts one.
    color_bin_width: float = 0.15
    max_rare_color_fraction: float = 0.04  # of the object's pixels
    min_unique_color_fraction: float = 0.55


DEFAULT_CONFIG = UniqueFeatureConfig()


def detect_unique_features(gbuffer: GBuffer, srgb: Tensor, config: UniqueFeatureConfig = DEFAULT_CONFIG) -> Tensor:
    """[H, W] bool, for the base color srgb [P, 3]."""
    height, width = gbuffer.mask.shape
    stride = max(1, round(max(height, width) / config.side_length))
    colors, mask, depth = (
        image[::stride, ::stride].contiguous().cpu().numpy()
        for image in (
            gbuffer.scatter_to_image(srgb @ srgb.new_tensor(OPPONENT_AXES).T),
            gbuffer.mask,
            gbuffer.depth.masked_fill(~gbuffer.mask, BACKGROUND_DEPTH),
        )
    )
    depth_curvature = np.abs(cv2.dilate(depth, NEIGHBORHOOD) + cv2.erode(depth, NEIGHBORHOOD) - 2 * depth)
    is_interior = _erode_mask(mask & (depth_curvature < config.occlusion_threshold))
    if not is_interior.any():
        return torch.zeros_like(gbuffer.mask)
    contrasts = np.stack([_measure_blob_contrast(channel, is_interior, config) for channel in cv2.split(colors)], 1)
    is_unique = _select_unique_blobs(colors[is_interior], contrasts, is_interior, config)
    has_unique_color = np.zeros_like(mask)
    has_unique_color[mask] = _has_unique_color(colors[mask], is_unique[mask], config)
    is_unique |= _erode_mask(has_unique_color)
    return torch.as_tensor(is_unique.repeat(stride, 0).repeat(stride, 1)[:height, :width], device=srgb.device)


def _erode_mask(mask: np.ndarray) -> np.ndarray:
    return cv2.erode(mask.view(np.uint8), NEIGHBORHOOD, borderValue=(0,)) > 0


def _measure_blob_contrast(channel: np.ndarray, is_interior: np.ndarray, config: UniqueFeatureConfig) -> np.ndarray:
    """[N] for each interior pixel, the range of thresholds on `channel` [H, W] at which it is in a blob.

    The contrast of a dark blob is negative.
    """
    indices = np.flatnonzero(is_interior)
    outline_indices = np.flatnonzero(is_interior & ~_erode_mask(is_interior))
    rows, columns = np.divmod(outline_indices, float(channel.shape[1]))
    outline_moments = rows, columns, rows**2 + columns**2
    values = channel[is_interior]
    contrasts = np.zeros_like(values)
    for threshold in np.arange(values.min() + config.threshold_step / 2, values.max(), config.threshold_step).tolist():
        for sign, is_extremal in ((1, channel > threshold), (-1, channel <= threshold)):
            label_count, label_image = cv2.connectedComponents((is_extremal & is_interior).view(np.uint8))
            labels, outline_labels = label_image.take(indices), label_image.take(outline_indices)
            areas = np.bincount(labels, minlength=label_count)
            contact_counts = np.bincount(outline_labels, minlength=label_count).clip(1)
            row, column, square = (
                np.bincount(outline_labels, moment, label_count) / contact_counts for moment in outline_moments
            )
            is_blob = square - row**2 - column**2 < config.max_contact_variance * areas
            is_blob &= areas < config.max_area_fraction * len(indices)
            is_blob[0] = False
            contrasts += (is_blob * np.float32(sign * config.threshold_step)).take(labels)
    return contrasts


def _select_unique_blobs(
    colors: np.ndarray, contrasts: np.ndarray, is_interior: np.ndarray, config: UniqueFeatureConfig
) -> np.ndarray:
    """[H, W] bool: the blobs that few others resemble. colors and contrasts: [N, 3] of the interior pixels."""
    magnitudes = np.linalg.norm(contrasts, axis=1)
    is_blob = np.zeros_like(is_interior)
    is_blob[is_interior] = magnitudes > config.edge_contrast
    label_count, label_image = cv2.connectedComponents(is_blob.view(np.uint8))
    labels = label_image[is_interior]
    areas = np.bincount(labels, minlength=label_count)
    min_peaks = config.min_peak_contrast + config.peak_contrast_slope * areas / len(labels)
    has_peak = np.bincount(labels, magnitudes > min_peaks[labels]) > 0
    blobs = 1 + np.argsort(-areas[1:], kind="stable")[: config.max_blob_count]
    areas = areas[blobs]
    sums = np.stack([np.bincount(labels, values)[blobs] for values in (*contrasts.T, *colors.T)], 1)
    descriptors = sums / areas[:, None]  # [B, 6]
    max_distances = config.similar_distance * np.linalg.norm(descriptors[:, :3], axis=1, keepdims=True)
    is_similar = cdist(descriptors, descriptors) <= max_distances
    is_similar &= areas * config.similar_area_ratio > areas[:, None]
    # A plank between two seams is enclosed too, but it has the color of the rest of the object.
    scaled_colors = colors * (config.common_intensity_weight, 1, 1)
    is_match = (
        cdist(scaled_colors[labels > 0], scaled_colors[:: 1 + len(colors) // COLOR_SAMPLE_COUNT])
        < config.common_color_distance
    )
    common_areas = np.bincount(labels[labels > 0], is_match.mean(1) > config.min_common_fraction, label_count)
    has_peak[blobs] &= common_areas[blobs] < config.max_common_fraction * areas
    is_unique = np.zeros(label_count, bool)
    is_unique[blobs] = (is_similar.sum(1) <= config.max_similar_count) & (areas >= config.min_area) & has_peak[blobs]
    return is_unique[label_image.astype(np.int64)]


def _has_unique_color(colors: np.ndarray, is_unique: np.ndarray, config: UniqueFeatureConfig) -> np.ndarray:
    """[N] bool: whether each of `colors` [N, 3] is rare, and occurs mostly where `is_unique` [N]."""
    bins = ((colors - colors.min(0)) / config.color_bin_width).astype(np.int64)
    keys = np.ravel_multi_index(tuple(bins.T), tuple(bins.max(0) + 1))
    counts = np.bincount(keys)
    is_rare = counts < config.max_rare_color_fraction * len(keys)
    return (is_rare & (np.bincount(keys, is_unique) > config.min_unique_color_fraction * counts))[keys]
