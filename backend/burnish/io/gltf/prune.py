"""Remove the data that an edit left unused. Data that was unused before the edit is kept."""

from collections.abc import Iterator
from contextlib import contextmanager

from burnish.io.gltf.document import Document, Json, find_texture_references, iterate_objects
from burnish.io.gltf.extensions import (
    INSTANCING,
    KNOWN_EXTENSIONS,
    find_extension_names,
    get_extension,
    remove_declarations,
)

Links = list[tuple[Json, str]]  # properties that hold an index, as (owner, key)
PRUNED_KINDS = ("textures", "images", "samplers", "accessors", "bufferViews")  # each links only to later ones


@contextmanager
def prune_after_edit(document: Document) -> Iterator[None]:
    content = document.json
    extension_names = find_extension_names(content)
    linked = {kind: {owner[key] for owner, key in _find_links(content, kind)} for kind in PRUNED_KINDS}
    yield
    # An unknown extension may hold indices, which could not be remapped.
    if KNOWN_EXTENSIONS.issuperset([*extension_names, *content.get("extensionsUsed", [])]):
        for kind in PRUNED_KINDS:
            _remove_unlinked(document, kind, linked[kind])
    remove_declarations(content, extension_names - find_extension_names(content))


def _remove_unlinked(document: Document, kind: str, candidates: set[int]) -> None:
    """Remove the `candidates` that nothing links to from one top-level list, and remap the links."""
    content = document.json
    links = _find_links(content, kind)
    old_indices = [owner[key] for owner, key in links]
    if not (removed := candidates.difference(old_indices)):
        return
    kept = [index for index in range(len(content.get(kind, []))) if index not in removed]
    new_indices = {old_index: new_index for new_index, old_index in enumerate(kept)}
    content[kind] = [content[kind][index] for index in kept]
    if kind == "bufferViews":
        document.views = [document.views[index] for index in kept]
    for (owner, key), index in zip(links, old_indices, strict=True):
        owner[key] = new_indices.get(index, index)


def _find_links(content: Json, kind: str) -> Links:
    def find_properties(key: str, *owner_kinds: str) -> Links:
        return [(owner, key) for owner in iterate_objects([content.get(name) for name in owner_kinds]) if key in owner]

    match kind:
        case "textures":
            return [(owner[key], "index") for owner, key in find_texture_references(content.get("materials"))]
        case "images":
            return find_properties("source", "textures")
        case "samplers":
            return find_properties("sampler", "textures")
        case "bufferViews":
            return find_properties("bufferView", "accessors", "images", "meshes")
    primitives = [primitive for mesh in content.get("meshes", []) for primitive in mesh["primitives"]]
    tables = [table for primitive in primitives for table in [primitive["attributes"], *primitive.get("targets", [])]]
    tables += [get_extension(node, INSTANCING).get("attributes", {}) for node in content.get("nodes", [])]
    return [
        *((table, name) for table in tables for name in table),
        *((primitive, "indices") for primitive in primitives if "indices" in primitive),
        *find_properties("inverseBindMatrices", "skins"),
        *find_properties("input", "animations"),
        *find_properties("output", "animations"),
    ]
