"""PLY, binary or text, Z up."""

import io
import re
import warnings

import numpy as np
from plyfile import PlyData, PlyParseError

from burnish.io import polygons
from burnish.io.coordinates import Y_UP_TO_Z_UP
from burnish.io.gltf.document import Document, Json
from burnish.io.source import Source
from burnish.io.text import decode_text, normalize_numbers
from burnish.io.texture_store import TextureMap, TextureStore

BINARY_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*ply\s.*?\bformat\s+binary.*?end_header[ \t]*(\r\n|\n|\r)", re.DOTALL)
HEADER_LINE = re.compile(r"^[ \t]*((?:format|element|property)\s.*\S)", re.MULTILINE)
TEXTURE_COMMENT = re.compile(r"^[ \t]*comment[ \t]+TextureFile[ \t]+(.*\S)", re.MULTILINE | re.IGNORECASE)
MAX_HEADER_BYTES = 2**20
NO_TEXTURE = -1
NO_UVS = -2
DEFAULT_ROUGHNESS = 0.5
UV_NAMES = ["s t", "u v", "texture_u texture_v", "texture_s texture_t"]
COLOR_NAMES = ["red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b"]
ALPHA_NAMES = ["alpha", "diffuse_alpha", "a"]

warnings.filterwarnings("ignore", "loadtxt: input contained no data")  # for each empty list in a text file


def load_ply(file: bytes, source: Source) -> Document:
    header, body = split_header(file)
    properties = _Properties(_parse_elements(header, body, source))
    document = polygons.create_document()
    if (face_lists := properties.pop_column("face", "vertex_indices", "vertex_index")) is None:
        return document
    sizes = np.fromiter(map(len, face_lists), np.int64)
    source.check_size(count := int((sizes - 2).clip(0).sum()), polygons.TRIANGLE_BYTES * count)
    if (sizes < 3).any():
        source.report_dropped("faces with too few vertices")
    corners = _check_indices(np.concatenate(face_lists))
    positions = np.asarray(properties.pop_table("vertex", "x y z")) @ Y_UP_TO_Z_UP
    corner_indices, face_indices = polygons.triangulate_polygons(positions[corners], sizes)
    triangles = corners[corner_indices]
    edges = _pop_edges(properties, positions, source)
    polygons.report_unused_vertices(len(positions), [triangles, edges], source)

    if (normals := properties.pop_table("vertex", "nx ny nz")) is not None:
        normals = (polygons.replace_non_finite(normals, 0, "normals", source) @ Y_UP_TO_Z_UP)[triangles]
    colors = None
    if (vertex_colors := _pop_colors(properties, "vertex", triangles, source)) is not None:
        colors = vertex_colors[triangles]
    elif (face_colors := _pop_colors(properties, "face", face_indices[:, None], source)) is not None:
        colors = face_colors[face_indices, None].repeat(3, 1)
    uvs, has_uvs = _pop_uvs(properties, corners, sizes, source)
    texture_maps = find_textures(header, source)
    texture_indices = _pop_texture_indices(properties, texture_maps, has_uvs, source)[face_indices]

    origin = polygons.choose_origin(positions, triangles)
    textures = TextureStore(document, source)
    primitives = []
    for texture_index, rows in polygons.group_rows(texture_indices):
        primitive = polygons.add_primitive(
            document,
            positions,
            triangles[rows],
            None if normals is None else normals[rows],
            None if texture_index == NO_UVS else uvs[corner_indices[rows]],
            None if colors is None else colors[rows],
            origin,
        )
        is_translucent = colors is not None and colors.shape[-1] == 4
        if material := _make_material(textures, texture_maps, texture_index, is_translucent):
            primitive["material"] = document.add_item("materials", material)
        primitives.append(primitive)
    if len(edges):
        edge_colors = None if vertex_colors is None else vertex_colors[edges]
        primitives.append(polygons.add_primitive(document, positions, edges, colors=edge_colors, origin=origin))
    polygons.add_object(document, source.path.stem, primitives, origin)
    for element, columns in properties.columns.items():
        for name in columns:
            source.report_dropped(f"the {element} property {name}")
    return document


def find_textures(header: str, source: Source) -> list[TextureMap]:
    """The textures in MeshLab's `comment TextureFile` lines. `<this>` is the mesh's stem."""
    names = (name.replace("<this>", source.path.stem) for name in TEXTURE_COMMENT.findall(header))
    return [TextureMap(name, source.find_dependency(name), is_color=True) for name in names]


def split_header(file: bytes) -> tuple[str, bytes]:
    """The header's text, and the body as plyfile takes it."""
    if match := BINARY_HEADER.match(file, 0, MAX_HEADER_BYTES):
        return decode_text(match[0]), file[match.end() :]
    header, _, body = decode_text(file).partition("end_header")
    lines = filter(str.strip, normalize_numbers(body).split("\n"))
    return header, "\n".join(lines).encode()


def _parse_elements(header: str, body: bytes, source: Source) -> PlyData:
    """plyfile gets only the header lines that it needs, because it rejects free text and non-ASCII comments."""
    counts = {name: int(count) for name, count in re.findall(r"^\s*element\s+(\S+)\s+(\d+)", header, re.MULTILINE)}
    source.check_size(face_count := counts.get("face", 0), polygons.TRIANGLE_BYTES * face_count)
    if sum(counts.values()) > len(body):  # plyfile would allocate them all before it read one
        raise EOFError
    header = "\n".join(["ply", *HEADER_LINE.findall(header), "end_header\n"])
    if re.search(r"\nformat\s+ascii", header):  # text may hold more digits than its declared type
        header = re.sub(r"(\nproperty\s+)float(?:32)?(?=\s+[xyz]\n)", r"\1double", header)
    try:
        return PlyData.read(io.BytesIO(header.encode() + body))
    except PlyParseError as error:
        raise ValueError(error) from error


