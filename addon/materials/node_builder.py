"""Builds the material of one texture set, from ordinary nodes. Throughout, `uv_map` is None for the default."""

import bpy
from bpy.types import Image, Material, Node, NodeSocket, NodeTree
from mathutils import Color

from .. import compat
from . import adjustments, naming, node_queries

COLOR_LABELS = ("Base Color", "Lit", "Light")  # the other maps are data
GLTF_GROUP = "glTF Material Output"  # the exporter identifies it by this name
ADDED_SHADERS = ("BSDF_TRANSPARENT", "BSDF_TRANSLUCENT", "EMISSION", "HOLDOUT")  # kept beside a Principled BSDF
COLUMN_WIDTH = 320
NODE_HEIGHTS = {"BSDF_PRINCIPLED": 400, "TEX_IMAGE": 300}
OTHER_NODE_HEIGHT = 220


def build_principled_material(
    name: str, images: dict[str, Image], average_color: Color, old_material: Material | None, uv_map: str | None
) -> Material:
    """A copy of `old_material` with its maps replaced. images: by label; average_color: sRGB, for Solid shading."""
    material = _copy_material(name, old_material)
    _prepare_shader(material)
    _replace_maps(material, images, uv_map)
    material.diffuse_color = (*average_color.from_srgb_to_scene_linear(), 1)
    return material


def build_repainted_material(
    name: str, images: dict[str, Image], old_material: Material | None, uv_map: str | None
) -> Material:
    """A copy of `old_material` with only its images replaced, since most of its faces must keep their appearance."""
    material = compat.enable_nodes(_copy_material(name, old_material))
    _replace_maps(material, images, uv_map)
    return material


def _replace_maps(material: Material, images: dict[str, Image], uv_map: str | None) -> None:
    tree = material.node_tree
    linked_images = {label: image for label, image in images.items() if label != "Light"}
    targets = {label: node_queries.get_map_input(material, label) for label in linked_images}
    replaced_nodes = node_queries.find_upstream_nodes(list(targets.values()))
    if "Normal" in linked_images:
        normal_map = tree.nodes.new("ShaderNodeNormalMap")
        normal_map.uv_map = uv_map or ""
        tree.links.new(normal_map.outputs[0], targets["Normal"])
        targets["Normal"] = normal_map.inputs["Color"]
    if "Alpha" in linked_images:
        mask = tree.nodes.new("ShaderNodeMath")
        mask.operation = "ROUND"  # which the glTF exporter writes as alpha mode MASK
        tree.links.new(mask.outputs[0], targets["Alpha"])
        targets["Alpha"] = mask.inputs[0]
    _link_images(tree, linked_images, list(targets.values()), uv_map)
    _remove_unlinked_nodes(tree, replaced_nodes)
    material.pop(adjustments.LIGHT_PROPERTY, None)
    if "Light" in images:
        material[adjustments.LIGHT_PROPERTY] = images["Light"]
    # Solid shading and Texture Paint show the active node.
    tree.nodes.active = node_queries.get_source_node(targets["Base Color"])
    _arrange_nodes(tree, node_queries.get_output_node(material))


def _remove_unlinked_nodes(tree: NodeTree, nodes: list[Node]) -> None:
    """Repeatedly removes those of `nodes` that have no linked output."""
    while unlinked := [node for node in nodes if not any(output.is_linked for output in node.outputs)]:
        nodes = [node for node in nodes if node not in unlinked]
        for node in unlinked:
            tree.nodes.remove(node)


