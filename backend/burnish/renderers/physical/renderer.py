"""Radiance for a camera and an environment map, in one pass over a scene's precomputed transfer."""

import torch
from torch import Tensor

from burnish.renderers.physical.illumination import Illumination
from burnish.renderers.physical.layouts import (
    GATHERED_COLUMN_COUNT,
    SHADED_COLUMN_COUNT,
    SURFEL_BASE_COLOR,
    SURFEL_GEOMETRIC_NORMAL,
    SURFEL_POSITION,
)
from burnish.renderers.physical.precompute import PrecomputedScene
from burnish.scene import Lighting
from burnish.shading.environment_map import EnvironmentMap
from burnish.splatting.gaussians import Gaussians


class PhysicalRenderer:
    """The default `Renderer`. It caches the state that the next frame can reuse."""

    def __init__(self, scene: PrecomputedScene) -> None:
        self.scene = scene
        self.surface = scene.surface
        self.notes: list[str] = []
        attributes = scene.surfels.attributes
        self._gathered = attributes.new_zeros(len(scene.voxels), GATHERED_COLUMN_COUNT)
        self._radiance = attributes.new_zeros(len(attributes), SHADED_COLUMN_COUNT)
        self._illumination: Illumination | None = None
        self._cached_indices: tuple[Tensor, Tensor] | None = None  # of the last surfels, and of their voxels

    def get_gaussians(self, camera_position: Tensor) -> Gaussians:
        return self.scene.gaussians

    def get_materials(self, camera_position: Tensor) -> tuple[Gaussians, Tensor]:
        return self.scene.gaussians, self.scene.surfels.attributes[:, SURFEL_BASE_COLOR:]

    def get_visible_indices(self, camera_position: Tensor) -> Tensor:
        positions = self.scene.surfels.attributes.narrow(1, SURFEL_POSITION, 3)
        normals = self.scene.surfels.attributes.narrow(1, SURFEL_GEOMETRIC_NORMAL, 3)
        is_front_facing = normals @ camera_position[:3] > camera_position[3] * torch.linalg.vecdot(positions, normals)
        return is_front_facing.nonzero()[:, 0]

    def compute_radiance(
        self, environment: EnvironmentMap, lighting: Lighting, camera_position: Tensor, indices: Tensor
    ) -> Tensor:
        illumination = self._illumination
        if illumination is None or illumination.environment is not environment or illumination.lighting != lighting:
            illumination = self._illumination = Illumination(self.scene, environment, lighting)
        illumination.gather_light(camera_position, self._get_voxel_indices(indices), self._gathered)
        illumination.shade_surfels(self.scene.surfels, self._gathered, camera_position, indices, self._radiance)
        return self._radiance

    def _get_voxel_indices(self, surfel_indices: Tensor) -> Tensor:
        """The voxels that these surfels interpolate."""
        if len(surfel_indices) >= len(self._radiance):
            return torch.arange(len(self._gathered), device=self._gathered.device)
        if self._cached_indices is None or self._cached_indices[0] is not surfel_indices:
            is_used = torch.zeros(len(self._gathered), dtype=torch.bool, device=self._gathered.device)
            used_indices = self.scene.surfels.voxel_indices.index_select(0, surfel_indices)
            is_used.index_fill_(0, used_indices.flatten().long(), True)
            self._cached_indices = surfel_indices, is_used.nonzero()[:, 0]
        return self._cached_indices[1]
