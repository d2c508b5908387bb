"""Reads a glTF file's existing materials into a Model for relighting."""

import msgspec
import numpy as np

from burnish.io.asset import Asset, report_malformed_file
from burnish.io.gltf.document import Document, Json
from burnish.io.gltf.extensions import SPECULAR_GLOSSINESS, TRANSMISSION, UNLIT, get_extension
from burnish.io.gltf.material_reader import (
    Sampler,
    TextureReader,
    get_base_color,
    get_material,
    get_uv_mapping,
    is_opaque,
    read_uvs,
    wrap_coordinates,
)
from burnish.io.gltf.notes import NoteGroups
from burnish.io.gltf.scene import PrimitiveInstance
from burnish.scene import Map, Material, Model

DEFAULT_MATERIAL: Json = {
    "pbrMetallicRoughness": {"baseColorFactor": [0.8, 0.8, 0.8, 1], "metallicFactor": 0, "roughnessFactor": 0.5}
}
MAX_UNROLLED_LENGTH = 8192  # pixels along an axis
TEXTURED_GLOSSINESS_ROUGHNESS = 0.5  # replaces a specular-glossiness texture, which is not read

# Channels of glTF's textures, factors and vertex colors.
RGB = slice(3)
ALPHA = slice(3, 4)
ROUGHNESS = slice(1, 2)
METALLIC = slice(2, 3)

UNSUPPORTED_FEATURES = {
    TRANSMISSION: "transmission",
    "KHR_materials_clearcoat": "coat",
    "KHR_materials_sheen": "sheen",
}


def read_model(asset: Asset) -> Model:
    """Also updates `asset.source.notes` to list the features that the renderer omits."""
    document = asset.document
    notes = NoteGroups()
    textures = TextureReader(document)
    instances = [instance for group in asset.primitive_instances for instance in group]
    face_slots = np.concatenate([mesh.slots for mesh in asset.meshes])  # [T]
    material_instances: dict[int, list[PrimitiveInstance]] = {}
    for instance in instances:
        material_instances.setdefault(int(instance.mesh.slots[0]), []).append(instance)
    readers = [_MaterialReader(textures, material_instances[index], notes) for index in sorted(material_instances)]
    with report_malformed_file(asset.source):
        materials = [reader.read_material(slot.name) for reader, slot in zip(readers, asset.slots, strict=True)]
        colors = _read_vertex_colors(document, instances)

    uv_set_count = max(1, *(len(reader.uv_sets) for reader in readers))
    uv_sets = np.zeros((uv_set_count, len(face_slots), 3, 2), np.float32)
    slot_faces = np.split(face_slots.argsort(kind="stable"), np.bincount(face_slots).cumsum()[:-1])
    for reader, faces in zip(readers, slot_faces, strict=True):
        for index, uvs in enumerate(reader.uv_sets):
            uv_sets[index, faces] = uvs

    kept_notes = [note for note in asset.source.notes if note not in asset.texturing_notes]
    asset.source.notes[:] = dict.fromkeys(kept_notes + notes.format_notes())
    meshes = [msgspec.structs.replace(mesh, painted=None) for mesh in asset.meshes]
    return Model(meshes, materials, uv_sets, None if colors is None else colors[..., RGB].copy())


def _read_vertex_colors(document: Document, instances: list[PrimitiveInstance]) -> np.ndarray | None:
    """[T, 3, 4] float32, or None if no instance has any."""
    accessors = [instance.get_primitive(document)["attributes"].get("COLOR_0") for instance in instances]
    if all(accessor is None for accessor in accessors):
        return None
    colors = [np.ones((len(instance.mesh.triangles), 3, 4), np.float32) for instance in instances]
    for instance, accessor, corners in zip(instances, accessors, colors, strict=True):
        if accessor is not None:
            values = np.nan_to_num(document.read_floats(accessor), nan=1)
            corners[..., : values.shape[1]] = instance.gather_corners(values)
    return np.concatenate(colors)


