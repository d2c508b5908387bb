"""MTL files and textures: where they are found, and the glTF materials that they become."""

import os
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import PngImagePlugin

from burnish.io import read_asset, write_result
from burnish.io.dependencies import find_dependencies
from support.gltf_fixtures import SQUARE, TRIANGLES, assert_valid_gltf, make_random_result, save_glb
from support.mesh_format_fixtures import QUAD, VERTICES, encode_image, get_image_bytes, get_texels, make_ply, read_files

RED = encode_image([[[255, 0, 0]]])
FLAT_NORMAL = encode_image([[[128, 128, 255]]])
BODY = f"{VERTICES}usemtl wood\n{QUAD}"
OBJ = f"mtllib a.mtl\n{BODY}"


@pytest.fixture
def convert_material(tmp_path):
    def convert_statements(statements, **images):
        """The asset and its one material. Each keyword is the stem of a PNG file."""
        files = {f"{stem}.png": content for stem, content in images.items()}
        asset = read_files(tmp_path, {"a.obj": OBJ, "a.mtl": f"newmtl wood\n{statements}\n"} | files)
        [material] = asset.document.json["materials"]
        return asset, material | material["pbrMetallicRoughness"] | material.get("extensions", {})

    return convert_statements


def assert_is_red(asset):
    [material] = asset.document.json["materials"]
    assert get_texels(asset.document, material["pbrMetallicRoughness"]["baseColorTexture"]).tolist() == [
        [[255, 0, 0, 255]]
    ]
    assert asset.source.notes == []


@pytest.mark.parametrize(
    ("stored_name", "actual"),
    [
        ("Red.PNG", "red.png"),
        (r"Maps\Sub\red.png", "maps/sub/Red.png"),
        ('"my red.png"', "my red.png"),
        ("my%20red.png", "my red.png"),
        ("100%25.png", "100%25.png"),
        (r"C:\Users\me\project\bark\red.png", "bark/red.png"),
        ("file:///Users/me/my%20red.png", "my red.png"),
        ("/home/me/red.png", "Textures/red.png"),
        ("red.png", "../textures/red.png"),
        ("red.jpg", "red.jpeg"),
        ("red.png -s 1 1 1 # a comment", "red.png"),
        ("-s 1 2 - red.png", "- red.png"),
        ("-bm 1 2 red.png", "2 red.png"),
        ("tête.png", unicodedata.normalize("NFD", "tête.png")),
        ("Дерево.png".encode("cp1251"), "Дерево.png"),
        ("木材.png".encode("gbk"), "木材.png"),
    ],
)
def test_texture_is_found_locally_and_on_batch_worker(tmp_path, stored_name, actual):
    library = b"newmtl wood\nmap_Kd " + (stored_name.encode() if isinstance(stored_name, str) else stored_name)
    assert_is_red(read_files(tmp_path / "in/source", {"a.obj": OBJ, "a.mtl": library, actual: RED}))
    mesh_path = tmp_path / "in/source/a.obj"
    for destination, path in (find_dependencies(mesh_path) | {mesh_path: mesh_path}).items():
        copy_path = tmp_path / "worker" / destination.relative_to(tmp_path / "in")
        copy_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy_path)
    assert_is_red(read_asset(tmp_path / "worker/source/a.obj"))


@pytest.mark.parametrize(
    ("statements", "actual"),
    [
        ("mtllib Chair.MTL", "chair.mtl"),
        ('mtllib "my chair.mtl"', "my chair.mtl"),
        ("mtllib empty.mtl my chair.mtl", "my chair.mtl"),
        ("mtllib chair.mtl\nmtllib empty.mtl", "chair.mtl"),
        (r"mtllib D:\export\lib\chair.mtl", "lib/chair.mtl"),
        ("", "a.mtl"),
    ],
)
def test_library_is_found_with_the_textures_beside_it(tmp_path, statements, actual):
    files = {actual: "newmtl wood\nmap_Kd red.png", os.path.join(os.path.dirname(actual), "red.png"): RED}
    assert_is_red(read_files(tmp_path, {"a.obj": f"{statements}\n{BODY}", "empty.mtl": ""} | files))
    assert {tmp_path / name for name in files} <= set(find_dependencies(tmp_path / "a.obj"))


def test_missing_library_material_and_texture_are_named(tmp_path):
    [note] = read_files(tmp_path, {"a.obj": OBJ}).source.notes
    assert "a.mtl" in note and "missing" in note
    files = {"a.obj": f"{OBJ}usemtl iron\n{QUAD}", "a.mtl": "newmtl wood\nmap_Kd Ель.png\nnorm b.png", "Дуб.png": RED}
    missing, undefined = read_files(tmp_path, files | {"b.png": RED[:45]}).source.notes
    assert "Ель.png, b.png" in missing and undefined.endswith("iron.")


