"""The fields that the physical renderer bakes: ambient occlusion and lighting, as functions of surface position."""

import torch
from torch import Tensor

from burnish.geometry.sampling import SurfaceSamples, sample_surface
from burnish.geometry.surface import Surface
from burnish.imaging import to_srgb
from burnish.renderers.physical.illumination import Illumination
from burnish.renderers.physical.layouts import GATHERED_COLUMN_COUNT, SHADED_COLUMN_COUNT, SHADED_VISIBILITY
from burnish.renderers.physical.material_sampler import MaterialSampler
from burnish.renderers.physical.precompute import PrecomputedScene, make_surfels
from burnish.scene import Lighting
from burnish.shading.environment_map import EnvironmentMap

MAX_STRENGTH = 8.0  # beyond it, 8 bits leave too few levels for the shadows
STRENGTH_QUANTILE = 0.998  # of the radiance, which becomes white
STRENGTH_SAMPLE_COUNT = 20_000


def estimate_strength(radiance: Tensor) -> float:
    """The radiance that a white texel encodes, from [N, 3] samples."""
    return float(radiance.amax(1).quantile(STRENGTH_QUANTILE).clamp(1, MAX_STRENGTH))


class UniformConfidenceField:
    """The base of fields that have full confidence everywhere, and no text."""

    strength = 1.0
    has_height = False

    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        self.notes: list[str] = []

    def get_confidence(self, points: SurfaceSamples) -> Tensor:
        return torch.ones_like(points.positions[:, 0])

    def get_text_mask(self, points: SurfaceSamples) -> Tensor:
        return torch.zeros_like(points.triangle_indices, dtype=torch.bool)


class OcclusionField(UniformConfidenceField):
    channel_count = 1

    def __init__(self, scene: PrecomputedScene) -> None:
        super().__init__(scene.surface)
        self.voxels = scene.voxels
        self.ambient_visibility = (1 - scene.indirect_light.occlusion).clamp(0, 1)

    def __call__(self, points: SurfaceSamples) -> Tensor:
        """[N, 1]"""
        normals = self.surface.face_normals[points.triangle_indices]
        component_ids = self.surface.component_ids[points.triangle_indices]
        voxel_indices, weights = self.voxels.get_interpolation_weights(points.positions, normals, component_ids)
        return (self.ambient_visibility[voxel_indices] * weights).sum(1, keepdim=True)


class BakedLightingField(UniformConfidenceField):
    """Each point is viewed along its normal, so that the result suits every camera."""

    channel_count = 3

    def __init__(
        self,
        scene: PrecomputedScene,
        material_sampler: MaterialSampler,
        environment: EnvironmentMap,
        lighting: Lighting,
    ) -> None:
        super().__init__(scene.surface)
        self.voxels = scene.voxels
        self.material_sampler = material_sampler
        self.illumination = Illumination(scene, environment, lighting)
        self.camera_position = self.surface.areas.new_zeros(4)
        self.gathered = self.surface.areas.new_zeros(len(self.voxels), GATHERED_COLUMN_COUNT)
        voxel_indices = torch.arange(len(self.voxels), device=self.camera_position.device)
        self.illumination.gather_light(self.camera_position, voxel_indices, self.gathered)
        points, _ = sample_surface(self.surface, STRENGTH_SAMPLE_COUNT)
        self.strength = estimate_strength(self._compute_radiance(points))

    def __call__(self, points: SurfaceSamples) -> Tensor:
        """[N, 3] sRGB."""
        return to_srgb(self._compute_radiance(points) / self.strength)

    def _compute_radiance(self, points: SurfaceSamples) -> Tensor:
        triangle_indices = points.triangle_indices
        barycentrics = self.surface.get_barycentrics(triangle_indices, points.positions)
        materials = self.material_sampler(triangle_indices, barycentrics, points.normals)
        normals = self.surface.face_normals[triangle_indices]
        component_ids = self.surface.component_ids[triangle_indices]
        surfels = make_surfels(self.voxels, points.positions, normals, component_ids, materials)
        shaded = self.camera_position.new_empty(len(points), SHADED_COLUMN_COUNT)
        indices = torch.arange(len(points), device=shaded.device)
        self.illumination.shade_surfels(surfels, self.gathered, self.camera_position, indices, shaded)
        return shaded[:, :SHADED_VISIBILITY]
