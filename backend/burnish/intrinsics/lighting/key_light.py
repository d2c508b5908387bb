"""Finds the directional light that casts an image's hard shadows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.geometry.surface import Surface, make_fibonacci_sphere
from burnish.rasterization.camera import make_look_rotation
from burnish.shading.brdf import evaluate_irradiance_basis, evaluate_lambert
from burnish.shading.shadow_maps import ShadowMaps


@dataclass(frozen=True)
class KeyLightConfig:
    search_cones: tuple[tuple[float, int], ...] = ((0.26, 20), (0.08, 10))  # radius in radians, and direction count
    search_shadow_map_size: int = 320  # texels
    clamp_quantile: float = 0.8  # the illumination is clamped at a multiple of this quantile, to limit highlights
    clamp_multiple: float = 2.5
    ridge: float = 3e-5  # per sample; regularizes the irradiance estimate
    light_radius: float = 0.14  # radians
    light_count: int = 12
    falloff_exponent: float = -2.0  # of a light's irradiance, by its rank from the center
    shadow_map_size: int = 768  # texels


DEFAULT_CONFIG = KeyLightConfig()


def find_key_light(
    surface: Surface,
    shadow_maps: ShadowMaps,
    positions: Tensor,
    normals: Tensor,
    shading_normals: Tensor,
    illumination: Tensor,
    config: KeyLightConfig = DEFAULT_CONFIG,
) -> tuple[ShadowMaps, Tensor]:
    """Shadow maps for K lights around the best direction, which is the first; and their estimated irradiance [K].

    positions, normals and shading_normals: [N, 3]. illumination: [N] radiance divided by albedo.
    """
    ambient_visibility = shadow_maps.compute_ambient_visibility(positions, normals)[:, None]
    occluded_basis = evaluate_irradiance_basis(shading_normals) * ambient_visibility
    basis = torch.cat([occluded_basis, ambient_visibility, torch.ones_like(ambient_visibility)], 1)
    pseudoinverse = torch.linalg.solve(basis.T @ basis + torch.eye(basis.shape[1], device=basis.device), basis.T)

    def remove_smooth_lighting(values: Tensor) -> Tensor:
        return values - basis @ (pseudoinverse @ values)

    max_illumination = config.clamp_multiple * illumination.quantile(config.clamp_quantile)
    target = remove_smooth_lighting(illumination.clamp(max=max_illumination))

    def select_best_light(candidates: ShadowMaps) -> tuple[Tensor, Tensor]:
        diffuse = evaluate_lambert(shading_normals, candidates.light_directions)
        responses = remove_smooth_lighting(diffuse * candidates.compute_visibility(positions, normals))
        covariance = target @ responses
        variance = responses.square().sum(0) + config.ridge * len(illumination)
        best = (covariance / variance.sqrt()).argmax()
        return candidates.light_directions[best], (covariance / variance)[best].clamp(min=0)

    direction, irradiance = select_best_light(shadow_maps)
    for radius, count in config.search_cones:
        directions = _sample_cone(direction, radius, count)
        direction, irradiance = select_best_light(
            ShadowMaps(*surface.proxy_mesh, directions, config.search_shadow_map_size)
        )
    directions = _sample_cone(direction, config.light_radius, config.light_count)
    key_shadow_maps = ShadowMaps(surface.positions, surface.triangles, directions, config.shadow_map_size)
    weights = torch.arange(1, config.light_count + 1, device=illumination.device) ** config.falloff_exponent
    return key_shadow_maps, irradiance * weights / weights.sum()


def _sample_cone(axis: Tensor, radius: float, count: int) -> Tensor:
    """[count, 3] `axis` itself, then directions distributed within `radius` radians of it."""
    cap = make_fibonacci_sphere(round(4 * count / radius**2), axis.device)[1:count]
    return torch.cat([axis[None], cap @ make_look_rotation(axis)])