def test_every_referenced_file_is_a_dependency(tmp_path):
    library = "newmtl wood\nmap_Ks a.png\nnewmtl unused\nmap_Kd b.png"
    asset = read_files(tmp_path, {"a.obj": OBJ, "a.mtl": library, "a.png": RED, "b.png": RED})
    assert {path.name for path in asset.source.files} == {"a.obj", "a.mtl", "a.png", "b.png"}
    ply = make_ply([], [(0, 0, 0)], [(3, 0, 0, 0)], comments=["comment TextureFile B.png"])
    (tmp_path / "a.ply").write_text(ply)
    assert find_dependencies(tmp_path / "a.ply") == {tmp_path / "b.png": tmp_path / "b.png"}


@pytest.mark.parametrize(
    ("names", "obj_encoding", "mtl_encoding"),
    [
        (["Дерево", "Металл"], "cp1251", "cp1251"),
        (["Дерево", "Металл"], "cp1251", "utf-16"),
        (["木材", "金属"], "gbk", "gbk"),
        (["マテリアル", "きんぞく"], "cp932", "cp932"),
        (["métal", "Métal"], "utf-8", "utf-8-sig"),
    ],
)
def test_material_names_in_any_encoding_stay_distinct(tmp_path, names, obj_encoding, mtl_encoding):
    obj = "mtllib a.mtl\n" + VERTICES * 500 + "".join(f"usemtl {name}\n{QUAD}" for name in names)
    library = f"newmtl {names[0]}\nKd 1 0 0\nnewmtl {names[1]}\nKd 0 0 1\n"
    asset = read_files(tmp_path, {"a.obj": obj.encode(obj_encoding), "a.mtl": library.encode(mtl_encoding)})
    assert [slot.name for slot in asset.slots] == names
    colors = [material["pbrMetallicRoughness"]["baseColorFactor"] for material in asset.document.json["materials"]]
    assert colors == [[1, 0, 0, 1], [0, 0, 1, 1]]


def test_map_options_become_a_transform_and_a_sampler(convert_material, tmp_path):
    statements = "map_Kd -clamp on red.png\nmap_Bump -s 8 4 1 -o 0.5 -0.25 -bm 5e-1 normal.png"
    asset, material = convert_material(statements, red=RED, normal=FLAT_NORMAL)
    assert np.allclose(asset.meshes[0].uvs[0], [[0.5, -0.25], [8.5, -0.25], [8.5, 3.75]])
    assert material["normalTexture"]["scale"] == 0.5
    sampler_index = asset.document.json["textures"][material["baseColorTexture"]["index"]]["sampler"]
    assert asset.document.json["samplers"][sampler_index] == {"wrapS": 33071, "wrapT": 33071}
    assert_valid_gltf(save_glb(asset.document, tmp_path / "a.glb"))


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("d 0.25", 0.25),
        ("d -halo 0,25", 0.25),
        ("Tr 0.75", 0.25),
        ("d 0.25\nTr 0.25", 0.25),
        ("illum 9\nNi 1.45\nd 0.25", 0.25),  # Blender's alpha
        ("illum 4\nTf 0.25 0.25 0.25\nNi 1.00", 0.25),  # Maya's
        ("d 0.25\nmap_Kd red.png", 0.25),
        ("Tr 1", 1),
        ("illum 4\nTf 1 1 1\nNi 1.00", 1),  # the opaque defaults of Maya, Cinema 4D and 3ds Max
        ("illum 7", 1),
        ("illum 2\nNi 1.5\nd 1\nTr 0\nTf 1 1 1", 1),
    ],
)
def test_opacity_is_kept_and_not_converted_to_transmission(convert_material, statements, expected):
    _, material = convert_material(statements, red=RED)
    assert material["baseColorFactor"][3] == expected and "extensions" not in material
    assert material.get("alphaMode") == ("BLEND" if expected < 1 else None)


@pytest.mark.parametrize(
    ("statement", "texels", "expected_alpha", "expected_mode"),
    [
        ("map_d", [0, 255], [0, 255], "MASK"),
        ("map_d", [64, 128], [64, 128], "BLEND"),
        ("map_Tr", [0, 255], [255, 0], "MASK"),
        ("map_d", [(9, 9, 9, 0), (9, 9, 9, 255)], [0, 255], "MASK"),
        ("map_d -imfchan g", [(255, 0, 9, 255), (0, 255, 9, 0)], [0, 255], "MASK"),
        ("map_d -imfchan l", [(0, 0, 0, 255), (255, 255, 255, 0)], [0, 255], "MASK"),
    ],
)
def test_opacity_map_is_read_from_its_channel(convert_material, statement, texels, expected_alpha, expected_mode):
    asset, material = convert_material(f"map_Kd red.png\n{statement} alpha.png", red=RED, alpha=encode_image([texels]))
    expected = [[[255, 0, 0, alpha] for alpha in expected_alpha]]
    assert get_texels(asset.document, material["baseColorTexture"]).tolist() == expected
    assert material["alphaMode"] == expected_mode


