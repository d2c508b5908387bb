"""Converts the polygon lists of OBJ, PLY and STL to glTF primitives."""

from collections.abc import Iterator

import mapbox_earcut
import numpy as np

from burnish.geometry.topology import split_vertices
from burnish.io.coordinates import compute_area_vectors, normalize_vectors
from burnish.io.gltf.document import Document, Json
from burnish.io.gltf.material_reader import flip_v
from burnish.io.images.color_management import srgb_to_linear
from burnish.io.source import Source

TRIANGLE_BYTES = 600  # the minimum memory that reading a triangle of these formats takes
MODES = {1: {"mode": 0}, 2: {"mode": 1}, 3: {}}  # points, lines and triangles, by their corner count
WORLD_ORIGIN = np.zeros(3)
MAX_ROUNDING_ERROR = 1e-4  # of a float32 position, as a fraction of the median edge length
MIN_PRECISION_GAIN = 4  # the factor by which a new origin must reduce that error
FLOAT32_MAX = float(np.finfo(np.float32).max)


def create_document() -> Document:
    return Document({"asset": {"version": "2.0"}, "scene": 0, "scenes": [{"nodes": []}]})


def add_node(document: Document, node: Json, parent_index: int | None = None) -> int:
    index = document.add_item("nodes", node)
    if parent_index is None:
        document.json["scenes"][0]["nodes"].append(index)
    else:
        document.json["nodes"][parent_index].setdefault("children", []).append(index)
    return index


def add_object(
    document: Document,
    name: str,
    primitives: list[Json],
    origin: np.ndarray = WORLD_ORIGIN,  # [3], as given to `add_primitive`
    parent_index: int | None = None,
    mesh_name: str = "",
) -> None:
    node = {"name": name, "mesh": document.add_item("meshes", {"name": mesh_name or name, "primitives": primitives})}
    add_node(document, node | ({"translation": origin.tolist()} if origin.any() else {}), parent_index)


def choose_origin(positions: np.ndarray, triangles: np.ndarray, default: np.ndarray = WORLD_ORIGIN) -> np.ndarray:
    """[3]: `default`, unless float32 positions relative to it would lose detail; then the center of the triangles."""
    if not triangles.size:
        return default
    corners = positions[triangles]  # [T, K, 3]

    def get_rounding_error(origin: np.ndarray) -> float:
        relative = corners - origin
        return np.abs(relative - relative.astype(np.float32)).max()

    error = get_rounding_error(default)
    edge_lengths = np.linalg.norm(corners[:, 0] - corners[:, -1], axis=-1)
    if not error > MAX_ROUNDING_ERROR * np.median(edge_lengths):
        return default
    # Rounded, so that programs that hold a node's translation as float32 place the mesh exactly.
    center = ((corners.min((0, 1)) + corners.max((0, 1))) / 2).astype(np.float32).astype(np.float64)
    return center if MIN_PRECISION_GAIN * get_rounding_error(center) < error else default


