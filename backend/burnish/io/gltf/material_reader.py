"""Reads a Document's existing materials: their UV mappings, samplers and maps."""

import contextlib
import functools
from dataclasses import dataclass

import numpy as np

from burnish.io.gltf.document import Document, Json, iterate_objects
from burnish.io.gltf.extensions import SPECULAR_GLOSSINESS, TEXTURE_TRANSFORM, VARIANTS, get_extension
from burnish.io.images import PILLOW_ERRORS, open_8_bit_image
from burnish.job import GENERATED_NORMAL_MAP_PREFIX, Slot
from burnish.scene import Wrap

WRAP_CODES: dict[Wrap, int] = {"repeat": 10497, "extend": 33071, "mirror": 33648}
NEAREST = 9728
UV_TOLERANCE = 0.02  # UVs this far outside the unit square count as inside


@dataclass(frozen=True)
class Sampler:
    wraps: tuple[Wrap, Wrap]  # along u and v
    is_nearest: bool  # when magnified

    def get_wrap_properties(self) -> Json:
        """The glTF sampler's wrap properties that differ from the default."""
        pairs = zip(("wrapS", "wrapT"), self.wraps, strict=True)
        return {key: WRAP_CODES[wrap] for key, wrap in pairs if wrap != "repeat"}


class TextureReader:
    """Decodes each texture once, however many materials use it."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._read_pixels = functools.cache(lambda index: read_texture(document, {"index": index}))
        self._has_transparency: dict[int, bool] = {}

    def read_pixels(self, texture_info: Json) -> np.ndarray | None:
        """See `read_texture`."""
        return self._read_pixels(texture_info["index"])

    def has_transparency(self, texture_info: Json) -> bool:
        if texture_info["index"] not in self._has_transparency:
            pixels = self.read_pixels(texture_info)
            self._has_transparency[texture_info["index"]] = pixels is not None and bool(pixels[..., 3].min() < 255)
        return self._has_transparency[texture_info["index"]]

    def read_sampler(self, texture_info: Json) -> Sampler:
        index = self.document.json["textures"][texture_info["index"]].get("sampler")
        samplers = self.document.json.get("samplers", [])
        sampler = samplers[index] if index in range(len(samplers)) else {}  # some exporters write -1 for none
        wraps = {code: wrap for wrap, code in WRAP_CODES.items()}
        wrap_u, wrap_v = (wraps.get(sampler.get(key, 0), "repeat") for key in ("wrapS", "wrapT"))
        return Sampler((wrap_u, wrap_v), sampler.get("magFilter") == NEAREST)


def wrap_coordinates(coordinates: np.ndarray, length: int, wrap: Wrap) -> np.ndarray:
    """Pixel coordinates along an axis of `length` pixels, wrapped into the image. Pixel centers are integers."""
    if wrap == "repeat":
        return coordinates % length
    if wrap == "mirror":
        coordinates = length - 0.5 - np.abs((coordinates + 0.5) % (2 * length) - length)
    return coordinates.clip(0, length - 1)


def exceeds_unit_square(uvs: np.ndarray, sampler: Sampler) -> bool:
    """Whether the [..., 2] UVs address other texels through `sampler` than through a repeating sampler."""
    axes = [axis for axis, wrap in enumerate(sampler.wraps) if wrap != "repeat"]
    return bool(axes) and bool((np.abs(uvs[..., axes] - 0.5) > 0.5 + UV_TOLERANCE).any())


def get_base_color(material: Json) -> tuple[Json | None, list[float]]:
    """The textureInfo and the [4] factor, in either of glTF's material models."""
    if SPECULAR_GLOSSINESS in material.get("extensions", {}):
        model = get_extension(material, SPECULAR_GLOSSINESS)
        prefix = "diffuse"
    else:
        model = material.get("pbrMetallicRoughness", {})
        prefix = "baseColor"
    return model.get(f"{prefix}Texture"), model.get(f"{prefix}Factor", [1, 1, 1, 1])


def is_opaque(material: Json) -> bool:
    return material.get("alphaMode", "OPAQUE") == "OPAQUE"


def get_opacity_texture(material: Json) -> Json | None:
    return None if is_opaque(material) else get_base_color(material)[0]


def get_authored_normal_texture(document: Document, material: Json) -> Json | None:
    """The material's `normalTexture`, unless Burnish generated it."""
    if (texture_info := material.get("normalTexture")) is None:
        return None
    items = iterate_objects(document.json["textures"][texture_info["index"]])
    names = [document.json["images"][item["source"]].get("name", "") for item in items if "source" in item]
    return None if any(name.startswith(GENERATED_NORMAL_MAP_PREFIX) for name in names) else texture_info


