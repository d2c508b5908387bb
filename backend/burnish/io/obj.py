"""Wavefront OBJ, Y up. Mesh libraries merge, reorder or drop parts of it, so it is read here."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from burnish import limits
from burnish.errors import InputError
from burnish.geometry.topology import split_vertices, sum_face_normals
from burnish.io import polygons
from burnish.io.coordinates import compute_area_vectors
from burnish.io.gltf.document import Document, Json
from burnish.io.mtl import read_libraries
from burnish.io.mtl_materials import MaterialConverter
from burnish.io.obj_syntax import (
    ABSENT,
    MAX_REPORTED_KEYWORD_LENGTH,
    NORMAL_COLUMN,
    POSITION_COLUMN,
    UV_COLUMN,
    Elements,
    StatementError,
    Statements,
)
from burnish.io.source import Source
from burnish.io.text import decode_text

FACE = re.compile(r"\n[ \t]*[fF][ \t]([^\n#]*)")
COUNT_CHUNK_SIZE = 2**22  # characters
POLYPAINT = re.compile(r"\n#MRGB ((?:[0-9a-fA-F]{8})+)")  # ZBrush's vertex colors: mask, red, green and blue
STATE_KEYWORDS = ("o", "g", "usemtl", "s")
# Value counts of a `v` statement with a color.
XYZ_RGB_LENGTH = 6
XYZ_RGBA_LENGTH = 7
KNOWN_KEYWORDS = {"", "v", "vt", "vn", "f", "l", "p", "mtllib", *STATE_KEYWORDS}


@dataclass
class Vertices:
    """The last row of `uvs` and of `normals` is zero, for the index ABSENT."""

    positions: np.ndarray  # [V, 3] float64
    uvs: np.ndarray  # [U + 1, 2]
    normals: np.ndarray  # [N + 1, 3]
    colors: np.ndarray  # [V, 3 or 4], white where a vertex has none
    has_color: np.ndarray  # [V]


@dataclass
class States:
    """What `o`, `g`, `usemtl` and `s` have set, for each run of lines between two of them."""

    first_lines: np.ndarray  # [S]
    node_ids: np.ndarray  # [S] into `node_names`
    material_ids: np.ndarray  # [S] into `material_names`
    smoothing_groups: np.ndarray  # [S], 0 for flat shading
    node_names: list[tuple[str, str]]  # object and group, either of which may be empty
    material_names: list[str]

    def find_states(self, line_indices: np.ndarray) -> np.ndarray:
        return self.first_lines.searchsorted(line_indices, "right") - 1


@dataclass
class Submesh:
    corners: np.ndarray  # [T, K, 3] rows of positions, UVs and normals, of triangles, lines or points
    normals: np.ndarray | None  # [T, 3, 3]
    material_name: str


def load_obj(file: bytes, source: Source) -> Document:
    text = decode_text(file)
    source.check_size(count := _count_triangles(text), polygons.TRIANGLE_BYTES * count)
    statements = Statements(text)
    try:
        vertices = _read_vertices(statements, text, source)
        faces, polylines, points = map(statements.parse_elements, "flp")
    except StatementError as error:
        raise InputError(f"{source.path} is cut short or damaged at {error}.") from error
    states = _read_states(statements)
    for keyword in statements.keyword_ids:
        if keyword not in KNOWN_KEYWORDS and keyword.isprintable():
            source.report_dropped(f"the statement {keyword[:MAX_REPORTED_KEYWORD_LENGTH]}")
    del statements  # two strings for each line

    document = polygons.create_document()
    if not (faces.sizes >= 3).any():
        return document
    for elements in (faces, polylines, points):
        _drop_dangling_indices(elements, vertices, source)
    nodes, origin = _split_into_nodes(faces, polylines, points, vertices, states, source)
    _add_nodes(document, nodes, origin, vertices, MaterialConverter(document, read_libraries(text, source), source))
    return document


def _count_triangles(text: str) -> int:
    """Much faster than parsing them. It stops once past the limit, and misses the corners on continued lines."""
    count = start = 0
    while start < len(text) and count <= limits.MAX_TRIANGLE_COUNT:
        if (end := text.find("\n", start + COUNT_CHUNK_SIZE)) < 0:
            end = len(text)
        faces = FACE.findall(text, start, end)
        count = count + len(" ".join(faces).split()) - 2 * len(faces)
        start = end
    return count


def _read_vertices(statements: Statements, text: str, source: Source) -> Vertices:
    values, lengths = statements.parse_vectors("v", 3, XYZ_RGBA_LENGTH)
    has_color = lengths >= XYZ_RGB_LENGTH
    channel_count = 4 if (lengths >= XYZ_RGBA_LENGTH).any() else 3
    has_channel = lengths[:, None] >= [*[XYZ_RGB_LENGTH] * 3, XYZ_RGBA_LENGTH]
    colors = np.where(has_channel, polygons.scale_colors(values[:, 3:]), 1)[:, :channel_count]
    polypaint = np.frombuffer(bytes.fromhex("".join(POLYPAINT.findall(text))), np.uint8).reshape(-1, 4)
    if len(polypaint) == len(values):
        colors = polygons.scale_colors(polypaint[:, 1:])
        has_color = np.ones_like(has_color)
    elif len(polypaint):
        source.report_dropped("polypaint that does not cover every vertex")

    def read_table(keyword: str, min_length: int, column_count: int, description: str) -> np.ndarray:
        table, _ = statements.parse_vectors(keyword, min_length, column_count)
        return np.pad(polygons.replace_non_finite(table, 0, description, source), [(0, 1), (0, 0)])

    uvs = read_table("vt", 1, 2, "UVs")
    normals = read_table("vn", 3, 3, "normals")
    return Vertices(values[:, :3], uvs, normals, polygons.replace_non_finite(colors, 1, "colors", source), has_color)


def _read_states(statements: Statements) -> States:
    current = dict.fromkeys(STATE_KEYWORDS, "")
    node_ids = {("", ""): 0}
    material_ids = {"": 0}
    smoothing_ids = {"": 0}
    rows = [(0, 0, 0, 0)]
    for line_index, keyword, argument in statements.get_statements(*STATE_KEYWORDS):
        current[keyword] = re.split(r"(?:^|\s)#\s", argument)[0].strip()  # `Material #25` is a name
        if keyword == "o":
            current["g"] = ""
        smoothing = "" if current["s"].lower() in ("0", "off") else current["s"]
        rows.append(
            (
                line_index,
                node_ids.setdefault((current["o"], current["g"]), len(node_ids)),
                material_ids.setdefault(current["usemtl"], len(material_ids)),
                smoothing_ids.setdefault(smoothing, len(smoothing_ids)),
            )
        )
    first_lines, nodes, materials, smoothing_groups = np.array(rows).T
    return States(first_lines, nodes, materials, smoothing_groups, list(node_ids), list(material_ids))


def _drop_dangling_indices(elements: Elements, vertices: Vertices, source: Source) -> None:
    """Exporters that were told to omit UVs or normals may still write their indices."""
    for column, table, description in ((UV_COLUMN, vertices.uvs, "UVs"), (NORMAL_COLUMN, vertices.normals, "normals")):
        rows = elements.corners[:, column]
        if (is_dangling := (rows < ABSENT) | (rows >= len(table) - 1)).any():
            rows[is_dangling] = ABSENT
            source.report_dropped(f"indices of {description} that it does not define")


def _split_into_nodes(
    faces: Elements, polylines: Elements, points: Elements, vertices: Vertices, states: States, source: Source
) -> tuple[dict[tuple[str, str], list[Submesh]], np.ndarray]:
    """The submeshes by object and group, one for each material with and without UVs; and the file's [3] origin."""
    if (faces.sizes < 3).any() or (polylines.sizes < 2).any():
        source.report_dropped("faces or lines with too few vertices")
    corner_indices, face_indices = polygons.triangulate_polygons(
        vertices.positions[faces.corners[:, POSITION_COLUMN]], faces.sizes
    )
    triangles = faces.corners[corner_indices]
    triangle_states = states.find_states(faces.line_indices)[face_indices]
    normals = vertices.normals[triangles[..., NORMAL_COLUMN]]
    position_indices = triangles[..., POSITION_COLUMN]
    _add_smooth_normals(normals, vertices.positions, position_indices, states.smoothing_groups[triangle_states])
    batches: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]] = [(triangles, triangle_states, normals)]

    for elements, corner_count in ((polylines, 2), (points, 1)):
        line_indices = elements.line_indices.repeat(elements.sizes)  # [C]
        corner_indices = np.arange(len(line_indices) - corner_count + 1)[:, None] + np.arange(corner_count)
        corner_indices = corner_indices[line_indices[corner_indices[:, 0]] == line_indices[corner_indices[:, -1]]]
        corner_indices = corner_indices[
            polygons.get_finite_mask(vertices.positions, elements.corners[corner_indices, POSITION_COLUMN], source)
        ]
        batches.append((elements.corners[corner_indices], states.find_states(line_indices[corner_indices[:, 0]]), None))
    used_indices = [corners[..., POSITION_COLUMN] for corners, _, _ in batches]
    polygons.report_unused_vertices(len(vertices.positions), used_indices, source)

    nodes: dict[tuple[str, str], list[Submesh]] = {}
    for corners, state_ids, corner_normals in batches:
        has_uvs = (corners[..., UV_COLUMN] != ABSENT).all(1)
        keys = (states.node_ids[state_ids] * len(states.material_names) + states.material_ids[state_ids]) * 2 + has_uvs
        for key, rows in polygons.group_rows(keys):
            node_id, material_id = divmod(key // 2, len(states.material_names))
            submesh_normals = None if corner_normals is None else corner_normals[rows]
            submesh = Submesh(corners[rows], submesh_normals, states.material_names[material_id])
            nodes.setdefault(states.node_names[node_id], []).append(submesh)
    return nodes, polygons.choose_origin(vertices.positions, position_indices)


def _add_smooth_normals(normals: np.ndarray, positions: np.ndarray, triangles: np.ndarray, groups: np.ndarray) -> None:
    """Fill each zero row of the [T, 3, 3] normals with the mean within its smoothing group; group 0 stays zero."""
    is_missing = ~normals.any(-1) & (groups != 0)[:, None]
    if is_missing.any():
        _, vertices = split_vertices(triangles, np.repeat(groups, 3))
        sums = sum_face_normals(vertices, compute_area_vectors(positions[triangles]))
        normals[is_missing] = sums[vertices[is_missing]]


def _add_nodes(
    document: Document,
    nodes: dict[tuple[str, str], list[Submesh]],
    file_origin: np.ndarray,
    vertices: Vertices,
    materials: MaterialConverter,
) -> None:
    """An object with several groups becomes their parent. Nodes share `file_origin` where it is precise enough."""
    group_counts = Counter(object_name for object_name, _ in nodes)
    parent_indices = dict[str, int]()
    for (object_name, group_name), submeshes in nodes.items():
        name = object_name or group_name or materials.source.path.stem
        if object_name and group_counts[object_name] > 1:
            if object_name not in parent_indices:
                parent_indices[object_name] = polygons.add_node(document, {"name": object_name})
            name = group_name or object_name
        corner_count = submeshes[0].corners.shape[1]  # triangles come first
        indices = np.concatenate(
            [submesh.corners[..., POSITION_COLUMN] for submesh in submeshes if submesh.corners.shape[1] == corner_count]
        )
        origin = polygons.choose_origin(vertices.positions, indices, file_origin)
        primitives = [_add_submesh(document, submesh, origin, vertices, materials) for submesh in submeshes]
        polygons.add_object(document, name, primitives, origin, parent_indices.get(object_name), group_name)


def _add_submesh(
    document: Document, submesh: Submesh, origin: np.ndarray, vertices: Vertices, materials: MaterialConverter
) -> Json:
    indices = submesh.corners[..., POSITION_COLUMN]
    uv_indices = submesh.corners[..., UV_COLUMN]
    uvs = vertices.uvs[uv_indices] if (uv_indices != ABSENT).all() else None
    colors = vertices.colors[indices] if vertices.has_color[indices].any() else None
    primitive = polygons.add_primitive(document, vertices.positions, indices, submesh.normals, uvs, colors, origin)
    if submesh.material_name:
        primitive["material"] = materials.get_material_index(submesh.material_name, has_uvs=uvs is not None)
    return primitive
