"""The delighted albedo in log space: its edge-preserving smoothing, and its means at several scales of the surface."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.compute.segment_ops import segment_mean
from burnish.intrinsics.delight import DelightingResult

LOG_ALBEDO_OFFSET = 0.01  # keeps the logarithm of black finite


@dataclass(frozen=True)
class AlbedoSmoothingConfig:
    """The bundled networks were trained with these values."""

    max_albedo: float = 1.3  # anything far brighter than white is a highlight
    min_weight: float = 1e-3  # added to the confidence
    strides: tuple[int, ...] = (1, 2, 4, 8)  # pixels, for each pass of the à trous filter
    edge_sensitivity: float = 2.5  # on the squared difference of log albedo


DEFAULT_CONFIG = AlbedoSmoothingConfig()


@dataclass(frozen=True)
class MultiScalePooling:
    """Averages a per-pixel quantity over each pixel's region, smooth patch and component, and over the object."""

    regions: Tensor  # [P, R] soft membership
    patch_ids: Tensor  # [P]
    component_ids: Tensor  # [P]
    confidence: Tensor  # [P]

    def compute_region_means(self, values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The means [R, C] of values [P, C] by weights [P], and the regions' total weights [R]."""
        region_weights = self.regions * (weights[:, None] + 1e-6)
        return region_weights.T @ values / region_weights.sum(0)[:, None], region_weights.sum(0)

    def __call__(self, values: Tensor, indices: Tensor) -> Tensor:
        """Values [P, C] to [N, 5, C] for the pixels at indices [N]. The first scale is the pixel itself."""
        means, total_weights = self.compute_region_means(values, self.confidence)
        region_means = self.regions[indices] @ means
        group_means = [
            segment_mean(values, ids, int(ids.max()) + 1, self.confidence)[ids[indices]]
            for ids in (self.patch_ids, self.component_ids)
        ]
        object_mean = (total_weights @ means / total_weights.sum()).expand_as(region_means)
        return torch.stack([values[indices], region_means, *group_means, object_mean], 1)


def encode_log_color(color: Tensor) -> Tensor:
    """Linear RGB [..., 3] to log space, where lighting is additive."""
    return (color + LOG_ALBEDO_OFFSET).log()


def decode_log_color(log_color: Tensor) -> Tensor:
    return (log_color.exp() - LOG_ALBEDO_OFFSET).clamp(min=0)


def get_log_albedo(delighting: DelightingResult, config: AlbedoSmoothingConfig = DEFAULT_CONFIG) -> Tensor:
    """[P, 3] with its high-frequency detail."""
    return encode_log_color(delighting.albedo.clamp(max=config.max_albedo))


def smooth_log_albedo(delighting: DelightingResult, config: AlbedoSmoothingConfig = DEFAULT_CONFIG) -> Tensor:
    """[P, 3] the low-frequency base of the log albedo: smoothed, except across strong edges."""
    gbuffer = delighting.gbuffer
    pixels = torch.cat([get_log_albedo(delighting, config), delighting.confidence[:, None] + config.min_weight], 1)
    planes = gbuffer.scatter_to_image(pixels).permute(2, 0, 1).contiguous()
    color_planes = slice(0, 3)
    weight_plane = 3
    for stride in config.strides:
        for axis in (1, 2):
            color = planes[color_planes]
            weight = planes[weight_plane]
            color_sum = color * weight
            weight_sum = weight.clone()
            for shifted in (planes.roll(stride, axis), planes.roll(-stride, axis)):
                squared_difference = (shifted[color_planes] - color).square_().sum(0)
                tap_weight = shifted[weight_plane] / (1 + squared_difference * config.edge_sensitivity).square_()
                color_sum.addcmul_(shifted[color_planes], tap_weight)
                weight_sum += tap_weight
            planes = torch.cat([color_sum / weight_sum.clamp(min=1e-9), weight[None]])
    return gbuffer.gather_pixels(planes[color_planes].permute(1, 2, 0))
