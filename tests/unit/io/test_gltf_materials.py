"""Material features, and the references to a material, are preserved when it gets new maps."""

import numpy as np
import pytest

from burnish.io.model_reader import read_model
from support.gltf_fixtures import (
    NEW_UVS,
    SQUARE,
    add_float_accessor,
    add_primitive,
    encode_test_png,
    get_first_primitive,
    make_random_result,
    make_square_document,
    provide_writer,
)

GLASS = {"name": "Window", "extensions": {"KHR_materials_transmission": {"transmissionFactor": 1}}}
EMISSION_POINTER = "/materials/0/emissiveFactor"


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    yield from provide_writer(tmp_path_factory)


def make_square(material):
    document = make_square_document()
    get_first_primitive(document)["material"] = document.add_item("materials", material)
    return document


def list_materials(document):
    return [item["material"] for item in document.json["meshes"][0]["primitives"]]


@pytest.mark.parametrize(
    "glass",
    [GLASS, {"name": "Window", "alphaMode": "BLEND", "pbrMetallicRoughness": {"baseColorFactor": [1, 1, 1, 0.2]}}],
)
def test_glass_is_excluded_from_texturing(writer, glass):
    document = make_square({"name": "Frame"})
    add_primitive(document, document.add_item("materials", glass), POSITION=SQUARE + 1)
    asset = writer.read_document(document)
    assert np.array_equal(asset.meshes[0].painted, [True, True, False, False])
    assert asset.source.notes == ["Glass was left as it is: Window."]
    result = make_random_result(([0, 0, -1, -1], np.concatenate([NEW_UVS, NEW_UVS])))
    output = writer.write_asset(asset, result).document
    assert output.json["materials"][list_materials(output)[1]] == glass
    assert read_model(asset).meshes[0].painted is None and not any("left as" in note for note in asset.source.notes)


def test_all_glass_asset_is_textured_and_keeps_transmission(writer):
    asset = writer.read_document(make_square(GLASS))
    assert asset.meshes[0].painted is None
    [material] = writer.write_asset(asset, make_random_result(([0, 0], None))).document.json["materials"]
    assert material.get("extensions") == GLASS["extensions"] and "baseColorTexture" in material["pbrMetallicRoughness"]


def test_anisotropy_keeps_tangents_and_tangent_removal_adds_note(writer):
    result = make_random_result(([0, 0], NEW_UVS))
    result.texture_sets[0].normal = np.full((4, 4, 3), 128, np.uint8)
    for material in [{"extensions": {"KHR_materials_anisotropy": {"anisotropyStrength": 1}}}, {}]:
        document = make_square(material)
        get_first_primitive(document)["attributes"]["TANGENT"] = document.add_attribute(np.float32([[1, 0, 0, 1]] * 4))
        asset = writer.read_document(document)
        output = writer.write_asset(asset, result).document
        assert ("TANGENT" in get_first_primitive(output)["attributes"]) == bool(material)
        assert ("normalTexture" in output.json["materials"][0]) != bool(material)
        assert "tangents" in asset.source.notes[0]


def test_removing_unlit_and_emission_adds_notes(writer):
    document = make_square({"name": "Scan", "emissiveFactor": [1, 1, 1], "extensions": {"KHR_materials_unlit": {}}})
    texture_info = {"index": document.add_texture(encode_test_png([[200]]), "scan")}
    document.json["materials"][0] |= {
        "pbrMetallicRoughness": {"baseColorTexture": texture_info},
        "emissiveTexture": texture_info,
    }
    asset = writer.read_document(document)
    writer.write_asset(asset, make_random_result(([0, 0], None)))
    assert [note.split()[0] for note in asset.source.notes] == ["KHR_materials_unlit", "Emission"]


def add_pointer_animation(document, pointer, values):
    times = add_float_accessor(document, [0, 1], "SCALAR")
    accessor_type = f"VEC{len(values)}"
    target = {"path": "pointer", "extensions": {"KHR_animation_pointer": {"pointer": pointer}}}
    samplers = [{"input": times, "output": add_float_accessor(document, [values] * 2, accessor_type)}]
    document.add_item("animations", {"samplers": samplers, "channels": [{"sampler": 0, "target": target}]})


def list_pointers(document):
    targets = [channel["target"] for animation in document.json["animations"] for channel in animation["channels"]]
    return [target["extensions"]["KHR_animation_pointer"]["pointer"] for target in targets if "extensions" in target]


@pytest.mark.parametrize("texture_sets", [[0, 0], [0, 1], [-1, 0]])
def test_animation_pointer_targets_every_material_copy(writer, texture_sets):
    document = make_square({"emissiveFactor": [1, 0.5, 0]})
    add_pointer_animation(document, EMISSION_POINTER, [1, 1, 1])
    output = writer.write_asset(writer.read_document(document), make_random_result((texture_sets, None))).document
    assert sorted(list_pointers(output)) == sorted(
        f"/materials/{index}/emissiveFactor" for index in list_materials(output)
    )


