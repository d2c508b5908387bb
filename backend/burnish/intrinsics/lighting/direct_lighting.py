"""Direct lighting of surface points by many shadowed directional lights."""

import numpy as np
from torch import Tensor

from burnish.compute.kernel import Kernel, f32, split_into_chunks, u32
from burnish.compute.vector_math import HALF, ONE, ZERO, add_scaled, dot_product, load_vector
from burnish.shading.brdf import MIN_N_DOT_V, evaluate_ggx_lobe, evaluate_schlick
from burnish.shading.shadow_maps import DEPTH_BIAS, ShadowMaps

CHUNK_SIZE = 256
INVERSE_PI = f32(1 / np.pi)

# Column offsets in a row of `points`.
POSITION = 0
GEOMETRIC_NORMAL = 3
SHADING_NORMAL = 6
VIEW_DIRECTION = 9
ROUGHNESS = 12

# Column offsets in a row of the output.
DIFFUSE = 0  # RGB radiance of a white diffuse surface
SPECULAR = 3  # RGB; see `evaluate_ggx`
FRESNEL = 6  # RGB; see `evaluate_ggx`
NORMAL_GRADIENT = 9  # of the green diffuse radiance, with respect to the shading normal
VISIBLE_COSINE_SUM = 12  # n_dot_l over the unoccluded lights
TOTAL_COSINE_SUM = 13  # n_dot_l over all lights
OUTPUT_COLUMN_COUNT = 14

# Column offsets in a row of `axes`.
RIGHT = 0
DOWN = 3
FORWARD = 6


def compute_direct_lighting(shadow_maps: ShadowMaps, irradiance: Tensor, points: Tensor) -> Tensor:
    """[P, OUTPUT_COLUMN_COUNT] for irradiance [D, 3] and points [P, 13]. The constants above name the columns."""
    output = points.new_empty(len(points), OUTPUT_COLUMN_COUNT)
    axes = shadow_maps.axes.permute(2, 0, 1).flatten(1).contiguous()
    depths = shadow_maps.depth.view(-1, shadow_maps.size, shadow_maps.size)
    accumulate_direct_lighting(
        *split_into_chunks(output, CHUNK_SIZE), points, axes, depths, irradiance.contiguous(), output
    )
    return output


@Kernel
def accumulate_direct_lighting(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    points: np.ndarray,  # [P, 13]
    axes: np.ndarray,  # [D, 9] right, down and forward of each depth map
    depths: np.ndarray,  # [D, S, S]
    irradiance: np.ndarray,  # [D, 3]
    output: np.ndarray,  # [P, OUTPUT_COLUMN_COUNT]
) -> None:
    half_size = f32(depths.shape[1] / 2)
    max_texel = f32(depths.shape[1] - 1)
    for chunk_start in range(thread_index * chunk_size, points.shape[0], thread_count * chunk_size):
        for point in range(chunk_start, min(chunk_start + chunk_size, points.shape[0])):
            position = add_scaled(
                load_vector(points, point, POSITION), load_vector(points, point, GEOMETRIC_NORMAL), ONE / half_size
            )
            normal = load_vector(points, point, SHADING_NORMAL)
            view_direction = load_vector(points, point, VIEW_DIRECTION)
            alpha = points[point, ROUGHNESS] * points[point, ROUGHNESS]
            n_dot_v = max(dot_product(normal, view_direction), f32(MIN_N_DOT_V))
            visible_cosine_sum = total_cosine_sum = ZERO
            diffuse = specular = fresnel = normal_gradient = (ZERO, ZERO, ZERO)
            for light in range(axes.shape[0]):
                forward = load_vector(axes, light, FORWARD)
                n_dot_l = -dot_product(forward, normal)
                if n_dot_l > 0:
                    total_cosine_sum += n_dot_l
                    x = (dot_product(position, load_vector(axes, light, RIGHT)) + ONE) * half_size
                    column = min(max(x, ZERO), max_texel)
                    y = (dot_product(position, load_vector(axes, light, DOWN)) + ONE) * half_size
                    row = min(max(y, ZERO), max_texel)
                    depth = dot_product(position, forward)
                    if depth < depths[light, u32(row), u32(column)] + f32(DEPTH_BIAS) / half_size:
                        intensity = load_vector(irradiance, light, 0)
                        v_dot_h_squared = max((ONE - dot_product(forward, view_direction)) * HALF, f32(1e-6))
                        lobe = evaluate_ggx_lobe(n_dot_l, n_dot_v, v_dot_h_squared, alpha * alpha)
                        visible_cosine_sum = visible_cosine_sum + n_dot_l
                        diffuse = add_scaled(diffuse, intensity, n_dot_l * INVERSE_PI)
                        specular = add_scaled(specular, intensity, lobe)
                        fresnel = add_scaled(fresnel, intensity, lobe * evaluate_schlick(v_dot_h_squared**HALF))
                        normal_gradient = add_scaled(normal_gradient, forward, -intensity[1] * INVERSE_PI)
            for channel in range(3):
                output[point, DIFFUSE + channel] = diffuse[channel]
                output[point, SPECULAR + channel] = specular[channel]
                output[point, FRESNEL + channel] = fresnel[channel]
                output[point, NORMAL_GRADIENT + channel] = normal_gradient[channel]
            output[point, VISIBLE_COSINE_SUM] = visible_cosine_sum
            output[point, TOTAL_COSINE_SUM] = total_cosine_sum
