"""One shape, prepared so that the physical renderer can shade it with any materials and environment map."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from burnish.geometry.gbuffer import GBuffer
from burnish.geometry.sampling import SurfaceSamples, build_neighbor_grid, compute_component_statistics, sample_surface
from burnish.geometry.surface import build_surface
from burnish.intrinsics.lighting.estimation import build_environment_shadow_maps
from burnish.io import read_asset
from burnish.io.model_reader import read_model
from burnish.job import Slot, ignore_progress
from burnish.rasterization.camera import OrbitCamera, axis_angle_to_matrix, make_square_cameras, rotation_from_angles
from burnish.reference.alignment.warp import render_cropped_gbuffer
from burnish.relighting.frame_renderer import build_model_surface
from burnish.renderers.physical.illumination import Illumination
from burnish.renderers.physical.indirect_light import IndirectLight
from burnish.renderers.physical.layouts import GATHERED_COLUMN_COUNT
from burnish.renderers.physical.material_sampler import MaterialSampler
from burnish.renderers.physical.precompute import (
    PrecomputedScene,
    Surfels,
    estimate_albedo,
    get_specular_parameters,
    precompute_scene,
)
from burnish.scene import Lighting, make_gray_model
from burnish.shading.environment_map import EnvironmentMap
from burnish.training.channels import COLOR, MATERIAL_NORMAL, PBR
from burnish.training.data.material_assignment import MaterialFunction
from burnish.training.data.procedural_shapes import sample_shape

IMAGE_SIZE = 400  # pixels along the longer side, after cropping
UNCROPPED_IMAGE_SIZE = 1024
# Base color, metallic and roughness.
WHITE_DIFFUSE = (1, 1, 1, 0, 1)
WHITE_METAL = (1, 1, 1, 1, 0.3)


@dataclass(frozen=True)
class TrainingSceneConfig:
    # Lengths are in radii of the surface.
    texture_footprint: float = 1.6 / IMAGE_SIZE  # about one pixel
    surfel_spacing: float = 0.008
    max_voxel_count: int = 14_000
    voxel_candidate_count: int = 30_000  # surface samples, of which the nearest gives each voxel its material
    min_perspective: float = 0.01  # radius over camera distance; keeps the camera position finite
    max_radiance: float = 50  # linear


DEFAULT_CONFIG = TrainingSceneConfig()


class TrainingScene:
    def __init__(self, source: Path | Generator, config: TrainingSceneConfig = DEFAULT_CONFIG) -> None:
        """source: the path of an asset, or the random generator for a procedural shape."""
        self.config = config
        if isinstance(source, Path):
            asset = read_asset(source)
            self.model = read_model(asset)
            self.has_materials = bool(asset.document.json.get("materials"))
            self.shape_category = "asset"
        else:
            self.model = make_gray_model(sample_shape(source))
            self.has_materials = False
            self.shape_category = self.model.meshes[0].name
        # All faces get one material slot, so that the slots reveal nothing about the materials to the networks.
        meshes = [msgspec.structs.replace(mesh, slots=0 * mesh.slots) for mesh in self.model.meshes]
        self.surface = build_surface(meshes, [Slot("bare")], torch.get_default_device())
        self.components = compute_component_statistics(self.surface)
        self.shadow_maps = build_environment_shadow_maps(self.surface)

    @functools.cached_property
    def material_sampler(self) -> MaterialSampler:
        """Samples the artist's materials."""
        surface = build_model_surface(self.model, self.surface.device)
        return MaterialSampler(surface, self.model, self.config.texture_footprint)

    @functools.cached_property
    def precomputed(self) -> PrecomputedScene:
        opaque_materials = [msgspec.structs.replace(material, alpha=None) for material in self.model.materials]
        model = msgspec.structs.replace(self.model, materials=opaque_materials[:1])
        config = self.config
        return precompute_scene(self.surface, model, config.surfel_spacing, ignore_progress, config.max_voxel_count)

    @functools.cached_property
    def voxel_points(self) -> SurfaceSamples:
        """The surface sample nearest to each voxel."""
        points, _ = sample_surface(self.surface, self.config.voxel_candidate_count)
        voxels = self.precomputed.voxels
        find_nearest = build_neighbor_grid(self.surface, points, self.surface.component_ids[points.triangle_indices])
        return points[find_nearest(voxels.positions, voxels.geometric_normals, voxels.component_ids, 1)[0][:, 0]]

    def render_random_view(self, rng: Generator) -> GBuffer:
        angles = np.radians([rng.normal(0, 70), rng.uniform(-8, 48), rng.normal(0, 3)])
        azimuth, elevation, roll = self.surface.areas.new_tensor(angles)
        rotation = axis_angle_to_matrix(roll * roll.new_tensor([0, 0, 1])) @ rotation_from_angles(azimuth, elevation)
        camera = make_square_cameras(rotation, UNCROPPED_IMAGE_SIZE, rng.uniform(0.05, 0.5))
        return render_cropped_gbuffer(self.surface, camera, (UNCROPPED_IMAGE_SIZE, UNCROPPED_IMAGE_SIZE), IMAGE_SIZE)[0]


