"""Data that Burnish does not replace is preserved: a seeded property test over generated documents."""

import copy
import json

import numpy as np
import pytest
from hypothesis import given

from burnish.errors import InputError
from burnish.io import read_asset
from burnish.io.gltf.apply_result import apply_result
from burnish.io.model_reader import read_model
from support.gltf_fixtures import (
    NEW_UVS,
    SQUARE,
    TRIANGLES,
    add_float_accessor,
    declare_extensions,
    encode_test_png,
    make_random_result,
    make_rigged_square_document,
    provide_writer,
)
from support.property_testing import assert_one_sentence, corrupt_tree, make_deterministic_settings

# Each extension's texture, and its other properties.
MATERIAL_EXTENSIONS = {
    "KHR_materials_transmission": ("transmissionTexture", {"transmissionFactor": 0.9}),
    "KHR_materials_volume": ("thicknessTexture", {"thicknessFactor": 0.1}),
    "KHR_materials_ior": (None, {"ior": 1.3}),
    "KHR_materials_clearcoat": ("clearcoatNormalTexture", {"clearcoatFactor": 1}),
    "KHR_materials_sheen": ("sheenColorTexture", {"sheenColorFactor": [1, 0, 0]}),
    "KHR_materials_specular": ("specularTexture", {"specularFactor": 0.5}),
    "KHR_materials_iridescence": ("iridescenceTexture", {"iridescenceFactor": 1}),
    "KHR_materials_anisotropy": ("anisotropyTexture", {"anisotropyStrength": 0.5}),
    "KHR_materials_emissive_strength": (None, {"emissiveStrength": 3}),
}
REPLACED_PROPERTIES = ("baseColorTexture", "baseColorFactor", "metallicRoughnessTexture", "metallicFactor")


