"""Triangle connectivity, in numpy: graph search gains nothing from a GPU."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

UV_WELD_RESOLUTION = 1e5  # quantization steps per tile
MAX_UV_MAGNITUDE = 1e6
MIN_SMOOTH_COSINE = 0.87  # between a vertex normal and a face normal; beyond that angle, the corner is flat shaded


def find_unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For integer `rows` [N, C]: the first index of each unique row, and the inverse [N]."""
    keys = np.zeros(len(rows), np.int64)
    for column in rows.T[::-1]:  # one sort of packed keys is several times as fast as a lexsort
        minimum = column.min()
        value_count = int(np.ptp(column)) + 1
        if (int(keys.max()) + 1) * value_count >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * value_count + (column - minimum)
    _, inverse = np.unique(keys, return_inverse=True)
    first_indices = np.empty(inverse.max() + 1, np.int64)
    first_indices[inverse[::-1]] = np.arange(len(rows))[::-1]
    return first_indices, inverse


def label_components(node_count: int, edges: np.ndarray) -> np.ndarray:
    """[node_count] the connected component of each node, in the undirected graph of `edges` [E, 2]."""
    graph = coo_array((np.ones(len(edges), bool), edges.T), (node_count, node_count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def find_adjacent_triangles(triangles: np.ndarray) -> np.ndarray:
    """[E, 2] pairs of `triangles` [T, 3] that share an edge."""
    endpoints = triangles.astype(np.int64), np.roll(triangles, 1, 1).astype(np.int64)
    edge_keys = (np.minimum(*endpoints) << 32 | np.maximum(*endpoints)).ravel()
    order = edge_keys.argsort(kind="stable")
    is_shared = np.diff(edge_keys[order]) == 0
    return np.stack([order[:-1][is_shared], order[1:][is_shared]], 1) // 3


def split_by_uv(triangles: np.ndarray, uvs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split vertices along the seams of `uvs` [T, 3, 2]. Returns a corner of each new vertex, and the new triangles."""
    quantized_uvs = np.round(uvs.reshape(-1, 2).clip(-MAX_UV_MAGNITUDE, MAX_UV_MAGNITUDE) * UV_WELD_RESOLUTION)
    keys = np.column_stack([triangles.reshape(-1), quantized_uvs])
    first_corners, vertex_indices = find_unique_rows(keys.astype(np.int64))
    return first_corners, vertex_indices.reshape(-1, 3)


def split_vertices(triangles: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One vertex, in the old order, for each distinct pair of old vertex and [T, 3, N] corner values.

    Returns the [V] corner (a flat index over all triangles) that represents each vertex, and the new [T, 3] triangles.
    """
    keys = np.column_stack([triangles.ravel(), values.reshape(triangles.size, -1)])
    order = np.lexsort(keys.T[::-1])
    is_first = np.append(True, (keys[order[1:]] != keys[order[:-1]]).any(1))
    vertices = np.empty(triangles.size, np.int64)
    vertices[order] = is_first.cumsum() - 1
    return order[is_first], vertices.reshape(triangles.shape)


def sum_face_normals(triangles: np.ndarray, weighted_normals: np.ndarray) -> np.ndarray:
    """[V, 3] unnormalized smooth normals: at each vertex, the sum of `weighted_normals` [T, 3] over its triangles."""
    sums = np.zeros((triangles.max() + 1, 3))
    np.add.at(sums, triangles, weighted_normals[:, None])
    return sums


def compute_smooth_normals(triangles: np.ndarray, face_normals: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Corner normals [T, 3, 3] for a mesh that has none: smooth, except at creases."""
    sums = sum_face_normals(triangles, face_normals * np.sqrt(areas)[:, None])
    smooth_normals = (sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-20))[triangles]
    is_smooth = (smooth_normals * face_normals[:, None]).sum(-1, keepdims=True) > MIN_SMOOTH_COSINE
    return np.where(is_smooth, smooth_normals, face_normals[:, None])
