"""Point samples of the surface, and the principal component analysis of its connected components."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.compute.segment_ops import relabel_consecutive, resample_systematic, segment_mean, segment_sum
from burnish.geometry.nearest_neighbors import NearestNeighborGrid
from burnish.geometry.surface import Surface

R2_SEQUENCE_STEP = (0.7548777, 0.5698403)  # of the low-discrepancy sequence that places samples within triangles
R2_SEQUENCE_OFFSET = 0.3


@dataclass(frozen=True)
class SamplingConfig:
    min_samples_per_component: int = 16
    max_reserved_fraction: float = 0.3  # of all samples, for meeting that minimum
    max_oversampling: float = 30  # a small component's sample density, relative to the uniform one
    # Added to a covariance's diagonal, as fractions of its trace. A round or square component then has the world axes.
    axis_bias: tuple[float, float, float] = (2e-4, 1e-4, 3e-4)
    instance_area_tolerance: float = 0.02  # the difference in log area between instances of one component


DEFAULT_CONFIG = SamplingConfig()


@dataclass(frozen=True)
class SurfaceSamples:
    triangle_indices: Tensor  # [N]
    positions: Tensor  # [N, 3]
    normals: Tensor  # [N, 3]

    def __len__(self) -> int:
        return len(self.triangle_indices)

    def __getitem__(self, index: Tensor | slice) -> "SurfaceSamples":
        attributes = self.triangle_indices, self.positions, self.normals
        if isinstance(index, Tensor) and index.dtype != torch.bool:
            return SurfaceSamples(*(values.index_select(0, index) for values in attributes))  # three times as fast
        return SurfaceSamples(*(values[index] for values in attributes))


def concatenate_samples(batches: list[SurfaceSamples]) -> SurfaceSamples:
    return SurfaceSamples(
        torch.cat([samples.triangle_indices for samples in batches]),
        torch.cat([samples.positions for samples in batches]),
        torch.cat([samples.normals for samples in batches]),
    )


def sample_surface(
    surface: Surface, sample_count: int, config: SamplingConfig = DEFAULT_CONFIG
) -> tuple[SurfaceSamples, Tensor]:
    """Samples that are uniform by area, except that small components are oversampled; and their barycentrics [N, 3]."""
    component_count = int(surface.component_ids.max()) + 1
    component_areas = segment_sum(surface.areas, surface.component_ids, component_count)
    min_fraction = min(config.min_samples_per_component / sample_count, config.max_reserved_fraction / component_count)
    min_area = surface.areas.sum() * min_fraction
    oversampling = (min_area / component_areas.clamp(min=1e-12)).clamp(1, config.max_oversampling)
    triangle_indices = resample_systematic(surface.areas * oversampling[surface.component_ids], sample_count)
    sequence = torch.arange(sample_count, device=surface.device)[:, None] * surface.areas.new_tensor(R2_SEQUENCE_STEP)
    uv = (sequence + R2_SEQUENCE_OFFSET) % 1
    uv = torch.where(uv.sum(1, keepdim=True) > 1, 1 - uv, uv)
    barycentrics = torch.cat([uv, 1 - uv.sum(1, keepdim=True)], 1)
    return SurfaceSamples(triangle_indices, *surface.interpolate_points(triangle_indices, barycentrics)), barycentrics


def build_neighbor_grid(surface: Surface, samples: SurfaceSamples, groups: Tensor) -> NearestNeighborGrid:
    spacing = float(surface.areas.sum() / len(samples)) ** 0.5
    return NearestNeighborGrid(samples.positions, samples.normals, groups, spacing)


@dataclass(frozen=True)
class ComponentStatistics:
    """K is the number of connected components."""

    area: Tensor  # [K]
    center: Tensor  # [K, 3]
    axes: Tensor  # [K, 3, 3] principal axes as rows, longest first
    extents: Tensor  # [K, 3] the standard deviation along each axis
    instance_group: Tensor  # [K] equal for components that are copies of each other


def compute_component_statistics(surface: Surface, config: SamplingConfig = DEFAULT_CONFIG) -> ComponentStatistics:
    component_ids = surface.component_ids
    component_count = int(component_ids.max()) + 1
    corners = surface.positions[surface.triangles]
    area = segment_sum(surface.areas, component_ids, component_count).clamp(min=1e-12)
    weights = surface.areas / area[component_ids] * 1e3  # scaled well above the epsilon of `segment_mean`
    center = segment_mean(corners.mean(1), component_ids, component_count, weights)

    # A triangle's second moment is the sum of the outer products of its corners and of their sum, divided by 12.
    offsets = corners - center[component_ids, None]
    offsets = torch.cat([offsets, offsets.sum(1, keepdim=True)], 1)
    second_moments = (offsets.mT @ offsets).flatten(1) / 12
    covariance = segment_mean(second_moments, component_ids, component_count, weights).view(-1, 3, 3)
    trace = covariance.diagonal(dim1=1, dim2=2).sum(1)
    bias = trace[:, None, None] * torch.diag(area.new_tensor(config.axis_bias))
    variances, axes = (tensor.to(area.device) for tensor in torch.linalg.eigh((covariance + bias).cpu()))

    # Instances have the same triangle count and nearly the same area.
    sort_keys, order = (area.log() + 100 * relabel_consecutive(component_ids.bincount())).sort()
    starts_group = sort_keys.diff(prepend=sort_keys[:1]) > config.instance_area_tolerance
    instance_group = torch.empty_like(order).index_copy_(0, order, starts_group.cumsum(0))
    return ComponentStatistics(area, center, axes.mT.flip(1), variances.flip(1).clamp(min=1e-10).sqrt(), instance_group)