def build_occlusion_material(name: str, image: Image, old_material: Material | None, uv_map: str | None) -> Material:
    """A copy of `old_material` with `image` as its glTF occlusion. Cycles and EEVEE compute their own occlusion."""
    material = _copy_material(name, old_material)
    compat.enable_nodes(material)
    tree = material.node_tree
    active_node = tree.nodes.active
    if socket := node_queries.find_gltf_occlusion_input(material):
        replaced_nodes = node_queries.find_upstream_nodes([socket])
        tree.links.remove(socket.links[0])
        _remove_unlinked_nodes(tree, [node for node in replaced_nodes if node != active_node])
    else:
        group = tree.nodes.new("ShaderNodeGroup")
        group.node_tree = _ensure_gltf_group()
        socket = group.inputs["Occlusion"]
    left, bottom = (min(node.location[axis] for node in tree.nodes) for axis in (0, 1))
    _link_images(tree, {"Occlusion": image}, [socket], uv_map)
    for column, node in enumerate([socket.node, *node_queries.find_upstream_nodes([socket])]):
        node.location = left + (2 - column) * COLUMN_WIDTH, bottom - NODE_HEIGHTS["BSDF_PRINCIPLED"]
        node.select = False
    tree.nodes.active = active_node
    return material


def build_unlit_material(
    name: str, image: Image, strength: float, old_material: Material | None, uv_map: str | None
) -> Material:
    """Emits `image` regardless of the lighting, and keeps the alpha and displacement of `old_material`."""
    material = _copy_material(
        name, old_material if old_material and node_queries.get_output_node(old_material) else None
    )
    material[node_queries.BAKED_FROM_PROPERTY] = old_material or compat.create_material(
        naming.RESULT_SUFFIX.sub("", name)
    )
    tree = material.node_tree
    alpha = node_queries.find_alpha_input(material)
    old_output = node_queries.get_output_node(material)
    output = tree.nodes.new("ShaderNodeOutputMaterial")
    surface = emission = tree.nodes.new("ShaderNodeEmission")
    emission.inputs["Strength"].default_value = strength
    _link_images(tree, {"Lit": image}, [emission.inputs["Color"]], uv_map)
    if alpha and (alpha.is_linked or alpha.default_value < 1):
        surface = tree.nodes.new("ShaderNodeMixShader")
        factor_input, transparent_input, opaque_input = surface.inputs
        factor_input.default_value = alpha.default_value
        transparent = tree.nodes.new("ShaderNodeBsdfTransparent")
        tree.links.new(emission.outputs[0], opaque_input)
        tree.links.new(transparent.outputs[0], transparent_input)
        if alpha.links:
            tree.links.new(alpha.links[0].from_socket, factor_input)
    tree.links.new(surface.outputs[0], output.inputs["Surface"])
    for link in old_output.inputs["Displacement"].links if old_output else ():
        tree.links.new(link.from_socket, output.inputs["Displacement"])
    _prune_nodes(tree, output, [])
    tree.nodes.active = node_queries.get_source_node(emission.inputs["Color"])
    _arrange_nodes(tree, output)
    return material


def _copy_material(name: str, old_material: Material | None) -> Material:
    if old_material is None:
        return compat.create_material(name)
    material = old_material.copy()
    material.name = name
    material.use_fake_user = False
    if animation := material.node_tree and material.node_tree.animation_data:
        # Removing a node deletes its F-curves from the action, which the old material shares.
        for owner in (animation, *(strip for track in animation.nla_tracks for strip in track.strips)):
            if owner.action:
                owner.action = owner.action.copy()
    return material


def _link_images(tree: NodeTree, images: dict[str, Image], targets: list[NodeSocket], uv_map: str | None) -> None:
    uv_node = tree.nodes.new("ShaderNodeUVMap") if uv_map else None
    for (label, image), target in zip(images.items(), targets, strict=True):
        node = tree.nodes.new("ShaderNodeTexImage")
        node.label = label
        node.image = image
        tree.links.new(node.outputs["Color"], target)
        if uv_node:
            uv_node.uv_map = uv_map
            tree.links.new(uv_node.outputs[0], node.inputs["Vector"])


