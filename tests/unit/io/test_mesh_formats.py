"""OBJ, PLY and STL geometry: nothing is lost without a note, and ordinary variations are read."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from burnish.errors import InputError
from burnish.io import read_asset, write_result
from burnish.io.coordinates import Y_UP_TO_Z_UP
from burnish.io.images.color_management import srgb_to_linear
from burnish.io.views_json import read_views
from support.gltf_fixtures import assert_valid_gltf, make_random_result, save_glb
from support.mesh_format_fixtures import (
    QUAD,
    VERTICES,
    encode_image,
    get_corner_values,
    get_image_bytes,
    get_primitives,
    get_texels,
    get_world_corners,
    make_ply,
    read_files,
)
from support.property_testing import make_deterministic_settings

UTM_OFFSET = np.array([512_345.25, 5_412_345.75, 230.5])
SPHERE = trimesh.creation.icosphere(2)
PLY_CORNERS = [(0, 0, 0), (1, 0, 0), (1, 0, 1), (0, 0, 1)]
TEXT_FILES = {
    "a.obj": "v 0 0 0\nv 1.5 0 0\nv 0 0 -2.5\nf 1 2 3\n",
    "a.ply": make_ply([], [(0, 0, 0), (1.5, 0, 0), (0, 2.5, 0)], [(3, 0, 1, 2)]),
    "a.stl": "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1.5 0 0\nvertex 0 2.5 0\n"
    "endloop\nendfacet\nendsolid a\n",
}


def format_mesh(suffix, positions, triangles):
    """Text with every digit. positions: [V, 3], Y up."""
    if suffix == "obj":
        lines = [f"v {x} {y} {z}" for x, y, z in positions] + [f"f {a} {b} {c}" for a, b, c in triangles + 1]
        return "\n".join(lines) + "\n"
    positions = positions @ Y_UP_TO_Z_UP.T
    if suffix == "ply":
        return make_ply([], positions, [(3, *triangle) for triangle in triangles])
    return trimesh.Trimesh(positions, triangles, process=False).export(file_type="stl_ascii")


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl"])
def test_precision_is_kept_far_from_the_origin(tmp_path, suffix):
    for offset in (UTM_OFFSET, np.array([3.0, 0, 0])):
        positions = SPHERE.vertices + offset
        document = read_files(tmp_path, {f"a.{suffix}": format_mesh(suffix, positions, SPHERE.faces)}).document
        [(node, primitive)] = get_primitives(document)
        assert np.abs(get_world_corners(document, node, primitive) - positions[SPHERE.faces.ravel()]).max() < 1e-6
        assert ("translation" in node) == (offset is UTM_OFFSET)


def test_distant_objects_get_their_own_origins_and_neighbors_share_one(tmp_path):
    def read_translations(offsets):
        vertices = "".join(f"v {x} {y} {z}\n" for offset in offsets for x, y, z in SPHERE.vertices[:3] + offset)
        text = f"{vertices}g first\nf 1 2 3\ng second\nf 4 5 6\n"
        return [node.get("translation") for node in read_files(tmp_path, {"a.obj": text}).document.json["nodes"]]

    first, second = read_translations([UTM_OFFSET, UTM_OFFSET + 2])
    assert first == second and np.allclose(first, UTM_OFFSET, atol=3, rtol=0)
    assert np.allclose(read_translations([0, UTM_OFFSET])[1], UTM_OFFSET, atol=2, rtol=0)


def test_groups_become_nodes(tmp_path):
    text = (
        f"{VERTICES}g Door\n{QUAD}g Handle\n{QUAD}g Door\n{QUAD}o Car\ng Body\n{QUAD}g Wheel\n{QUAD}o Lamp\ng L\n{QUAD}"
    )
    asset = read_files(tmp_path, {"a.obj": text})
    nodes = asset.document.json["nodes"]
    assert [node["name"] for node in nodes] == ["Door", "Handle", "Car", "Body", "Wheel", "Lamp"]
    assert nodes[2]["children"] == [3, 4] and asset.document.json["meshes"][-1]["name"] == "L"
    assert [len(mesh.triangles) for mesh in asset.meshes] == [4, 2, 2, 2, 2]


def test_smoothing_crosses_materials_and_given_normals_survive(tmp_path):
    roof = "v -1 0 0\nv 0 1 0\nv 1 0 0\nv 0 1 -1\nvn 1 0 0\ns 1\nusemtl a\nf 1//1 2 4\nusemtl b\nf 2 3 4\n"
    normals = read_files(tmp_path, {"a.obj": roof}).meshes[0].normals
    assert np.allclose(normals[0, :2], [[1, 0, 0], [0, 0, 1]]) and np.allclose(normals[1, 0], [0, 0, 1])


@pytest.mark.parametrize(
    "text",
    [
        "v 0 0 0 1 0 0\nv 1 0 0\nv 0 1 0 0 0 1\n",
        "v 0 0 0 255 0 0\nv 1 0 0 255 255 255\nv 0 1 0 0 0 255\n",
        "v 0 0 0\nv 1 0 0\nv 0 1 0\n#MRGB ffff0000ffffffff\n#MRGB ff0000ff\n",
    ],
)
def test_obj_vertex_colors_are_kept(tmp_path, text):
    document = read_files(tmp_path, {"a.obj": text + "f 1 2 3\n"}).document
    [(_, primitive)] = get_primitives(document)
    assert np.allclose(get_corner_values(document, primitive, "COLOR_0"), [[1, 0, 0], [1, 1, 1], [0, 0, 1]])


@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16-be"),
        lambda text: text.replace("\n", " \n\n").replace(" ", " \t").encode("utf-8-sig"),
        lambda text: text.replace(".5", ",5").encode(),
    ],
    ids=["utf-16", "utf-16-be", "whitespace", "decimal comma"],
)
def test_text_variations_are_read(tmp_path, name, encode):
    [mesh] = read_files(tmp_path, {name: encode(TEXT_FILES[name])}).meshes
    assert mesh.positions[mesh.triangles].tolist() == [[[0, 0, 0], [1.5, 0, 0], [0, 2.5, 0]]]


def test_ply_header_may_hold_free_text(tmp_path):
    text = make_ply([], PLY_CORNERS, [(4, 0, 1, 2, 3)], comments=["Created by Blender3D 247", "obj_info tête"])
    assert len(read_files(tmp_path, {"a.ply": text}).meshes[0].triangles) == 2


def test_binary_stl_may_be_padded_and_text_solids_keep_their_names(tmp_path):
    padded = b"solid" + SPHERE.export(file_type="stl")[5:] + bytes(100)
    for file in (padded, padded[:80] + bytes(4) + padded[84:-100]):  # the second declares no facets
        asset = read_files(tmp_path, {"a.stl": file})
        assert len(asset.meshes[0].triangles) == len(SPHERE.faces) and asset.source.notes == []
    text = "".join(TEXT_FILES["a.stl"].replace("solid a", f"solid {name}") for name in ("Lid", "Tête 2"))
    assert [node["name"] for node in read_files(tmp_path, {"a.stl": text}).document.json["nodes"]] == ["Lid", "Tête 2"]


def test_views_file_resolves_windows_hdri_path(tmp_path):
    (tmp_path / "hdris").mkdir()
    (tmp_path / "hdris/studio.exr").touch()
    view = {"camera_to_world": np.eye(4).tolist(), "fov_y_degrees": 35, "size": 64, "hdri": "HDRIs\\Studio.exr"}
    (tmp_path / "views.json").write_text(json.dumps([view]))
    assert Path(read_views(tmp_path / "views.json")[0].hdri).samefile(tmp_path / "hdris/studio.exr")


def test_indices_of_undefined_uvs_and_normals_are_ignored(tmp_path):
    asset = read_files(tmp_path, {"a.obj": "v 0 0 0\nv 1 0 0\nv 1 1 0\nvn 1 0 0\nf 1/1/1 2/2/1 3/3/9\n"})
    assert asset.meshes[0].uvs is None and np.allclose(asset.meshes[0].normals, [[1, 0, 0], [1, 0, 0], [0, -1, 0]])
    assert "indices of UVs" in asset.source.notes[0]


@pytest.mark.parametrize("line", ["v 1 2", "v 1 2 x", "vt", "f 1 2 0", "f 1 2 -9", "f 1 2 9", "f 1 2 3.5", "l 1 a"])
def test_obj_error_names_the_line(tmp_path, line):
    with pytest.raises(InputError, match=r"at line 12\.$"):
        read_files(tmp_path, {"a.obj": f"{VERTICES}f 1 \\\n2 3\n{QUAD}{line}\n{QUAD}"})


@pytest.mark.parametrize("value", ["nan", "-inf", "1e39", "-1.#IND00", "-nan(ind)"])
def test_non_finite_values_never_reach_the_document(tmp_path, value):
    vector = " ".join([value] * 3)
    obj = f"v 0 0 0 {vector}\nv 1 0 0 1 0 0\nv 1 1 0 1 0 0\nv {vector}\nvt {vector}\nvn {vector}\nvn 0 0 1\n"
    keywords = ["Kd", "Ke", "Ns", "Ni", "d", "Pr", "Pm", "Pc", "Pcr", "Ps", "Tf"]
    library = "newmtl m\nillum 7\n" + "".join(f"{keyword} {vector}\n" for keyword in keywords)
    properties = [f"float {name}" for name in ("nx", "ny", "nz", "s", "t", "red", "green", "blue", "alpha")]
    files = {
        "a.obj": f"{obj}usemtl m\nf 1/1/1 2/1/2 3/1/2\nl 1 4\n",
        "a.mtl": f"{library}norm -bm {value} -s {vector} n.png",
        "n.png": encode_image([[[128, 128, 255]]]),
        "a.ply": make_ply(properties, [(*corner, *[value] * 9) for corner in PLY_CORNERS], [(4, 0, 1, 2, 3)]),
    }
    for asset in (read_files(tmp_path, files), read_asset(tmp_path / "a.ply")):
        json.dumps(asset.document.json, allow_nan=False)
        assert any("colors that are NaN or infinite" in note for note in asset.source.notes)
        assert_valid_gltf(save_glb(asset.document, tmp_path / "a.glb"))


@pytest.mark.filterwarnings("ignore:loadtxt")
def test_ply_textures_follow_texnumber(tmp_path):
    faces = [(3, 0, 1, 2, 6, 0, 0, 1, 0, 1, 1, 1), (3, 0, 2, 3, 6, 0, 0, 1, 1, 0, 1, 0), (3, 1, 2, 3, 0, 0)]
    comments = ["comment TextureFile Red.png", "comment TextureFile tête bleue.png"]
    ply = make_ply([], PLY_CORNERS, faces, ["list uchar float texcoord", "int texnumber"], comments)
    images = {"red.png": encode_image([[[255, 0, 0]]]), "tête bleue.png": encode_image([[[0, 0, 255]]])}
    asset = read_files(tmp_path, {"a.ply": ply} | images)
    materials = [material["pbrMetallicRoughness"] for material in asset.document.json.get("materials", [])]
    assert [get_texels(asset.document, pbr["baseColorTexture"])[0, 0, 0] for pbr in materials] == [0, 255]
    assert [mesh.uvs is None for mesh in asset.meshes] == [False, True] and asset.source.notes == []
    (tmp_path / "red.png").unlink()
    assert "Red.png" in read_asset(tmp_path / "a.ply").source.notes[0]


@pytest.mark.parametrize(("alpha", "expected"), [(51, [0.2]), (255, []), (0, [])])
def test_ply_alpha_is_kept_where_it_is_used(tmp_path, alpha, expected):
    properties = [f"uchar {name}" for name in ("red", "green", "blue", "alpha")]
    vertex_colors = make_ply(properties, [(*corner, 255, 0, 0, alpha) for corner in PLY_CORNERS], [(3, 0, 1, 2)])
    face_colors = make_ply([], PLY_CORNERS, [(3, 0, 1, 2, 255, 0, 0, alpha)], properties)
    for text in (vertex_colors, face_colors):
        document = read_files(tmp_path, {"a.ply": text}).document
        [(_, primitive)] = get_primitives(document)
        assert np.allclose(get_corner_values(document, primitive, "COLOR_0"), [1, 0, 0, *expected])
        assert [material["alphaMode"] for material in document.json.get("materials", [])] == ["BLEND"] * len(expected)


@pytest.mark.parametrize(("second_face", "alpha_mode"), [((3, 3, 4, 5), "OPAQUE"), ((3, 0, 4, 5), "BLEND")])
def test_separate_ply_component_with_rgba_0_is_uncolored_and_opaque(tmp_path, second_face, alpha_mode):
    properties = [f"uchar {name}" for name in ("red", "green", "blue", "alpha")]
    rows = [(*corner, *color) for color in [(255, 0, 0, 255), (0, 0, 0, 0)] for corner in PLY_CORNERS[:3]]
    document = read_files(tmp_path, {"a.ply": make_ply(properties, rows, [(3, 0, 1, 2), second_face])}).document
    assert document.json.get("materials", [{}])[0].get("alphaMode", "OPAQUE") == alpha_mode


def test_reading_grows_linearly_and_notes_are_grouped(tmp_path):
    def measure_read_cost(object_count):
        """The total size of the arrays that Python functions return while it is read, and the notes."""
        objects = "".join(
            f"o part{index}\nusemtl m{index}\n{VERTICES}f -4/-4 -3/-3 -2/-2\n" for index in range(object_count)
        )
        library = "".join(f"newmtl m{index}\nmap_Kd lost{index}.png\n" for index in range(object_count))
        sizes = []
        sys.setprofile(
            lambda _, event, value: event == "return" and isinstance(value, np.ndarray) and sizes.append(value.size)
        )
        try:
            asset = read_files(tmp_path, {"a.obj": f"mtllib a.mtl\n{objects}", "a.mtl": library})
        finally:
            sys.setprofile(None)
        return sum(sizes), asset.source.notes

    (small_size, _) = measure_read_cost(20)
    (large_size, notes) = measure_read_cost(200)
    assert large_size < 11 * small_size
    assert len(notes) <= 2 and any("lost0.png, lost1.png" in note and "and 190 more" in note for note in notes)


def write_and_reload(asset, path):
    """The document of the GLB that is written with new maps on the asset's own UVs, or on new ones."""
    assignments = [
        (
            np.zeros(len(mesh.triangles)),
            None if mesh.uvs is not None else np.random.default_rng(0).random((len(mesh.triangles), 3, 2), np.float32),
        )
        for mesh in asset.meshes
    ]
    path.unlink(missing_ok=True)
    write_result(asset, make_random_result(*assignments, size=4), path)
    return read_asset(path).document


