"""Animation channels and behavior graphs that address a material, after that material was rewritten.

A rewritten material keeps its index. `copies` maps that index to every material made from it, itself first.
"""

import copy
import re

from burnish.io.gltf.document import Document, Json
from burnish.io.gltf.extensions import ANIMATION_POINTER, INTERACTIVITY, get_extension
from burnish.io.gltf.notes import NoteGroups

# The index is a literal, or in a behavior graph the name of an input socket.
MATERIAL_POINTER = re.compile(r"/materials/(?:(?P<index>[0-9]+)|[{\[](?P<socket>[^/]+)[}\]])(?P<path>/.+)")
MATERIAL_REFERENCE = re.compile(r"(?:/materials/)?([0-9]+)/?")  # the value of an `int` or a `ref` socket
WRITE_OPERATIONS = ("pointer/set", "pointer/interpolate")
REMOVED_TARGET = "An animated property belonged to the replaced maps, and is no longer animated"

MaterialCopies = dict[int, list[int]]


def update_material_references(document: Document, copies: MaterialCopies, notes: NoteGroups) -> None:
    for name, update in [(ANIMATION_POINTER, _update_animations), (INTERACTIVITY, _update_graphs)]:
        try:
            update(document, copies, notes)
        except (AttributeError, LookupError, TypeError):  # drafts of these extensions had other layouts
            _report_split_materials(document, name, copies, notes)


def _report_split_materials(document: Document, extension_name: str, copies: MaterialCopies, notes: NoteGroups) -> None:
    for index, indices in copies.items():
        if len(indices) > 1:
            message = f"{extension_name} may reach only the first part of a material that was split"
            notes.add_name(message, document.get_name("materials", index))


def _find_targets(document: Document, indices: list[int], path: str, notes: NoteGroups) -> list[int]:
    """The materials among `indices` that have the object which owns the property at `path`."""

    def has_owner(value: object) -> bool:
        for key in path.split("/")[1:-1]:
            value = value.get(key) if isinstance(value, dict) else value
        return value is not None

    targets = [index for index in indices if has_owner(document.json["materials"][index])]
    if targets != indices:
        notes.add_name(REMOVED_TARGET, f"{document.get_name('materials', indices[0])}{path}")
    return targets


def _update_animations(document: Document, copies: MaterialCopies, notes: NoteGroups) -> None:
    for animation in document.json.get("animations", []):
        _update_animation(document, animation, copies, notes)


def _update_animation(document: Document, animation: Json, copies: MaterialCopies, notes: NoteGroups) -> None:
    channels = []
    for channel in animation["channels"]:
        match = MATERIAL_POINTER.fullmatch(get_extension(channel["target"], ANIMATION_POINTER).get("pointer", ""))
        if not (match and match["index"] and int(match["index"]) in copies):
            channels.append(channel)
            continue
        for index in _find_targets(document, copies[int(match["index"])], match["path"], notes):
            channels.append(duplicate := copy.deepcopy(channel))
            duplicate["target"]["extensions"][ANIMATION_POINTER]["pointer"] = f"/materials/{index}{match['path']}"
    if animation["channels"] and not channels:
        # An animation needs a channel, and others address it by index. A channel with no node has no effect.
        times = animation["samplers"][0]["input"]
        values = document.add_item("accessors", copy.deepcopy(document.json["accessors"][times]))
        animation["samplers"] = [{"input": times, "output": values}]
        channels = [{"sampler": 0, "target": {"path": "weights"}}]
    animation["channels"] = channels


def _update_graphs(document: Document, copies: MaterialCopies, notes: NoteGroups) -> None:
    for graph in get_extension(document.json, INTERACTIVITY).get("graphs", []):
        _update_graph(document, graph, copies, notes)


def _update_graph(document: Document, graph: Json, copies: MaterialCopies, notes: NoteGroups) -> None:
    """Follow each node that writes to a material with one node for each copy of that material."""
    if not graph.get("nodes"):
        return
    groups = [[node, *_duplicate_node(document, graph, node, copies, notes)] for node in graph["nodes"]]
    new_indices = {}
    graph["nodes"] = []
    for old_index, group in enumerate(groups):
        new_indices[old_index] = len(graph["nodes"])
        graph["nodes"] += group
    for node in graph["nodes"]:
        for socket in [*node.get("values", {}).values(), *node.get("flows", {}).values()]:
            if socket.get("node") in new_indices:
                socket["node"] = new_indices[socket["node"]]
    for old_index, (first, *duplicates) in enumerate(groups):
        if duplicates:
            if continuation := first.setdefault("flows", {}).get("out"):
                duplicates[-1]["flows"] = {"out": continuation}
            for next_index, node in enumerate([first, *duplicates[:-1]], new_indices[old_index] + 1):
                node.setdefault("flows", {})["out"] = {"node": next_index, "socket": "in"}


def _duplicate_node(
    document: Document, graph: Json, node: Json, copies: MaterialCopies, notes: NoteGroups
) -> list[Json]:
    """The node once for each further copy of the material that it writes to, with no flows."""
    if graph["declarations"][node["declaration"]]["op"] not in WRITE_OPERATIONS:
        return []
    if not (match := MATERIAL_POINTER.fullmatch(node["configuration"]["pointer"]["value"][0])):
        return []
    literal = match["index"] or node.get("values", {}).get(match["socket"], {}).get("value", [""])[0]
    if not (reference := MATERIAL_REFERENCE.fullmatch(str(literal).removesuffix(".0"))):
        _report_split_materials(document, INTERACTIVITY, copies, notes)
        return []
    original_index = int(reference[1])
    duplicates = []
    for index in _find_targets(document, copies.get(original_index, []), match["path"], notes):
        if index != original_index:
            duplicates.append(duplicate := copy.deepcopy(node))
            duplicate.pop("flows", None)
            duplicate["configuration"]["pointer"]["value"] = [f"/materials/{index}{match['path']}"]
            duplicate.get("values", {}).pop(match["socket"], None)
    return duplicates
