"""Vector math for kernels. Vectors are tuples, which stay in registers."""

from typing import Any

import numpy as np

from burnish.compute.kernel import device_function, f32

ZERO = f32(0)
HALF = f32(0.5)
ONE = f32(1)
EPSILON = f32(1e-12)
Vector = tuple[float, float, float]


@device_function
def normalize_vector(x: float, y: float, z: float) -> Vector:
    scale = (x * x + y * y + z * z + EPSILON) ** f32(-0.5)
    return x * scale, y * scale, z * scale


@device_function
def dot_product(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@device_function
def cross_product(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@device_function
def add_scaled(a: Vector, b: Vector, scale: float) -> Vector:
    """a + b * scale."""
    return a[0] + b[0] * scale, a[1] + b[1] * scale, a[2] + b[2] * scale


@device_function
def transform_vector(matrices: np.ndarray, row: int, vector: Vector) -> Vector:
    """Multiply `vector` by the row-major 3 x 3 matrix in the first nine columns of `matrices[row]`."""
    x, y, z = load_vector(matrices, row, 0), load_vector(matrices, row, 3), load_vector(matrices, row, 6)
    return dot_product(x, vector), dot_product(y, vector), dot_product(z, vector)


@device_function
def evaluate_hermite(t: Any) -> Any:  # noqa: ANN401
    """The cubic of smoothstep, at a scalar or a tensor from 0 to 1."""
    return t * t * (t * f32(-2) + f32(3))


@device_function
def apply_smoothstep_scalar(value: float, low: float, high: float) -> float:
    """The kernel version of `imaging.apply_smoothstep`."""
    return evaluate_hermite(min(max((value - low) / (high - low), ZERO), ONE))


@device_function
def store_vector(array: np.ndarray, row: int, column: int, vector: Vector) -> None:
    array[row, column], array[row, column + 1], array[row, column + 2] = vector


@device_function
def load_vector(array: np.ndarray, row: int, column: int) -> tuple[Any, Any, Any]:
    return array[row, column], array[row, column + 1], array[row, column + 2]