def _ensure_gltf_group() -> NodeTree:
    for group in bpy.data.node_groups:
        if group.name.startswith(GLTF_GROUP) and "Occlusion" in group.interface.items_tree:
            return group
    group = bpy.data.node_groups.new(GLTF_GROUP, "ShaderNodeTree")
    group.interface.new_socket("Occlusion", socket_type="NodeSocketFloat")
    group.nodes.new("NodeGroupInput").location.x = -COLUMN_WIDTH
    group.nodes.new("NodeGroupOutput")
    return group


def _prune_nodes(tree: NodeTree, output: Node, extra_nodes: list[Node]) -> None:
    """Removes every node except `output`, the nodes upstream of it, and `extra_nodes`."""
    used_nodes = [output, *node_queries.find_upstream_nodes(output.inputs), *extra_nodes]
    for node in [node for node in tree.nodes if node not in used_nodes]:
        tree.nodes.remove(node)
    output.is_active_output = True


def find_replaced_shaders(material: Material) -> list[Node]:
    """The shader nodes that `build_principled_material` drops. A single Principled BSDF keeps ADDED_SHADERS."""
    shader = node_queries.find_principled_bsdf(material)
    other_shaders = [node for node in node_queries.find_shaders(material) if node != shader]
    if shader is None:  # whose transparency moves to Alpha
        return [
            node
            for node in other_shaders
            if node.type != "BSDF_TRANSPARENT" or not node_queries.find_alpha_input(material)
        ]
    return [] if all(node.type in ADDED_SHADERS for node in other_shaders) else other_shaders


def _prepare_shader(material: Material) -> None:
    """Leaves one Principled BSDF in the surface. Removes unused nodes, and earlier generated normal and alpha maps."""
    shader = node_queries.find_principled_bsdf(material)
    output = node_queries.get_output_node(material)
    is_replaced = shader is None or bool(find_replaced_shaders(material))
    preserved_inputs = {
        "Normal": node_queries.find_normal_input(material),
        "Alpha": node_queries.find_alpha_input(material),
    }
    tree = compat.enable_nodes(material).node_tree
    output = output or tree.nodes.new("ShaderNodeOutputMaterial")
    output.target = "ALL"
    if shader is None:
        shader = tree.nodes.new("ShaderNodeBsdfPrincipled")
        for name, socket in preserved_inputs.items():
            # The glTF importer's unlit materials mix in transparency by ray type, which is not an alpha mask.
            if (link := node_queries.get_incoming_link(socket)) and link.from_node.type != "LIGHT_PATH":
                tree.links.new(link.from_socket, shader.inputs[name])
    if is_replaced:
        tree.links.new(shader.outputs[0], output.inputs["Surface"])
    for name, is_kept in (
        ("Normal", node_queries.has_user_normal(material)),
        ("Alpha", node_queries.has_user_alpha(material)),
    ):
        for link in () if is_kept else shader.inputs[name].links:
            tree.links.remove(link)
    sinks = [node for node in tree.nodes if node.type == "OUTPUT_AOV" or (node.type == "GROUP" and not node.outputs)]
    sink_sources = node_queries.find_upstream_nodes([socket for node in sinks for socket in node.inputs])
    _prune_nodes(tree, output, [*sinks, *sink_sources])


def _arrange_nodes(tree: NodeTree, output: Node) -> None:
    """Positions each node one column left of every node that it links to, in the order of the inputs."""
    columns: dict[Node, int] = {}

    def assign_column(node: Node, column: int) -> None:
        if columns.get(node, -1) < column < len(tree.nodes):
            columns[node] = column
            for link in (link for socket in node.inputs for link in socket.links):
                assign_column(link.from_node, column + 1)

    for node in (output, *tree.nodes):
        assign_column(node, 0)
    next_y_by_column = dict.fromkeys(columns.values(), 0)
    for node, column in columns.items():
        node.location = -column * COLUMN_WIDTH, next_y_by_column[column]
        node.select = False
        next_y_by_column[column] -= NODE_HEIGHTS.get(node.type, OTHER_NODE_HEIGHT)