def get_material(document: Document, primitive: Json) -> Json:
    return document.json["materials"][primitive["material"]] if "material" in primitive else {}


def find_material_users(primitive: Json) -> list[Json]:
    """The objects that hold a `material` index: the primitive, then its variant mappings."""
    return [primitive, *get_extension(primitive, VARIANTS).get("mappings", [])]


def get_uv_mapping(texture_info: Json) -> Json:
    """The UV set and the transform of a textureInfo."""
    transform = dict(get_extension(texture_info, TEXTURE_TRANSFORM))
    mapping: Json = {"texCoord": transform.pop("texCoord", texture_info.get("texCoord", 0))}
    return mapping | ({"extensions": {TEXTURE_TRANSFORM: transform}} if transform else {})


def get_primary_uv_mapping(material: Json) -> Json:
    """The mapping that becomes Mesh.uvs, and that new maps use unless they get new UVs.

    The opacity's comes first, because the opacity shares a texture with the new base color.
    """
    texture_infos = [get_opacity_texture(material), material.get("normalTexture"), get_base_color(material)[0]]
    return get_uv_mapping(next(filter(None, texture_infos), material.get("occlusionTexture", {})))


def read_uvs(document: Document, primitive: Json, mapping: Json) -> np.ndarray | None:
    """[V, 2] float32, v up."""
    if (accessor := primitive["attributes"].get(f"TEXCOORD_{mapping['texCoord']}")) is None:
        return None
    transform = get_extension(mapping, TEXTURE_TRANSFORM)
    angle = transform.get("rotation", 0)
    cos, sin = np.cos(angle), np.sin(angle)
    uvs = document.read_floats(accessor) * transform.get("scale", 1) @ np.array([[cos, -sin], [sin, cos]])
    return np.nan_to_num(flip_v(uvs + transform.get("offset", 0)), copy=False, posinf=0, neginf=0)


def flip_v(uvs: np.ndarray) -> np.ndarray:
    """Converts between glTF's v, which points down, and Burnish's, which points up."""
    return (uvs * [1, -1] + [0, 1]).astype(np.float32)


def find_image_files(document: Document, texture_info: Json) -> list[bytes]:
    """A texture's own source, then those of extensions such as KHR_texture_basisu."""
    texture = document.json["textures"][texture_info["index"]]
    sources = [item["source"] for item in iterate_objects(texture) if "source" in item]
    return [document.views[document.json["images"][source]["bufferView"]] for source in sources]


def read_texture(document: Document, texture_info: Json) -> np.ndarray | None:
    """[H, W, 4] uint8 as stored, from the first of the texture's sources that can be decoded, or None."""
    for file in find_image_files(document, texture_info):
        with contextlib.suppress(*PILLOW_ERRORS):
            return np.asarray(open_8_bit_image(file).convert("RGBA"))
    return None


class SlotReader:
    """Materials that use a texture in the same way share its array."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.textures = TextureReader(document)
        self._read_normal_map = functools.cache(self._decode_normal_map)
        self._read_occlusion_map = functools.cache(self._decode_occlusion_map)

    def read_slot(self, material: Json, name: str, uvs: list[np.ndarray]) -> Slot:
        """uvs: [T, 3, 2] for each mesh with this material. A slot's maps are read through them, and repeat."""

        def is_usable(texture_info: Json) -> bool:
            sampler = self.textures.read_sampler(texture_info)
            is_outside = any(exceeds_unit_square(mesh_uvs, sampler) for mesh_uvs in uvs)
            return bool(uvs) and get_uv_mapping(texture_info) == get_primary_uv_mapping(material) and not is_outside

        slot = Slot(str(material.get("name") or name))
        if (texture_info := get_authored_normal_texture(self.document, material)) and is_usable(texture_info):
            slot.normal_map = self._read_normal_map(texture_info["index"], texture_info.get("scale", 1))
        if (texture_info := material.get("occlusionTexture")) and is_usable(texture_info):
            slot.occlusion_map = self._read_occlusion_map(texture_info["index"], texture_info.get("strength", 1))
        return slot

    def _decode_normal_map(self, index: int, scale: float) -> np.ndarray | None:
        if (pixels := read_texture(self.document, {"index": index})) is None:
            return None
        if scale == 1:
            return pixels[..., :3].copy()
        normals = (pixels[..., :3] / np.float32(127.5) - 1) * np.array([scale, scale, 1], np.float32)
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
        return np.rint((normals + 1) * 127.5).astype(np.uint8)

    def _decode_occlusion_map(self, index: int, strength: float) -> np.ndarray | None:
        if (pixels := read_texture(self.document, {"index": index})) is None:
            return None
        return np.rint(255 - (255 - np.arange(256)) * float(strength)).astype(np.uint8)[pixels[..., 0]]
