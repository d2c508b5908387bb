"""Recognizes a material's maps by their pixels."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from burnish.errors import BurnishError
from burnish.io.images import PILLOW_ERRORS, open_8_bit_image
from burnish.io.source import read_file
from burnish.provenance import read_asset_ids

RGB = slice(3)
ALPHA = 3


@dataclass(frozen=True)
class MapDetectionConfig:
    """A level is a stored 8-bit value. A fraction is of the sampled pixels."""

    sample_size: int = 128  # pixels along each side of the sample grid
    jpeg_draft_size: int = 1024  # pixels; a larger JPEG is decoded at a reduced scale
    max_padding_level: int = 8  # a pixel with no higher channel is atlas padding
    max_gray_spread: int = 2  # levels between the channels of a gray pixel
    min_gray_fraction: float = 0.99

    # Normal maps. Lengths and components are those of decoded normals.
    unit_length_tolerance: float = 0.12
    min_object_space_unit_fraction: float = 0.9
    min_object_space_std: float = 0.25  # of every component
    max_slope: float = 0.15  # |x| and |y| of the median normal in tangent space
    min_z: float = 0.6  # of that normal
    min_unit_fraction: float = 0.8
    max_filtered_slope: float = 0.03  # as `max_slope`, for normals of any length
    min_filtered_z: float = 0.74
    min_shading_std: float = 0.02  # of x, in a photograph
    min_shading_correlation: float = 0.8  # between x and y, in a photograph

    # Packed occlusion-roughness-metallic maps.
    black_level: int = 12  # a lower level counts as 0
    white_level: int = 243  # a higher level counts as 1
    min_binary_metallic_fraction: float = 0.8
    min_midtone_roughness_fraction: float = 0.5
    min_roughness_std: float = 10  # levels
    occlusion_percentile: float = 75
    min_occlusion_level: int = 235  # at that percentile
    max_occlusion_correlation: float = 0.5  # with the roughness
    max_duplicate_difference: float = 3  # mean levels between red and green, if both hold the roughness

    # Comparison of two maps of one material.
    fine_edge_sigma: float = 1  # pixels; the band-pass filter is the difference of two Gaussians
    coarse_edge_sigma: float = 4
    min_edge_correlation: float = 0.25


DEFAULT_CONFIG = MapDetectionConfig()


@dataclass(frozen=True)
class ImageSample:
    """A grid of an image's stored values, unfiltered so that normals keep their length."""

    pixels: np.ndarray  # [S, S, 4] uint8, where S is `config.sample_size`
    aspect_ratio: float
    is_burnish_map: bool = False
    config: MapDetectionConfig = DEFAULT_CONFIG

    @property
    def colors(self) -> np.ndarray:
        """[N, 3] float32, without the transparent or black padding of an atlas."""
        is_content = (self.pixels[..., ALPHA] > 0) & (self.pixels[..., RGB].max(-1) > self.config.max_padding_level)
        return self.pixels[is_content, RGB].astype(np.float32)

    @property
    def is_opaque(self) -> bool:
        return bool(self.pixels[..., ALPHA].min() == 255)

    @property
    def is_gray(self) -> bool:
        gray_fraction = (np.ptp(self.pixels[..., RGB], axis=-1) <= self.config.max_gray_spread).mean()
        return bool(gray_fraction > self.config.min_gray_fraction)

    @cached_property
    def is_data_map(self) -> bool:
        """Whether the content alone identifies the file as a map."""
        if self.is_burnish_map:
            return True
        return len(self.colors) > self.config.sample_size and (self._is_normal_map() or self._is_packed_map())

    def shares_layout(self, other: "ImageSample") -> bool:
        """Whether both are opaque and have their edges in the same positions."""
        if not (self.is_opaque and other.is_opaque and self.aspect_ratio == other.aspect_ratio):
            return False
        return _compute_correlation(self._compute_edges(), other._compute_edges()) > self.config.min_edge_correlation

    def _is_normal_map(self) -> bool:
        config = self.config
        normals = self.colors / 127.5 - 1  # [N, 3]
        unit_fraction = (abs(np.linalg.norm(normals, axis=1) - 1) < config.unit_length_tolerance).mean()
        if unit_fraction > config.min_object_space_unit_fraction and normals.std(0).min() > config.min_object_space_std:
            return True
        x, y, z = np.median(normals, 0)
        slope = max(abs(x), abs(y))
        is_unfiltered = slope < config.max_slope and z > config.min_z and unit_fraction > config.min_unit_fraction
        # Filtering shortens normals, so short ones count if they are centered on +Z precisely.
        is_filtered = slope < config.max_filtered_slope and z > config.min_filtered_z
        # In a photograph of something blue, shading changes all channels together.
        is_shaded = (
            normals[:, 0].std() > config.min_shading_std
            and _compute_correlation(normals[:, 0], normals[:, 1]) > config.min_shading_correlation
        )
        return bool((is_unfiltered or is_filtered) and not is_shaded)

    def _is_packed_map(self) -> bool:
        """Roughness in green; metallic, which is mostly 0 or 1, in blue; in red occlusion, 0 or the roughness again."""
        config = self.config
        red, green, blue = self.colors.T
        binary_fraction = ((blue < config.black_level) | (blue > config.white_level)).mean()
        midtone_fraction = ((green > config.black_level) & (green < config.white_level)).mean()
        has_metallic = binary_fraction > config.min_binary_metallic_fraction
        has_roughness = (
            midtone_fraction > config.min_midtone_roughness_fraction and green.std() > config.min_roughness_std
        )
        has_occlusion = (
            np.percentile(red, config.occlusion_percentile) > config.min_occlusion_level
            or red.max() < config.black_level
        ) and _compute_correlation(red, green) < config.max_occlusion_correlation
        return bool(
            has_metallic
            and has_roughness
            and (has_occlusion or abs(red - green).mean() < config.max_duplicate_difference)
        )

    def _compute_edges(self) -> np.ndarray:
        """[S - 1, S - 1] log gradient magnitude, band-passed to keep only local structure."""
        values = self.pixels[..., RGB].astype(np.float32)
        edges = np.log1p((abs(values[1:, 1:] - values[:-1, 1:]) + abs(values[1:, 1:] - values[1:, :-1])).max(-1))
        fine_edges = cv2.GaussianBlur(edges, (0, 0), self.config.fine_edge_sigma)
        return fine_edges - cv2.GaussianBlur(edges, (0, 0), self.config.coarse_edge_sigma)


def read_sample(path: Path, config: MapDetectionConfig = DEFAULT_CONFIG) -> ImageSample | None:
    """None if the file cannot be decoded. That is reported if it is used as a reference."""
    sample_shape = (config.sample_size, config.sample_size)
    try:
        image = open_8_bit_image(content := read_file(path), str(path))
        aspect_ratio = image.width / image.height
        image.draft(None, (config.jpeg_draft_size, config.jpeg_draft_size))
        pixels = np.asarray(image.resize(sample_shape, Image.Resampling.NEAREST).convert("RGBA"))
    except (BurnishError, *PILLOW_ERRORS):
        return None
    # Burnish's rendered frames have a provenance record too, but with an alpha channel.
    is_burnish_map = not image.has_transparency_data and bool(read_asset_ids(content))
    return ImageSample(pixels, aspect_ratio, is_burnish_map, config)


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's coefficient, or 0 if either is constant."""
    first = first - first.mean()
    second = second - second.mean()
    return float((first * second).mean() / (first.std() * second.std() + 1e-6))
