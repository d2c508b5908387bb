"""Converts MTL materials to glTF materials."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from burnish.io.gltf.document import Document, Json
from burnish.io.mtl import MtlMaterial, parse_numbers
from burnish.io.obj_syntax import MAX_REPORTED_KEYWORD_LENGTH
from burnish.io.source import Source
from burnish.io.text import NameIndex
from burnish.io.texture_store import TextureMap, TextureStore, add_extension

# The Phong lighting model's terms, which a metallic-roughness material replaces or which only qualify another value.
SUPERSEDED_KEYWORDS = {"ka", "ks", "kd", "ns", "ni", "tf", "tr", "illum", "sharpness", "pcr"}
GLASS_MODELS = (4, 6, 7, 9)  # values of `illum`
DEFAULT_DIFFUSE = 0.8  # for a missing `Kd`
DEFAULT_SHININESS = 250  # for a missing `Ns`
MAX_SHININESS = 1000
SHEEN_ROUGHNESS = 0.5  # MTL has no such value; this is Blender's default


@dataclass(frozen=True)
class MapClassificationConfig:
    translucent_range: tuple[int, int] = (8, 247)  # uint8 alpha, exclusive
    max_translucent_fraction: float = 0.1  # of an opacity map's texels, for it to be a cutout
    sample_size: int = 256  # texels per side that are sampled to distinguish normals from heights
    normal_length_tolerance: float = 0.25  # of the median vector length, around 1
    min_z_margin: float = 0.1  # by which the mean normal's Z exceeds its X and Y


DEFAULT_CONFIG = MapClassificationConfig()


class MaterialConverter:
    """Adds each material to the document when it is first used."""

    def __init__(self, document: Document, materials: dict[str, MtlMaterial], source: Source) -> None:
        self.document = document
        self.source = source
        self.textures = TextureStore(document, source)
        self._materials = NameIndex(materials)
        self._indices: dict[tuple[str, bool], int] = {}

    def get_material_index(self, name: str, has_uvs: bool) -> int:
        """A primitive without UVs gets the material without its maps, as glTF requires."""
        if (name, has_uvs) not in self._indices:
            material = _Conversion(self, name, self._find_material(name, has_uvs)).convert()
            index = self._indices.get((name, not has_uvs))
            if index is None or self.document.json["materials"][index] != material:
                index = self.document.add_item("materials", material)
            self._indices[name, has_uvs] = index
        return self._indices[name, has_uvs]

    def _find_material(self, name: str, has_uvs: bool) -> MtlMaterial:
        material = self._materials.find(name) or self._materials.find(name.strip('"'))
        if material is None and self.source.dependencies:  # a missing library has its own note
            self.source.add_grouped_note("uses materials that no MTL file defines:", name)
        if material and material.maps and not has_uvs:
            self.source.report_dropped(f"the maps of {name} on faces or lines without UVs")
            return MtlMaterial(material.values)
        return material or MtlMaterial()


class _Conversion:
    """One material. Each statement is removed as it is converted, so that the remaining ones can be reported."""

    def __init__(self, converter: MaterialConverter, name: str, material: MtlMaterial) -> None:
        self.document = converter.document
        self.source = converter.source
        self.textures = converter.textures
        self.name = name
        self.keywords = set(material.values)
        self.values = dict(material.values)
        self.maps = dict(material.maps)
        self.used_paths: set[Path | None] = set()
        self.pbr: Json = {}
        self.material: Json = {"name": name, "doubleSided": True, "pbrMetallicRoughness": self.pbr}

    def convert(self) -> Json:
        self._convert_base_color()
        self._convert_metallic_roughness()
        self._convert_normal_map()
        self._convert_emission()
        self._convert_transmission()
        self._convert_layers()
        for keyword, argument in self.values.items():
            if keyword not in SUPERSEDED_KEYWORDS and parse_numbers(argument, [0] * 3) != [0] * 3:
                self.source.report_dropped(f"the MTL statement {keyword[:MAX_REPORTED_KEYWORD_LENGTH]}")
        for keyword, texture_map in self.maps.items():
            if texture_map.path is None:
                self.source.report_missing(texture_map.name)
            elif texture_map.path not in self.used_paths:
                self.source.report_dropped(f"{keyword} {texture_map.name}")
        return self.material

    def _pop_color(self, keyword: str, default: float) -> np.ndarray:
        """[3], not negative. A single value is a gray."""
        argument = self.values.pop(keyword, "").removeprefix("-halo")
        if (first := parse_numbers(argument, [default])) is None:
            self.source.report_dropped(f"the invalid {keyword} of {self.name}")
        return np.array(parse_numbers(argument, (first or [default]) * 3) or [default] * 3, float).clip(0)

    def _pop_factor(self, keyword: str, default: float) -> float:
        return min(1.0, float(self._pop_color(keyword, default)[0]))

    def _pop_map(self, *keywords: str, is_color: bool = False) -> TextureMap | None:
        """The first of these maps that can be read."""
        for keyword in keywords:
            if keyword in self.maps:
                texture_map = replace(self.maps.pop(keyword), is_color=is_color)
                if self.textures.read_texture(texture_map):
                    self.used_paths.add(texture_map.path)
                    return texture_map
        return None

    def _convert_base_color(self) -> None:
        color = self._pop_color("kd", DEFAULT_DIFFUSE).clip(max=1)
        color_map = self._pop_map("map_kd", is_color=True)
        alpha_map = self._pop_alpha_map()
        # Some exporters write `Tr 1` for an opaque material, and `d 0` beside a map that holds the opacity.
        alpha = self._pop_factor("d", 1) if "d" in self.keywords else 1 - self._pop_factor("tr", 0) or 1
        alpha = alpha or float(alpha_map is not None)
        if color_map is None or alpha < 1:  # as in Blender, the map replaces Kd
            self.pbr["baseColorFactor"] = [*([1, 1, 1] if color_map else color.tolist()), alpha]
        if alpha_map:
            channels = [color_map and replace(color_map, channel=channel) for channel in "rgb"]
            self.pbr["baseColorTexture"] = self.textures.add_packed_texture([*channels, alpha_map])
        elif color_map:
            self.pbr["baseColorTexture"] = self.textures.add_texture(color_map)
        if alpha < 1 or alpha_map:
            is_cutout = alpha == 1 and alpha_map and self.textures.classify_texture(alpha_map, _is_cutout)
            self.material["alphaMode"] = "MASK" if is_cutout else "BLEND"

    def _pop_alpha_map(self) -> TextureMap | None:
        """Without -imfchan, it is the image's alpha channel, or its luminance if that is opaque."""
        texture_map = self._pop_map("map_d", "map_opacity")
        if texture_map is None and (texture_map := self._pop_map("map_tr")):
            texture_map = replace(texture_map, is_inverted=True)
        if texture_map and not texture_map.channel and self.textures.classify_texture(texture_map, _has_alpha):
            return replace(texture_map, channel="m", is_inverted=False)
        return texture_map

    def _convert_metallic_roughness(self) -> None:
        """`Ns`, `map_Ns` and `map_refl` are read as Blender writes them."""
        shininess = self._pop_color("ns", DEFAULT_SHININESS)[0]
        roughness = self._pop_factor("pr", 1 - min(1, shininess / MAX_SHININESS) ** 0.5)
        metallic = self._pop_factor("pm", 0)
        roughness_map = self._pop_map("map_pr", "map_ns")
        metallic_map = self._pop_map("map_pm", "map_refl")
        self.pbr["metallicFactor"] = 1 if metallic_map else metallic
        self.pbr["roughnessFactor"] = 1 if roughness_map else roughness
        if roughness_map or metallic_map:
            self.pbr["metallicRoughnessTexture"] = self.textures.add_packed_texture([None, roughness_map, metallic_map])

    def _convert_normal_map(self) -> None:
        normal_map = self._pop_map("norm", "map_kn")
        while normal_map is None and (bump_map := self._pop_map("map_bump", "bump")):
            if self.textures.classify_texture(bump_map, _is_normal_map):
                normal_map = bump_map
            else:
                self.source.report_dropped(f"the height map {bump_map.name}")
        if normal_map:
            self.material["normalTexture"] = self.textures.add_texture(normal_map) | {"scale": normal_map.strength}

    def _convert_emission(self) -> None:
        emission = self._pop_color("ke", 0)
        if emission_map := self._pop_map("map_ke", is_color=True):
            self.material["emissiveTexture"] = self.textures.add_texture(emission_map)
            emission = np.ones(3)
        if emission.any():
            self.material["emissiveFactor"] = (emission / max(1, emission.max())).tolist()
        if emission.max() > 1:
            self._add_extension("emissive_strength", {"emissiveStrength": float(emission.max())})

    def _convert_transmission(self) -> None:
        """No single statement identifies glass.

        For opaque materials, Maya writes `illum 4` and `Tf 1 1 1`, Cinema 4D `illum 7`, and 3ds Max `Tf 1 1 1` and
        `Ni 1.5`. Blender's PBR extension writes its transmission weight as `Tf`, whatever the `illum`.
        """
        model = self._pop_color("illum", 2)[0]
        ior = float(self._pop_color("ni", 1)[0])
        has_filter = "tf" in self.keywords
        filter_color = self._pop_color("tf", 1).clip(max=1)
        is_blender_glass = has_filter and "pcr" in self.keywords and "tr" not in self.keywords
        is_glass = ior > 1 and model in GLASS_MODELS and (has_filter or model == 7)
        if (is_glass or is_blender_glass) and filter_color.any():
            self._add_extension("transmission", {"transmissionFactor": float(filter_color.max())})
            if ior > 1:
                self._add_extension("ior", {"ior": ior})
            if not is_blender_glass and "baseColorTexture" not in self.pbr:  # glTF filters by the base color
                self.pbr["baseColorFactor"][:3] = (filter_color / filter_color.max()).tolist()
        elif model == 4 and 0 < filter_color.mean() < 1 and not self.keywords & {"d", "tr"}:  # Maya's opacity
            self.pbr.setdefault("baseColorFactor", [1] * 4)[3] = float(filter_color.mean())
            self.material["alphaMode"] = "BLEND"

    def _convert_layers(self) -> None:
        weight = self._pop_factor("pc", 0)
        weight_map = self._pop_map("map_pc")
        if weight or weight_map:
            clearcoat: Json = {"clearcoatFactor": weight, "clearcoatRoughnessFactor": self._pop_factor("pcr", 0)}
            if weight_map:
                texture_info = self.textures.add_packed_texture([weight_map, None, None])
                clearcoat |= {"clearcoatFactor": 1, "clearcoatTexture": texture_info}
            if roughness_map := self._pop_map("map_pcr"):
                texture_info = self.textures.add_packed_texture([None, roughness_map, None])
                clearcoat |= {"clearcoatRoughnessFactor": 1, "clearcoatRoughnessTexture": texture_info}
            self._add_extension("clearcoat", clearcoat)
        color = self._pop_color("ps", 0).clip(max=1)
        color_map = self._pop_map("map_ps", is_color=True)
        if color.any() or color_map:
            sheen: Json = {"sheenColorFactor": color.tolist(), "sheenRoughnessFactor": SHEEN_ROUGHNESS}
            if color_map:
                sheen |= {"sheenColorFactor": [1, 1, 1], "sheenColorTexture": self.textures.add_texture(color_map)}
            self._add_extension("sheen", sheen)

    def _add_extension(self, name: str, content: Json) -> None:
        add_extension(self.document, self.material, f"KHR_materials_{name}", content)


def _has_alpha(textures: TextureStore, texture_map: TextureMap) -> bool:
    return bool(textures.read_pixels(texture_map)[..., 3].min() < 255)


def _is_cutout(
    textures: TextureStore, texture_map: TextureMap, config: MapClassificationConfig = DEFAULT_CONFIG
) -> bool:
    alpha = textures.read_scalars(texture_map)
    low, high = config.translucent_range
    return bool(((alpha > low) & (alpha < high)).mean() < config.max_translucent_fraction)


def _is_normal_map(
    textures: TextureStore, texture_map: TextureMap, config: MapClassificationConfig = DEFAULT_CONFIG
) -> bool:
    """Whether it holds unit vectors around +Z. `bump` also names height maps, and color maps used in their place."""
    pixels = textures.read_pixels(texture_map)
    step = -(-max(pixels.shape) // config.sample_size)
    vectors = pixels[::step, ::step, :3].reshape(-1, 3) / 127.5 - 1
    mean = vectors.mean(0)
    length = np.median(np.linalg.norm(vectors, axis=1))
    return bool(
        abs(length - 1) < config.normal_length_tolerance and mean[2] > np.abs(mean[:2]).max() + config.min_z_margin
    )
