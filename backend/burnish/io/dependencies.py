"""The files that a mesh file references, found without decoding its geometry."""

import contextlib
import json
import os
from pathlib import Path
from urllib.parse import unquote

from burnish.errors import InputError
from burnish.io import ply
from burnish.io.asset import MALFORMED_FILE_ERRORS
from burnish.io.gltf.document import GLB_JSON_OFFSET
from burnish.io.mtl import read_libraries
from burnish.io.source import Source, read_file
from burnish.io.text import decode_text


def find_dependencies(mesh_path: Path) -> dict[Path, Path]:
    """The mesh's buffers, material libraries and textures, as {path that its reader tries: resolved path}.

    The two differ for an absolute reference, which is invalid on another machine. Errors are left to the reader.
    """
    source = Source(mesh_path)
    suffix = mesh_path.suffix.lower()
    with contextlib.suppress(OSError, InputError, *MALFORMED_FILE_ERRORS):
        if suffix in (".glb", ".gltf"):
            for name in _read_gltf_uris(mesh_path):
                source.find_dependency(name)
        elif suffix == ".obj":
            read_libraries(decode_text(read_file(mesh_path)), source)
        elif suffix == ".ply":
            with mesh_path.open("rb") as file:
                ply.find_textures(ply.split_header(file.read(ply.MAX_HEADER_BYTES))[0], source)
    return {
        Path(os.path.abspath(path)) if path.is_relative_to(mesh_path.parent) else mesh_path.parent / path.name: path
        for path in source.dependencies
    }


def _read_gltf_uris(mesh_path: Path) -> list[str]:
    with mesh_path.open("rb") as file:
        header = file.read(GLB_JSON_OFFSET)
        if header.startswith(b"glTF"):
            json_length = int.from_bytes(header[12:16], "little")
            text = file.read(json_length)
        else:
            text = header + file.read()
    content = json.loads(text)
    uris = (item.get("uri", "data:") for key in ("buffers", "images") for item in content.get(key, []))
    return [unquote(uri) for uri in uris if not uri.startswith("data:")]
