"""Selects the environment light of Preview and Bake, and converts it to the scene's world."""

import math
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Node, Scene, World
from mathutils import Color, Matrix

from burnish.errors import InputError
from burnish.scene import Lighting, Sky

from .. import compat
from ..images import image_io
from ..materials import node_queries
from ..materials.node_reader import compute_mapping_matrix

WORLD_COLOR_LABEL = "the world's color"
NODE_X_OFFSETS = (-750, -550, -320)  # of a new world's coordinate, mapping and image nodes, from its Background


@dataclass(frozen=True)
class EnvironmentLight:
    """Holds no Blender data. Without `path`, `image_uid` and `node_signature`, it is a uniform color."""

    label: str  # for the panel
    rotation: Matrix
    intensity: tuple[float, ...]  # linear Rec.709
    path: str | None = None
    image_uid: int | None = None  # session_uid
    node_signature: object = None  # of a world that has to be rendered

    @property
    def source_key(self) -> tuple[object, ...]:
        """Changes only when the environment map must be sent again."""
        return self.path, self.image_uid, self.node_signature, self._modification_time

    @cached_property
    def _modification_time(self) -> float | None:
        """Of the file, when this light was selected."""
        path = self.path or ((image := image_io.find_image(self.image_uid)) and image_io.get_file_path(image))
        return os.path.getmtime(path) if path and os.path.isfile(path) else None

    @property
    def lighting(self) -> Lighting:
        return Lighting([list(row) for row in self.rotation], list(self.intensity))


def select_light(scene: Scene, shading: bpy.types.View3DShading | None) -> EnvironmentLight:
    """By priority: the panel's HDRI, a non-uniform world, the viewport's studio light, the world's color."""
    settings = scene.burnish
    light = _read_world_light(scene.world)
    if settings.hdri:
        path = bpy.path.abspath(settings.hdri, library=scene.library)
        light = EnvironmentLight(Path(path).name, Matrix.Identity(3), (1, 1, 1), path)
    elif not any(light.source_key) and (_shows_studio_light(shading) or not any(light.intensity)):
        light = _get_studio_light(shading if _shows_studio_light(shading) else None) or light
    rotation = light.rotation @ Matrix.Rotation(settings.rotation, 3, "Z")
    intensity = tuple(settings.strength * channel for channel in light.intensity)
    return replace(light, rotation=rotation, intensity=intensity)


def read_environment_source(light: EnvironmentLight) -> Sky:
    """For a `light` without `node_signature`."""
    if light.path:
        return Sky(light.path, path=light.path)
    if (image := image_io.find_image(light.image_uid)) is None:
        return Sky(light.label, pixels=np.ones((1, 2, 3), np.float32))
    if path := image_io.get_file_path(image):
        return Sky(image.name, path=path)
    if image.source == "FILE" and not image.is_dirty:
        return Sky(image.name, file=image.packed_file.data)
    return Sky(image.name, file=image_io.read_encoded_image(image))


def get_ignored_lamp_names(view_layer: bpy.types.ViewLayer) -> list[str]:
    return [obj.name for obj in view_layer.objects if obj.type == "LIGHT" and not obj.hide_render]


def make_world(scene: Scene, light: EnvironmentLight) -> None:
    """Assigns a new world with the image of `light`, keeps the old world, and resets the panel's light settings."""
    image = _load_image(light)
    world = compat.create_world(Path(image.name).stem)
    tree = world.node_tree
    background = next(node for node in tree.nodes if node.type == "BACKGROUND")
    node_types = ("ShaderNodeTexCoord", "ShaderNodeMapping", "ShaderNodeTexEnvironment")
    nodes = [tree.nodes.new(node_type) for node_type in node_types]
    _, mapping, image_node = nodes
    for node, next_node, x_offset in zip(nodes, [mapping, image_node, background], NODE_X_OFFSETS, strict=True):
        tree.links.new(node.outputs[0], next_node.inputs[0])
        node.location = background.location.x + x_offset, background.location.y
        node.select = False
    mapping.inputs["Rotation"].default_value = light.rotation.to_euler()
    image_node.image = image
    background.inputs["Strength"].default_value = max(light.intensity)
    if scene.world and scene.world.is_editable:
        scene.world.use_fake_user = True
    scene.world = world
    scene.burnish.hdri = ""
    scene.burnish.rotation = 0
    scene.burnish.strength = 1


def _load_image(light: EnvironmentLight) -> bpy.types.Image:
    if light.path:
        if not Path(light.path).is_file():
            raise InputError(f"There is no HDRI at {light.path}.")
        image = bpy.data.images.load(light.path, check_existing=True)
    else:
        image = image_io.find_image(light.image_uid)
    if not (image and image.size[0]):
        if image and not image.users:
            bpy.data.images.remove(image)
        raise InputError(f"{light.label} cannot be read as an image.")
    return image


