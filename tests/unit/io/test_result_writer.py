"""Writing a Result as a GLB or as a directory of maps."""

import errno
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from burnish.errors import InputError
from burnish.io import check_output, read_asset, write_result
from burnish.io.gltf.material_reader import read_texture, read_uvs
from support.gltf_fixtures import (
    NEW_UVS,
    SQUARE,
    TRIANGLES,
    assert_valid_gltf,
    encode_test_png,
    get_first_primitive,
    make_random_result,
    make_rigged_square_document,
    make_square_document,
    save_glb,
)
from support.paths import SHARED_DIRECTORY


@pytest.fixture
def round_trip(tmp_path):
    """Applies a result to a document and reads the GLB back. The last output is also checked by the validator."""

    def write_and_read(document, result):
        before = read_asset(save_glb(document, tmp_path / "in.glb"))
        write_result(before, result, tmp_path / "out.glb")
        after = read_asset(tmp_path / "out.glb")
        for old, new in zip(before.meshes, after.meshes, strict=True):
            assert np.array_equal(old.positions[old.triangles], new.positions[new.triangles])
            assert np.array_equal(old.normals, new.normals)
        return after

    yield write_and_read
    assert_valid_gltf(tmp_path / "out.glb")


def read_maps(asset, material=0):
    pbr = asset.document.json["materials"][material]["pbrMetallicRoughness"]
    return [read_texture(asset.document, pbr[key]) for key in ("baseColorTexture", "metallicRoughnessTexture")]


def test_maps_are_packed_into_gltf_channels_on_original_uvs(round_trip):
    result = make_random_result(([0, 0], None))
    after = round_trip(make_square_document(), result)
    (color, packed) = read_maps(after)
    [maps] = result.texture_sets
    assert np.array_equal(color[..., :3], maps.base_color)
    assert np.array_equal(packed[..., 1], maps.roughness) and np.array_equal(packed[..., 2], maps.metallic)
    assert get_first_primitive(after.document) == get_first_primitive(make_square_document()) | {"material": 0}


@pytest.mark.field_report(12)
def test_skin_and_animation_are_preserved_with_new_uvs(round_trip):
    original = make_rigged_square_document()
    after = round_trip(original, make_random_result(([0, 0], NEW_UVS)))
    assert np.allclose(after.meshes[0].uvs, NEW_UVS, atol=1e-6) and len(after.meshes[0].positions) == 6
    first_uvs = read_uvs(after.document, get_first_primitive(after.document), {"texCoord": 0})
    assert np.array_equal(first_uvs[after.meshes[0].triangles], SQUARE[TRIANGLES, :2])
    content = after.document.json
    assert content["nodes"] == original.json["nodes"] and content["animations"][0]["name"] == "wave"
    assert after.document.read_floats(content["animations"][0]["samplers"][0]["output"]).tolist() == [[2, 1, 0]] * 2


def test_vertices_are_split_only_at_seams(round_trip):
    after = round_trip(make_square_document(), make_random_result(([0, 0], SQUARE[TRIANGLES, :2] / 2)))
    assert len(after.meshes[0].positions) == 4


def test_primitive_is_split_between_two_texture_sets(round_trip):
    result = make_random_result(([0, 1], None))
    after = round_trip(make_square_document(), result)
    assert after.meshes[0].slots.tolist() == [0, 1]
    assert np.array_equal(read_maps(after, 1)[0][..., :3], result.texture_sets[1].base_color)


def test_untextured_faces_keep_their_material(round_trip):
    document = make_square_document()
    get_first_primitive(document)["material"] = document.add_item(
        "materials", {"name": "old", "emissiveFactor": [1, 0, 0]}
    )
    after = round_trip(document, make_random_result(([-1, 0], NEW_UVS)))
    material_index = get_first_primitive(after.document)["material"]
    assert after.document.json["materials"][material_index] == document.json["materials"][0]


def test_nodes_share_mesh_only_if_assignments_are_equal(round_trip):
    document = make_square_document(children=[1, 2])
    document.add_item("nodes", {"mesh": 0, "translation": [2, 0, 0]})
    document.add_item("nodes", {"mesh": 0, "scale": [-1, 1, 1]})
    after = round_trip(document, make_random_result(([0, 0], None), ([0, 0], None), ([1, 1], NEW_UVS)))
    assert [node["mesh"] for node in after.document.json["nodes"]] == [0, 0, 1]
    assert np.allclose(after.meshes[2].uvs, NEW_UVS, atol=1e-6)


