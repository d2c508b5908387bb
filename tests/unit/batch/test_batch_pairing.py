"""Pairing of images with meshes in typical directory layouts."""

import json

import pytest

from burnish import InputError
from burnish.batch.output_names import assign_output_names
from burnish.batch.pairing import pair_images
from burnish.batch.scan import scan_directory
from support.batch_fixtures import create_file

# The expected images of each mesh. Those under None must be paired with no mesh.
LAYOUTS = {
    "by name": {"chair.glb": ["chair.jpg"], "table.STL": ["Table.JPEG"], "bare.ply": [], None: ["chairs.png"]},
    "several views": {"chair.glb": ["chair_front.png", "chair (2).png", "chair-back.png", "ChairSide.png"]},
    "the longest name": {
        "chair.glb": ["chair.jpg", "chair_20.jpg"],
        "chair_2.glb": ["chair_2_front.jpg", "chair2.jpg"],
        "chair_3.glb": [],
    },
    "numbers": {"1.glb": ["1_2.png"], "12.glb": ["12.png"], None: ["123.png"]},
    "spellings": {"ArmChair.glb": ["arm chair.png"], "bo\xeete.glb": ["boi\u0302te.png"], "椅子.glb": ["椅子_前.png"]},
    "two formats": {"chair.glb": ["chair.jpg"], "chair.obj": ["chair.jpg"], None: ["chair.fbx"]},
    "a format that cannot be read": {"table.glb": ["table.jpg"], "table_lamp.fbx": ["table_lamp.jpg"]},
    "a subdirectory per mesh": {
        "a/mesh.glb": ["a/photo.jpg", "a/IMG_1.JPG"],
        "b/b.glb": ["b/b.png", "b/refs/x.png"],
        "c/source/model.glb": ["c/shot.png"],
        "d/scene.gltf": ["d.jpg"],
        None: ["logo.png", "c/textures/wood.png"],
    },
    "a subdirectory with several meshes": {
        "seats/a.glb": ["seats/a.png"],
        "seats/b.glb": [],
        None: ["seats/IMG_1.jpg"],
    },
    "an image subdirectory per mesh": {"a.glb": ["a/1.jpg"], "b.glb": ["refs/b/a.jpg"]},
    "parallel directory trees": {
        "meshes/old/a.glb": ["refs/old/a.png"],
        "meshes/new/a.glb": ["refs/new/a.png"],
        "meshes/b.glb": ["textures/b.png"],
    },
    "the same name in a subdirectory": {"a.glb": ["a.png"], "old/a.glb": []},
    "one mesh": {"mesh.glb": ["photo.jpg"]},
    "one mesh with an image of its name": {"chair.glb": ["chair.jpg"], None: ["table.jpg"]},
    "maps": {
        "chair.glb": ["chair.png", "chair_metal.png"],
        "ride_height.glb": ["ride_height.png"],
        None: ["chair_Normal.png", "chair_BaseColor.png", "chair_rough_2k.png"],
    },
    "hidden and unrelated files": {
        "a/a.glb": ["a/a.png"],
        None: ["a/._a.glb", "a/._a.png", "__MACOSX/a/a.glb", ".git/a.png", "a/a.txt"],
    },
}


def scan_and_pair(directory):
    contents = scan_directory(directory, directory / "out")
    return pair_images(contents.meshes, contents.images)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_pair_images_matches_directory_layout(tmp_path, layout):
    for name in filter(None, [*layout, *(image for images in layout.values() for image in images)]):
        create_file(tmp_path / name)
    assert scan_and_pair(tmp_path) == {mesh: images for mesh, images in layout.items() if mesh}


def test_mesh_textures_are_not_references(tmp_path):
    create_file(tmp_path / "a/a.gltf", json.dumps({"images": [{"uri": "my%20paint.png"}]}).encode())
    create_file(tmp_path / "b/b.obj", b"\xef\xbb\xbfmtllib b.mtl\r\n")
    create_file(tmp_path / "b/b.mtl", b"newmtl m\r\nmap_Kd -s 1 1 1 C:\\work\\b.png\r\nmap_Ks shine.png\r\n")
    for name in "a/my paint.png", "a/photo.png", "b/b.png", "b/shine.png", "b/photo.png":
        create_file(tmp_path / name)
    assert scan_and_pair(tmp_path) == {"a/a.gltf": ["a/photo.png"], "b/b.obj": ["b/photo.png"]}


def test_scan_follows_symlinks_without_cycles(tmp_path):
    create_file(tmp_path / "library/a.glb")
    create_file(tmp_path / "in/a.png")
    (tmp_path / "in/linked").symlink_to(tmp_path / "library")
    (tmp_path / "in/again").symlink_to(tmp_path / "in")
    assert scan_and_pair(tmp_path / "in") == {"linked/a.glb": ["a.png"]}


@pytest.mark.parametrize(
    "directory, output, message",
    [
        ("lost", "out", "does not exist"),
        ("in/sub/a.glb", "out", "is not a directory"),
        ("empty", "out", "holds no GLB"),
        ("in", "in/sub/..", "is the input directory"),
        ("in", "in/sub", "holds inputs of this batch"),
    ],
)
def test_scan_rejects_invalid_directories(tmp_path, directory, output, message):
    create_file(tmp_path / "in/sub/a.glb")
    create_file(tmp_path / "empty/a.png")
    with pytest.raises(InputError, match=message):
        scan_directory(tmp_path / directory, tmp_path / output)


def test_output_names_are_unique():
    expected = {
        "Chair.obj": "Chair_obj_obj.glb",
        "chair.glb": "chair.glb",
        "chair.stl": "chair_stl.glb",
        "chair_obj.ply": "chair_obj.glb",
        "old/chair.v2.OBJ": "old/chair.v2.glb",
    }
    assert assign_output_names(expected) == expected
