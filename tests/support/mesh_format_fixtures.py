"""Writes small OBJ and PLY files, and inspects the documents that they are read into."""

import io

import numpy as np
from PIL import Image

from burnish.io import read_asset

VERTICES = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
QUAD = "f 1/1 2/2 3/3 4/4\n"


def read_files(directory, files):
    """Write the text or bytes of each relative path, and read the first as an asset."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_asset(directory / next(iter(files)))


def encode_image(pixels, image_format="PNG", **options):
    Image.fromarray(np.uint8(pixels)).save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def get_image_bytes(document, texture_info):
    image = document.json["images"][document.json["textures"][texture_info["index"]]["source"]]
    return document.views[image["bufferView"]]


def get_texels(document, texture_info):
    """[H, W, 4] uint8."""
    return np.asarray(Image.open(io.BytesIO(get_image_bytes(document, texture_info))).convert("RGBA"))


def get_primitives(document):
    """(node, primitive) pairs."""
    nodes = [node for node in document.json["nodes"] if "mesh" in node]
    return [(node, primitive) for node in nodes for primitive in document.json["meshes"][node["mesh"]]["primitives"]]


def get_corner_values(document, primitive, attribute):
    """[C, width] float64, in the order of the indices."""
    return document.read_floats(primitive["attributes"][attribute])[document.read_accessor(primitive["indices"])[:, 0]]


def get_world_corners(document, node, primitive):
    """[C, 3] float64, Y up."""
    return get_corner_values(document, primitive, "POSITION") + node.get("translation", 0)


def make_ply(
    vertex_properties, vertex_rows, face_rows, face_properties=(), comments=(), extra_header="", extra_rows=()
):
    """Text. Each property is its type and name, and follows x, y and z, or vertex_indices."""
    lines = [
        *("ply", "format ascii 1.0", *comments, f"element vertex {len(vertex_rows)}"),
        *(f"property {declaration}" for declaration in ("float x", "float y", "float z", *vertex_properties)),
        f"element face {len(face_rows)}",
        *(f"property {declaration}" for declaration in ("list uchar int vertex_indices", *face_properties)),
        extra_header + "end_header",
        *(" ".join(map(str, row)) for row in (*vertex_rows, *face_rows, *extra_rows)),
    ]
    return "\n".join(lines) + "\n"
