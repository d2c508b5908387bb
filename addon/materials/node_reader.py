"""Reads a material's nodes as the maps and factors that relighting takes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from bpy.types import Material, Node, NodeSocket
from mathutils import Euler, Matrix

from burnish import scene
from burnish.job import LIGHT_MAP_SCALE
from burnish.scene import Map, Wrap

from .. import compat
from ..images import image_io
from ..images.deferred_reader import DeferredImageReader, PixelGetter
from ..images.pixels import SRGB_TO_LINEAR, resize_bilinear, to_srgb, to_uint8
from . import adjustments, node_queries

UNSUPPORTED_INPUTS = {
    "Transmission Weight": "transmission",
    "Coat Weight": "coat",
    "Sheen Weight": "sheen",
    "Subsurface Weight": "subsurface",
}
WRAP_MODES: dict[str, Wrap] = {"REPEAT": "repeat", "EXTEND": "extend", "CLIP": "extend", "MIRROR": "mirror"}
DEFAULT_HALF_F0 = 0.02  # Specular IOR Level times the Fresnel reflectance of IOR, at Blender's defaults
HALF_F0_TOLERANCE = 0.005
GREEN_CHANNEL = 1


@dataclass
class MapSource:
    """A scene.Map whose pixels are read later, by a DeferredImageReader."""

    factor: list[float]
    pixels: PixelGetter | None = None
    srgb: bool = False
    uv_set: int = 0
    wrap: Wrap = "repeat"

    def transform_pixels(self, transform: Callable[[np.ndarray], np.ndarray]) -> "MapSource":
        get_pixels = self.pixels
        return self if get_pixels is None else replace(self, pixels=lambda: transform(get_pixels()))

    def to_map(self) -> Map:
        pixels = np.ascontiguousarray(self.pixels()) if self.pixels else None
        return Map(self.factor, pixels, self.srgb, self.uv_set, self.wrap)

    def is_white(self) -> bool:
        return min(self.factor) >= 1 and (self.pixels is None or self.pixels().min() == 255)


@dataclass
class MaterialDescription:
    """Holds no Blender data."""

    name: str = "no material"
    base_color: MapSource = field(default_factory=lambda: MapSource([0.8] * 3))
    metallic: MapSource = field(default_factory=lambda: MapSource([0.0]))
    roughness: MapSource = field(default_factory=lambda: MapSource([0.5]))
    normal: MapSource | None = None
    emission: MapSource | None = None
    alpha: MapSource | None = None
    alpha_cutoff: float | None = None
    mappings: list[tuple[str, Matrix]] = field(default_factory=list)  # for each UV set: a UV map, and its transform
    color_attribute: str | None = None  # multiplies the base color
    notes: list[str] = field(default_factory=list)

    def to_scene_material(self) -> scene.Material:
        """Call it after `DeferredImageReader.read_pending`."""
        alpha_source = self.alpha if self.alpha and not self.alpha.is_white() else None
        maps = self.base_color.to_map(), self.metallic.to_map(), self.roughness.to_map()
        optional_sources = self.normal, self.emission, alpha_source
        normal, emission, alpha = (source.to_map() if source else None for source in optional_sources)
        return scene.Material(self.name, *maps, normal, emission, alpha, self.alpha_cutoff)


def read_material(material: Material | None, image_reader: DeferredImageReader) -> MaterialDescription:
    if material is None:
        return MaterialDescription()
    description = MaterialDescription(material.name)
    reader = NodeReader(description, image_reader)
    nodes = node_queries.find_surface_nodes(material)
    if shader := node_queries.find_principled_bsdf(material):
        inputs = shader.inputs
        description.base_color = reader.read_base_color(inputs["Base Color"])
        description.metallic = reader.read_socket(inputs["Metallic"], 1)
        description.roughness = reader.read_socket(inputs["Roughness"], 1)
        description.normal = reader.read_normal(inputs["Normal"])
        description.emission = reader.read_emission(inputs["Emission Color"], inputs["Emission Strength"])
        reader.skipped_features |= find_unmapped_features(material, shader)
    elif emission := next((node for node in nodes if node.type in ("EMISSION", "BACKGROUND")), None):
        description.base_color = MapSource([0.0] * 3)
        description.metallic = MapSource([1.0])
        description.roughness = MapSource([1.0])
        description.emission = reader.read_emission(emission.inputs[0], emission.inputs[1])
    else:
        description.base_color = MapSource(image_io.convert_to_rec709(material.diffuse_color))
        description.metallic = MapSource([material.metallic])
        description.roughness = MapSource([material.roughness])
        if nodes:
            reader.skipped_features.add("shader, which is not a Principled BSDF")
    if alpha := node_queries.find_alpha_input(material):
        description.alpha = reader.read_alpha(alpha)
    output = node_queries.get_output_node(material)
    if output and output.inputs["Displacement"].is_linked:
        reader.skipped_features.add("displacement")
    if reader.skipped_features:
        description.notes.append(f"{material.name} is shown without its {', '.join(sorted(reader.skipped_features))}.")
    return description


def find_unmapped_features(material: Material, shader: Node) -> set[str]:
    """The features of the Principled BSDF `shader` and of the surface that no map can represent."""
    inputs = shader.inputs
    features = {
        feature for name, feature in UNSUPPORTED_INPUTS.items() if inputs[name].is_linked or inputs[name].default_value
    }
    specular = inputs["Specular IOR Level"]
    ior = inputs["IOR"].default_value
    if (
        specular.is_linked
        or abs(specular.default_value * ((ior - 1) / (ior + 1)) ** 2 - DEFAULT_HALF_F0) > HALF_F0_TOLERANCE
    ):
        features.add("specular level")
    if any(node.type in ("MIX_SHADER", "ADD_SHADER") for node in node_queries.find_surface_nodes(material)):
        features.add("other shaders")
    return features


class NodeReader:
    """Traces images through the nodes that scale, invert or split them. Other nodes go in `skipped_features`."""

    def __init__(
        self, description: MaterialDescription, image_reader: DeferredImageReader, apply_adjustments: bool = True
    ) -> None:
        """apply_adjustments: whether the result's sliders take effect."""
        self.description = description
        self.skipped_features: set[str] = set()
        self._image_reader = image_reader
        self._apply_adjustments = apply_adjustments
        self._allows_color_attribute = False

    def read_base_color(self, socket: NodeSocket) -> MapSource:
        self._allows_color_attribute = True
        source = self.read_socket(socket, 3)
        self._allows_color_attribute = False
        return source

    def read_socket(self, socket: NodeSocket, channel_count: int) -> MapSource:
        source = self._follow_link(socket) or _read_constant(socket)
        if len(source.factor) == channel_count:
            return source
        if channel_count == 3:
            return replace(source, factor=source.factor * 3).transform_pixels(lambda pixels: pixels.repeat(3, -1))
        return _extract_channel(source, GREEN_CHANNEL)  # the image is assumed to be nearly gray

    def read_emission(self, color: NodeSocket, strength: NodeSocket) -> MapSource | None:
        if not (strength.is_linked or strength.default_value):
            return None
        source = self._multiply_sources(self.read_socket(color, 3), self.read_socket(strength, 3))
        return source if any(source.factor) else None

    def read_normal(self, socket: NodeSocket) -> MapSource | None:
        node = node_queries.get_source_node(socket)
        if node and node.type == "BUMP":
            self.skipped_features.add("bump")
            return self.read_normal(node.inputs["Normal"])
        if not (node and node.type == "NORMAL_MAP" and node.space == "TANGENT"):
            if node:
                self.skipped_features.add("normals")
            return None
        source = self.read_socket(node.inputs["Color"], 3)
        strength = node.inputs["Strength"].default_value
        source.factor = [strength, -strength if compat.is_directx_normal_map(node) else strength, 1.0]
        return None if source.pixels is None else source

    def read_alpha(self, socket: NodeSocket) -> MapSource:
        """An alpha cutoff is Round, Greater Than, or one minus Less Than, which the glTF importer creates."""
        subtract = _get_math_node(socket, "SUBTRACT")
        less_than = subtract and _get_math_node(subtract.inputs[1], "LESS_THAN")
        if comparison := less_than or _get_math_node(socket, "GREATER_THAN"):
            socket = comparison.inputs[0]
            self.description.alpha_cutoff = comparison.inputs[1].default_value
        elif rounding := _get_math_node(socket, "ROUND"):
            socket = rounding.inputs[0]
            self.description.alpha_cutoff = 0.5
        return self.read_socket(socket, 1)

    def _follow_link(self, socket: NodeSocket) -> MapSource | None:
        """None if nothing readable is linked to `socket`."""
        if (link := node_queries.get_incoming_link(socket)) is None:
            return None
        node, output = link.from_node, link.from_socket
        if adjustments.is_adjustment_node(node) and node.type in ("MIX", "MATH"):
            return self._read_adjustment_node(node)
        if node.type == "TEX_IMAGE":
            return self._read_image_node(node, is_alpha=output.identifier == "Alpha")
        if node.type in ("RGB", "VALUE"):
            return _read_constant(output)
        if node.type in ("VERTEX_COLOR", "ATTRIBUTE") and self._allows_color_attribute:
            self.description.color_attribute = node.layer_name if node.type == "VERTEX_COLOR" else node.attribute_name
            return MapSource([1.0])
        if node.type == "SEPARATE_COLOR" and node.mode == "RGB":
            return _extract_channel(self.read_socket(node.inputs[0], 3), list(node.outputs).index(output))
        if _get_math_node(socket, "MULTIPLY"):
            return self._multiply_sources(self.read_socket(node.inputs[0], 1), self.read_socket(node.inputs[1], 1))
        if node.type in ("MIX", "MIX_RGB") and node.blend_type == "MULTIPLY" and output.type == "RGBA":
            return self._read_multiply_node(node)
        if node.type == "INVERT":
            source = self.read_socket(node.inputs["Color"], 3)
            if source.pixels is None:
                return MapSource([1 - channel for channel in source.factor])
            return source.transform_pixels(np.invert)
        self.skipped_features.add(f"{node.bl_label} node")
        sources = map(self._follow_link, node.inputs)
        return next((source for source in sources if source and source.pixels is not None), None)

    def _read_adjustment_node(self, node: Node) -> MapSource:
        source = self.read_socket(adjustments.get_node_image_input(node), 3 if node.type == "MIX" else 1)
        amount = adjustments.get_node_adjustment(node)
        if not self._apply_adjustments or source.pixels is None:
            return source
        if node.type == "MATH":
            return source.transform_pixels(lambda pixels: to_uint8(np.linspace(0, 1, 256) + amount)[pixels])
        light_nodes = node_queries.find_upstream_nodes(node_queries.get_color_inputs(node)[1:])
        image_node = next((candidate for candidate in light_nodes if candidate.type == "TEX_IMAGE"), None)
        light = self._read_image_node(image_node, is_alpha=False) if image_node else None
        if not (light and (get_light := light.pixels)):
            return source
        gains = amount + (1 - amount) * LIGHT_MAP_SCALE * SRGB_TO_LINEAR
        lut = to_uint8(to_srgb(SRGB_TO_LINEAR[:, None] * gains))  # [color, light]
        return source.transform_pixels(lambda pixels: lut[pixels, resize_bilinear(get_light(), *pixels.shape[:2])])

    def _read_multiply_node(self, mix: Node) -> MapSource:
        first, second = (self.read_socket(socket, 3) for socket in node_queries.get_color_inputs(mix))
        amount = mix.inputs[0].default_value
        if second.pixels is None and not mix.inputs[0].is_linked:
            return self._multiply_sources(first, MapSource([1 + amount * (channel - 1) for channel in second.factor]))
        if mix.inputs[0].is_linked or 0 < amount < 1:
            self.skipped_features.add("Mix factor")
        return self._multiply_sources(first, second) if amount >= 0.5 else first

    def _multiply_sources(self, first: MapSource, second: MapSource) -> MapSource:
        """Of two images, the non-color one is assumed to be occlusion, which relighting computes itself."""
        primary = max(first, second, key=lambda source: (source.pixels is not None, source.srgb))
        if first.pixels is not None and second.pixels is not None and first.srgb == second.srgb:
            self.skipped_features.add("second image")
        return replace(primary, factor=np.multiply(first.factor, second.factor).tolist())

    def _read_image_node(self, node: Node, is_alpha: bool) -> MapSource | None:
        image = node.image
        mapping = _read_uv_mapping(node.inputs["Vector"])
        if mapping is None or (get_pixels := self._image_reader.request_pixels(image)) is None:
            self.skipped_features.add(f"image {image.name}" if image else "empty image")
            return None
        if mapping not in self.description.mappings:
            self.description.mappings.append(mapping)
        uv_set = self.description.mappings.index(mapping)
        wrap = WRAP_MODES[node.extension]
        if node.extension == "CLIP":
            self.skipped_features.add("Clip extension")
        if is_alpha:
            return MapSource([1.0], lambda: get_pixels()[..., 3:], False, uv_set, wrap)
        return MapSource([1.0] * 3, lambda: get_pixels()[..., :3], image_io.is_srgb_encoded(image), uv_set, wrap)