def _read_world_light(world: World | None) -> EnvironmentLight:
    identity = Matrix.Identity(3)
    if world is None or (output := node_queries.get_output_node(world)) is None:
        intensity = _to_nonnegative_rec709(world.color) if world else (0, 0, 0)
        return EnvironmentLight(WORLD_COLOR_LABEL, identity, intensity)
    background = node_queries.get_source_node(output.inputs[0])
    if background is None:
        return EnvironmentLight(WORLD_COLOR_LABEL, identity, (0, 0, 0))
    if background.type in ("BACKGROUND", "EMISSION") and not background.inputs[1].is_linked:
        color_input = background.inputs[0]
        strength = max(0, background.inputs[1].default_value)
        if (source := node_queries.get_source_node(color_input)) is None:
            intensity = tuple(strength * channel for channel in _to_nonnegative_rec709(color_input.default_value))
            return EnvironmentLight(WORLD_COLOR_LABEL, identity, intensity)
        if source.type == "TEX_ENVIRONMENT" and (image := source.image) and (rotation := _read_rotation(source)):
            return EnvironmentLight(f"the world's {image.name}", rotation, (strength,) * 3, image_uid=image.session_uid)
    nodes = node_queries.find_surface_nodes(world)
    label = "the world's Sky texture" if any(node.type == "TEX_SKY" for node in nodes) else "the world"
    return EnvironmentLight(label, identity, (1, 1, 1), node_signature=[_compute_signature(node) for node in nodes])


def _read_rotation(image_node: Node) -> Matrix | None:
    """None unless `image_node` is an equirectangular map whose only transform is a rotation."""
    rotation = image_node.texture_mapping.rotation.to_matrix()
    vector_input = image_node.inputs[0]
    if (node := node_queries.get_source_node(vector_input)) and node.type == "MAPPING":
        matrix = compute_mapping_matrix(node)
        vector_input, *transform_inputs = node.inputs
        has_linked_transform = any(socket.is_linked for socket in transform_inputs)
        if has_linked_transform or matrix.translation.length or not vector_input.is_linked:
            return None
        rotation = rotation @ matrix.to_3x3()
    link = node_queries.get_incoming_link(vector_input)
    is_direction = link is None or (link.from_node.type == "TEX_COORD" and link.from_socket.identifier == "Generated")
    return rotation if is_direction and rotation.is_orthogonal and image_node.projection == "EQUIRECTANGULAR" else None


def _compute_signature(node: Node) -> object:
    """A value that changes with the node's settings and inputs, and with the nodes of its group."""
    names = [prop.identifier for prop in node.bl_rna.properties if prop.identifier not in Node.bl_rna.properties]
    values = [getattr(node, name) for name in names]
    values += [getattr(socket, "default_value", None) for socket in node.inputs]
    if color_ramp := getattr(node, "color_ramp", None):
        values += [(stop.position, *stop.color) for stop in color_ramp.elements]
    children = [_compute_signature(child) for child in node.node_tree.nodes] if getattr(node, "node_tree", None) else []
    value_reprs = [repr(value[:] if hasattr(value, "__len__") else value) for value in values]
    return node.bl_idname, node.mute, children, value_reprs


def _shows_studio_light(shading: bpy.types.View3DShading | None) -> bool:
    if shading is None:
        return False
    uses_scene_world = {"MATERIAL": shading.use_scene_world, "RENDERED": shading.use_scene_world_render}
    return uses_scene_world.get(shading.type) is False


def _get_studio_light(shading: bpy.types.View3DShading | None) -> EnvironmentLight | None:
    """The viewport's, or Blender's default if `shading` is None."""
    if shading:
        selected = shading.selected_studio_light
    else:
        available = (light for light in bpy.context.preferences.studio_lights if light.type == "WORLD" and light.path)
        selected = min(available, key=lambda light: light.name != "forest.exr", default=None)
    if not (selected and selected.path):
        return None
    angle, strength = (shading.studiolight_rotate_z, shading.studiolight_intensity) if shading else (0, 1)
    rotation = Matrix.Rotation(angle % math.tau, 3, "Z")
    return EnvironmentLight(f"the studio light {Path(selected.name).stem}", rotation, (strength,) * 3, selected.path)


def _to_nonnegative_rec709(color: Color) -> tuple[float, ...]:
    return tuple(max(0, channel) for channel in image_io.convert_to_rec709(color))
