"""The radiance of each surfel: the environment map through its voxels' transfer, and key lights through shadow maps."""

import numpy as np

from burnish.compute.kernel import Kernel, device_function, f32, u32
from burnish.compute.vector_math import HALF, ONE, ZERO, Vector, add_scaled, dot_product, load_vector
from burnish.renderers.physical.environment_lookup import (
    MIN_N_DOT_V,
    MIN_V_DOT_H_SQUARED,
    compute_reflection_frame,
    get_prefilter_level,
    sample_bilinear,
    sample_diffuse_environment,
    sample_specular_environment,
)
from burnish.renderers.physical.layouts import (
    GATHERED_DIFFUSE_INDIRECT,
    GATHERED_DIFFUSE_VISIBILITY,
    GATHERED_SPECULAR_INDIRECT,
    GATHERED_SPECULAR_VISIBILITY,
    PROJECTION_DEPTH_AXIS,
    PROJECTION_TEXEL_SIZE,
    PROJECTION_X_AXIS,
    PROJECTION_X_OFFSET,
    PROJECTION_Y_AXIS,
    PROJECTION_Y_OFFSET,
    SHADED_VISIBILITY,
    SURFEL_BASE_COLOR,
    SURFEL_GEOMETRIC_NORMAL,
    SURFEL_METALLIC,
    SURFEL_POSITION,
    SURFEL_ROUGHNESS,
    SURFEL_SHADING_NORMAL,
)
from burnish.renderers.physical.voxels import INTERPOLATED_VOXEL_COUNT
from burnish.shading.brdf import DIELECTRIC_REFLECTANCE, evaluate_ggx_lobe, evaluate_schlick
from burnish.shading.environment_map import (
    KEY_LIGHT_ANGULAR_RADIUS,
    KEY_LIGHT_DIRECTION,
    KEY_LIGHT_IRRADIANCE,
    KEY_LIGHT_RADIUS,
    MIRROR_LEVEL_COUNT,
)

CHUNK_SIZE = 256
KEY_LIGHT_COSINE = f32(np.cos(KEY_LIGHT_RADIUS))
DIELECTRIC_F0 = f32(DIELECTRIC_REFLECTANCE)
INVERSE_PI = f32(1 / np.pi)
NORMAL_BIAS = f32(0.75)  # shadow map texels
DEPTH_BIAS = f32(0.4)  # shadow map texels
LOBE_WIDENING = f32(0.16)  # added to alpha squared, per squared radian of a key light's angular radius


@device_function
def _sample_shadow_map(
    depths: np.ndarray, projections: np.ndarray, light: int, position: Vector, geometric_normal: Vector
) -> float:
    """The visibility of a key light, by percentage-closer filtering of the four nearest texels."""
    size = depths.shape[1]
    texel_size = projections[light, PROJECTION_TEXEL_SIZE]
    position = add_scaled(position, geometric_normal, NORMAL_BIAS * texel_size)
    x = dot_product(position, load_vector(projections, light, PROJECTION_X_AXIS))
    x = min(max(x + projections[light, PROJECTION_X_OFFSET], ZERO), f32(size - 1.001))
    y = dot_product(position, load_vector(projections, light, PROJECTION_Y_AXIS))
    y = min(max(y + projections[light, PROJECTION_Y_OFFSET], ZERO), f32(size - 1.001))
    z = dot_product(position, load_vector(projections, light, PROJECTION_DEPTH_AXIS)) - DEPTH_BIAS * texel_size
    column, row = u32(x), u32(y)
    x, y = x - f32(column), y - f32(row)
    upper = f32(z < depths[light, row, column]) * (ONE - x) + f32(z < depths[light, row, column + 1]) * x
    lower = f32(z < depths[light, row + 1, column]) * (ONE - x) + f32(z < depths[light, row + 1, column + 1]) * x
    return upper + (lower - upper) * y


