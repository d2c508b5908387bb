"""The sparse voxels that hold a surface's light transfer: the hit distance of each one's rays."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.geometry.nearest_neighbors import NearestNeighborGrid
from burnish.geometry.surface import make_fibonacci_sphere

RAY_DIRECTION_COUNT = 256  # each gives one ray on either side of the surface
INTERPOLATED_VOXEL_COUNT = 3  # per point


@dataclass(frozen=True)
class VoxelInterpolationConfig:
    search_radius: int = 8  # voxels
    max_distance: float = 6.0  # voxels; a point farther from every voxel is enclosed, and receives no light
    softening: float = 0.6  # added to the squared distance in voxels, for the inverse distance weights


DEFAULT_CONFIG = VoxelInterpolationConfig()


@functools.cache
def get_ray_directions(device: torch.device) -> Tensor:
    """[RAY_DIRECTION_COUNT, 3]. With their opposites, they cover the sphere uniformly."""
    return make_fibonacci_sphere(2 * RAY_DIRECTION_COUNT, device)[:RAY_DIRECTION_COUNT].contiguous()


@dataclass(frozen=True)
class Voxels:
    """A voxel has one entry for each orientation of the surface in it. P counts the entries."""

    voxel_size: float
    positions: Tensor  # [P, 3] a surface point
    geometric_normals: Tensor  # [P, 3] the face normal there
    normals: Tensor  # [P, 3] the mean shading normal
    specular_parameters: Tensor  # [P, 2] roughness and F0
    component_ids: Tensor  # [P]
    hit_distances: Tensor  # [P, RAY_DIRECTION_COUNT] uint8, on the side of `geometric_normals`
    config: VoxelInterpolationConfig = DEFAULT_CONFIG

    def __len__(self) -> int:
        return len(self.positions)

    @functools.cached_property
    def _neighbor_grid(self) -> NearestNeighborGrid:
        return NearestNeighborGrid(self.positions, self.geometric_normals, self.component_ids, self.voxel_size)

    def get_interpolation_weights(
        self, positions: Tensor, geometric_normals: Tensor, component_ids: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Voxel indices [N, 3] for each point, and their weights [N, 3], which are continuous across the surface.

        The weights are zero for a point that is farther than `max_distance` from every voxel.
        """
        count = INTERPOLATED_VOXEL_COUNT
        indices, squared_distances = self._neighbor_grid(
            positions, geometric_normals, component_ids, count + 1, max_cell_radius=self.config.search_radius
        )
        proximity = 1 / (squared_distances + self.config.softening)
        weights = proximity[:, :count] - proximity[:, count:] + 1e-7 * proximity[:, :count]
        is_in_range = squared_distances[:, :1] < self.config.max_distance**2
        return indices[:, :count].int(), weights * (is_in_range / weights.sum(1, keepdim=True))
