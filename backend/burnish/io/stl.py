"""STL, binary or text, Z up. It holds separate triangles, and in text files the name of each solid."""

import re

import numpy as np

from burnish.io import polygons
from burnish.io.coordinates import Y_UP_TO_Z_UP
from burnish.io.gltf.document import Document
from burnish.io.source import Source
from burnish.io.text import count_words, decode_text, normalize_numbers, parse_table

HEADER_BYTES = 84
FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
SOLID = re.compile(r"\n[ \t]*solid\b(.*)", re.IGNORECASE)
VERTEX = re.compile(r"\n[ \t]*vertex\b(.*)", re.IGNORECASE)
END_OF_SOLID = re.compile(r"\n[ \t]*end[ \t]*solid", re.IGNORECASE)


def load_stl(file: bytes, source: Source) -> Document:
    count = int.from_bytes(file[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    # Binary files may begin with "solid" too, and may be padded. Text in place of the count is too large a number.
    if len(file) >= HEADER_BYTES + FACET.itemsize * count:
        solids = [("", _read_binary(file, count, source))]
    else:
        solids = _read_text(decode_text(file), source)
    document = polygons.create_document()
    for name, corners in solids:
        if len(corners):
            positions = corners @ Y_UP_TO_Z_UP
            triangles = np.arange(len(corners)).reshape(-1, 3)
            origin = polygons.choose_origin(positions, triangles)
            primitive = polygons.add_primitive(document, positions, triangles, origin=origin)
            polygons.add_object(document, name or source.path.stem, [primitive], origin)
    return document


def _read_binary(file: bytes, count: int, source: Source) -> np.ndarray:
    """[C, 3] corners."""
    if not count:  # programs that stream their output never fill it in
        count = (len(file) - HEADER_BYTES) // FACET.itemsize
    source.check_size(count, polygons.TRIANGLE_BYTES * count)
    facets = np.frombuffer(file, FACET, count, HEADER_BYTES)
    if facets["attribute"].any():
        source.report_dropped("facet attributes, which some programs use for color")
    if len(file[HEADER_BYTES + facets.nbytes :].rstrip(b"\0")) >= FACET.itemsize:
        source.report_dropped(f"the bytes after the {count:,} facets that its header declares")
    return facets["corners"].reshape(-1, 3)


def _read_text(text: str, source: Source) -> list[tuple[str, np.ndarray]]:
    """The name and the [C, 3] float64 corners of each solid."""
    count = text.count("endfacet") or text.count("ENDFACET")
    source.check_size(count, polygons.TRIANGLE_BYTES * count)
    _, *sections = SOLID.split("\n" + text)
    if not sections or not END_OF_SOLID.search(sections[-1]):
        raise EOFError
    solids = []
    for name, body in zip(sections[::2], sections[1::2], strict=True):
        lines = VERTEX.findall(body)
        if ((lengths := count_words(lines)) != 3).any():
            raise ValueError(f"a vertex needs 3 numbers, not {lengths[lengths != 3][0]}")
        solids.append((name.strip(), parse_table(normalize_numbers(" ".join(lines)), lengths, 3, 0.0)))
    return solids
