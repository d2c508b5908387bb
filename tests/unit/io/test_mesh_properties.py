"""Seeded property tests of the mesh readers and of the welded surface."""

import json
import struct

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from burnish.errors import InputError
from burnish.geometry.surface import build_surface
from burnish.io import read_asset
from burnish.job import Mesh, Request, Slot
from burnish.validation import check_request
from support.gltf_fixtures import make_rigged_square_document, save_glb
from support.property_testing import assert_one_sentence, corrupt_bytes, corrupt_tree, make_deterministic_settings

CPU = torch.device("cpu")
BOX = trimesh.creation.box([1, 2, 3])
GLB = make_rigged_square_document().to_glb()
JSON_END = 20 + struct.unpack_from("<I", GLB, 12)[0]
FILES = {
    "rigged.glb": GLB,
    "a.obj": b"o a\nv 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvn 0 0 1\ns 1\nusemtl b\nf 1/1/1 2/1/1 3/1/1 -1/1/1\n",
    "binary.ply": BOX.export(file_type="ply"),
    "text.ply": BOX.export(file_type="ply", encoding="ascii"),
    "binary.stl": BOX.export(file_type="stl"),
    "text.stl": BOX.export(file_type="stl_ascii").encode(),
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("meshes")


@st.composite
def generate_triangle_soup(draw):
    """Triangles on a small grid, so that many are degenerate, duplicated or non-manifold."""
    positions = draw(arrays(float, (6, 3), elements=st.integers(-2, 2), fill=st.nothing()))
    triangles = draw(arrays(int, (draw(st.integers(1, 6)), 3), elements=st.integers(0, 5), fill=st.nothing()))
    return Mesh("soup", positions, triangles, np.zeros(len(triangles), int))


def compute_areas(corners):
    return np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1) / 2


@make_deterministic_settings(40)
@given(generate_triangle_soup(), st.sampled_from([1, -1, 1e-3, 1e3, 1e-20, 1e25]), st.sampled_from([0, 1e4]), st.data())
def test_build_surface_accepts_any_soup_without_mutating_it(mesh, scale, offset, data):
    has_area = compute_areas(mesh.positions[mesh.triangles]).any()
    triangle_count = len(mesh.triangles)
    mesh.positions = (mesh.positions + offset) * scale
    mesh.triangles = mesh.triangles.astype(data.draw(st.sampled_from(["u1", ">i4", "i8", "u8"])))
    dtypes = st.sampled_from(["f2", ">f4", "f8", "i4", "u1"])
    mesh.uvs, mesh.normals = (data.draw(st.none() | arrays(dtypes, (triangle_count, 3, width))) for width in (2, 3))
    input_arrays = [array for array in (mesh.positions, mesh.triangles, mesh.uvs, mesh.normals) if array is not None]
    before = [array.tobytes() for array in input_arrays]
    if not has_area:
        with pytest.raises(InputError, match="no area"):
            build_surface([mesh], [Slot("slot")], CPU)
        return
    surface = build_surface([mesh], [Slot("slot")], CPU)
    assert [array.tobytes() for array in input_arrays] == before
    for values in (surface.positions, surface.face_normals, surface.normals, surface.areas, surface.uvs):
        assert values.dtype == torch.float32 and values.isfinite().all()
    assert surface.positions.norm(dim=1).max() == pytest.approx(1)
    expected = (mesh.positions[mesh.triangles] - surface.center) / surface.radius
    np.testing.assert_allclose(surface.positions[surface.triangles], expected, atol=1e-5)
    np.testing.assert_allclose(surface.normals[surface.areas > 1e-6].norm(dim=-1), 1, atol=1e-4)
    for coarse, fine in ((surface.component_ids, surface.island_ids), (surface.island_ids, surface.patch_ids)):
        assert torch.stack([coarse, fine]).unique(dim=1).shape[1] == len(fine.unique())


@make_deterministic_settings(60)
@given(arrays(float, (3, 3), fill=st.nothing()))
def test_any_coordinates_give_finite_surface_or_input_error(positions):
    mesh = Mesh("triangle", positions, np.array([[0, 1, 2]]), np.zeros(1, int))
    try:
        surface = build_surface([mesh], [Slot("slot")], CPU)
    except InputError as error:
        assert_one_sentence(error)
    else:
        assert surface.positions.isfinite().all() and surface.normals.isfinite().all() and surface.areas > 0


@pytest.mark.field_report(15)
@make_deterministic_settings(10)
@given(arrays(bool, 12), st.sampled_from([1e-3, 1, 1e3, -1]))
def test_normals_point_outward_for_any_winding(flipped, scale):
    triangles = np.where(flipped[:, None], BOX.faces[:, ::-1], BOX.faces)
    surface = build_surface([Mesh("box", BOX.vertices * scale, triangles, np.zeros(12, int))], [Slot("slot")], CPU)
    np.testing.assert_allclose(surface.face_normals, BOX.face_normals * np.sign(scale), atol=1e-5)


@make_deterministic_settings(30)
@given(generate_triangle_soup(), st.sampled_from(["obj", "ply", "stl", "glb"]))
def test_read_asset_reads_trimesh_exports(directory, mesh, kind):
    path = directory / f"soup.{kind}"
    trimesh.Trimesh(mesh.positions, mesh.triangles, process=False).export(path)
    (actual,) = read_asset(path).meshes
    corners = mesh.positions[mesh.triangles]
    expected = corners[..., [0, 2, 1]] * [1, -1, 1] if kind in ("obj", "glb") else corners  # those two are Y up
    np.testing.assert_allclose(actual.positions[actual.triangles], expected, atol=1e-6)


def assert_read_or_rejected(path, content):
    path.write_bytes(content)
    try:
        asset = read_asset(path)
        check_request(Request(asset.meshes, asset.slots, []))
    except InputError as error:
        assert_one_sentence(error)
    else:
        assert all(np.isfinite(mesh.positions[mesh.triangles]).all() for mesh in asset.meshes)


@pytest.mark.filterwarnings("ignore:loadtxt")
@pytest.mark.parametrize("name", FILES)
@make_deterministic_settings(40)
@given(data=st.data())
def test_corrupt_file_is_read_or_raises_input_error(directory, name, data):
    assert_read_or_rejected(directory / name, data.draw(corrupt_bytes(FILES[name])))


def test_ply_value_out_of_dtype_range_is_rejected(directory):
    (directory / "a.ply").write_bytes(FILES["text.ply"].replace(b"\n3 ", b"\n-3 ", 1))
    with pytest.raises(InputError, match="cut short or damaged"):
        read_asset(directory / "a.ply")


@pytest.mark.parametrize("value", [-4, 2**62, 2**63 - 1])
@pytest.mark.parametrize(("kind", "key"), [("bufferViews", "byteStride"), ("accessors", "byteOffset")])
def test_gltf_accessor_outside_buffer_is_rejected(directory, kind, key, value):
    document = make_rigged_square_document()
    document.json[kind][0][key] = value
    with pytest.raises(InputError, match="cut short or damaged"):
        read_asset(save_glb(document, directory / "outside.glb"))


@make_deterministic_settings(150)
@given(corrupt_tree(json.loads(GLB[20:JSON_END])))
def test_gltf_with_corrupt_value_is_read_or_raises_input_error(directory, tree):
    text = json.dumps(tree).encode()
    binary_chunk = GLB[JSON_END:]
    header = struct.pack("<4sIII4s", b"glTF", 2, 20 + len(text) + len(binary_chunk), len(text), b"JSON")
    assert_read_or_rejected(directory / "odd.glb", header + text + binary_chunk)
