"""Writes the materials and textures of a Result into a Document."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import cv2
import numpy as np

from burnish.io.gltf.alpha_transfer import AlphaTransfer
from burnish.io.gltf.document import Document, Json, find_texture_references
from burnish.io.gltf.extensions import ANIMATION_POINTER, INTERACTIVITY, SPECULAR_GLOSSINESS, UNLIT, pop_extension
from burnish.io.gltf.material_reader import (
    TextureReader,
    find_material_users,
    get_authored_normal_texture,
    get_base_color,
    get_material,
    get_opacity_texture,
    get_primary_uv_mapping,
    get_uv_mapping,
    is_opaque,
    read_uvs,
)
from burnish.io.gltf.material_references import MaterialCopies
from burnish.io.gltf.notes import NoteGroups
from burnish.io.gltf.submeshes import Submesh
from burnish.io.images import encode_png
from burnish.job import GENERATED_NORMAL_MAP_PREFIX, TextureSet

MIN_OPACITY_SCALE = 0.5  # an opacity texture that loses more resolution than this gets a note


@dataclass
class NewMaterial:
    json: Json  # its new textures lack their index until `store_materials`
    name: str  # for notes
    texture_set: int
    replaces_base_color: bool = True
    adds_normal_map: bool = False
    alpha_key: tuple[int, int, bool] | None = None  # a key of MaterialWriter.alpha_transfers
    users: list[Json] = field(default_factory=list)  # primitives and variant mappings


class MaterialWriter:
    """The new materials: one per combination of old material, texture set and UV mapping."""

    def __init__(
        self, document: Document, texture_sets: list[TextureSet], set_names: list[str], notes: NoteGroups
    ) -> None:
        self.document = document
        self.texture_sets = texture_sets
        self.set_names = set_names
        self.notes = notes
        self.textures = TextureReader(document)
        self.materials: dict[tuple[int, int, str], NewMaterial] = {}  # by old material, texture set and mapping
        self.alpha_transfers: dict[tuple[int, int, bool], AlphaTransfer] = {}  # by texture set, old texture and new UVs

    def assign_material(self, original: Json, primitive: Json, submesh: Submesh, uv_set: int) -> NewMaterial:
        """Make `primitive`, which is the `submesh` of the `original` primitive, a user of its new material."""
        old_material = get_material(self.document, original)
        old_index = original.get("material", -1)
        mapping = get_primary_uv_mapping(old_material) if submesh.new_uvs is None else {"texCoord": uv_set}
        key = (old_index, submesh.texture_set, json.dumps([mapping, submesh.new_uvs is None]))
        if key not in self.materials:
            self.materials[key] = self._make_material(old_material, old_index, mapping, submesh)
        material = self.materials[key]
        material.users += [user for user in find_material_users(primitive) if user.get("material", -1) == old_index]
        if material.alpha_key and submesh.new_uvs is not None:
            old_uvs = read_uvs(self.document, original, get_uv_mapping(get_opacity_texture(old_material) or {}))
            alpha_transfer = self.alpha_transfers[material.alpha_key]
            alpha_transfer.old_uvs.append(
                np.zeros_like(submesh.new_uvs) if old_uvs is None else old_uvs[submesh.triangles]
            )
            alpha_transfer.new_uvs.append(submesh.new_uvs)
        return material

    def store_materials(self) -> MaterialCopies:
        """The first new material takes the old one's index, so that references in unknown extensions stay valid."""
        self._store_textures()
        content = self.document.json
        copies: MaterialCopies = {}
        originals = list(content.get("materials", []))
        new_users = {id(user) for material in self.materials.values() for user in material.users}
        other_users = [
            user
            for mesh in content["meshes"]
            for primitive in mesh["primitives"]
            for user in find_material_users(primitive)
            if id(user) not in new_users
        ]
        for (old_index, _, _), material in self.materials.items():
            if old_index < 0 or old_index in copies:
                index = self.document.add_item("materials", material.json)
            else:
                index = old_index
                content["materials"][index] = material.json
            copies.setdefault(old_index, []).append(index)
            for user in material.users:
                user["material"] = index
        copies.pop(-1, None)
        moved_indices: dict[int, int] = {}  # the originals that are still in use
        for user in other_users:
            if (old_index := user.get("material", -1)) in copies:
                if old_index not in moved_indices:
                    moved_indices[old_index] = self.document.add_item("materials", originals[old_index])
                    copies[old_index].append(moved_indices[old_index])
                user["material"] = moved_indices[old_index]
        return copies

    def _make_material(self, old_material: Json, old_index: int, mapping: Json, submesh: Submesh) -> NewMaterial:
        maps = self.texture_sets[submesh.texture_set]
        set_name = self.set_names[submesh.texture_set]
        # Blender shows a mesh with no material as double-sided.
        content: Json = {"name": set_name} | (copy.deepcopy(old_material) if old_index >= 0 else {"doubleSided": True})
        material = NewMaterial(content, content["name"], submesh.texture_set)
        pop_extension(content, SPECULAR_GLOSSINESS)
        if pop_extension(content, UNLIT) is not None:
            self.notes.add_name(f"{UNLIT} was removed, because it would hide the new maps", material.name)
        self._remove_repeated_emission(material, old_material)

        pbr = content.setdefault("pbrMetallicRoughness", {})
        for key in ("baseColorFactor", "metallicFactor", "roughnessFactor"):
            pbr.pop(key, None)
        for key in ("baseColorTexture", "metallicRoughnessTexture"):
            # A textureInfo with the same mapping is kept, since an animation may drive its transform.
            if key not in pbr or submesh.new_uvs is not None or get_uv_mapping(pbr[key]) != mapping:
                pbr[key] = copy.deepcopy(mapping)
        self._keep_opacity(material, old_material, submesh)

        if not get_authored_normal_texture(self.document, old_material):
            content.pop("normalTexture", None)
            if maps.normal is not None and submesh.new_uvs is not None and _depends_on_tangents(old_material):
                message = "No normal map was added, because anisotropy or a coat needs the tangents of the original UVs"
                self.notes.add_name(message, material.name)
            elif maps.normal is not None:
                content["normalTexture"] = copy.deepcopy(mapping)
                material.adds_normal_map = True
        return material

    def _remove_repeated_emission(self, material: NewMaterial, old_material: Json) -> None:
        """Scans emit their base color to appear unlit. The emission is kept if an animation may drive it."""
        base_color, _ = get_base_color(old_material)
        is_animated = {ANIMATION_POINTER, INTERACTIVITY}.intersection(self.document.json.get("extensionsUsed", []))
        is_repeated = base_color and base_color["index"] == old_material.get("emissiveTexture", {}).get("index")
        if is_repeated and not is_animated:
            del material.json["emissiveTexture"]
            material.json.pop("emissiveFactor", None)
            self.notes.add_name("Emission was removed, because it repeated the replaced base color", material.name)

    def _keep_opacity(self, material: NewMaterial, old_material: Json, submesh: Submesh) -> None:
        pbr = material.json["pbrMetallicRoughness"]
        _, factor = get_base_color(old_material)
        if self.texture_sets[submesh.texture_set].alpha is not None:
            material.json["doubleSided"] = True
            if is_opaque(old_material):
                material.json["alphaMode"] = "MASK"
                material.json.pop("alphaCutoff", None)
                return
        if (alpha_factor := factor[3]) != 1:
            pbr["baseColorFactor"] = [1, 1, 1, alpha_factor]
        if not (texture_info := get_opacity_texture(old_material)):
            return
        if (pixels := self.textures.read_pixels(texture_info)) is None:
            pbr.update(baseColorTexture=copy.deepcopy(texture_info), baseColorFactor=list(factor))
            material.replaces_base_color = False
            message = "The base color was not replaced, because its texture holds the opacity and cannot be decoded"
            self.notes.add_name(message, material.name)
        elif self.textures.has_transparency(texture_info):
            material.alpha_key = (submesh.texture_set, texture_info["index"], submesh.new_uvs is not None)
            if material.alpha_key not in self.alpha_transfers:
                sampler = self.textures.read_sampler(texture_info)
                self.alpha_transfers[material.alpha_key] = AlphaTransfer(pixels[..., 3], sampler)

    def _store_textures(self) -> None:
        """Encode each image once, and point the materials at it."""
        images: dict[str, np.ndarray] = {}
        samplers: dict[str, Json] = {}
        texture_infos: list[tuple[Json, str]] = []
        transfer_indices = {key: index for index, key in enumerate(self.alpha_transfers)}
        is_reduced = {
            key: alpha_transfer.compute_scale(len(self.texture_sets[key[0]].base_color)) < MIN_OPACITY_SCALE
            for key, alpha_transfer in self.alpha_transfers.items()
        }
        for material in self.materials.values():
            maps = self.texture_sets[material.texture_set]
            name = self.set_names[material.texture_set]
            pbr = material.json["pbrMetallicRoughness"]
            color_name = f"{name}_base_color"
            alpha_transfer = None
            if key := material.alpha_key:
                color_name = f"{color_name}_alpha_{transfer_indices[key]}"
                alpha_transfer = self.alpha_transfers[key]
                samplers[color_name] = {} if alpha_transfer.old_uvs else alpha_transfer.sampler.get_wrap_properties()
                if is_reduced[key]:
                    message = "The opacity texture has under half its original resolution; a larger size keeps more"
                    self.notes.add_name(message, material.name)
            if material.replaces_base_color:
                texture_infos.append((pbr["baseColorTexture"], color_name))
                if color_name not in images:
                    images[color_name] = _pack_base_color(maps, alpha_transfer)
            packed_name = f"{name}_metallic_roughness"
            texture_infos.append((pbr["metallicRoughnessTexture"], packed_name))
            if packed_name not in images:
                images[packed_name] = np.dstack([np.full_like(maps.metallic, 255), maps.roughness, maps.metallic])
            if material.adds_normal_map and maps.normal is not None:
                normal_name = f"{GENERATED_NORMAL_MAP_PREFIX}_{name}"
                texture_infos.append((material.json["normalTexture"], normal_name))
                images[normal_name] = maps.normal
        with ThreadPoolExecutor() as pool:
            files = dict(zip(images, pool.map(encode_png, images.values()), strict=True))
        indices = {name: self.document.add_texture(file, name) for name, file in files.items()}
        for name, sampler in samplers.items():
            if sampler:
                self.document.json["textures"][indices[name]]["sampler"] = self.document.add_item("samplers", sampler)
        for texture_info, name in texture_infos:
            texture_info["index"] = indices[name]


def _depends_on_tangents(material: Json) -> bool:
    extensions = material.get("extensions", {})
    has_normal_map = any(key.endswith("NormalTexture") for _, key in find_texture_references(extensions))
    return has_normal_map or "KHR_materials_anisotropy" in extensions


def _pack_base_color(maps: TextureSet, alpha_transfer: AlphaTransfer | None) -> np.ndarray:
    """[S, S, 3 or 4] uint8. The alpha is the product of the old opacity and the result's cut-out."""
    alpha = maps.alpha
    if alpha_transfer:
        old_alpha = alpha_transfer.resample_alpha(len(maps.base_color))
        alpha = old_alpha if alpha is None else cv2.multiply(old_alpha, alpha, scale=1 / 255)
    return maps.base_color if alpha is None else np.dstack([maps.base_color, alpha])