class DocumentGenerator:
    """Adds random content to the rigged square. Names are unique, so they identify items whose index changes."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.document = make_rigged_square_document()
        self.has_unknown_extensions = seed % 3 == 0

    def sample_bool(self, probability=0.5):
        return self.rng.random() < probability

    def choose_index(self, kind):
        return int(self.rng.integers(len(self.document.json[kind])))

    def add_item(self, kind, item):
        item["name"] = f"{kind} {len(self.document.json.get(kind, []))}"
        if self.sample_bool():
            item["extras"] = {"material": 7, "index": [self.rng.random(), "椅子"], "source": {"bufferView": 99}}
        if self.has_unknown_extensions and self.sample_bool(0.3):
            item.setdefault("extensions", {})["ACME_data"] = {"image": 0}
        return self.document.add_item(kind, item)

    def make_texture_info(self):
        texture_info = {"index": self.choose_index("textures"), "texCoord": int(self.rng.integers(2))}
        return texture_info | (
            {"extensions": {"KHR_texture_transform": {"offset": [0.25, 0]}}} if self.sample_bool(0.3) else {}
        )

    def add_textures(self):
        for wrap in (33071, 33648, 10497):
            self.add_item("samplers", {"wrapS": wrap, "magFilter": 9728})
        for _ in range(6):
            view = self.document.add_view(encode_test_png(self.rng.integers(256, size=(4, 4, 4))))
            self.add_item("images", {"mimeType": "image/png", "bufferView": view})
        for _ in range(12):
            self.add_item("textures", {"source": self.choose_index("images"), "sampler": self.choose_index("samplers")})

    def add_material(self):
        pbr = {"baseColorTexture": self.make_texture_info(), "metallicRoughnessTexture": self.make_texture_info()}
        material = {
            "pbrMetallicRoughness": pbr | {"metallicFactor": 0.5, "extras": {"kept": True}},
            "alphaMode": str(self.rng.choice(["OPAQUE", "MASK", "BLEND"])),
            "doubleSided": self.sample_bool(),
            "emissiveFactor": [1, 0.5, 0],
        }
        for key in ("normalTexture", "occlusionTexture", "emissiveTexture"):
            if self.sample_bool():
                material[key] = self.make_texture_info()
        for name, (texture_key, properties) in MATERIAL_EXTENSIONS.items():
            if self.sample_bool(0.3):
                texture = {texture_key: self.make_texture_info()} if texture_key and self.sample_bool() else {}
                material.setdefault("extensions", {})[name] = properties | texture
        self.add_item("materials", material)

    def make_primitive(self):
        arrays = {
            "POSITION": SQUARE + self.rng.random(3),
            "NORMAL": [[0, 0, 1]] * 4,
            "TANGENT": [[1, 0, 0, 1]] * 4,
            **{name: self.rng.random((4, 2)) for name in ("TEXCOORD_0", "TEXCOORD_1", "_CUSTOM")},
        }
        attributes = {name: self.document.add_attribute(np.float32(values)) for name, values in arrays.items()}
        self.document.json["accessors"][attributes["_CUSTOM"]] |= {"name": "custom", "extras": {"unit": "kelvin"}}
        item = {
            "attributes": attributes,
            "indices": self.document.add_indices(TRIANGLES),
            "material": self.choose_index("materials"),
            "targets": [{"POSITION": self.document.add_attribute(self.rng.random((4, 3), np.float32))}],
            "extras": {"id": self.rng.random()},
        }
        if self.sample_bool(0.3):
            item["mode"] = int(self.rng.integers(4))  # points or lines
        if self.sample_bool():
            mappings = [{"material": self.choose_index("materials"), "variants": [index]} for index in range(2)]
            item["extensions"] = {"KHR_materials_variants": {"mappings": mappings}}
        return item

    def add_node(self, scene):
        node = {"mesh": 1 + int(self.rng.integers(4)), "translation": self.rng.random(3).tolist(), "weights": [0.25]}
        extensions = {"KHR_lights_punctual": {"light": 0}, "KHR_node_visibility": {"visible": self.sample_bool(0.8)}}
        if self.sample_bool(0.3):
            translations = add_float_accessor(self.document, self.rng.random((3, 3)), "VEC3")
            extensions["EXT_mesh_gpu_instancing"] = {"attributes": {"TRANSLATION": translations}}
        scene["nodes"].append(self.add_item("nodes", node | {"camera": 0, "extensions": extensions}))

    def generate_document(self):
        content = self.document.json
        content["asset"] |= {"copyright": "© someone", "generator": "a test"}
        content["extras"] = {"materials": [3]}
        content["extensions"] = {
            "KHR_lights_punctual": {"lights": [{"type": "point"}]},
            "KHR_materials_variants": {"variants": [{"name": "a"}, {"name": "b"}]},
        }
        self.add_item("cameras", {"type": "perspective", "perspective": {"yfov": 1, "znear": 0.1}})
        self.add_item("scenes", {"nodes": []})
        self.add_textures()
        content["accessors"][add_float_accessor(self.document, [1, 2, 3], "SCALAR")]["name"] = "unused"
        for _ in range(6):
            self.add_material()
        for _ in range(5):  # no node references the last
            self.add_item("meshes", {"primitives": [self.make_primitive() for _ in range(self.rng.integers(1, 4))]})
        for scene_index in (0, 0, 0, 1, 1):
            self.add_node(content["scenes"][scene_index])
        pointer = {"pointer": f"/materials/{self.choose_index('materials')}/emissiveFactor"}
        target = {"path": "pointer", "extensions": {"KHR_animation_pointer": pointer}}
        content["animations"][0]["channels"].append({"sampler": 0, "target": target})
        return declare_extensions(self.document)


def make_result(asset, rng):
    """Each mesh takes one of two texture sets on its textured faces, with or without new UVs."""
    assignments = []
    for mesh in asset.meshes:
        set_indices = np.full(len(mesh.triangles), rng.integers(2))
        set_indices = set_indices if mesh.painted is None else np.where(mesh.painted, set_indices, -1)
        has_new_uvs = mesh.uvs is None or rng.random() < 0.5
        assignments.append((set_indices, np.resize(NEW_UVS, (len(set_indices), 3, 2)) if has_new_uvs else None))
    return make_random_result(*assignments, size=4)


def resolve_indices(document, value, key=None):
    """`value` with its texture, image, sampler, accessor and buffer view indices replaced by what they point at."""
    kinds = {"index": "textures", "source": "images", "sampler": "samplers"}
    if key in ("extras", "channels"):
        return value
    if isinstance(value, list):
        return [resolve_indices(document, item) for item in value]
    if isinstance(value, dict):
        return {name: resolve_indices(document, item, name) for name, item in value.items()}
    if key in kinds:
        return resolve_indices(document, document.json[kinds[key]][value])
    if key in ("input", "output", "inverseBindMatrices", "TRANSLATION"):
        return document.read_accessor(value).tolist()
    return document.views[value] if key == "bufferView" else value


def describe_geometry(document, item):
    """Every attribute at every corner, with its accessor's own properties."""
    corners = document.read_accessor(item["indices"])[:, 0]
    return {
        (table_index, name): (
            document.read_accessor(index)[corners].tolist(),
            [document.json["accessors"][index].get(key) for key in ("name", "extras", "normalized", "type")],
        )
        for table_index, table in enumerate([item["attributes"], *item.get("targets", [])])
        for name, index in table.items()
    }


def list_material_indices(item):
    mappings = item.get("extensions", {}).get("KHR_materials_variants", {}).get("mappings", [])
    return [user["material"] for user in [item, *mappings] if "material" in user]


