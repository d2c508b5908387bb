"""For each voxel: the visibility of the environment map, and the indirect light that replaces the occluded part."""

import numpy as np

from burnish.compute.kernel import Kernel, device_function, f32, u32
from burnish.compute.vector_math import EPSILON, HALF, ONE, ZERO, Vector, add_scaled, dot_product, load_vector
from burnish.renderers.physical.environment_lookup import (
    MIN_N_DOT_V,
    MIN_V_DOT_H_SQUARED,
    compute_reflection_frame,
    get_prefilter_level,
    sample_specular_environment,
)
from burnish.renderers.physical.indirect_light import find_hit_patch
from burnish.renderers.physical.layouts import (
    GATHERED_DIFFUSE_INDIRECT,
    GATHERED_DIFFUSE_VISIBILITY,
    GATHERED_SPECULAR_INDIRECT,
    GATHERED_SPECULAR_VISIBILITY,
    RAY_BACKWARD_RADIANCE,
    RAY_DIRECTION,
    RAY_FORWARD_RADIANCE,
    SPECULAR_F0,
    SPECULAR_ROUGHNESS,
)
from burnish.renderers.physical.ray_casting import NO_HIT
from burnish.shading.brdf import evaluate_ggx_lobe, evaluate_schlick

CHUNK_SIZE = 64
MIN_ROUGHNESS = f32(0.3)  # a narrower lobe would fall between the rays
MIN_INDIRECT_LOBE_WIDTH = f32(0.02)  # as 1 - cosine
MAX_MIRROR_ROUGHNESS = f32(0.35)
MIN_MIRROR_COSINE = f32(0.94)  # between a ray and the reflection direction
MAX_MIRROR_VISIBILITY = f32(0.97)  # above it, the occluded rays in the lobe are not traced
MIRROR_RAY_WEIGHT = f32(3e6)
MIN_CORRECTED_ROUGHNESS = f32(0.2)
ROUGHNESS_BLEND_SLOPE = f32(6)  # of the ramps from MAX_MIRROR_ROUGHNESS down and from MIN_CORRECTED_ROUGHNESS up
MAX_SPECULAR_VISIBILITY = f32(4)  # it includes the anisotropy correction, so it can exceed 1


@device_function
def _load_ray_vector(ray_table: np.ndarray, row: int, index: int) -> Vector:
    return ray_table[row, index], ray_table[row + 1, index], ray_table[row + 2, index]


@device_function
def _get_reflection_cosine(direction: Vector, geometric_normal: Vector, reflection: Vector) -> float:
    """The cosine between `reflection` and `direction` or its opposite, whichever is on the normal's side."""
    is_forward = dot_product(direction, geometric_normal) >= 0
    return dot_product(direction, reflection) if is_forward else -dot_product(direction, reflection)


@device_function
def _select_ray_radiance(ray_table: np.ndarray, channel: int, index: int, forward_weight: float) -> float:
    """forward_weight: 1 for the ray direction, 0 for its opposite. The loop vectorizes without a branch."""
    backward = ray_table[RAY_BACKWARD_RADIANCE + channel, index]
    return backward + forward_weight * (ray_table[RAY_FORWARD_RADIANCE + channel, index] - backward)


