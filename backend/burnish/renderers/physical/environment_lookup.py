"""Device functions for unshadowed reflections of a prefiltered environment map. See EnvironmentMap for the tables."""

import numpy as np

from burnish.compute.kernel import device_function, f32, u32
from burnish.compute.vector_math import HALF, ONE, ZERO, Vector, add_scaled, dot_product, load_vector, normalize_vector
from burnish.shading.environment_map import LEVEL_OFFSET, LEVEL_SIZE

MIN_REFLECTION_COSINE = f32(0.01)  # with the geometric normal
MIN_N_DOT_V = f32(0.02)
MIN_V_DOT_H_SQUARED = f32(1e-4)
ROUGHNESS_TABLE_SIZE = 256  # entries, for roughness from 0 to 1


@device_function
def compute_reflection_frame(
    camera_position: np.ndarray, position: Vector, geometric_normal: Vector, normal: Vector
) -> tuple[Vector, Vector, Vector]:
    """The view direction, the reflection direction, and their half vector.

    camera_position: [4] homogeneous; all zero views each point along its normal. A back-facing point is viewed from
    the camera's mirror image, and the normal is bent where it would reflect into the surface.
    """
    camera = (camera_position[0], camera_position[1], camera_position[2])
    view = add_scaled(add_scaled(camera, position, -camera_position[3]), geometric_normal, f32(1e-5))
    view = add_scaled(view, geometric_normal, f32(-2) * min(ZERO, dot_product(view, geometric_normal)))
    view = normalize_vector(*view)
    reflection = add_scaled((-view[0], -view[1], -view[2]), normal, f32(2) * dot_product(view, normal))
    correction = max(ZERO, MIN_REFLECTION_COSINE - dot_product(reflection, geometric_normal))
    reflection = normalize_vector(*add_scaled(reflection, geometric_normal, correction))
    return view, reflection, normalize_vector(*add_scaled(view, reflection, ONE))


@device_function
def sample_bilinear(texels: np.ndarray, offset: int, size: int, x: float, y: float) -> Vector:
    """At x and y from 0 to 1, in the square image of `size` texels per side at row `offset` of texels [A, 3]."""
    x, y = x * f32(size - 1), y * f32(size - 1)
    column, row = min(int(x), size - 2), min(int(y), size - 2)
    x, y = x - f32(column), y - f32(row)
    index = offset + row * size + column
    total = add_scaled((ZERO, ZERO, ZERO), load_vector(texels, u32(index), 0), (ONE - x) * (ONE - y))
    total = add_scaled(total, load_vector(texels, u32(index + 1), 0), x * (ONE - y))
    total = add_scaled(total, load_vector(texels, u32(index + size), 0), (ONE - x) * y)
    return add_scaled(total, load_vector(texels, u32(index + size + 1), 0), x * y)


@device_function
def _encode_octahedral(rotation: np.ndarray, direction: Vector) -> tuple[float, float]:
    x = dot_product(load_vector(rotation, 0, 0), direction)
    y = dot_product(load_vector(rotation, 1, 0), direction)
    z = dot_product(load_vector(rotation, 2, 0), direction)
    scale = HALF / (abs(x) + abs(y) + abs(z) + f32(1e-6))
    fold = max(ZERO, -z)
    return HALF + (x + (fold if x >= 0 else -fold)) * scale, HALF + (y + (fold if y >= 0 else -fold)) * scale


@device_function
def sample_diffuse_environment(
    atlas: np.ndarray, level_table: np.ndarray, rotation: np.ndarray, normal: Vector
) -> Vector:
    """The radiance of a white Lambertian surface."""
    x, y = _encode_octahedral(rotation, normal)
    level = level_table.shape[0] - 1
    return sample_bilinear(atlas, level_table[level, LEVEL_OFFSET], level_table[level, LEVEL_SIZE], x, y)


@device_function
def get_prefilter_level(roughness_levels: np.ndarray, roughness: float, n_dot_v: float) -> float:
    """The fractional level for a lobe. At a grazing angle it narrows sideways, so its isotropic fit is smaller."""
    return roughness_levels[u32(roughness * (n_dot_v**HALF) ** HALF * f32(ROUGHNESS_TABLE_SIZE - 1) + HALF)]


@device_function
def sample_specular_environment(
    atlas: np.ndarray,
    level_table: np.ndarray,
    rotation: np.ndarray,
    normal: Vector,
    reflection: Vector,
    alpha: float,
    fractional_level: float,
) -> Vector:
    """The mean radiance in a specular lobe. alpha: roughness squared; fractional_level: for that roughness."""
    # The dominant direction of a rough lobe lies between the reflection and the normal.
    blend = (ONE - alpha) * ((ONE - alpha) ** HALF + alpha)
    x, y = _encode_octahedral(rotation, add_scaled(add_scaled(normal, normal, -blend), reflection, blend))
    level = u32(fractional_level)
    fine = sample_bilinear(atlas, level_table[level, LEVEL_OFFSET], level_table[level, LEVEL_SIZE], x, y)
    coarse = sample_bilinear(atlas, level_table[level + 1, LEVEL_OFFSET], level_table[level + 1, LEVEL_SIZE], x, y)
    return add_scaled(fine, add_scaled(coarse, fine, -ONE), fractional_level - f32(level))
