"""Read a .glb or .gltf file, and its dependencies, into a Document."""

import base64
import contextlib
import functools
import json
import re
import struct
from urllib.parse import unquote

import numpy as np

from burnish import limits
from burnish.errors import InputError
from burnish.io.gltf.compression import decode_draco, decode_meshopt
from burnish.io.gltf.document import (
    GLB_HEADERS_SIZE,
    GLB_JSON_OFFSET,
    Document,
    Json,
    find_texture_references,
    iterate_objects,
)
from burnish.io.gltf.extensions import DRACO, MESHOPT, check_required_extensions, pop_extension, remove_declarations
from burnish.io.gltf.material_reader import find_image_files, find_material_users, get_material, get_opacity_texture
from burnish.io.gltf.notes import NoteGroups
from burnish.io.gltf.prune import prune_after_edit
from burnish.io.gltf.scene import count_visible_geometry
from burnish.io.images import PILLOW_ERRORS, encode_png, open_8_bit_image
from burnish.io.source import Source

# Lower bounds of the memory that reading takes.
BYTES_PER_TRIANGLE = 40
BYTES_PER_VERTEX = 40
MIME_TYPES = {  # by a pattern for the file's first bytes
    rb"\x89PNG": "image/png",
    rb"\xff\xd8": "image/jpeg",
    rb"RIFF": "image/webp",
    rb"\xabKTX": "image/ktx2",
    rb"(?s)....ftypavi[fs]": "image/avif",
    rb"DDS ": "image/vnd-ms.dds",
}


def load_gltf(file: bytes, source: Source) -> Document:
    text, binary = _split_glb(file) if file.startswith(b"glTF") else (file, b"")
    content = json.loads(text)
    if not str(content["asset"]["version"]).startswith("2"):
        raise InputError(f"{source.path} is not glTF 2.0; export it again in that version.")
    check_required_extensions(content, str(source.path))
    _check_size(content, source)

    document = Document(content)
    document.compressions = [name for name in (DRACO, *MESHOPT) if name in content.get("extensionsUsed", [])]
    _read_views(document, binary, source)
    with prune_after_edit(document):
        decode_draco(document)
        _embed_images(document, source)
    remove_declarations(content, {DRACO, *MESHOPT})
    if DRACO in document.compressions:
        _check_size(content, source)  # the decoded counts may differ from the declared ones
    _check_primitives(document)
    return document


def _check_size(content: Json, source: Source) -> None:
    triangle_count, vertex_count = count_visible_geometry(content)
    source.check_size(triangle_count, BYTES_PER_TRIANGLE * triangle_count + BYTES_PER_VERTEX * vertex_count)
    byte_count = sum(abs(view.get("byteLength", 0)) for view in content.get("bufferViews", []))
    limits.check_file_size(str(source.path), byte_count)


def _check_primitives(document: Document) -> None:
    """Raise before the job for corrupt data that only the writer reads: attributes, variants and opacity textures."""
    for mesh in document.json.get("meshes", []):
        for primitive in mesh["primitives"]:
            tables = [primitive["attributes"], *primitive.get("targets", [])]
            counts = [(name, len(document.read_accessor(index))) for table in tables for name, index in table.items()]
            vertex_count = next((count for name, count in counts if name == "POSITION"), 0)
            if any(count < vertex_count for _, count in counts):
                raise EOFError
            for user in find_material_users(primitive):
                if texture_info := get_opacity_texture(get_material(document, dict(user))):
                    find_image_files(document, texture_info)


def _split_glb(file: bytes) -> tuple[bytes, bytes]:
    """The JSON chunk and the binary chunk."""
    length, text_length = struct.unpack_from("<II", file, 8)
    if len(file) < length:
        raise EOFError
    return file[GLB_JSON_OFFSET : GLB_JSON_OFFSET + text_length], file[GLB_HEADERS_SIZE + text_length : length]


def _read_uri(uri: str, source: Source) -> bytes | None:
    return base64.b64decode(uri.partition(",")[2]) if uri.startswith("data:") else source.read_dependency(unquote(uri))


def _read_views(document: Document, binary: bytes, source: Source) -> None:
    buffers = document.json.get("buffers", [])

    @functools.cache  # a meshopt file's fallback buffer is never read, and need not exist
    def read_buffer(index: int) -> bytes:
        if (data := _read_uri(buffers[index]["uri"], source) if "uri" in buffers[index] else binary) is None:
            raise InputError(f"{source.path} needs {unquote(buffers[index]['uri'])}, which is missing.")
        return data

    for view in document.json.get("bufferViews", []):
        compressed = next(filter(None, [pop_extension(view, name) for name in MESHOPT]), None)
        descriptor = compressed or view
        buffer = read_buffer(descriptor["buffer"])
        start = descriptor.get("byteOffset", 0)
        if (end := start + descriptor["byteLength"]) > len(buffer):
            raise EOFError
        document.views.append(decode_meshopt(buffer[start:end], compressed) if compressed else buffer[start:end])
        for key in ("buffer", "byteOffset", "byteLength"):
            view.pop(key, None)
    for buffer_properties in buffers:
        for name in MESHOPT:
            pop_extension(buffer_properties, name)


def _embed_images(document: Document, source: Source) -> None:
    """Move image files into the document. A missing file is not an error, since most images will be replaced."""
    missing_indices = set()
    for index, image in enumerate(document.json.get("images", [])):
        if (uri := image.pop("uri", None)) is None:
            continue
        name = "an embedded image" if uri.startswith("data:") else unquote(uri)
        if not (converted := _convert_image(_read_uri(uri, source) or b"", name)):
            missing_indices.add(index)
            source.report_missing(name)
        # The placeholder keeps the index valid where pruning is not possible.
        data, mime_type = converted or (encode_png(np.full((1, 1, 3), 255, np.uint8)), "image/png")
        image.update(bufferView=document.add_view(data), mimeType=mime_type)
    if missing_indices:
        _unlink_images(document, missing_indices, source)


def _convert_image(data: bytes, name: str) -> tuple[bytes, str] | None:
    """The file in a format that glTF allows, and its MIME type. None if it is unreadable."""
    for pattern, mime_type in MIME_TYPES.items():
        if re.match(pattern, data):
            return data, mime_type
    with contextlib.suppress(*PILLOW_ERRORS):
        return encode_png(np.asarray(open_8_bit_image(data, name).convert("RGBA"))), "image/png"
    return None


def _unlink_images(document: Document, missing_indices: set[int], source: Source) -> None:
    """A texture falls back on its other sources. Materials stop using a texture that has none."""
    textures = document.json.get("textures", [])
    notes = NoteGroups()
    for texture in textures:
        if texture.get("source") in missing_indices:
            del texture["source"]
        for name, extension in list(texture.get("extensions", {}).items()):
            if extension.get("source") in missing_indices:
                pop_extension(texture, name)
    for index, material in enumerate(document.json.get("materials", [])):
        opacity_texture = get_opacity_texture(material)
        for owner, key in find_texture_references(material):
            has_source = any("source" in item for item in iterate_objects(textures[owner[key]["index"]]))
            if not has_source and owner.pop(key) is opacity_texture:
                notes.add_name("Opacity is lost with its missing texture", document.get_name("materials", index))
    source.notes.extend(notes.format_notes())