@Kernel
def gather_light(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    voxel_indices: np.ndarray,  # [W]
    positions: np.ndarray,  # [P, 3]
    geometric_normals: np.ndarray,  # [P, 3]
    shading_normals: np.ndarray,  # [P, 3]
    specular_parameters: np.ndarray,  # [P, 2]
    hit_distances: np.ndarray,  # [P, D]
    ray_table: np.ndarray,  # [9, D] see layouts.py
    occlusion: np.ndarray,  # these five as in sample_occluded_rays
    ray_direction_indices: np.ndarray,
    ray_patches: np.ndarray,
    cell_indices: np.ndarray,
    hit_patches: np.ndarray,
    patch_radiance: np.ndarray,  # [Q, 3]
    atlas: np.ndarray,  # these five as in shade_points
    level_table: np.ndarray,
    roughness_levels: np.ndarray,
    rotation: np.ndarray,
    intensity: np.ndarray,
    camera_position: np.ndarray,  # [4]
    out: np.ndarray,  # [P, 12] see layouts.py
) -> None:
    for begin in range(thread_index * chunk_size, voxel_indices.shape[0], thread_count * chunk_size):
        for item in range(begin, min(begin + chunk_size, voxel_indices.shape[0])):
            voxel = u32(voxel_indices[item])
            position = load_vector(positions, voxel, 0)
            geometric_normal = load_vector(geometric_normals, voxel, 0)
            shading_normal = load_vector(shading_normals, voxel, 0)
            view, reflection, normal = compute_reflection_frame(
                camera_position, position, geometric_normal, shading_normal
            )
            n_dot_v = min(max(dot_product(view, normal), MIN_N_DOT_V), ONE)
            roughness = max(specular_parameters[voxel, SPECULAR_ROUGHNESS], MIN_ROUGHNESS)
            alpha_squared = roughness * roughness * roughness * roughness
            f0 = specular_parameters[voxel, SPECULAR_F0]

            # Integrate the environment over all rays, and over the unoccluded ones.
            diffuse = visible_diffuse = specular = visible_specular = (EPSILON, EPSILON, EPSILON)
            lobe_sum = visible_lobe_sum = EPSILON
            for index in range(ray_table.shape[1]):
                direction = _load_ray_vector(ray_table, RAY_DIRECTION, index)
                sign = ONE if dot_product(direction, geometric_normal) >= 0 else -ONE
                forward_weight = (sign + ONE) * HALF
                radiance = (
                    _select_ray_radiance(ray_table, 0, index, forward_weight),
                    _select_ray_radiance(ray_table, 1, index, forward_weight),
                    _select_ray_radiance(ray_table, 2, index, forward_weight),
                )
                visibility = f32(hit_distances[voxel, index] == NO_HIT)
                cosine = max(ZERO, sign * dot_product(direction, shading_normal))
                v_dot_h_squared = max(MIN_V_DOT_H_SQUARED, (ONE + sign * dot_product(direction, view)) * HALF)
                n_dot_l = max(ZERO, sign * dot_product(direction, normal))
                lobe = evaluate_ggx_lobe(n_dot_l, n_dot_v, v_dot_h_squared, alpha_squared)
                lobe *= f0 + (ONE - f0) * evaluate_schlick(v_dot_h_squared**HALF)
                diffuse = add_scaled(diffuse, radiance, cosine)
                visible_diffuse = add_scaled(visible_diffuse, radiance, cosine * visibility)
                specular = add_scaled(specular, radiance, lobe)
                visible_specular = add_scaled(visible_specular, radiance, lobe * visibility)
                lobe_sum += lobe
                visible_lobe_sum += lobe * visibility

            # Indirect light, from the sampled occluded rays.
            diffuse_indirect = specular_indirect = (ZERO, ZERO, ZERO)
            weight_sum = EPSILON
            for ray in range(ray_direction_indices.shape[1] if occlusion[voxel] > 0 else 0):
                index = ray_direction_indices[voxel, ray]
                direction = _load_ray_vector(ray_table, RAY_DIRECTION, index)
                proximity = _get_reflection_cosine(direction, geometric_normal, reflection)
                proximity = ONE / (ONE - proximity + f32(2) * alpha_squared + MIN_INDIRECT_LOBE_WIDTH)
                radiance = load_vector(patch_radiance, u32(ray_patches[voxel, ray]), 0)
                diffuse_indirect = add_scaled(diffuse_indirect, radiance, ONE)
                specular_indirect = add_scaled(specular_indirect, radiance, proximity * proximity)
                weight_sum += proximity * proximity

            # So few rays would be noisy on a mirror, which also traces every occluded ray in its lobe.
            roughness_margin = MAX_MIRROR_ROUGHNESS - specular_parameters[voxel, SPECULAR_ROUGHNESS]
            mirror_weight = min(ONE, roughness_margin * ROUGHNESS_BLEND_SLOPE)
            is_occluded_mirror = mirror_weight > 0 and visible_lobe_sum < MAX_MIRROR_VISIBILITY * lobe_sum
            for index in range(ray_table.shape[1] if is_occluded_mirror else 0):
                direction = _load_ray_vector(ray_table, RAY_DIRECTION, index)
                proximity = _get_reflection_cosine(direction, geometric_normal, reflection) - MIN_MIRROR_COSINE
                if proximity > 0 and hit_distances[voxel, index] != NO_HIT:
                    distance = hit_distances[voxel, index]
                    patch = find_hit_patch(
                        cell_indices, hit_patches, position, geometric_normal, direction, index, distance
                    )
                    radiance = load_vector(patch_radiance, u32(patch), 0)
                    weight = MIRROR_RAY_WEIGHT * mirror_weight * mirror_weight * proximity * proximity
                    specular_indirect = add_scaled(specular_indirect, radiance, weight)
                    weight_sum += weight

            # Prefiltering assumes isotropic lobes. Where the rays resolve the lobe, the visibility corrects for that.
            alpha = roughness * roughness
            level = get_prefilter_level(roughness_levels, roughness, n_dot_v)
            prefiltered = sample_specular_environment(atlas, level_table, rotation, normal, reflection, alpha, level)
            roughness_excess = specular_parameters[voxel, SPECULAR_ROUGHNESS] - MIN_CORRECTED_ROUGHNESS
            correction = min(ONE, max(ZERO, roughness_excess * ROUGHNESS_BLEND_SLOPE))
            for channel in range(3):
                unoccluded = specular[channel] + correction * (
                    prefiltered[channel] * intensity[channel] * lobe_sum - specular[channel]
                )
                out[voxel, GATHERED_DIFFUSE_VISIBILITY + channel] = visible_diffuse[channel] / diffuse[channel]
                out[voxel, GATHERED_DIFFUSE_INDIRECT + channel] = (
                    diffuse_indirect[channel] * occlusion[voxel] / ray_direction_indices.shape[1]
                )
                out[voxel, GATHERED_SPECULAR_VISIBILITY + channel] = min(
                    MAX_SPECULAR_VISIBILITY, visible_specular[channel] / (unoccluded + EPSILON)
                )
                out[voxel, GATHERED_SPECULAR_INDIRECT + channel] = (
                    specular_indirect[channel] / weight_sum * max(ZERO, ONE - visible_lobe_sum / lobe_sum)
                )
