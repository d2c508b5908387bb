"""Queries on a node tree: its shader, normal map and occlusion, and the source of a socket."""

from bpy.types import Material, Node, NodeLink, NodeSocket, World

from burnish.job import GENERATED_NORMAL_MAP_PREFIX

from .. import compat
from ..datablocks import CREATED_PROPERTY

BAKED_FROM_PROPERTY = "burnish_baked_from"  # a custom property
SHADER_COMBINERS = ("MIX_SHADER", "ADD_SHADER", "REROUTE")


def has_user_normal(material: Material | None) -> bool:
    """Whether its Normal is linked to anything but a normal map that Burnish generated and may replace."""
    normal = get_source_node(find_normal_input(material)) if material else None
    image_node = get_source_node(normal.inputs["Color"]) if normal and normal.type == "NORMAL_MAP" else None
    is_generated = (
        image_node
        and image_node.type == "TEX_IMAGE"
        and image_node.image
        and image_node.image.name.startswith(GENERATED_NORMAL_MAP_PREFIX)
    )
    return normal is not None and not is_generated


def has_user_alpha(material: Material | None) -> bool:
    """Whether its Alpha is linked to anything but an alpha mask that Burnish generated."""
    shader = find_principled_bsdf(material) if material else None
    nodes = find_upstream_nodes([shader.inputs["Alpha"]] if shader else [])
    return bool(nodes) and not any(
        node.type == "TEX_IMAGE" and node.image and CREATED_PROPERTY in node.image for node in nodes
    )


def is_displaced(material: Material | None) -> bool:
    return bool(material and (output := get_output_node(material)) and get_source_node(output.inputs["Displacement"]))


def get_unbaked_material(material: Material) -> Material:
    """The source material of a lighting bake, or `material` itself if it is no such bake."""
    origin = material.get(BAKED_FROM_PROPERTY)
    return origin if isinstance(origin, Material) else material


def get_source_node(socket: NodeSocket | None) -> Node | None:
    """The node linked to the input `socket`, skipping reroutes and muted nodes."""
    link = get_incoming_link(socket)
    return link and link.from_node


def find_upstream_nodes(sockets: list[NodeSocket]) -> list[Node]:
    """Every node upstream of `sockets`, in breadth-first order."""
    nodes: list[Node] = []
    sockets = list(sockets)
    for socket in sockets:
        for link in socket.links:
            if link.from_node not in nodes:
                nodes.append(link.from_node)
                sockets.extend(link.from_node.inputs)
    return nodes


def get_output_node(material: Material | World) -> Node | None:
    tree = compat.get_node_tree(material)
    return tree and (tree.get_output_node("ALL") or tree.get_output_node("CYCLES") or tree.get_output_node("EEVEE"))


def find_surface_nodes(material: Material | World) -> list[Node]:
    """The nodes upstream of the output's Surface, in breadth-first order."""
    return find_upstream_nodes([output.inputs[0]]) if (output := get_output_node(material)) else []


def find_principled_bsdf(material: Material) -> Node | None:
    return next((node for node in find_surface_nodes(material) if node.type == "BSDF_PRINCIPLED"), None)


def find_shaders(material: Material) -> list[Node]:
    """The shader nodes of the surface, without those that only combine others."""
    nodes = (node for node in find_surface_nodes(material) if node.type not in SHADER_COMBINERS)
    return [node for node in nodes if any(socket.type == "SHADER" and socket.is_linked for socket in node.outputs)]


def find_normal_input(material: Material) -> NodeSocket | None:
    """A Principled BSDF's Normal, or else the first linked Normal of another shader."""
    if shader := find_principled_bsdf(material):
        return shader.inputs["Normal"]
    sockets = (node.inputs.get("Normal") for node in find_shaders(material))
    return next((socket for socket in sockets if socket and socket.is_linked), None)


def find_alpha_input(material: Material) -> NodeSocket | None:
    """A Principled BSDF's Alpha, or the factor that mixes another shader with transparency."""
    if shader := find_principled_bsdf(material):
        return shader.inputs["Alpha"]
    mix = get_source_node(output.inputs[0]) if (output := get_output_node(material)) else None
    first_shader = get_source_node(mix.inputs[1]) if mix and mix.type == "MIX_SHADER" else None
    return mix.inputs[0] if mix and first_shader and first_shader.type == "BSDF_TRANSPARENT" else None


def find_occlusion_input(material: Material) -> NodeSocket | None:
    shader = find_principled_bsdf(material)
    return find_gltf_occlusion_input(material) or (shader and find_multiplied_occlusion_input(shader))


def find_gltf_occlusion_input(material: Material) -> NodeSocket | None:
    """The linked Occlusion input of the group that glTF import and export use."""
    sockets = (node.inputs.get("Occlusion") for node in material.node_tree.nodes if node.type == "GROUP")
    return next((socket for socket in sockets if socket and socket.is_linked), None)


def find_multiplied_occlusion_input(shader: Node) -> NodeSocket | None:
    """The input by which a data image is multiplied into the base color."""
    mix = get_source_node(shader.inputs["Base Color"])
    if mix and mix.type in ("MIX", "MIX_RGB") and mix.blend_type == "MULTIPLY":
        for socket in get_color_inputs(mix):
            images = [node.image for node in find_upstream_nodes([socket]) if node.type == "TEX_IMAGE" and node.image]
            if images and all(image.colorspace_settings.is_data for image in images):
                return socket
    return None


def get_map_input(material: Material, label: str) -> NodeSocket:
    """The input `label` of its Principled BSDF; for the base color, the one upstream of any multiplied occlusion."""
    shader = find_principled_bsdf(material)
    assert shader
    if label == "Base Color" and (occlusion := find_multiplied_occlusion_input(shader)):
        return next(socket for socket in get_color_inputs(occlusion.node) if socket != occlusion)
    return shader.inputs[label]


def get_color_inputs(mix: Node) -> list[NodeSocket]:
    return [socket for socket in mix.inputs if socket.type == "RGBA"]


def get_incoming_link(socket: NodeSocket | None) -> NodeLink | None:
    link = socket.links[0] if socket and socket.links else None
    if link is None or link.is_muted:
        return None
    node = link.from_node
    if node.mute:
        inputs = (bypass.from_socket for bypass in node.internal_links if bypass.to_socket == link.from_socket)
        return get_incoming_link(next(inputs, None))
    return get_incoming_link(node.inputs[0]) if node.type == "REROUTE" else link


def get_uv_map_name(socket: NodeSocket) -> str | None:
    """The UV map linked to an image node's Vector: empty for the default, None for other coordinates."""
    link = get_incoming_link(socket)
    if link is None or (link.from_node.type == "TEX_COORD" and link.from_socket.identifier == "UV"):
        return ""
    return link.from_node.uv_map if link.from_node.type == "UVMAP" else None