class SceneShader:
    """A training scene with particular materials and lighting."""

    def __init__(
        self,
        scene: TrainingScene,
        material_function: MaterialFunction,
        environment_map: EnvironmentMap,
        lighting: Lighting,
    ) -> None:
        self.scene = scene
        self.material_function = material_function
        precomputed = scene.precomputed
        pbr_values = material_function(scene.voxel_points, 1 - precomputed.indirect_light.occlusion)[:, PBR]
        voxels = replace(precomputed.voxels, specular_parameters=get_specular_parameters(pbr_values))
        emission = 0 * pbr_values[:, COLOR]
        indirect_light = IndirectLight(voxels, estimate_albedo(pbr_values), emission)
        precomputed = replace(precomputed, voxels=voxels, indirect_light=indirect_light)
        self.illumination = Illumination(precomputed, environment_map, lighting)

    def shade_points(self, camera: OrbitCamera, points: SurfaceSamples, facing_sign: Tensor) -> tuple[Tensor, Tensor]:
        """The materials [N, 9] at `points`, and the radiance [N, 9] of those, of WHITE_DIFFUSE and of WHITE_METAL.

        points: with outward normals; facing_sign: [N, 1] -1 where `camera` faces the back of the surface.
        """
        surface = self.scene.surface
        precomputed = self.scene.precomputed
        config = self.scene.config
        normals = surface.face_normals[points.triangle_indices] * facing_sign
        voxel_indices, voxel_weights = precomputed.voxels.get_interpolation_weights(
            points.positions, normals, surface.component_ids[points.triangle_indices]
        )
        occlusion = (precomputed.indirect_light.occlusion[voxel_indices] * voxel_weights).sum(1)
        materials = self.material_function(points, 1 - occlusion)
        materials[:, MATERIAL_NORMAL] *= facing_sign
        camera_position = -camera.rotation[2] / camera.perspective.clamp(min=config.min_perspective)
        camera_position = torch.cat([camera_position, normals.new_ones(1)])
        gathered_light = normals.new_zeros(len(precomputed.voxels), GATHERED_COLUMN_COUNT)
        self.illumination.gather_light(camera_position, voxel_indices.unique().long(), gathered_light)

        point_count = len(normals)
        point_indices = torch.arange(point_count)
        radiances = []
        for pbr_values in (materials[:, PBR], normals.new_tensor(WHITE_DIFFUSE), normals.new_tensor(WHITE_METAL)):
            columns = [points.positions, normals, materials[:, MATERIAL_NORMAL], pbr_values.expand(point_count, -1)]
            surfels = Surfels(torch.cat(columns, 1), normals.new_zeros(0, 3), voxel_indices, voxel_weights)
            output = normals.new_empty(point_count, 4)
            self.illumination.shade_surfels(surfels, gathered_light, camera_position, point_indices, output)
            radiances.append(output[:, COLOR])
        return materials, torch.cat(radiances, 1).nan_to_num(0, 0, 0).clamp(0, config.max_radiance)
