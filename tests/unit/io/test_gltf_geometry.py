"""Instancing, visibility, compression, precision and non-finite numbers in a glTF."""

import json
import struct
import sys

import DracoPy
import meshopt
import numpy as np
import pytest

import burnish
from burnish import limits
from burnish.errors import InputError
from burnish.io import read_asset
from burnish.io.gltf.apply_result import apply_result
from burnish.io.model_reader import read_model
from support.gltf_fixtures import (
    NEW_UVS,
    SQUARE,
    TRIANGLES,
    add_float_accessor,
    add_primitive,
    get_first_primitive,
    make_random_result,
    make_rigged_square_document,
    make_square_document,
    provide_writer,
)


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    yield from provide_writer(tmp_path_factory)


def split_glb(file):
    json_end = 20 + struct.unpack_from("<I", file, 12)[0]
    return file[20:json_end], file[json_end + 8 :]


def make_instances():
    """Three squares: untransformed, rotated and scaled by 2, and mirrored."""
    document = make_square_document(translation=[0, 10, 0])
    attributes = {
        "TRANSLATION": add_float_accessor(document, [[0, 0, 0], [5, 0, 0], [9, 0, 0]], "VEC3"),
        "ROTATION": add_float_accessor(document, [[0, 0, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]], "VEC4"),
        "SCALE": add_float_accessor(document, [[1, 1, 1], [2, 2, 2], [-1, 1, 1]], "VEC3"),
    }
    document.json["nodes"][0]["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    document.json["extensionsRequired"] = ["EXT_mesh_gpu_instancing"]
    return document


def test_all_gpu_instances_are_read(writer):
    document = make_instances()
    get_first_primitive(document)["attributes"]["COLOR_0"] = document.add_attribute(SQUARE)
    model = read_model(writer.read_document(document))
    [mesh] = model.meshes
    assert sorted(mesh.positions[2::4].round(5).tolist()) == [[1, 0, 11], [3, 0, 8], [8, 0, 11]]
    a, b, c = mesh.positions[mesh.triangles].swapaxes(0, 1)
    assert (np.cross(b - a, c - a)[:, 1] < 0).all() and np.allclose(mesh.normals, [0, -1, 0])
    assert np.array_equal(mesh.uvs, SQUARE[mesh.triangles % 4, :2]) and np.array_equal(model.tints[..., :2], mesh.uvs)


def test_gpu_instances_share_maps_of_largest(writer):
    before = writer.read_document(make_instances())
    assert np.array_equal(before.meshes[0].painted, [True] * 2 + [False] * 4)
    assert np.ptp(before.meshes[0].positions[:4, 0]) == pytest.approx(2)
    after = writer.write_asset(before, make_random_result(([0] * 2 + [-1] * 4, np.concatenate([NEW_UVS] * 3))))
    [old] = before.meshes
    [new] = after.meshes
    assert np.array_equal(old.positions[old.triangles], new.positions[new.triangles])
    assert len(after.document.json["nodes"]) == 1 and np.allclose(new.uvs[:4], [*NEW_UVS] * 2, atol=1e-6)


def test_gpu_instances_count_toward_triangle_limit(writer, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRIANGLE_COUNT", 5)
    with pytest.raises(InputError, match="more than 5 triangles"):
        writer.read_document(make_instances())


def test_hidden_nodes_and_descendants_are_excluded_with_note(writer):
    document = make_square_document(children=[1])
    hidden_mesh = document.add_item("meshes", {"primitives": [dict(get_first_primitive(document))]})
    document.add_item("nodes", {"children": [2], "extensions": {"KHR_node_visibility": {"visible": False}}})
    document.add_item("nodes", {"name": "child", "mesh": hidden_mesh, "extensions": {"KHR_node_visibility": {}}})
    asset = writer.read_document(document)
    assert len(asset.meshes) == 1 and asset.source.notes[0].endswith(": child.")
    output = writer.write_asset(asset, make_random_result(([0, 0], None))).document
    assert output.json["nodes"] == document.json["nodes"] and output.json["meshes"][1] == document.json["meshes"][1]


def test_unknown_required_extension_is_rejected_by_name(writer):
    document = make_square_document()
    document.json["extensionsRequired"] = ["KHR_mesh_quantization", "ACME_subdivision"]
    with pytest.raises(InputError, match="requires the glTF extension ACME_subdivision, which"):
        writer.read_document(document)


def read_corners(document):
    """Each attribute of the first primitive as [T, 3, width], whatever the order of the vertices."""
    triangles = document.read_accessor(get_first_primitive(document)["indices"]).reshape(-1, 3)
    return {
        name: document.read_floats(index)[triangles]
        for name, index in get_first_primitive(document)["attributes"].items()
    }


def assert_decompressed(writer, asset, expected, extension):
    output = writer.write_asset(asset, make_random_result(([0, 0], None))).document
    actual = read_corners(output)
    assert actual.keys() == expected.keys() and extension not in json.dumps(output.json)
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=1e-3, err_msg=name)
    assert any(extension in note for note in asset.source.notes)


def make_draco_square():
    document = make_rigged_square_document()
    attributes = get_first_primitive(document)["attributes"]
    attributes["_HEAT"] = document.add_attribute(np.float32([[1], [2], [3], [4]]))
    expected = read_corners(document)
    names = [name for name in attributes if name != "POSITION"]
    generic = {
        index: np.ascontiguousarray(document.read_accessor(attributes[name])) for index, name in enumerate(names)
    }
    data = DracoPy.encode(SQUARE, TRIANGLES, quantization_bits=14, preserve_order=True, generic_attributes=generic)
    identifiers = {name: index for index, name in enumerate(names)}
    identifiers["POSITION"] = DracoPy.decode(data).get_attribute_by_type(DracoPy.AttributeType.POSITION)["unique_id"]
    for index in [*attributes.values(), get_first_primitive(document)["indices"]]:
        del document.json["accessors"][index]["bufferView"]
    extension = {"bufferView": document.add_view(data), "attributes": identifiers}
    get_first_primitive(document)["extensions"] = {"KHR_draco_mesh_compression": extension}
    document.json["extensionsRequired"] = ["KHR_draco_mesh_compression"]
    return document, expected


def test_draco_preserves_every_attribute(writer):
    document, expected = make_draco_square()
    assert_decompressed(writer, writer.read_document(document), expected, "KHR_draco_mesh_compression")


def test_corrupt_draco_data_is_rejected(writer):
    document, _ = make_draco_square()
    document.views[-1] = document.views[-1][:20]
    with pytest.raises(InputError, match="cut short or damaged"):
        writer.read_document(document)


@pytest.mark.parametrize("extension, version", [("EXT_meshopt_compression", 0), ("KHR_meshopt_compression", 1)])
def test_meshopt_preserves_every_attribute(writer, tmp_path, extension, version):
    document = make_rigged_square_document()
    text, binary = split_glb(document.to_glb())
    content = json.loads(text)
    position_view = document.json["accessors"][0]["bufferView"]
    for index, (view, data) in enumerate(zip(content["bufferViews"], document.views, strict=True)):
        if "target" not in view:
            continue
        stride = view.get("byteStride", 2)
        mode = "ATTRIBUTES"
        rows = np.frombuffer(data, np.uint8).reshape(-1, stride)
        if "byteStride" not in view:
            mode = "TRIANGLES" if version else "INDICES"
            rows = np.frombuffer(data, np.uint16)
        settings = {"count": len(rows), "byteStride": stride, "mode": mode}
        if index == position_view:
            rows = meshopt.encode_filter_exp(SQUARE, 16)
            settings["filter"] = "EXPONENTIAL"
        encoded = meshopt.encode_gltf_buffer(rows, mode, version)
        view |= {"buffer": 1, "extensions": {extension: settings}}
        settings |= {"buffer": 0, "byteOffset": len(binary), "byteLength": len(encoded)}
        binary += encoded
    content["buffers"] = [{"uri": "data.bin"}, {"uri": "absent.bin", "extensions": {extension: {"fallback": True}}}]
    content["extensionsUsed"] = content["extensionsRequired"] = [extension]
    (tmp_path / "data.bin").write_bytes(binary)
    (tmp_path / "packed.gltf").write_text(json.dumps(content))
    assert_decompressed(writer, read_asset(tmp_path / "packed.gltf"), read_corners(document), extension)


def test_positions_far_from_origin_keep_precision(writer):
    document = make_square_document(translation=[500_000.125, 0, -4_000_000.1], scale=[0.01] * 3)
    before = writer.read_document(document)
    for asset in (before, writer.write_asset(before, make_random_result(([0, 0], None)))):
        local = asset.meshes[0].positions.astype(float) - [500_000.125, 4_000_000.1, 0]
        np.testing.assert_allclose(local, SQUARE[:, [0, 2, 1]] / 100, atol=1e-8)


def test_non_finite_values_are_not_written(writer, tmp_path):
    document = make_square_document(extras={"mass": 12345.0, "tags": [1, 2]})
    get_first_primitive(document)["material"] = document.add_item("materials", {"emissiveFactor": [0, 54321.0, 0]})
    text, binary = split_glb(document.to_glb())
    content = json.loads(text.replace(b"12345.0", b"NaN").replace(b"54321.0", b"1e999"))
    normals_offset = content["bufferViews"][1]["byteOffset"]
    content["buffers"][0]["uri"] = "data.bin"
    (tmp_path / "data.bin").write_bytes(
        binary[:normals_offset] + np.float32("nan").tobytes() + binary[normals_offset + 4 :]
    )
    (tmp_path / "nan.gltf").write_text(json.dumps(content))
    for new_uvs in (None, NEW_UVS):
        asset = read_asset(tmp_path / "nan.gltf")
        output = writer.write_asset(asset, make_random_result(([0, 0], new_uvs))).document
        json.loads(split_glb(writer.outputs[-1].read_bytes())[0], parse_constant=pytest.fail)
        assert (
            output.json["nodes"][0]["extras"] == {"tags": [1, 2]} and np.isfinite(read_corners(output)["NORMAL"]).all()
        )
        assert all(word in " ".join(asset.source.notes) for word in ("NORMAL", "mass", "emissiveFactor"))


def test_truncated_attribute_is_rejected_on_read(writer):
    document = make_square_document()
    get_first_primitive(document)["attributes"]["TANGENT"] = document.add_attribute(np.float32([[1, 0, 0, 1]] * 3))
    with pytest.raises(InputError, match="cut short or damaged"):
        writer.read_document(document)


def count_executed_lines(function):
    line_count = 0

    def trace_line(frame, event, argument):
        nonlocal line_count
        if not frame.f_code.co_filename.startswith(burnish.__path__[0]):
            return None
        line_count += 1
        return trace_line

    previous_trace = sys.gettrace()
    sys.settrace(trace_line)
    try:
        function()
    finally:
        sys.settrace(previous_trace)
    return line_count


def test_complexity_is_linear_in_nodes_primitives_and_materials(writer):
    def count_lines_for_size(count):
        document = make_square_document()
        for index in range(count):
            add_primitive(document, document.add_item("materials", {"name": f"material {index}"}))
            mesh = document.add_item("meshes", {"primitives": [dict(document.json["meshes"][0]["primitives"][-1])]})
            document.json["scenes"][0]["nodes"].append(document.add_item("nodes", {"mesh": mesh}))

        def read_and_write():
            asset = writer.read_document(document)
            result = make_random_result(*((0 * mesh.slots, None) for mesh in asset.meshes))
            apply_result(asset.document, asset.primitive_instances, result, ["set"]).to_glb()
            read_model(asset)

        return count_executed_lines(read_and_write)

    _, small, medium, large = map(count_lines_for_size, [1, 10, 20, 30])  # the first run also imports modules
    assert large - medium == medium - small
