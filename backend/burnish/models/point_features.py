"""The view network's description of a surface point, and of a pair of points.

The constants are part of the architecture: stored weights were trained with these values.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from burnish.geometry import shape_descriptors

# Columns of the point features.
POSITION = slice(0, 3)
POSITION_Z = 2
NORMAL = slice(3, 6)
LOG_EXTENTS = slice(6, 9)  # of the connected component
SHAPE_FEATURES = slice(9, 12)  # ambient visibility, the normal's z, distance from the vertical axis
AMBIENT_VISIBILITY = 9
LOG_AREAS = slice(12, 14)  # log area fraction of the smooth patch and of the connected component
RAY = slice(14, 20)  # Plücker coordinates
RAY_DIRECTION = slice(14, 17)
GROUP_LABELS = slice(20, 25)
PATCH_LABEL, ISLAND_LABEL, COMPONENT_LABEL, INSTANCE_LABEL, SLOT_LABEL = range(GROUP_LABELS.start, GROUP_LABELS.stop)
POINT_FEATURE_DIM = GROUP_LABELS.stop + shape_descriptors.DESCRIPTOR_DIM
DESCRIPTOR = slice(GROUP_LABELS.stop, POINT_FEATURE_DIM)
MEDIAL_POINT, GEODESIC_EMBEDDING, PART_EMBEDDING, LOCAL_SHAPE = (
    slice(DESCRIPTOR.start + columns.start, DESCRIPTOR.start + columns.stop)
    for columns in (
        shape_descriptors.MEDIAL_POINT,
        shape_descriptors.GEODESIC_EMBEDDING,
        shape_descriptors.PART_EMBEDDING,
        shape_descriptors.LOCAL_SHAPE,
    )
)
LOG_THICKNESS = DESCRIPTOR.start + shape_descriptors.LOG_THICKNESS

SPATIAL_PAIR_FEATURE_COUNT = 12
SURFACE_PAIR_FEATURE_COUNT = 7
PAIR_FEATURE_COUNT = SPATIAL_PAIR_FEATURE_COUNT + SURFACE_PAIR_FEATURE_COUNT

# Added to distances before the logarithm.
POSITION_DISTANCE_OFFSET = 0.015
Z_DISTANCE_OFFSET = 0.02
EXTENT_DISTANCE_OFFSET = 0.15
DESCRIPTOR_DISTANCE_OFFSETS = (
    (MEDIAL_POINT, 0.02),
    (GEODESIC_EMBEDDING, 0.04),
    (PART_EMBEDDING, 0.1),
    (LOCAL_SHAPE, 0.5),
)
PLANE_DISTANCE_OFFSET = 0.01
RAY_DISTANCE_OFFSET = 0.02


def iterate_spatial_pair_features(targets: Tensor, sources: Tensor) -> Iterator[Tensor]:
    """[B, N, M] each, from space and connectivity. targets: [B, N, POINT_FEATURE_DIM]; sources: [B, M, the same]."""
    target_columns = targets.mT[..., None]
    source_columns = sources.mT.contiguous()[:, :, None]
    yield torch.cdist(targets[..., POSITION], sources[..., POSITION]).add_(POSITION_DISTANCE_OFFSET).log_()
    yield (target_columns[:, POSITION_Z] - source_columns[:, POSITION_Z]).abs_().add_(Z_DISTANCE_OFFSET).log_()
    yield torch.cdist(targets[..., LOG_EXTENTS], sources[..., LOG_EXTENTS]).add_(EXTENT_DISTANCE_OFFSET).log_()
    yield (cosine := targets[..., NORMAL] @ sources[..., NORMAL].mT)
    yield cosine.square()
    for column in (PATCH_LABEL, ISLAND_LABEL, COMPONENT_LABEL, INSTANCE_LABEL):
        yield torch.eq(target_columns[:, column], source_columns[:, column], out=torch.empty_like(cosine))
    for column in range(SHAPE_FEATURES.start, SHAPE_FEATURES.stop):
        yield (target_columns[:, column] - source_columns[:, column]).abs_()


def iterate_pair_features(targets: Tensor, sources: Tensor) -> Iterator[Tensor]:
    """Those of `iterate_spatial_pair_features`, then those that follow the surface and need no parts or UVs."""
    yield from iterate_spatial_pair_features(targets, sources)
    for columns, offset in DESCRIPTOR_DISTANCE_OFFSETS:
        yield torch.cdist(targets[..., columns], sources[..., columns]).add_(offset).log_()
    yield (targets[..., LOG_THICKNESS, None] - sources[:, None, :, LOG_THICKNESS].contiguous()).abs_()

    def project_offsets(axes: Tensor) -> Tensor:
        """[B, N, M] the offset from a source to a target, along the source's axis [B, M, 3]."""
        source_coords = (sources[..., POSITION] * axes).sum(-1)[:, None]
        with torch.autocast(axes.device.type, enabled=False):  # bfloat16 rounding exceeds RAY_DISTANCE_OFFSET squared
            return torch.baddbmm(-source_coords, targets[..., POSITION], axes.mT)

    yield project_offsets(sources[..., NORMAL]).abs_().add_(PLANE_DISTANCE_OFFSET).log_()
    # The distance from the source's view ray: 0 for a target right behind it.
    depths = project_offsets(sources[..., RAY_DIRECTION])
    squared_distances = torch.cdist(targets[..., POSITION], sources[..., POSITION]).square_()
    yield squared_distances.addcmul_(depths, depths, value=-1).relu_().add_(RAY_DISTANCE_OFFSET**2).log_().mul_(0.5)
