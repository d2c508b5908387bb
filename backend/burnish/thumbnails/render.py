"""A fast render of meshes, untextured or textured, under studio lighting, for the demo and the contact sheet."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from burnish.compute.devices import choose_device
from burnish.geometry.gbuffer import GBuffer, render_gbuffer, sample_texture
from burnish.geometry.surface import Surface, build_surface, make_fibonacci_sphere
from burnish.imaging import resize_image, to_linear
from burnish.intrinsics.lighting.estimation import WHITE_REFERENCE_RADIANCE
from burnish.io.images.conversion import to_srgb_bytes, unpremultiply_alpha
from burnish.job import Mesh, Result, Slot
from burnish.rasterization.barycentrics import interpolate_corners
from burnish.rasterization.camera import make_square_cameras, rotation_from_angles
from burnish.shading.brdf import DIELECTRIC_REFLECTANCE, evaluate_ggx, evaluate_lambert
from burnish.shading.shadow_maps import ShadowMaps

CLAY_MATERIAL = (0.62, 0.62, 0.62, 0.0, 0.6)  # sRGB base color, metallic and roughness
CHUNK_SIZE = 1024  # pixels that are shaded together


@dataclass(frozen=True)
class ThumbnailConfig:
    supersampling: float = 1.5
    perspective: float = 0.25  # as in `OrbitCamera`
    light_count: int = 160
    min_roughness: float = 0.36  # a smoother surface would reflect the individual lights
    shadow_map_size: int = 320  # pixels per side
    shadow_opacity: float = 0.85


DEFAULT_CONFIG = ThumbnailConfig()


@torch.no_grad()
def render_thumbnail(
    meshes: list[Mesh],
    result: Result | None,
    azimuth_degrees: float,
    elevation_degrees: float,
    size: int,
    device: str = "auto",
    config: ThumbnailConfig = DEFAULT_CONFIG,
) -> np.ndarray:
    """[size, size, 4] uint8 sRGB with straight alpha. Azimuth 0 views the -Y side. Without `result`, a clay render."""
    surface = build_surface(meshes, [Slot("any")], choose_device(device))
    render_size = round(size * config.supersampling)
    rotation = rotation_from_angles(*surface.areas.new_tensor([azimuth_degrees, elevation_degrees]).deg2rad())
    camera = make_square_cameras(rotation, render_size, config.perspective)
    gbuffer = render_gbuffer(surface, camera, render_size, render_size)
    radiance = _shade_pixels(surface, gbuffer, sample_result_materials(surface, gbuffer, result), config)
    image = torch.cat([gbuffer.scatter_to_image(radiance), gbuffer.mask[..., None]], -1)
    return to_srgb_bytes(unpremultiply_alpha(resize_image(image, size, size)))


def _make_studio_lights(rotation: Tensor, light_count: int) -> tuple[Tensor, Tensor]:
    """Directions [L, 3] and intensities [L]: a gradient dome, with a key and a rim light that follow the camera."""
    directions = make_fibonacci_sphere(light_count, rotation.device)
    right, down, forward = rotation @ directions.T
    dome_light = 0.45 + 0.3 * directions[:, 2]
    key_light = 9 * (10 * (-0.55 * right - 0.6 * down - 0.58 * forward - 1)).exp()
    rim_light = 3 * (12 * (0.9 * right + 0.43 * forward - 1)).exp()
    intensities = dome_light + key_light + rim_light
    frontal_radiance = evaluate_lambert(-rotation[2:], directions) @ intensities
    return directions, intensities * (WHITE_REFERENCE_RADIANCE / frontal_radiance)


def _shade_pixels(surface: Surface, gbuffer: GBuffer, materials: Tensor, config: ThumbnailConfig) -> Tensor:
    """[P, 3] linear radiance."""
    light_directions, intensities = _make_studio_lights(gbuffer.camera.rotation, config.light_count)
    shadow_maps = ShadowMaps(surface.positions, surface.triangles, light_directions, config.shadow_map_size)
    radiance = []
    chunks = (values.split(CHUNK_SIZE) for values in (gbuffer.positions, gbuffer.normals, materials))
    for positions, normals, material in zip(*chunks, strict=True):
        visibility = shadow_maps.compute_visibility(positions, normals)
        incident = (1 - config.shadow_opacity + config.shadow_opacity * visibility) * intensities
        srgb, metallic, roughness = material.split([3, 1, 1], 1)
        base_color = to_linear(srgb)
        view_directions = gbuffer.camera.get_view_directions(positions)
        lobes = (
            evaluate_lambert(normals, light_directions),
            *evaluate_ggx(normals, view_directions, light_directions, roughness.clamp(min=config.min_roughness)),
        )
        diffuse, specular, fresnel = ((lobe * incident).sum(1, keepdim=True) for lobe in lobes)
        reflectance = DIELECTRIC_REFLECTANCE + (base_color - DIELECTRIC_REFLECTANCE) * metallic
        radiance.append(base_color * (1 - metallic) * diffuse + fresnel + (specular - fresnel) * reflectance)
    return torch.cat(radiance)


def sample_result_materials(surface: Surface, gbuffer: GBuffer, result: Result | None) -> Tensor:
    """[P, 5] sRGB base color, metallic and roughness."""
    materials = surface.areas.new_tensor(CLAY_MATERIAL).repeat(len(gbuffer.triangle_indices), 1)
    if result is None:
        return materials
    corner_uvs = surface.uvs.clone()
    for mesh_index, assignment in enumerate(result.assignments):
        if assignment.new_uvs is not None:
            corner_uvs[surface.mesh_ids == mesh_index] = corner_uvs.new_tensor(assignment.new_uvs)
    uvs = interpolate_corners(corner_uvs[gbuffer.triangle_indices], gbuffer.barycentrics)
    triangle_set_ids = np.concatenate([assignment.texture_sets for assignment in result.assignments])
    set_ids = uvs.new_tensor(triangle_set_ids)[gbuffer.triangle_indices]
    for set_index, maps in enumerate(result.texture_sets):
        texture = uvs.new_tensor(np.dstack([maps.base_color, maps.metallic, maps.roughness])) / 255
        materials[set_ids == set_index] = sample_texture(texture, uvs[set_ids == set_index])
    return materials