class _MaterialReader:
    """Reads the material that `instances` share. T is their total triangle count."""

    def __init__(self, textures: TextureReader, instances: list[PrimitiveInstance], notes: NoteGroups) -> None:
        self.document = textures.document
        self.textures = textures
        self.instances = instances
        self.notes = notes
        self.uv_sets: list[np.ndarray] = []  # [T, 3, 2] each

    def read_material(self, name: str) -> Material:
        def read_map(texture_info: Json | None, channels: slice, factor: list[float], srgb: bool = False) -> Map:
            if texture_info is None:
                return Map(factor)
            if (pixels := self.textures.read_pixels(texture_info)) is None:
                self.notes.add_name("Drawn without a texture that is unreadable", name)
                return Map(factor)
            pixels = pixels[..., channels]
            uvs = self._read_uvs(texture_info)
            sampler = self.textures.read_sampler(texture_info)
            if (wrap := sampler.wraps[0]) != sampler.wraps[1]:
                pixels, uvs = _unroll_texture(pixels, uvs, sampler)
                wrap = "repeat"
            return Map(factor, np.ascontiguousarray(pixels), srgb, self._add_uv_set(uvs), wrap)

        primitive = self.instances[0].get_primitive(self.document)
        material = get_material(self.document, primitive) if "material" in primitive else DEFAULT_MATERIAL
        pbr = _get_metallic_roughness(material)
        color_texture, color_factor = get_base_color(material)
        result = Material(
            name,
            read_map(color_texture, RGB, color_factor[RGB], srgb=True),
            read_map(pbr.get("metallicRoughnessTexture"), METALLIC, [pbr.get("metallicFactor", 1)]),
            read_map(pbr.get("metallicRoughnessTexture"), ROUGHNESS, [pbr.get("roughnessFactor", 1)]),
        )
        if texture_info := material.get("normalTexture"):
            normal_map = read_map(texture_info, RGB, [texture_info.get("scale", 1), texture_info.get("scale", 1), 1])
            result.normal = None if normal_map.pixels is None else normal_map
        if any(emissive_factor := material.get("emissiveFactor", [])):
            strength = get_extension(material, "KHR_materials_emissive_strength").get("emissiveStrength", 1)
            emissive_factor = [strength * component for component in emissive_factor]
            result.emission = read_map(material.get("emissiveTexture"), RGB, emissive_factor, srgb=True)
        if UNLIT in material.get("extensions", {}):
            result = Material(name, Map([0, 0, 0]), Map([1]), Map([1]), emission=result.base_color)
        if not is_opaque(material):
            result.alpha = self._apply_vertex_alpha(read_map(color_texture, ALPHA, color_factor[3:]), name)
            result.alpha_cutoff = material.get("alphaCutoff", 0.5) if material["alphaMode"] == "MASK" else None
        for extension, feature in UNSUPPORTED_FEATURES.items():
            if _has_effect(get_extension(material, extension)):
                self.notes.add_name(f"Drawn without its {feature}", name)
        return result

    def _apply_vertex_alpha(self, alpha: Map, name: str) -> Map:
        """A Model has no vertex alpha, so it becomes the u coordinate in a linear ramp."""
        if (colors := _read_vertex_colors(self.document, self.instances)) is None or colors[..., 3].min() >= 1:
            return alpha
        if alpha.pixels is not None and alpha.pixels.min() < 255:
            self.notes.add_name("Drawn with the opacity of its texture, but not of its vertex colors", name)
            return alpha
        u = (colors[..., 3].clip(0, 1) * 255 + 0.5) / 256
        uv_set = self._add_uv_set(np.stack([u, np.full_like(u, 0.5)], -1))
        return Map(alpha.factor, np.arange(256, dtype=np.uint8).reshape(1, 256, 1), uv_set=uv_set, wrap="extend")

    def _read_uvs(self, texture_info: Json) -> np.ndarray:
        """[T, 3, 2]; zero where a primitive lacks the UV set."""
        instance_uvs = []
        for instance in self.instances:
            uvs = read_uvs(self.document, instance.get_primitive(self.document), get_uv_mapping(texture_info))
            instance_uvs.append(
                np.zeros((len(instance.mesh.triangles), 3, 2)) if uvs is None else instance.gather_corners(uvs)
            )
        return np.concatenate(instance_uvs, dtype=np.float32)

    def _add_uv_set(self, uvs: np.ndarray) -> int:
        for index, existing in enumerate(self.uv_sets):
            if np.array_equal(existing, uvs):
                return index
        self.uv_sets.append(uvs)
        return len(self.uv_sets) - 1


def _unroll_texture(pixels: np.ndarray, uvs: np.ndarray, sampler: Sampler) -> tuple[np.ndarray, np.ndarray]:
    """[H, W, C] pixels and [T, 3, 2] UVs that are equivalent under "repeat": a Map has one wrap mode for both axes."""
    uvs = uvs.copy()
    for axis, wrap in enumerate(sampler.wraps):
        if wrap == "repeat":
            continue
        length = pixels.shape[1 - axis]
        start, end = -1, 1  # one period of a mirrored axis
        if wrap == "extend":
            start = np.floor(float(uvs[..., axis].min()) * length - 1) / length
            end = np.ceil(float(uvs[..., axis].max()) * length + 1) / length
        count = min(round((end - start) * length), max(MAX_UNROLLED_LENGTH, 2 * length))
        coordinates = start + (np.arange(count) + 0.5) / count * (end - start)
        if axis == 1:  # the row index decreases with v
            coordinates = 1 - coordinates[::-1]
        indices = np.rint(wrap_coordinates(coordinates * length - 0.5, length, wrap)).astype(int)
        pixels = pixels.take(indices, 1 - axis)
        uvs[..., axis] = (uvs[..., axis] - start) / (end - start)
    return pixels, uvs


def _get_metallic_roughness(material: Json) -> Json:
    """The older specular-glossiness model is read as a dielectric."""
    if not (extension := get_extension(material, SPECULAR_GLOSSINESS)):
        return material.get("pbrMetallicRoughness", {})
    roughness = (
        TEXTURED_GLOSSINESS_ROUGHNESS
        if "specularGlossinessTexture" in extension
        else 1 - extension.get("glossinessFactor", 1)
    )
    return {"metallicFactor": 0, "roughnessFactor": roughness}


def _has_effect(extension: Json) -> bool:
    return any(np.any(value) for key, value in extension.items() if key.endswith("Factor"))