def test_base_color_is_replaced_and_other_material_properties_are_preserved(round_trip):
    document = make_square_document()
    color_texture, normal_texture = (
        document.add_texture(encode_test_png([[[128, 128, blue]]]), name)
        for name, blue in [("paint", 0), ("bumps", 255)]
    )
    material = {
        "name": "lamp",
        "doubleSided": True,
        "emissiveFactor": [1, 0, 0],
        "normalTexture": {"index": normal_texture},
        "occlusionTexture": {"index": normal_texture},
        "pbrMetallicRoughness": {"baseColorTexture": {"index": color_texture}, "metallicFactor": 0},
        "extensions": {"KHR_materials_unlit": {}},
    }
    document.json["extensionsUsed"] = ["KHR_materials_unlit"]
    get_first_primitive(document)["material"] = document.add_item("materials", material)
    after = round_trip(document, make_random_result(([0, 0], NEW_UVS)))
    [new] = after.document.json["materials"]
    assert (new["name"], new["doubleSided"], new["emissiveFactor"]) == ("lamp", True, [1, 0, 0])
    assert new["pbrMetallicRoughness"]["baseColorTexture"]["texCoord"] == 1
    assert "metallicFactor" not in new["pbrMetallicRoughness"] and "extensions" not in new
    assert after.slots[0].normal_map.tolist() == [[[128, 128, 255]]] and after.slots[0].occlusion_map is not None
    assert np.array_equal(after.meshes[0].uvs, SQUARE[TRIANGLES, :2])  # the normal map's UVs
    assert "paint" not in [image["name"] for image in after.document.json["images"]]


def test_emission_that_repeats_base_color_is_removed(round_trip):
    document = make_square_document()
    texture_info = {"index": document.add_texture(encode_test_png([[200]]), "scan")}
    material = {
        "pbrMetallicRoughness": {"baseColorTexture": texture_info},
        "emissiveTexture": texture_info,
        "emissiveFactor": [1, 1, 1],
    }
    get_first_primitive(document)["material"] = document.add_item("materials", material)
    [new] = round_trip(document, make_random_result(([0, 0], None))).document.json["materials"]
    assert "emissiveTexture" not in new and "emissiveFactor" not in new


def test_new_maps_use_existing_texture_transform(round_trip):
    document = make_square_document()
    texture_info = {
        "index": document.add_texture(encode_test_png([[0]]), "old"),
        "extensions": {"KHR_texture_transform": {"scale": [0.5, 1]}},
    }
    document.json["extensionsUsed"] = ["KHR_texture_transform"]
    get_first_primitive(document)["material"] = document.add_item(
        "materials", {"pbrMetallicRoughness": {"baseColorTexture": texture_info}}
    )
    after = round_trip(document, make_random_result(([0, 0], None)))
    assert np.allclose(after.meshes[0].uvs, SQUARE[TRIANGLES, :2] * [0.5, 1])


@pytest.mark.parametrize("new_uvs", [None, NEW_UVS])
def test_alpha_mask_stays_aligned(round_trip, new_uvs):
    document = make_square_document()
    leaf = np.full((64, 64, 4), 255)
    leaf[:32, :32, 3] = 0  # a hole at the top left
    pbr = {"baseColorTexture": {"index": document.add_texture(encode_test_png(leaf), "leaf")}}
    get_first_primitive(document)["material"] = document.add_item(
        "materials", {"alphaMode": "MASK", "pbrMetallicRoughness": pbr}
    )
    after = round_trip(document, make_random_result(([0, 0], new_uvs), size=128))
    barycentrics = np.random.default_rng(0).dirichlet([1, 1, 1], 200)
    u, v = (barycentrics @ after.meshes[0].uvs).reshape(-1, 2).T
    x, y = (barycentrics @ SQUARE[TRIANGLES, :2]).reshape(-1, 2).T
    alpha = read_maps(after)[0][((1 - v) * 128).astype(int), (u * 128).astype(int), 3]
    off_edges = (np.abs(x % 0.5 - 0.25) < 0.22) & (np.abs(y % 0.5 - 0.25) < 0.22)
    assert np.array_equal(alpha[off_edges], np.where((x < 0.5) & (y > 0.5), 0, 255)[off_edges])
    assert after.document.json["materials"][0]["alphaMode"] == "MASK"


def test_vertex_colors_are_preserved_but_do_not_tint(round_trip):
    document = make_square_document()
    get_first_primitive(document)["attributes"]["COLOR_0"] = document.add_attribute(
        np.uint8([[255, 0, 0]] * 4), normalized=True
    )
    after = round_trip(document, make_random_result(([0, 0], NEW_UVS))).document
    attributes = get_first_primitive(after)["attributes"]
    assert (after.read_floats(attributes["COLOR_0"]) == 1).all()
    assert (after.read_floats(attributes["COLOR_1"]) == [1, 0, 0]).all()


@pytest.mark.parametrize("file_format", ["obj", "ply", "stl"])
def test_other_formats_convert_to_valid_glb(file_format, tmp_path):
    trimesh.creation.box([1, 2, 3]).export(tmp_path / f"box.{file_format}")
    before = read_asset(tmp_path / f"box.{file_format}")
    uvs = np.random.default_rng(0).random((12, 3, 2), np.float32)
    write_result(before, make_random_result(([0] * 12, uvs)), tmp_path / "out.glb")
    [old] = before.meshes
    [new] = read_asset(tmp_path / "out.glb").meshes
    assert np.array_equal(old.positions[old.triangles], new.positions[new.triangles])
    assert np.allclose(new.uvs, uvs, atol=1e-6)
    assert_valid_gltf(tmp_path / "out.glb")