def test_opacity_map_survives_new_maps(convert_material, tmp_path):
    asset, _ = convert_material("map_d -s 2 1 alpha.png", alpha=encode_image([[255] * 8 + [0] * 8]))
    write_result(asset, make_random_result(([0, 0], SQUARE[TRIANGLES, :2]), size=64), tmp_path / "out.glb")
    document = read_asset(tmp_path / "out.glb").document
    [material] = document.json["materials"]
    alpha = get_texels(document, material["pbrMetallicRoughness"]["baseColorTexture"])[32, 8::16, 3]
    assert alpha.tolist() == [255, 0, 255, 0] and material["alphaMode"] == "MASK"


def test_opacity_map_keeps_its_own_transform(convert_material):
    alpha = encode_image([[255, 0], [0, 0]])
    asset, material = convert_material("map_Kd -s 3 3 red.png\nmap_d -s 2 1 -o 0 0.5 alpha.png", red=RED, alpha=alpha)
    texels = get_texels(asset.document, material["baseColorTexture"])
    assert texels[[0, -1], :, 3].tolist() == [[0, 0, 0, 0], [255, 0, 255, 0]]
    assert "extensions" not in material["baseColorTexture"] and "resampled" in asset.source.notes[0]


@pytest.mark.parametrize(
    ("statements", "expected_color"),
    [("illum 7\nKd 0 0 0\nTf 0.4 0.8 0.8", [0.5, 1, 1, 1]), ("Kd 1 0 0\nPcr 0.03\nTf 0.8 0.8 0.8", [1, 0, 0, 1])],
)
def test_glass_becomes_transmission(convert_material, statements, expected_color):
    _, material = convert_material(f"Ni 1.33\n{statements}")
    assert material.get("KHR_materials_transmission") == {"transmissionFactor": 0.8}
    assert material["KHR_materials_ior"] == {"ior": 1.33} and material["baseColorFactor"] == expected_color


def test_clearcoat_sheen_emission_and_blender_maps_are_kept(convert_material, tmp_path):
    statements = "Pc 0.5\nmap_Pcr gray.png\nPs 0.25\nKe 4 2 0\nmap_Ns gray.png\nmap_refl white.png\naniso 0"
    asset, material = convert_material(statements, gray=encode_image([[64]]), white=encode_image([[255]]))
    assert material["emissiveFactor"] == [1, 0.5, 0]
    assert material["KHR_materials_emissive_strength"] == {"emissiveStrength": 4}
    clearcoat = material["KHR_materials_clearcoat"]
    assert clearcoat["clearcoatFactor"] == 0.5 and material["KHR_materials_sheen"]["sheenColorFactor"] == [0.25] * 3
    assert get_texels(asset.document, clearcoat["clearcoatRoughnessTexture"])[0, 0, 1] == 64
    assert get_texels(asset.document, material["metallicRoughnessTexture"])[0, 0, 1:3].tolist() == [64, 255]
    assert asset.source.notes == []
    assert_valid_gltf(save_glb(asset.document, tmp_path / "a.glb"))


def test_unsupported_statements_are_named(convert_material):
    statements = "map_Kd -mm 0.1 2 red.png\nbump beige.png\ndisp gray.png\naniso 0.5"
    asset, material = convert_material(statements, red=RED, beige=encode_image([[[210, 200, 180]]]), gray=RED)
    assert "normalTexture" not in material
    [note] = asset.source.notes
    assert all(name in note for name in ("-mm of red.png", "height map beige.png", "disp gray.png", "aniso"))


def test_color_tags_apply_to_color_maps_only(convert_material):
    tags = PngImagePlugin.PngInfo()
    tags.add(b"gAMA", (100_000).to_bytes(4))
    linear = encode_image([[[55, 55, 55]]], pnginfo=tags)
    jpeg = encode_image([[[0, 9, 99]]], "JPEG")
    statements = "map_Kd linear.png\nmap_Pr linear.png\nnorm linear.png\nmap_Ke jpeg.png"
    asset, material = convert_material(statements, linear=linear, jpeg=jpeg)
    keys = ("baseColorTexture", "metallicRoughnessTexture", "normalTexture")
    assert [get_texels(asset.document, material[key])[0, 0, 1] for key in keys] == [128, 55, 55]
    assert get_image_bytes(asset.document, material["emissiveTexture"]) == jpeg


def test_shared_texture_is_stored_once(tmp_path):
    obj = f"mtllib a.mtl\n{VERTICES}" + "".join(f"usemtl m{index}\n{QUAD}" for index in range(20))
    library = "".join(f"newmtl m{index}\nmap_Kd red.png\nmap_Pr red.png\n" for index in range(20))
    assert len(read_files(tmp_path, {"a.obj": obj, "a.mtl": library, "red.png": RED}).document.json["images"]) == 2


def test_faces_without_uvs_get_no_maps(tmp_path):
    files = {"a.obj": f"{OBJ}f 1 2 3\nl 1 2\n", "a.mtl": "newmtl wood\nnorm n.png", "n.png": FLAT_NORMAL}
    asset = read_files(tmp_path, files)
    assert [slot.normal_map is not None for slot in asset.slots] == [True, False]
    assert "without UVs" in asset.source.notes[0]
    assert_valid_gltf(save_glb(asset.document, tmp_path / "a.glb"))
