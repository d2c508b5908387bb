"""The sliders of a result. Each is a few ordinary nodes, which exist only while its value is not neutral."""

from bpy.types import Image, Material, Node, NodeSocket

from burnish.job import LIGHT_MAP_SCALE

from . import node_queries

ADJUSTMENT_PROPERTY = "burnish_adjustment"  # a custom property of the adjustment nodes
LIGHT_PROPERTY = "burnish_light"  # a custom property of a material: the image of the light that delighting removed
# Two offsets, and the strength of the delighting.
NEUTRAL_VALUES = {"Metallic": 0.0, "Roughness": 0.0, "Base Color": 1.0}
NEUTRAL_TOLERANCE = 1e-4
COLUMN_WIDTH = 170  # between adjustment nodes, in the node editor
ROW_OFFSET = 30  # above the image node


def is_adjustment_node(node: Node | None) -> bool:
    return node is not None and ADJUSTMENT_PROPERTY in node


def can_adjust(material: Material | None, label: str) -> bool:
    if not (material and material.is_editable and node_queries.find_principled_bsdf(material)):
        return False
    socket = get_image_input(material, label)
    image_node = node_queries.get_source_node(socket)
    return bool(image_node and image_node.type == "TEX_IMAGE" and (label != "Base Color" or get_light_image(material)))


def get_light_image(material: Material) -> Image | None:
    light = material.get(LIGHT_PROPERTY)
    return light if isinstance(light, Image) else None


def find_color_image(material: Material | None) -> Image | None:
    """The image of its base color or baked lighting. Materials that have the same one share a texture set."""
    if material is None:
        return None
    if node_queries.find_principled_bsdf(material):
        sockets = [get_image_input(material, "Base Color")]
    else:
        sockets = [node.inputs[0] for node in node_queries.find_shaders(material) if node.type == "EMISSION"]
    return next((node.image for node in node_queries.find_upstream_nodes(sockets) if node.type == "TEX_IMAGE"), None)


def get_node_image_input(node: Node) -> NodeSocket:
    """The input of an adjustment node that takes the image."""
    return node_queries.get_color_inputs(node)[0] if node.type == "MIX" else node.inputs[0]


def get_image_input(material: Material, label: str) -> NodeSocket:
    """The input that takes the image of the map `label`, upstream of any adjustment and any occlusion."""
    socket = node_queries.get_map_input(material, label)
    node = node_queries.get_source_node(socket)
    return get_node_image_input(node) if node and is_adjustment_node(node) else socket


def get_adjustment(material: Material, label: str) -> float:
    node = node_queries.get_source_node(node_queries.get_map_input(material, label))
    return get_node_adjustment(node) if node and is_adjustment_node(node) else NEUTRAL_VALUES[label]


def get_node_adjustment(node: Node) -> float:
    return 1 - node.inputs[0].default_value if node.type == "MIX" else node.inputs[1].default_value


def set_adjustment(material: Material, label: str, amount: float) -> None:
    tree = material.node_tree
    socket = node_queries.get_map_input(material, label)
    image_link = node_queries.get_incoming_link(get_image_input(material, label))
    node = node_queries.get_source_node(socket)
    assert image_link and node
    if abs(amount - NEUTRAL_VALUES[label]) < NEUTRAL_TOLERANCE:
        adjustment_nodes = list(filter(is_adjustment_node, node_queries.find_upstream_nodes([socket])))
        tree.links.new(image_link.from_socket, socket)
        for adjustment_node in adjustment_nodes:
            tree.nodes.remove(adjustment_node)
        return
    if not is_adjustment_node(node):
        node = _insert_nodes(material, label, image_link.from_socket, socket)
    if node.type == "MIX":
        node.inputs[0].default_value = 1 - amount
    else:
        node.inputs[1].default_value = amount


def _insert_nodes(material: Material, label: str, source: NodeSocket, target: NodeSocket) -> Node:
    tree = material.node_tree
    image_node = source.node

    def add_node(node_type: str, column: int) -> Node:
        node = tree.nodes.new(node_type)
        node[ADJUSTMENT_PROPERTY] = True
        node.label = f"Adjust {label}"
        node.hide = True
        node.select = False
        node.location = image_node.location.x + COLUMN_WIDTH - COLUMN_WIDTH * column, image_node.location.y + ROW_OFFSET
        return node

    active_node = tree.nodes.active
    if label == "Base Color":
        node = add_node("ShaderNodeMix", 0)
        node.data_type = "RGBA"
        node.blend_type = "MULTIPLY"
        node.clamp_result = True
        scale = add_node("ShaderNodeVectorMath", 1)
        scale.operation = "SCALE"
        light = add_node("ShaderNodeTexImage", 3)
        light.image = get_light_image(material)
        scale.inputs[3].default_value = LIGHT_MAP_SCALE  # the Scale input
        for link in image_node.inputs["Vector"].links:
            tree.links.new(link.from_socket, light.inputs["Vector"])
        tree.links.new(light.outputs[0], scale.inputs[0])
        tree.links.new(scale.outputs[0], node_queries.get_color_inputs(node)[1])
    else:
        node = add_node("ShaderNodeMath", 0)
        node.operation = "ADD"
        node.use_clamp = True
    tree.links.new(source, get_node_image_input(node))
    tree.links.new(next(output for output in node.outputs if output.enabled), target)
    tree.nodes.active = active_node
    return node