def list_elements(document, get_attribute_names):
    """Each point, line and triangle: its node's name, its material's name and alpha, and its corners' values."""
    elements = []
    for node, primitive in get_primitives(document):
        material = document.json["materials"][primitive["material"]] if "material" in primitive else {}
        alpha = material.get("pbrMetallicRoughness", {}).get("baseColorFactor", [1] * 4)[3]
        columns = [get_world_corners(document, node, primitive)]
        columns += [get_corner_values(document, primitive, name) for name in get_attribute_names(primitive)]
        corner_count = {0: 1, 1: 2}.get(primitive.get("mode"), 3)
        for corners in np.hstack(columns).reshape(-1, corner_count, sum(column.shape[1] for column in columns)):
            elements.append(make_element(node["name"], material.get("name"), alpha, corners))
    return sorted(elements, key=repr)


def make_element(node_name, material_name, alpha, corners):
    return node_name, material_name, float(alpha), (np.round(np.float64(corners), 3) + 0.0).tolist()


@make_deterministic_settings(20)
@given(st.integers(0, 2**32 - 1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_generated_obj_survives_round_trip(tmp_path_factory, seed, encoding, is_far):
    directory = tmp_path_factory.mktemp("obj")
    rng = np.random.default_rng(seed)
    positions = rng.integers(-999, 999, (12, 3)) / 1000 + is_far * UTM_OFFSET
    uvs = rng.integers(0, 9, (5, 2)) / 8
    normals = np.vstack([np.eye(3), -np.eye(3)])
    tables = {"v": positions, "vt": uvs, "vn": normals}
    lines = [f"{keyword} {' '.join(map(str, row))}" for keyword, table in tables.items() for row in table]
    alphas = {"Дерево": 1, "Material #25": 0.5, "glass pane": 0.25}
    expected = []
    for corner_count in [3, *rng.integers(1, 4, 8)]:
        group = rng.choice(["Door", "tête 2", "扉"]).item()
        material = rng.choice(list(alphas)).item()
        rows = np.stack([rng.permutation(len(table))[:corner_count] for table in tables.values()], 1)
        file_indices = rows + 1 if rng.random() < 0.5 else rows - [len(table) for table in tables.values()]
        words = ["/".join(map(str, row[: 3 if corner_count == 3 else 1])) for row in file_indices]
        lines += [f"g {group}", f"usemtl {material}", " ".join(["plf"[corner_count - 1], *words])]
        columns = [positions[rows[:, 0]], uvs[rows[:, 1]] * [1, -1] + [0, 1], normals[rows[:, 2]]]
        corners = np.hstack(columns[: 3 if corner_count == 3 else 1])
        expected.append(make_element(group, material, alphas[material], corners))
    unsupported = rng.permutation(["curv", "surf", "vp", "lod"])[: rng.integers(3)]
    files = {
        "a.obj": "\n".join(["mtllib A.mtl", *lines, *(f"{keyword} 1" for keyword in unsupported)]).encode(encoding),
        "a.mtl": "".join(f"newmtl {name}\nd {alpha}\n" for name, alpha in alphas.items()),
    }
    asset = read_files(directory, files)
    output = write_and_reload(asset, directory / "out.glb")
    actual = list_elements(output, lambda primitive: [] if "mode" in primitive else ["TEXCOORD_0", "NORMAL"])
    assert actual == sorted(expected, key=repr)
    assert all(f"statement {keyword}" in " ".join(asset.source.notes) for keyword in unsupported)


@make_deterministic_settings(15)
@given(st.integers(0, 2**32 - 1), st.booleans())
def test_generated_ply_survives_round_trip(tmp_path_factory, seed, is_far):
    directory = tmp_path_factory.mktemp("ply")
    rng = np.random.default_rng(seed)
    positions = rng.integers(-999, 999, (9, 3)) / 1000 + is_far * UTM_OFFSET
    uvs = rng.integers(0, 9, (9, 2)) / 8
    colors = rng.integers(1, 255, (9, 4))
    triangles = rng.permutation(9).reshape(3, 3)
    edges = rng.permutation(9)[:4].reshape(2, 2)
    unsupported = rng.permutation(["quality", "confidence", "radius"])[: rng.integers(3)]
    properties = ["float s", "float t", *(f"uchar {name}" for name in ("red", "green", "blue", "alpha", *unsupported))]
    rows = [(*row[0], *row[1], *row[2], *[7] * len(unsupported)) for row in zip(positions, uvs, colors, strict=True)]
    text = make_ply(
        properties,
        rows,
        [(3, *triangle) for triangle in triangles],
        comments=["comment TextureFile scan.png"],
        extra_header="element edge 2\nproperty int vertex1\nproperty int vertex2\n",
        extra_rows=edges,
    )
    texture = encode_image(rng.integers(0, 256, (2, 2, 3)))
    asset = read_files(directory, {"a.ply": text, "scan.png": texture})
    [material] = asset.document.json.get("materials", [{}])
    assert "pbrMetallicRoughness" in material
    assert get_image_bytes(asset.document, material["pbrMetallicRoughness"]["baseColorTexture"]) == texture
    assert all(f"property {name}" in " ".join(asset.source.notes) for name in unsupported)

    # Under new maps, the colors are in the second color set.
    output = write_and_reload(asset, directory / "out.glb")
    actual = list_elements(output, lambda primitive: ["COLOR_0"] if "mode" in primitive else ["COLOR_1", "TEXCOORD_0"])
    values = np.hstack([positions @ Y_UP_TO_Z_UP, srgb_to_linear(colors[:, :3] / 255), colors[:, 3:] / 255])
    expected = [make_element("a", None, 1, corners) for corners in values[edges]]
    expected += [
        make_element("a", "a", 1, corners) for corners in np.hstack([values, uvs * [1, -1] + [0, 1]])[triangles]
    ]
    assert actual == sorted(expected, key=repr)