@Kernel
def shade_points(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    surfel_indices: np.ndarray,  # [W]
    attributes: np.ndarray,  # [N, 14] see layouts.py
    emission: np.ndarray,  # [N or 0, 3]
    voxel_indices: np.ndarray,  # [N, 3]
    voxel_weights: np.ndarray,  # [N, 3]
    gathered: np.ndarray,  # [P, 12] from gather_light
    atlas: np.ndarray,  # [A, 3] see EnvironmentMap
    level_table: np.ndarray,  # [L, 2]
    roughness_levels: np.ndarray,  # [256] the fractional level for each roughness
    rotation: np.ndarray,  # [3, 3]
    intensity: np.ndarray,  # [3]
    key_lights: np.ndarray,  # [K, 7] in world space
    projections: np.ndarray,  # [K, 13] see layouts.py
    depths: np.ndarray,  # [K, S, S]
    albedo_table: np.ndarray,  # [E * E, 3] see get_directional_albedo_table
    albedo_table_size: int,
    camera_position: np.ndarray,  # [4]
    out: np.ndarray,  # [N, 4] see layouts.py
) -> None:
    for begin in range(thread_index * chunk_size, surfel_indices.shape[0], thread_count * chunk_size):
        for item in range(begin, min(begin + chunk_size, surfel_indices.shape[0])):
            surfel = u32(surfel_indices[item])
            position = load_vector(attributes, surfel, SURFEL_POSITION)
            geometric_normal = load_vector(attributes, surfel, SURFEL_GEOMETRIC_NORMAL)
            shading_normal = load_vector(attributes, surfel, SURFEL_SHADING_NORMAL)
            base_color = load_vector(attributes, surfel, SURFEL_BASE_COLOR)
            metallic = attributes[surfel, SURFEL_METALLIC]
            roughness = attributes[surfel, SURFEL_ROUGHNESS]
            view, reflection, normal = compute_reflection_frame(
                camera_position, position, geometric_normal, shading_normal
            )
            n_dot_v = min(max(dot_product(view, normal), MIN_N_DOT_V), ONE)
            alpha = roughness * roughness

            diffuse_visibility = diffuse_indirect = specular_visibility = specular_indirect = (ZERO, ZERO, ZERO)
            for neighbor in range(INTERPOLATED_VOXEL_COUNT):
                voxel = u32(voxel_indices[surfel, neighbor])
                weight = voxel_weights[surfel, neighbor]
                value = load_vector(gathered, voxel, GATHERED_DIFFUSE_VISIBILITY)
                diffuse_visibility = add_scaled(diffuse_visibility, value, weight)
                value = load_vector(gathered, voxel, GATHERED_DIFFUSE_INDIRECT)
                diffuse_indirect = add_scaled(diffuse_indirect, value, weight)
                value = load_vector(gathered, voxel, GATHERED_SPECULAR_VISIBILITY)
                specular_visibility = add_scaled(specular_visibility, value, weight)
                value = load_vector(gathered, voxel, GATHERED_SPECULAR_INDIRECT)
                specular_indirect = add_scaled(specular_indirect, value, weight)

            level = get_prefilter_level(roughness_levels, roughness, n_dot_v)
            key_diffuse = unshadowed_key_diffuse = key_specular = key_fresnel = (ZERO, ZERO, ZERO)
            # The first levels contain the key lights, so their analytic highlights fade in after those.
            highlight_weight = min(ONE, max(ZERO, level - f32(MIRROR_LEVEL_COUNT - 1)))
            for light in range(key_lights.shape[0]):
                direction = load_vector(key_lights, light, KEY_LIGHT_DIRECTION)
                irradiance = load_vector(key_lights, light, KEY_LIGHT_IRRADIANCE)
                lambert = dot_product(direction, shading_normal) * INVERSE_PI
                if lambert > 0:
                    visibility = _sample_shadow_map(depths, projections, light, position, geometric_normal)
                    if dot_product(direction, reflection) > KEY_LIGHT_COSINE:  # do not reflect an occluded light
                        level = max(level, f32(MIRROR_LEVEL_COUNT) * (ONE - visibility))
                    unshadowed_key_diffuse = add_scaled(unshadowed_key_diffuse, irradiance, lambert)
                    key_diffuse = add_scaled(key_diffuse, irradiance, lambert * visibility)
                    v_dot_h_squared = max(MIN_V_DOT_H_SQUARED, (ONE + dot_product(direction, view)) * HALF)
                    alpha_squared = alpha * alpha
                    radius = key_lights[light, KEY_LIGHT_ANGULAR_RADIUS]
                    alpha_squared = min(ONE, alpha_squared + LOBE_WIDENING * radius * radius)
                    n_dot_l = max(ZERO, dot_product(direction, normal))
                    lobe = evaluate_ggx_lobe(n_dot_l, n_dot_v, v_dot_h_squared, alpha_squared)
                    lobe = lobe * visibility * highlight_weight
                    key_specular = add_scaled(key_specular, irradiance, lobe)
                    key_fresnel = add_scaled(key_fresnel, irradiance, lobe * evaluate_schlick(v_dot_h_squared**HALF))

            diffuse = sample_diffuse_environment(atlas, level_table, rotation, shading_normal)
            specular = sample_specular_environment(atlas, level_table, rotation, normal, reflection, alpha, level)
            # Directional albedos of the lobe for F0 = 1 and for F0 = 0, and the mean of the first over directions.
            lobe_albedo, fresnel_albedo, mean_albedo = sample_bilinear(
                albedo_table, 0, albedo_table_size, n_dot_v, roughness
            )
            dielectric_albedo = fresnel_albedo + DIELECTRIC_F0 * (lobe_albedo - fresnel_albedo)
            shadowed_sum = ZERO
            unshadowed_sum = f32(1e-9)
            for channel in range(3):
                incoming = (
                    specular[channel] * intensity[channel] * specular_visibility[channel] + specular_indirect[channel]
                )
                full_specular = incoming * lobe_albedo + key_specular[channel]
                fresnel = incoming * fresnel_albedo + key_fresnel[channel]
                direct = diffuse[channel] * intensity[channel] * diffuse_visibility[channel] + key_diffuse[channel]
                # Multiple scattering between microfacets, which the Principled BSDF restores to a rough metal.
                mean_fresnel = base_color[channel] + (ONE - base_color[channel]) / f32(21)
                scattered = mean_fresnel * mean_albedo / (ONE - mean_fresnel * (ONE - mean_albedo))
                energy_compensation = ONE + scattered * (ONE - lobe_albedo) / lobe_albedo
                metal = (fresnel + base_color[channel] * (full_specular - fresnel)) * energy_compensation
                dielectric = (
                    fresnel
                    + DIELECTRIC_F0 * (full_specular - fresnel)
                    + (ONE - dielectric_albedo) * base_color[channel] * (direct + diffuse_indirect[channel])
                )
                reflected = dielectric + metallic * (metal - dielectric)
                out[surfel, channel] = reflected + (emission[surfel, channel] if emission.shape[0] else ZERO)
                shadowed_sum += direct
                unshadowed_sum = (
                    unshadowed_sum + diffuse[channel] * intensity[channel] + unshadowed_key_diffuse[channel]
                )
            out[surfel, SHADED_VISIBILITY] = shadowed_sum / unshadowed_sum
