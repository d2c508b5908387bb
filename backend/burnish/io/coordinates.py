"""Coordinate frames and vector helpers that the mesh formats share."""

import numpy as np

Y_UP_TO_Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-30)


def compute_area_vectors(corners: np.ndarray) -> np.ndarray:
    """[T, 3] normals of [T, 3, 3] triangles, twice as long as their areas."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
