"""`read_asset` on each mesh format: frames, accessors, polygons and malformed files."""

import base64
import json

import numpy as np
import pytest
import trimesh
from plyfile import PlyData, PlyElement

from burnish.errors import InputError
from burnish.io import read_asset
from support.gltf_fixtures import (
    SQUARE,
    TRIANGLES,
    add_float_accessor,
    encode_test_png,
    get_first_primitive,
    make_rigged_square_document,
    make_square_document,
    save_glb,
)

UPRIGHT = SQUARE[:, [0, 2, 1]]  # the square in Blender's frame
OBJ = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nvn 0 0 1\nf 1/1/1 2/2/1 3/3/1 4/4/1\n"


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="a.glb"):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.to_glb())
        return read_asset(tmp_path / name)

    return write_and_read


def get_area_vectors(mesh):
    a, b, c = mesh.positions[mesh.triangles].swapaxes(0, 1)
    return np.cross(b - a, c - a) / 2


def assert_is_square(mesh):
    assert np.allclose(mesh.positions, UPRIGHT) and np.array_equal(mesh.triangles, TRIANGLES)
    assert np.allclose(mesh.normals, [0, -1, 0]) and np.allclose(mesh.uvs, SQUARE[TRIANGLES, :2], atol=1e-6)


def test_glb_is_converted_to_z_up(read_content, tmp_path):
    [mesh] = read_content(make_square_document()).meshes
    assert_is_square(mesh)
    assert mesh.name == str(tmp_path / "a.glb")


def test_node_hierarchy_instancing_and_mirroring_are_applied(read_content):
    document = make_square_document(children=[1], translation=[0, 0, 5], rotation=[0, 0.5**0.5, 0, 0.5**0.5])
    document.add_item(
        "nodes", {"name": "instance", "mesh": 0, "matrix": [-2, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 3, 0, 1]}
    )
    document.add_item("nodes", {"name": "in no scene", "mesh": 0})
    first, instance = read_content(document).meshes
    assert np.allclose(first.positions[2], [0, -4, 1], atol=1e-6) and np.allclose(
        instance.positions[2], [0, -7, 4], atol=1e-6
    )
    assert instance.name.startswith("instance in ") and np.allclose(instance.uvs, SQUARE[instance.triangles, :2])
    assert np.allclose(get_area_vectors(instance), [1, 0, 0], atol=1e-6) and np.allclose(
        instance.normals, [1, 0, 0], atol=1e-6
    )


@pytest.mark.parametrize("mode, order", [(5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])])
def test_strips_and_fans_are_triangulated(read_content, mode, order):
    document = make_square_document()
    get_first_primitive(document).update(mode=mode, indices=document.add_indices(np.array(order)))
    assert np.allclose(get_area_vectors(read_content(document).meshes[0]), [[0, -0.5, 0]] * 2)


def test_quantized_and_sparse_accessors_are_decoded(read_content):
    document = make_square_document(scale=[0.01] * 3)
    stored = np.int16(SQUARE * 100)
    stored[2] = 0
    get_first_primitive(document)["attributes"]["POSITION"] = index = document.add_attribute(stored)
    document.json["accessors"][index]["sparse"] = {
        "count": 1,
        "indices": {"bufferView": document.add_view(b"\2"), "componentType": 5121},
        "values": {"bufferView": document.add_view(np.int16([100, 100, 0]).tobytes())},
    }
    uvs = np.uint16([[0, 1], [1, 1], [1, 0], [0, 0]]) * 65535
    get_first_primitive(document)["attributes"]["TEXCOORD_0"] = document.add_attribute(uvs, normalized=True)
    assert_is_square(read_content(document).meshes[0])


def test_skins_and_morphs_are_posed(read_content):
    expected = UPRIGHT + [0, -0.5, 0] + [[0, 0, 0], [0, 0, 0], [2, 0, 0], [2, 0, 0]]  # noqa: RUF005
    assert np.allclose(read_content(make_rigged_square_document()).meshes[0].positions, expected)