class _Properties:
    """Each property is removed as it is read, so that the remaining ones can be reported."""

    def __init__(self, ply: PlyData) -> None:
        self.columns = {
            element.name: {column.name: element[column.name] for column in element.properties}
            for element in ply.elements
            if element.count
        }

    def pop_column(self, element: str, *names: str) -> np.ndarray | None:
        """[N], of the first of the `names` that the element has."""
        columns = self.columns.get(element, {})
        return next((columns.pop(name) for name in names if name in columns), None)

    def pop_table(self, element: str, *name_lists: str) -> np.ndarray | None:
        """[N, C], of the first list of C names, separated by spaces, that the element has in full."""
        columns = self.columns.get(element, {})
        for names in map(str.split, name_lists):
            if columns.keys() >= set(names):
                return np.stack([columns.pop(name) for name in names], 1)
        return None


def _pop_colors(properties: _Properties, element: str, indices: np.ndarray, source: Source) -> np.ndarray | None:
    """[N, 3], or [N, 4] if some are translucent. indices: [T, K] the rows that each triangle uses.

    All-zero alpha is an unused field. So is RGBA 0 on separate components: Blender's value for uncolored objects.
    """
    if (colors := properties.pop_table(element, *COLOR_NAMES)) is None:
        return None
    colors = polygons.scale_colors(colors)
    if (alpha := properties.pop_column(element, *ALPHA_NAMES)) is not None:
        is_zero = ~colors.any(1) & (alpha == 0)
        alpha = polygons.scale_colors(alpha)
        if alpha.any() and (is_zero[indices] == is_zero[indices[:, :1]]).all():
            alpha[is_zero] = 1
        if alpha.any() and (alpha < 1).any():
            colors = np.column_stack([colors, alpha])
    return polygons.replace_non_finite(colors, 1, "colors", source)


def _pop_uvs(
    properties: _Properties, corners: np.ndarray, sizes: np.ndarray, source: Source
) -> tuple[np.ndarray, np.ndarray]:
    """[C, 2] UVs of the [C] corners, and an [F] mask of the faces that have them. A face's own list comes first."""
    vertex_uvs = properties.pop_table("vertex", *UV_NAMES)
    uvs = np.zeros((len(corners), 2)) if vertex_uvs is None else vertex_uvs[corners].astype(float)
    has_uvs = np.full(len(sizes), vertex_uvs is not None)
    if (lists := properties.pop_column("face", "texcoord")) is not None:
        lengths = np.fromiter(map(len, lists), np.int64)
        is_complete = lengths == 2 * sizes
        uvs[is_complete.repeat(sizes)] = np.concatenate(lists)[is_complete.repeat(lengths)].reshape(-1, 2)
        has_uvs |= is_complete
        if lengths[~is_complete].any():
            source.report_dropped("texcoord lists whose length does not match their face")
    return polygons.replace_non_finite(uvs, 0, "UVs", source), has_uvs


def _pop_edges(properties: _Properties, positions: np.ndarray, source: Source) -> np.ndarray:
    """[E, 2] vertex indices."""
    if (edges := properties.pop_table("edge", "vertex1 vertex2")) is None:
        return np.empty((0, 2), np.int64)
    edges = _check_indices(edges)
    return edges[polygons.get_finite_mask(positions, edges, source)]


def _check_indices(indices: np.ndarray) -> np.ndarray:
    """Vertex indices as int64. numpy checks the upper bound when they are used."""
    if indices.min() < 0:
        raise IndexError(f"negative vertex index {indices.min()}")
    return indices.astype(np.int64)


def _pop_texture_indices(
    properties: _Properties, texture_maps: list[TextureMap], has_uvs: np.ndarray, source: Source
) -> np.ndarray:
    """[F]: each face's index into `texture_maps`, or NO_TEXTURE, or NO_UVS."""
    indices = properties.pop_column("face", "texnumber")
    indices = np.zeros(len(has_uvs), np.int64) if indices is None else indices.astype(np.int64)
    indices[(indices < 0) | (indices >= len(texture_maps))] = NO_TEXTURE
    indices[~has_uvs] = NO_UVS
    for index in np.setdiff1d(np.arange(len(texture_maps)), indices):
        source.report_dropped(f"the unused texture {texture_maps[index].name}")
    return indices


def _make_material(
    textures: TextureStore, texture_maps: list[TextureMap], texture_index: int, is_translucent: bool
) -> Json | None:
    """None if the default material suffices."""
    name = textures.source.path.stem
    pbr = dict[str, object](metallicFactor=0, roughnessFactor=DEFAULT_ROUGHNESS)
    if texture_index >= 0 and textures.read_texture(texture_maps[texture_index]):
        pbr["baseColorTexture"] = textures.add_texture(texture_maps[texture_index])
        name += f" {texture_index}" * (len(texture_maps) > 1)
    elif not is_translucent:
        return None
    material = {"name": name, "doubleSided": True, "pbrMetallicRoughness": pbr}
    return material | ({"alphaMode": "BLEND"} if is_translucent else {})