def find_animated_materials(document):
    pointers = [channel["target"].get("extensions") for channel in document.json["animations"][0]["channels"]]
    return {int(pointer["KHR_animation_pointer"]["pointer"].split("/")[2]) for pointer in pointers if pointer}


def assert_same_primitive(before, after, old, new):
    expected_geometry = describe_geometry(before, old)
    actual_geometry = describe_geometry(after, new)
    assert {key: actual_geometry.get(key) for key in expected_geometry} == expected_geometry
    assert (new.get("extras"), new.get("mode")) == (old.get("extras"), old.get("mode"))
    old_indices = list_material_indices(old)
    new_indices = list_material_indices(new)
    for old_index, new_index in zip(old_indices, new_indices, strict=bool(old_indices)):
        assert (new_index == new["material"]) == (old_index == old["material"])
        assert (new_index in find_animated_materials(after)) == (old_index in find_animated_materials(before))
        expected = resolve_indices(before, before.json["materials"][old_index])
        actual = resolve_indices(after, after.json["materials"][new_index])
        if "base_color" in actual["pbrMetallicRoughness"]["baseColorTexture"]["index"]["source"]["name"]:
            assert old_index == old["material"] and "mode" not in old
            for material in (expected, actual):
                for key in REPLACED_PROPERTIES:
                    material["pbrMetallicRoughness"].pop(key, None)
        assert actual == expected


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    yield from provide_writer(tmp_path_factory)


@pytest.mark.parametrize("seed", range(30))
def test_write_preserves_all_data_that_is_not_replaced(writer, seed):
    asset = writer.read_document(DocumentGenerator(seed).generate_document())
    before = asset.document
    snapshot = copy.deepcopy(asset.document.json)
    result = make_result(asset, np.random.default_rng(seed))
    output = writer.write_asset(asset, result)
    after = output.document
    assert before.json == snapshot

    for key in ("asset", "extras", "extensions", "scene", "scenes", "cameras", "skins"):
        assert resolve_indices(after, after.json[key]) == resolve_indices(before, before.json[key])
    old_animation, new_animation = (resolve_indices(item, item.json["animations"][0]) for item in (before, after))
    assert new_animation | {"channels": new_animation["channels"][:2]} == old_animation
    mesh_pairs = {(5, 5)}
    for old, new in zip(before.json["nodes"], after.json["nodes"], strict=True):
        assert resolve_indices(after, new | {"mesh": 0}) == resolve_indices(before, old | {"mesh": 0})
        mesh_pairs.add((old.get("mesh", 0), new.get("mesh", 0)))
    for old_index, new_index in mesh_pairs:
        old_mesh = before.json["meshes"][old_index]
        new_mesh = after.json["meshes"][new_index]
        assert new_mesh | {"primitives": []} == old_mesh | {"primitives": []}
        for old, new in zip(old_mesh["primitives"], new_mesh["primitives"], strict=True):
            assert_same_primitive(before, after, old, new)

    # Only textures that a replaced map used may be removed, and with an unknown extension no index changes.
    pbr_models = [material["pbrMetallicRoughness"] for material in before.json["materials"]]
    replaceable = {pbr[key]["index"] for pbr in pbr_models for key in pbr if key.endswith("Texture")}
    actual_textures = resolve_indices(after, after.json["textures"])
    for index, texture in enumerate(resolve_indices(before, before.json["textures"])):
        assert texture in actual_textures or index in replaceable
        assert "ACME_data" not in before.json["extensionsUsed"] or actual_textures[index] == texture
    assert "unused" in [accessor.get("name") for accessor in after.json["accessors"]]
    assert [item["name"] for item in after.json["materials"][:6]] == [item["name"] for item in before.json["materials"]]
    assert set(after.json["extensionsUsed"]) >= set(before.json["extensionsUsed"]) - {"KHR_texture_transform"}


GLB = DocumentGenerator(1).generate_document().to_glb()
JSON_END = 20 + int.from_bytes(GLB[12:16], "little")
CONTENT = json.loads(GLB[20:JSON_END])


@make_deterministic_settings(40)
@given(corrupt_tree({key: value for key, value in CONTENT.items() if key != "buffers"}))
def test_corrupt_document_is_written_or_raises_input_error(writer, content):
    (writer.directory / "damaged.bin").write_bytes(GLB[JSON_END + 8 :])
    (writer.directory / "damaged.gltf").write_text(json.dumps(content | {"buffers": [{"uri": "damaged.bin"}]}))
    try:
        asset = read_asset(writer.directory / "damaged.gltf")
        result = make_result(asset, np.random.default_rng(0))
        document = apply_result(asset.document, asset.primitive_instances, result, ["a", "b"])
        read_model(asset)
    except InputError as error:
        assert_one_sentence(error)
    else:
        assert document.to_glb().startswith(b"glTF")