def test_existing_maps_are_read_with_texture_transform(read_content):
    document = make_square_document()
    texture = document.add_texture(encode_test_png([[[55, 128, 230]]]), "maps")
    transform = {"KHR_texture_transform": {"scale": [2, 3], "rotation": np.pi / 2, "offset": [0.5, 0]}}
    texture_info = {"index": texture, "extensions": transform}
    material = {"name": "wood", "normalTexture": texture_info, "occlusionTexture": texture_info | {"strength": 0.5}}
    get_first_primitive(document)["material"] = document.add_item("materials", material)
    asset = read_content(document)
    [slot] = asset.slots
    assert (slot.name, slot.normal_map.tolist(), slot.occlusion_map.tolist()) == ("wood", [[[55, 128, 230]]], [[155]])
    assert np.allclose(asset.meshes[0].uvs[0], [[3.5, 1], [3.5, 3], [0.5, 3]], atol=1e-6)


def to_gltf_text(document, uri):
    glb = document.to_glb()
    end = 20 + int.from_bytes(glb[12:16], "little")
    content = json.loads(glb[20:end])
    binary = glb[end + 8 :]
    content["buffers"][0]["uri"] = uri or "data:application/octet-stream;base64," + base64.b64encode(binary).decode()
    return json.dumps(content), binary


def test_gltf_reads_external_files(read_content, tmp_path):
    document = make_square_document()
    document.json |= {"images": [{"uri": "n.png"}, {"uri": "lost.png"}], "textures": [{"source": 0}, {"source": 1}]}
    material = {"normalTexture": {"index": 0}, "occlusionTexture": {"index": 1}}
    get_first_primitive(document)["material"] = document.add_item("materials", material)
    text, binary = to_gltf_text(document, "caf%C3%A9%20data.bin")
    with pytest.raises(InputError, match=r"a\.gltf needs café data\.bin, which is missing"):
        read_content(text, "a.gltf")
    (tmp_path / "café data.bin").write_bytes(binary)
    (tmp_path / "n.png").write_bytes(encode_test_png([[[128, 128, 255]]]))
    asset = read_content(text, "a.gltf")
    assert_is_square(asset.meshes[0])
    assert asset.slots[0].normal_map.shape == (1, 1, 3) and asset.slots[0].occlusion_map is None
    assert len(asset.source.notes) == 1 and "lost.png" in asset.source.notes[0]


def test_gltf_accepts_data_uri_and_byte_order_mark(read_content):
    assert_is_square(read_content("\ufeff" + to_gltf_text(make_square_document(), None)[0], "a.gltf").meshes[0])


@pytest.mark.parametrize(
    "text",
    [
        OBJ.encode(),
        OBJ.replace("\n", "\r\n").encode("utf-8-sig"),
        OBJ.replace("\n", "\r").replace(" ", "\t").encode(),
        f"# café\no tête\nmtllib lost.mtl\nusemtl métal\n{OBJ}".encode("latin-1"),
        OBJ.replace("1/1/1 2/2/1 3/3/1 4/4/1", "-4/-4/-1 -3/-3/-1 \\\n-2/-2/-1 -1/-1/-1 # a square").encode(),
    ],
)
def test_obj_accepts_exporter_syntax_variations(read_content, text):
    assert_is_square(read_content(text, "A.OBJ").meshes[0])


def test_obj_reads_objects_materials_and_maps(read_content, tmp_path):
    (tmp_path / "my lib.mtl").write_text("newmtl a b\nmap_Bump -bm 1.0 C:\\art\\n map.png\nnewmtl c\nbump height.png\n")
    (tmp_path / "n map.png").write_bytes(encode_test_png([[[128, 128, 255]]]))
    (tmp_path / "height.png").write_bytes(encode_test_png([[90]]))
    asset = read_content(
        f"mtllib my lib.mtl\no one\nusemtl a b\n{OBJ}usemtl c\nf 1/1 2/2 3/3\no two\nf 1 3 4\n", "a.obj"
    )
    assert [mesh.slots.tolist() for mesh in asset.meshes] == [[0, 0, 1], [1]]
    assert [(slot.name, slot.normal_map is not None) for slot in asset.slots] == [("a b", True), ("c", False)]
    assert asset.meshes[1].uvs is None and asset.meshes[1].normals is None


def test_obj_smoothing_groups_set_normals(read_content):
    roof = "v -1 0 0\nv 0 1 0\nv 1 0 0\nv 0 1 -1\ns 1\nf 1 2 4\ns {}\nf 2 3 4\n"
    assert np.allclose(read_content(roof.format(1), "a.obj").meshes[0].normals[0, 1], [0, 0, 1])
    assert np.allclose(read_content(roof.format("off"), "a.obj").meshes[0].normals[0, 1], [-(0.5**0.5), 0, 0.5**0.5])