@pytest.mark.parametrize("new_uvs", [None, NEW_UVS])
def test_animated_texture_transform_is_kept_on_original_uvs_or_adds_note(writer, new_uvs):
    document = make_square({"name": "Belt"})
    texture_info = {
        "index": document.add_texture(encode_test_png([[200]]), "belt"),
        "extensions": {"KHR_texture_transform": {}},
    }
    document.json["materials"][0]["pbrMetallicRoughness"] = {"baseColorTexture": texture_info}
    pointer = "/materials/0/pbrMetallicRoughness/baseColorTexture/extensions/KHR_texture_transform/offset"
    add_pointer_animation(document, pointer, [0, 1])
    asset = writer.read_document(document)
    output = writer.write_asset(asset, make_random_result(([0, 0], new_uvs))).document
    assert list_materials(output) == [0] and list_pointers(output) == ([pointer] if new_uvs is None else [])
    assert any("Belt" in note for note in asset.source.notes) == (new_uvs is not None)


def test_default_variant_uses_new_material_and_others_are_unchanged(writer):
    document = make_square({"name": "Oak"})
    document.add_item("materials", {"name": "Ash"})
    document.json["extensions"] = {"KHR_materials_variants": {"variants": [{"name": "oak"}, {"name": "ash"}]}}
    mappings = [{"material": index, "variants": [index]} for index in range(2)]
    get_first_primitive(document)["extensions"] = {"KHR_materials_variants": {"mappings": mappings}}
    output = writer.write_asset(writer.read_document(document), make_random_result(([0, 1], NEW_UVS))).document
    for item in output.json["meshes"][0]["primitives"]:
        oak, ash = item["extensions"]["KHR_materials_variants"]["mappings"]
        assert oak["material"] == item["material"] and output.json["materials"][ash["material"]] == {"name": "Ash"}


def make_interactive_square(pointer, index_socket):
    """On start, set the emission, and then log a constant."""
    document = make_square({"name": "Lamp", "emissiveFactor": [1, 0, 0]})
    values = {"value": {"node": 0}} | ({"index": index_socket} if index_socket else {})
    graph = {
        "types": [{"signature": name} for name in ("int", "float3", "ref")],
        "declarations": [{"op": op} for op in ("variable/get", "event/onStart", "pointer/set", "debug/log")],
        "nodes": [
            {"declaration": 0},
            {"declaration": 1, "flows": {"out": {"node": 2}}},
            {
                "declaration": 2,
                "configuration": {"pointer": {"value": [pointer]}},
                "values": values,
                "flows": {"out": {"node": 3}},
            },
            {"declaration": 3},
        ],
    }
    document.json["extensions"] = {"KHR_interactivity": {"graphs": [graph]}}
    return document


def run_graph(document):
    """The operations in the order of their execution, each with the index of the material that it addresses."""
    [graph] = document.json["extensions"]["KHR_interactivity"]["graphs"]
    steps = []
    flow = {"node": 1}
    while flow:
        node = graph["nodes"][flow["node"]]
        steps.append(graph["declarations"][node["declaration"]]["op"])
        if "configuration" in node:
            assert graph["nodes"][node["values"]["value"]["node"]] == {"declaration": 0}
            segment = node["configuration"]["pointer"]["value"][0].split("/")[2]
            steps[-1] = int(segment if segment.isdigit() else str(node["values"]["index"]["value"][0])[-1])
        flow = node.get("flows", {}).get("out")
    return steps


@pytest.mark.parametrize("texture_sets", [[0, 0], [0, 1]])
@pytest.mark.parametrize(
    "pointer, index_socket",
    [
        (EMISSION_POINTER, None),
        ("/materials/[index]/emissiveFactor", {"type": 0, "value": [0]}),
        ("/materials/{index}/emissiveFactor", {"type": 2, "value": ["/materials/0"]}),
    ],
)
def test_behavior_graph_targets_every_material_copy(writer, pointer, index_socket, texture_sets):
    document = make_interactive_square(pointer, index_socket)
    document.add_item("materials", {"name": "unused"})
    output = writer.write_asset(writer.read_document(document), make_random_result((texture_sets, None))).document
    assert list_materials(output)[0] == 0 and output.json["materials"][1] == {"name": "unused"}
    assert run_graph(output) == ["event/onStart", *list_materials(output), "debug/log"]


def test_computed_material_index_adds_note_when_material_is_split(writer):
    for texture_sets, expected_count in [([0, 0], 0), ([0, 1], 1)]:
        asset = writer.read_document(make_interactive_square("/materials/[index]/emissiveFactor", {"node": 0}))
        writer.write_asset(asset, make_random_result((texture_sets, None)))
        assert sum("KHR_interactivity" in note and "Lamp" in note for note in asset.source.notes) == expected_count
