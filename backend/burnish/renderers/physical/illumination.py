"""The view-independent lighting of a scene by an environment map, and the kernel launches that shade it."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import split_into_chunks
from burnish.rasterization.camera import make_look_rotation
from burnish.rasterization.rasterizer import rasterize_triangles
from burnish.renderers.physical import gather, shading
from burnish.renderers.physical.environment_lookup import ROUGHNESS_TABLE_SIZE
from burnish.renderers.physical.precompute import PrecomputedScene, Surfels
from burnish.renderers.physical.voxels import RAY_DIRECTION_COUNT, get_ray_directions
from burnish.scene import Lighting
from burnish.shading.brdf import ALBEDO_TABLE_SIZE, get_directional_albedo_table
from burnish.shading.environment_map import (
    KEY_LIGHT_ANGULAR_RADIUS,
    KEY_LIGHT_IRRADIANCE,
    MIN_EXPONENT,
    PREFILTER_LEVELS,
    RAY_SPACING,
    EnvironmentMap,
    sample_equirectangular,
)


@dataclass(frozen=True)
class IlluminationConfig:
    shadow_texels_per_gaussian: float = 1.6  # along a side
    min_shadow_map_size: int = 64  # texels per side
    max_shadow_map_size: int = 4096
    shadow_map_margin: int = 4  # texels around the occluders


DEFAULT_CONFIG = IlluminationConfig()


class KeyLightShadowMaps:
    """An orthographic depth map for each key light, fitted to the occluders."""

    def __init__(self, vertices: Tensor, triangles: Tensor, light_directions: Tensor, size: int, margin: int) -> None:
        rotations = make_look_rotation(-light_directions)  # [K, 3, 3]
        light_space = rotations @ vertices.T  # [K, 3, V]
        lower = light_space[:, :2].amin(2, keepdim=True)
        upper = light_space[:, :2].amax(2, keepdim=True)
        texel_size = (upper - lower).amax(1, keepdim=True).clamp(min=1e-3) / (size - 2 * margin)
        scale = torch.cat([1 / texel_size, 1 / texel_size, torch.ones_like(texel_size)], 1)
        offset = torch.cat([margin - lower / texel_size, torch.zeros_like(texel_size)], 1)
        screen_space = torch.addcmul(offset, light_space, scale).mT
        self.depths = vertices.new_zeros(0, size, size)
        if len(light_directions):
            self.depths = rasterize_triangles(screen_space, triangles, size, size, depth_only=True)[1]
        matrices = torch.cat([rotations * scale, offset - 0.5], 2)  # the origin is the first texel's center
        self.projections = torch.cat([matrices.flatten(1), texel_size[:, 0]], 1)  # [K, 13] see layouts.py


class Illumination:
    """The state that depends on the environment map and its transform, but not on the camera."""

    def __init__(
        self,
        scene: PrecomputedScene,
        environment: EnvironmentMap,
        lighting: Lighting,
        config: IlluminationConfig = DEFAULT_CONFIG,
    ) -> None:
        self.scene = scene
        self.environment = environment
        self.lighting = lighting
        device = environment.key_lights.device
        self.rotation = environment.key_lights.new_tensor(lighting.turn)
        self.intensity = environment.key_lights.new_tensor(lighting.gain)
        directions, irradiance, radii = _unpack_key_lights(environment.key_lights)
        self.key_lights = torch.cat([directions @ self.rotation, irradiance * self.intensity, radii], 1)
        light_directions, irradiance, _ = _unpack_key_lights(self.key_lights)
        prefiltered = (environment.atlas, environment.level_table, _get_roughness_levels(device))
        self.environment_tables = (*prefiltered, self.rotation, self.intensity)
        size = round(2 * config.shadow_texels_per_gaussian / scene.spacing)
        size = min(config.max_shadow_map_size, max(config.min_shadow_map_size, size))
        self.shadow_maps = KeyLightShadowMaps(*scene.occluders, light_directions, size, config.shadow_map_margin)

        ray_directions = get_ray_directions(device)
        rays = torch.cat([ray_directions, -ray_directions])
        radiance = sample_equirectangular(environment.blurred_image, rays @ self.rotation.T) * self.intensity + 1e-9
        self.ray_table = torch.cat([ray_directions, *radiance.split(RAY_DIRECTION_COUNT)], 1).T.contiguous()
        # For indirect light, each key light is distributed over the nearest rays.
        ray_weights = ((rays @ light_directions.T - 1) / RAY_SPACING**2).clamp(min=MIN_EXPONENT).softmax(0)
        key_radiance = ray_weights @ irradiance * (RAY_DIRECTION_COUNT / (2 * torch.pi))
        self.patch_radiance = scene.indirect_light.compute_radiance(radiance + key_radiance)

    def gather_light(self, camera_position: Tensor, indices: Tensor, out: Tensor) -> None:
        """Fill the rows `indices` [W] of out [P, 12]. camera_position: [4] as in `compute_reflection_frame`."""
        voxels = self.scene.voxels
        indirect_light = self.scene.indirect_light
        gather.gather_light(
            *split_into_chunks(indices, gather.CHUNK_SIZE),
            indices,
            voxels.positions,
            voxels.geometric_normals,
            voxels.normals,
            voxels.specular_parameters,
            voxels.hit_distances,
            self.ray_table,
            indirect_light.occlusion,
            indirect_light.ray_direction_indices,
            indirect_light.ray_patches,
            indirect_light.cell_indices,
            indirect_light.hit_patches,
            self.patch_radiance,
            *self.environment_tables,
            camera_position,
            out,
        )

    def shade_surfels(
        self, surfels: Surfels, gathered: Tensor, camera_position: Tensor, indices: Tensor, out: Tensor
    ) -> None:
        """Fill the rows `indices` [W] of out [N, 4] with radiance and the unshadowed fraction of the diffuse light."""
        shading.shade_points(
            *split_into_chunks(indices, shading.CHUNK_SIZE),
            indices,
            surfels.attributes,
            surfels.emission,
            surfels.voxel_indices,
            surfels.voxel_weights,
            gathered,
            *self.environment_tables,
            self.key_lights,
            self.shadow_maps.projections,
            self.shadow_maps.depths,
            get_directional_albedo_table(camera_position.device),
            ALBEDO_TABLE_SIZE,
            camera_position,
            out,
        )


def _unpack_key_lights(key_lights: Tensor) -> tuple[Tensor, ...]:
    """Directions [K, 3], irradiance [K, 3] and angular radii [K, 1]."""
    return key_lights.tensor_split([KEY_LIGHT_IRRADIANCE, KEY_LIGHT_ANGULAR_RADIUS], 1)


@functools.cache
def _get_roughness_levels(device: torch.device) -> Tensor:
    """[ROUGHNESS_TABLE_SIZE] the fractional prefilter level, for roughness from 0 to 1."""
    level_roughness = [roughness for roughness, _ in PREFILTER_LEVELS[:-1]]
    level_count = len(level_roughness)
    levels = np.interp(np.linspace(0, 1, ROUGHNESS_TABLE_SIZE), level_roughness, np.arange(level_count))
    return torch.tensor(levels.clip(max=level_count - 1.001), dtype=torch.float32, device=device)