def test_benchmark_asset_round_trips(tmp_path):
    path = SHARED_DIRECTORY / "assets/val/dutch_ship_medium.glb"
    if not path.exists():
        pytest.skip("needs the benchmark assets")
    before = read_asset(path)
    write_result(before, make_random_result((before.meshes[0].slots, None)), tmp_path / "out.glb")
    after = read_asset(tmp_path / "out.glb")
    assert np.array_equal(before.meshes[0].positions, after.meshes[0].positions)
    assert all(np.array_equal(a.normal_map, b.normal_map) for a, b in zip(before.slots, after.slots, strict=True))
    assert_valid_gltf(tmp_path / "out.glb")


@pytest.fixture
def asset(tmp_path):
    return read_asset(save_glb(make_square_document(), tmp_path / "tile.glb"))


def test_map_directory_includes_mesh_only_with_new_uvs(asset, tmp_path):
    result = make_random_result(([0, 0], None))
    files = write_result(asset, result, tmp_path / "new/maps")
    assert [file.name for file in files] == ["tile_base_color.png", "tile_metallic.png", "tile_roughness.png"]
    assert np.array_equal(Image.open(files[0]), result.texture_sets[0].base_color)
    assert np.array_equal(Image.open(files[2]), result.texture_sets[0].roughness)
    assert write_result(asset, make_random_result(([0, 0], NEW_UVS)), tmp_path)[-1].name == "tile_textured.glb"


def test_filenames_are_sanitized_and_unique(tmp_path):
    document = make_square_document()
    names = ["../../Wood", "wood", "", "木 $(x)" * 100]
    document.json["meshes"][0]["primitives"] = [
        get_first_primitive(document) | {"material": document.add_item("materials", {"name": name})} for name in names
    ]
    asset = read_asset(save_glb(document, tmp_path / "tile.glb"))
    files = write_result(asset, make_random_result((asset.meshes[0].slots, None)), tmp_path / "maps")
    assert sorted(files) == sorted((tmp_path / "maps").iterdir())
    assert len({file.name.lower() for file in files}) == 12


def test_inputs_are_never_overwritten(asset, tmp_path):
    with pytest.raises(InputError, match="one of the inputs"):
        write_result(asset, make_random_result(([0, 0], None)), tmp_path / "other/../tile.glb")
    reference = tmp_path / "tile_base_color.png"
    reference.write_bytes(b"mine")
    assert len(write_result(asset, make_random_result(([0, 0], None)), tmp_path, [reference])) == 3
    assert reference.read_bytes() == b"mine"


@pytest.mark.parametrize("output, message", [("tile.glb/out.glb", "not a directory"), ("out.obj", "must be a .glb")])
def test_check_output_rejects_unwritable_paths(asset, tmp_path, output, message):
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / output, asset.source.files)


def test_full_disk_leaves_no_partial_files(asset, tmp_path, monkeypatch):
    def write_two_files(path, data, write=Path.write_bytes):
        write(path, data)
        if len(list(path.parent.iterdir())) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_two_files)
    with pytest.raises(InputError, match="maps cannot be written: no space left"):
        write_result(asset, make_random_result(([0, 0], None)), tmp_path / "new/maps")
    assert [path.name for path in tmp_path.iterdir()] == ["tile.glb"]


def test_generated_normal_map_is_replaced_and_authored_one_is_kept(round_trip):
    first = make_random_result(([0, 0], None))
    second = make_random_result(([0, 0], NEW_UVS))
    first.texture_sets[0].normal, second.texture_sets[0].normal = (np.full((4, 4, 3), v, np.uint8) for v in (90, 160))

    def describe_normal_map(asset):
        texture_info = asset.document.json["materials"][get_first_primitive(asset.document)["material"]][
            "normalTexture"
        ]
        return (
            read_texture(asset.document, texture_info)[0, 0, 0],
            texture_info["texCoord"],
            len(asset.document.json["images"]),
        )

    first_asset = round_trip(make_square_document(), first)
    assert describe_normal_map(first_asset) == (90, 0, 3) and first_asset.slots[0].normal_map is None
    assert describe_normal_map(round_trip(first_asset.document, second)) == (160, 1, 3)
    for image in first_asset.document.json["images"]:
        image["name"] = "Mine"
    assert describe_normal_map(round_trip(first_asset.document, second)) == (90, 0, 3)


def test_stale_tangents_are_removed_with_new_normal_map(round_trip):
    document = make_square_document()
    result = make_random_result(([0, 0], NEW_UVS))
    get_first_primitive(document)["attributes"]["TANGENT"] = document.add_attribute(np.float32([[1, 0, 0, 1]] * 4))
    result.texture_sets[0].normal = np.full((4, 4, 3), 128, np.uint8)
    assert "TANGENT" not in get_first_primitive(round_trip(document, result).document)["attributes"]
