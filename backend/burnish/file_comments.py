"""Inserts an ASCII comment into an encoded file, in a field that readers ignore. Blender imports it too."""

import json
import struct
import zlib

import numpy as np

PNG_HEADER_SIZE = 33  # the signature and the IHDR chunk
FBX_HEADER_SIZE = 27
GLB_JSON_OFFSET = 20  # after the file header and the chunk header
GLB_JSON_LENGTH_OFFSET = 12


def insert_comment(content: bytes, comment: bytes) -> bytes:
    """content: a whole file of one of the formats that Burnish writes."""
    insert_functions = {
        b"\x89PNG": _insert_png_chunk,
        b"glTF": _insert_glb_extras,
        b"v/1\x01": _insert_exr_attribute,
        b"ply\n": _insert_ply_comment,
        b"Kayd": _insert_fbx_node,
    }
    return insert_functions[content[:4]](content, comment)


def _insert_png_chunk(content: bytes, comment: bytes) -> bytes:
    chunk = b"tEXtBurnish\0" + comment
    length = struct.pack(">I", len(chunk) - 4)
    checksum = struct.pack(">I", zlib.crc32(chunk))
    return b"".join([content[:PNG_HEADER_SIZE], length, chunk, checksum, content[PNG_HEADER_SIZE:]])


def _insert_glb_extras(content: bytes, comment: bytes) -> bytes:
    """On the buffer, because importers copy the extras of other objects into the files that they export later."""
    json_end = GLB_JSON_OFFSET + struct.unpack_from("<I", content, GLB_JSON_LENGTH_OFFSET)[0]
    document = json.loads(content[GLB_JSON_OFFSET:json_end])
    owner = document.get("buffers", [document["asset"]])[0]
    extras = owner.get("extras", {})
    owner["extras"] = (extras if isinstance(extras, dict) else {"value": extras}) | {"burnish": comment.decode()}
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    lengths = struct.pack("<II", GLB_JSON_OFFSET + len(text) + len(content) - json_end, len(text))
    return b"".join([content[:8], lengths, b"JSON", text, content[json_end:]])


def _insert_exr_attribute(content: bytes, comment: bytes) -> bytes:
    """content: a single-part file in increasing line order. The offset table after its header is shifted."""
    header_end = 8
    while content[header_end]:  # name, type, size and value of each attribute
        size_offset = content.index(0, content.index(0, header_end) + 1) + 1
        header_end = size_offset + 4 + struct.unpack_from("<I", content, size_offset)[0]
    attribute = b"burnish\0string\0" + struct.pack("<I", len(comment)) + comment
    table_end = struct.unpack_from("<Q", content, header_end + 1)[0]
    offsets = np.frombuffer(content[header_end + 1 : table_end], "<u8") + np.uint64(len(attribute))
    return b"".join([content[:header_end], attribute, b"\0", offsets.tobytes(), content[table_end:]])


def _insert_ply_comment(content: bytes, comment: bytes) -> bytes:
    return content.replace(b"\nelement ", b"\ncomment " + comment + b"\nelement ", 1)


def _insert_fbx_node(content: bytes, comment: bytes) -> bytes:
    """content: binary FBX 7.4. Nodes hold absolute offsets, so the new one follows the last top-level node."""
    offset = FBX_HEADER_SIZE
    while node_end := struct.unpack_from("<I", content, offset)[0]:
        offset = node_end
    name = b"Burnish"
    header_size = struct.calcsize("<IIIB") + len(name)
    comment += b" " * (-(header_size + 5 + len(comment)) % 16)  # the footer is aligned to 16 bytes
    string_property = b"S" + struct.pack("<I", len(comment)) + comment
    header = struct.pack("<IIIB", offset + header_size + len(string_property), 1, len(string_property), len(name))
    return b"".join([content[:offset], header, name, string_property, content[offset:]])