def group_rows(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct value of the [N] keys with its row indices, in order of first appearance."""
    order = keys.argsort(kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    yield from sorted(zip(values.tolist(), np.split(order, starts[1:]), strict=False), key=lambda group: group[1][0])


def replace_non_finite(values: np.ndarray, default: float, description: str, source: Source) -> np.ndarray:
    """[N, C] values, with `default` in each row that float32 cannot hold."""
    is_finite = (np.abs(values) <= FLOAT32_MAX).all(-1, keepdims=True)
    if not is_finite.all():
        source.report_dropped(f"{description} that are NaN or infinite")
    return np.where(is_finite, values, default)


def scale_colors(colors: np.ndarray) -> np.ndarray:
    """From 0 to 1. Values that are not unsigned 8 or 16-bit integers run to 1 or to 255; a float may overshoot 1."""
    if colors.dtype.kind == "u" and colors.itemsize <= 2:
        return colors / np.iinfo(colors.dtype).max
    finite = colors[np.abs(colors) <= FLOAT32_MAX]
    return colors / (255 if finite.max(initial=0) > 1 and (finite % 1 == 0).all() else 1)


def get_finite_mask(positions: np.ndarray, indices: np.ndarray, source: Source) -> np.ndarray:
    """[N] mask of the [N, K] lines or points to keep. A triangle with such a position is an error in `read_asset`."""
    is_finite = (np.abs(positions[indices]) <= FLOAT32_MAX).all((1, 2))
    if not is_finite.all():
        source.report_dropped("lines or points that are NaN or infinite")
    return is_finite


def report_unused_vertices(vertex_count: int, index_arrays: list[np.ndarray], source: Source) -> None:
    is_used = np.zeros(vertex_count, bool)
    for indices in index_arrays:
        is_used[indices] = True
    if not is_used.all():
        source.report_dropped(f"vertices that no face uses ({vertex_count - is_used.sum():,})")


def triangulate_polygons(points: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the [C, 3] corners of polygons with [P] sizes: [T, 3] corner indices, and each triangle's [T] polygon."""
    counts = (sizes - 2).clip(0)
    starts = sizes.cumsum() - sizes
    first_triangles = counts.cumsum() - counts
    polygon_indices = np.repeat(np.arange(len(sizes)), counts)
    fan_indices = np.arange(len(polygon_indices)) - first_triangles[polygon_indices]
    triangles = starts[polygon_indices, None] + np.stack([0 * fan_indices, fan_indices + 1, fan_indices + 2], 1)

    # A fan folds over itself in a concave polygon, so those use ear clipping.
    area_vectors = compute_area_vectors(points[triangles])
    polygon_normals = np.zeros((len(sizes), 3))
    np.add.at(polygon_normals, polygon_indices, area_vectors)
    for polygon in np.unique(polygon_indices[(area_vectors * polygon_normals[polygon_indices]).sum(1) < 0]):
        outline = points[starts[polygon] : starts[polygon] + sizes[polygon]] - points[starts[polygon]]
        projected = np.delete(outline, np.abs(polygon_normals[polygon]).argmax(), axis=1).astype(np.float64, order="C")
        ears = (
            mapbox_earcut.triangulate_float64(projected, np.array([len(projected)], np.uint32))
            .reshape(-1, 3)
            .astype(int)
        )
        if compute_area_vectors(outline[ears]).sum(0) @ polygon_normals[polygon] < 0:
            ears = ears[:, ::-1]
        polygon_triangles = triangles[first_triangles[polygon] : first_triangles[polygon] + counts[polygon]]
        polygon_triangles[:] = starts[polygon]  # collinear corners may leave unused triangles, which become degenerate
        polygon_triangles[: len(ears)] += ears
    return triangles, polygon_indices


def add_primitive(
    document: Document,
    positions: np.ndarray,  # [V, 3], Y up
    indices: np.ndarray,  # [T, K]: points, lines or triangles
    normals: np.ndarray | None = None,  # [T, 3, 3], finite, and zero where a corner has none
    uvs: np.ndarray | None = None,  # [T, K, 2], finite, v up
    colors: np.ndarray | None = None,  # [T, K, 3 or 4], finite, sRGB and alpha from 0 to 1
    origin: np.ndarray = WORLD_ORIGIN,  # [3], subtracted from the positions
) -> Json:
    corners = {"POSITION": positions[indices] - origin}
    if normals is not None and normals.any():
        corners["NORMAL"] = _complete_normals(normals, corners["POSITION"])
    if uvs is not None:
        corners["TEXCOORD_0"] = flip_v(uvs)
    if colors is not None:
        colors = colors.clip(0, 1)
        corners["COLOR_0"] = np.concatenate([srgb_to_linear(colors[..., :3]), colors[..., 3:]], -1)
    unique_corners, indices = split_vertices(indices, np.concatenate(list(corners.values()), -1))
    attributes = {
        name: document.add_attribute(values.reshape(indices.size, -1)[unique_corners].astype(np.float32))
        for name, values in corners.items()
    }
    return {"attributes": attributes, "indices": document.add_indices(indices)} | MODES[indices.shape[1]]


def _complete_normals(normals: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """[T, 3, 3] unit normals. A missing one becomes its face's, or +Y on a face with no area."""
    normals = normalize_vectors(normals)
    if (is_missing := np.linalg.norm(normals, axis=-1, keepdims=True) < 0.5).any():
        face_normals = normalize_vectors(compute_area_vectors(corners))
        face_normals[np.linalg.norm(face_normals, axis=-1) < 0.5] = 0, 1, 0
        normals = np.where(is_missing, face_normals[:, None], normals)
    return normalize_vectors(normals)