def _read_constant(socket: NodeSocket) -> MapSource:
    if socket.type == "RGBA":
        return MapSource(image_io.convert_to_rec709(socket.default_value))
    return MapSource(np.ravel(socket.default_value).astype(float).tolist())


def _extract_channel(source: MapSource, index: int) -> MapSource:
    channel = slice(index, index + 1)
    return replace(source, factor=source.factor[channel]).transform_pixels(lambda pixels: pixels[..., channel])


def _get_math_node(socket: NodeSocket, operation: str) -> Node | None:
    """The node linked to `socket`, if it is a Math node with `operation`."""
    node = node_queries.get_source_node(socket)
    return node if node and node.type == "MATH" and node.operation == operation else None


def _read_uv_mapping(socket: NodeSocket) -> tuple[str, Matrix] | None:
    """The UV map of an image node's Vector, empty for the default, and its transform; None for other coordinates."""
    node = node_queries.get_source_node(socket)
    if node and node.type == "MAPPING":
        if (input_mapping := _read_uv_mapping(node.inputs["Vector"])) is None:
            return None
        uv_map, transform = input_mapping
        return uv_map, compute_mapping_matrix(node) @ transform
    name = node_queries.get_uv_map_name(socket)
    return None if name is None else (name, Matrix.Identity(4))


def compute_mapping_matrix(node: Node) -> Matrix:
    location, rotation, scale = (socket.default_value for socket in list(node.inputs)[1:4])
    matrix = Matrix.LocRotScale(location if node.vector_type in ("POINT", "TEXTURE") else None, Euler(rotation), scale)
    return matrix.inverted_safe() if node.vector_type == "TEXTURE" else matrix
