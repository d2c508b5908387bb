"""Flattens a material's nodes to images, for repainting and for export."""

from dataclasses import dataclass, field, replace

import numpy as np
from bpy.types import Material
from mathutils import Matrix

from burnish.scene import Map

from ..images import pixels
from ..images.deferred_reader import DeferredImageReader
from . import adjustments, node_queries
from .node_reader import MapSource, MaterialDescription, NodeReader, find_unmapped_features, read_material

SRGB_LABELS = ("Base Color", "Emission", "Light")
MAX_FACTOR = 1.001  # 1, with a rounding tolerance; an 8-bit image cannot represent more


@dataclass
class FlattenedMaterial:
    """Holds no Blender data. Every dictionary is keyed by the map's label."""

    sources: dict[str, MapSource] = field(default_factory=dict)
    uv_maps: dict[str, str] = field(default_factory=dict)  # of each image; empty for the default UV map
    dropped_features: dict[str, set[str]] = field(default_factory=dict)  # what an image cannot represent

    def add_source(self, label: str, source: MapSource, description: MaterialDescription) -> set[str]:
        """Returns the features that its image cannot represent."""
        dropped = set()
        strength = max(source.factor)
        if label != "Normal" and strength > MAX_FACTOR:
            source = replace(source, factor=[channel / strength for channel in source.factor])
            dropped.add(f"strength of {strength:.3g}")
        self.sources[label] = source
        if source.pixels is not None:
            self.uv_maps[label], transform = description.mappings[source.uv_set]
            if transform != Matrix.Identity(4):
                dropped.add("Mapping node")
        return dropped

    def compute_maps(self) -> dict[str, np.ndarray]:
        """[H, W, C] uint8, or [1, 1, C] for a constant. Call it after `DeferredImageReader.read_pending`.

        Colors are sRGB, and normal maps use the OpenGL convention (green up).
        """
        maps = {}
        for label, source in self.sources.items():
            if label == "Normal":
                maps[label] = _scale_normals(source.to_map())
            elif not (label == "Alpha" and source.is_white()):
                maps[label] = _apply_factor(source.to_map(), label in SRGB_LABELS)
        return maps


def flatten_material(
    material: Material | None, image_reader: DeferredImageReader, apply_adjustments: bool
) -> FlattenedMaterial:
    """apply_adjustments: whether the result's sliders take effect."""
    shader = material and node_queries.find_principled_bsdf(material)
    if not (material and shader):
        return _flatten_other_shader(material, image_reader)

    flattened = FlattenedMaterial()
    description = MaterialDescription()
    reader = NodeReader(description, image_reader, apply_adjustments)
    inputs = shader.inputs
    occlusion = node_queries.find_occlusion_input(material)
    readers = {
        "Base Color": lambda: reader.read_socket(inputs["Base Color"], 3),
        "Metallic": lambda: reader.read_socket(inputs["Metallic"], 1),
        "Roughness": lambda: reader.read_socket(inputs["Roughness"], 1),
        "Normal": lambda: reader.read_normal(inputs["Normal"]),
        "Alpha": lambda: reader.read_alpha(inputs["Alpha"]),
        "Emission": lambda: reader.read_emission(inputs["Emission Color"], inputs["Emission Strength"]),
        "Occlusion": lambda: occlusion and reader.read_socket(occlusion, 1),
    }
    for label, read_source in readers.items():
        reader.skipped_features = set()
        if source := read_source():
            reader.skipped_features |= flattened.add_source(label, source, description)
        if reader.skipped_features:
            flattened.dropped_features[label] = reader.skipped_features
    flattened.dropped_features["Shader"] = find_unmapped_features(material, shader)
    if node_queries.is_displaced(material):
        flattened.dropped_features["Shader"].add("displacement")
    if not apply_adjustments and (light := image_reader.request_pixels(adjustments.get_light_image(material))):
        flattened.sources["Light"] = MapSource([1.0] * 3, lambda: light()[..., :3], srgb=True)
    return flattened


def _flatten_other_shader(material: Material | None, image_reader: DeferredImageReader) -> FlattenedMaterial:
    """The emission of an unlit material, such as a bake, becomes the base color."""
    flattened = FlattenedMaterial()
    description = read_material(material, image_reader)
    emission = description.emission
    sources = {
        "Base Color": emission or description.base_color,
        "Metallic": MapSource([0.0]) if emission else description.metallic,
        "Roughness": description.roughness,
        "Alpha": description.alpha,
    }
    dropped = {
        feature
        for label, source in sources.items()
        if source
        for feature in flattened.add_source(label, source, description)
    }
    if material and node_queries.get_output_node(material):
        dropped.add("unlit shader" if emission else "shader, which is not a Principled BSDF")
        flattened.dropped_features["Base Color"] = dropped
    return flattened


def _apply_factor(source: Map, srgb: bool) -> np.ndarray:
    """[H, W, C] uint8, through a lookup table for each channel. srgb: whether to encode the result."""
    values = np.full((1, 1, len(source.factor)), 255, np.uint8) if source.pixels is None else source.pixels
    linear = (pixels.SRGB_TO_LINEAR if source.srgb else np.linspace(0, 1, 256))[:, None] * source.factor
    return pixels.to_uint8(pixels.to_srgb(linear) if srgb else linear)[values, np.arange(len(source.factor))]


def _scale_normals(source: Map) -> np.ndarray:
    assert source.pixels is not None
    if source.factor == [1, 1, 1]:
        return source.pixels
    normals = (source.pixels / np.float32(127.5) - 1) * np.array(source.factor, np.float32)
    return pixels.to_uint8(normals / np.linalg.norm(normals, axis=2, keepdims=True).clip(1e-6) / 2 + 0.5)
