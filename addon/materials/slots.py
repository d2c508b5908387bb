"""Which material slots Generate PBR textures, and the existing maps that they pass to the engine."""

from collections.abc import Callable

import bpy
import numpy as np
from bpy.types import Material, NodeSocket, Object

from burnish.job import Slot

from .. import compat
from ..images.deferred_reader import DeferredImageReader, PixelGetter
from . import node_queries

PAINT_PROPERTY = "burnish_painted"  # a custom property, absent until the artist sets Paint
TRANSPARENT_SHADERS = {"BSDF_GLASS", "BSDF_REFRACTION", "BSDF_TRANSPARENT"}
GLASS_THRESHOLD = 0.5  # a material with more transmission, or less alpha, counts as glass


def read_slot(
    image_reader: DeferredImageReader, obj: Object, material: Material | None, uv_name: str, uv_is_default: bool
) -> Callable[[], Slot]:
    """Call the result after `image_reader.read_pending`.

    The slot has the normal and occlusion maps of `material`, if they use the UV map `uv_name` without a transform.
    """

    def request_map(socket: NodeSocket | None, is_rgb: bool) -> PixelGetter | None:
        node = node_queries.get_source_node(socket)
        channel = 0
        if (link := node_queries.get_incoming_link(socket)) and node and node.type == "SEPARATE_COLOR":
            channel = list(node.outputs).index(link.from_socket)
            node = node_queries.get_source_node(node.inputs[0])
        if not (node and node.type == "TEX_IMAGE"):
            return None
        if node_queries.get_uv_map_name(node.inputs["Vector"]) not in (uv_name, "" if uv_is_default else uv_name):
            return None
        get_pixels = image_reader.request_pixels(node.image)
        if get_pixels is None:
            return None
        return lambda: (get_pixels()[..., :3] if is_rgb else get_pixels()[..., channel]).copy()

    name = (material or obj).name
    normal_map = occlusion = None
    flip_mask = np.zeros(3, np.uint8)  # XORed with the normal map, to invert the green of a DirectX one
    if material and (shader := node_queries.find_principled_bsdf(material)):
        normal = node_queries.get_source_node(shader.inputs["Normal"])
        is_tangent_map = normal and normal.type == "NORMAL_MAP" and normal.space == "TANGENT"
        if normal and is_tangent_map and node_queries.has_user_normal(material):
            normal_map = request_map(normal.inputs["Color"], is_rgb=True)
            flip_mask[1] = 255 * compat.is_directx_normal_map(normal)
        occlusion = request_map(node_queries.find_occlusion_input(material), is_rgb=False)
    return lambda: Slot(name, normal_map() ^ flip_mask if normal_map else None, occlusion() if occlusion else None)


def is_painted(material: Material | None, include_glass: bool = False) -> bool:
    """The artist's setting, if there is one. Otherwise glass is excluded, unless `include_glass`."""
    return material is None or bool(material.get(PAINT_PROPERTY, include_glass or not _is_glass(material)))


def _set_painted(material: Material, painted: bool) -> None:
    material[PAINT_PROPERTY] = painted


def _is_glass(material: Material) -> bool:
    if shader := node_queries.find_principled_bsdf(material):
        transmission = shader.inputs["Transmission Weight"]
        alpha = shader.inputs["Alpha"]
        is_transmissive = not transmission.is_linked and transmission.default_value > GLASS_THRESHOLD
        return is_transmissive or (not alpha.is_linked and alpha.default_value < GLASS_THRESHOLD)
    node_types = {node.type for node in node_queries.find_surface_nodes(material)}
    return bool(node_types & TRANSPARENT_SHADERS) and not node_types & {"BSDF_DIFFUSE", "EMISSION"}


def make_paint_property() -> object:
    return bpy.props.BoolProperty(
        name="Paint",
        description="Whether Generate PBR paints this material's faces",
        get=lambda material: is_painted(material),
        set=_set_painted,
    )