@pytest.mark.parametrize("order, orientation", [("1 2 3 4 5 6", -1), ("1 6 5 4 3 2", 1)])
def test_concave_polygons_triangulate_without_overlap(read_content, order, orientation):
    outline = "".join(f"v {x} {y} 0\n" for x, y in [(2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 0)])
    signed = orientation * get_area_vectors(read_content(f"{outline}f {order}\n", "a.obj").meshes[0])[:, 1]
    assert signed.min() >= 0 and signed.sum() == 3


@pytest.mark.parametrize("text, byte_order", [(True, "="), (False, "<"), (False, ">")])
def test_ply_reads_mixed_polygon_sizes(tmp_path, text, byte_order):
    rows = [(*point, 0, -1, 0, *uv) for point, uv in zip(UPRIGHT, SQUARE[:, :2], strict=True)]
    vertices = np.array(rows, [(name, "f4") for name in ("x", "y", "z", "nx", "ny", "nz", "s", "t")])
    faces = np.array([([0, 1, 2, 3],), ([3, 2, 1],)], [("vertex_indices", object)])
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    PlyData(elements, text, byte_order).write(tmp_path / "a.ply")
    accented = (tmp_path / "a.ply").read_bytes().replace(b"element", "comment tête.png\nelement".encode(), 1)
    (tmp_path / "a.ply").write_bytes(accented)
    [mesh] = read_asset(tmp_path / "a.ply").meshes
    assert np.allclose(mesh.positions, UPRIGHT) and mesh.triangles.tolist() == [[0, 1, 2], [0, 2, 3], [3, 2, 1]]
    assert np.allclose(mesh.uvs, SQUARE[mesh.triangles, :2]) and np.allclose(mesh.normals, [0, -1, 0])


@pytest.mark.parametrize("file_type", ["stl", "stl_ascii"])
def test_stl_is_not_welded(read_content, file_type):
    box = trimesh.creation.box([1, 2, 3])
    [mesh] = read_content(box.export(file_type=file_type), "a.stl").meshes
    assert len(mesh.positions) == 36 and np.allclose(mesh.positions[mesh.triangles], box.triangles)


def make_malformed_files():
    box = trimesh.creation.box()
    lines = make_square_document()
    nan = make_square_document()
    bad_index = make_square_document()
    get_first_primitive(lines)["mode"] = 1
    get_first_primitive(nan)["attributes"]["POSITION"] = add_float_accessor(nan, SQUARE * np.nan, "VEC3")
    get_first_primitive(bad_index)["indices"] = bad_index.add_indices(TRIANGLES + 2)
    return {
        "empty.glb": (b"", "is empty"),
        "cut.glb": (make_square_document().to_glb()[:-9], "cut short"),
        "cut.gltf": (to_gltf_text(make_square_document(), None)[0][:-9], "cut short"),
        "cut.obj": (OBJ[:13], "at line 2"),
        "cut.ply": (box.export(file_type="ply")[:-9], "cut short"),
        "cut.stl": (box.export(file_type="stl")[:-9], "cut short"),
        "cut_text.stl": (box.export(file_type="stl_ascii")[:400], "cut short"),
        "bad_index.glb": (bad_index, "damaged"),
        "bad_index.obj": (OBJ + "f 1 2 9\n", "damaged"),
        "lines.glb": (lines, "no faces"),
        "points.obj": ("v 0 0 0\n", "no faces"),
        "points.ply": (trimesh.PointCloud(box.vertices).export(file_type="ply"), "no faces"),
        "nan.glb": (nan, "NaN"),
        "nan.obj": (OBJ.replace("v 1 1 0", "v 1 nan 0"), "NaN"),
        "scene.fbx": (b"Kaydara", "not a GLB"),
    }


@pytest.mark.parametrize("name", make_malformed_files())
def test_malformed_file_error_names_file_and_cause(read_content, name):
    content, message = make_malformed_files()[name]
    with pytest.raises(InputError, match=f"{name} .*{message}[^.]*\\.$"):
        read_content(content, name)


def test_missing_file_raises_input_error(tmp_path):
    save_glb(make_square_document(), tmp_path / "a.glb")
    with pytest.raises(InputError, match=r"b\.glb does not exist"):
        read_asset(tmp_path / "b.glb")
