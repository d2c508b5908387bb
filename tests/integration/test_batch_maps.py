"""A batch takes no map and no other asset's image as a reference, and reports every file that it does not use."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import burnish
from burnish.cli import main
from support.batch_fixtures import FAST_OPTIONS, GREEN, create_file, make_swatch_png, use_fake_worker
from support.gltf_fixtures import encode_test_png, make_square_document, save_glb

RNG = np.random.default_rng(0)


def make_pattern():
    """[128, 128] from 0 to 1: rectangles, as in an atlas, under smooth noise."""
    pattern = np.full((128, 128), 0.5)
    for top, left, height, width in RNG.integers(10, 90, (14, 4)):
        pattern[top : top + height // 2, left : left + width // 2] = RNG.uniform(0.15, 0.85)
    return pattern + 0.1 * gaussian_filter(RNG.normal(size=pattern.shape), 3)


def encode_normals(vectors, length=1):
    return encode_test_png(127.5 + 127.5 * length * vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


HEIGHTS = make_pattern()
OTHER_PATTERN = make_pattern()
NORMALS = np.dstack([*np.gradient(4 * HEIGHTS), np.ones_like(HEIGHTS)])
PHOTO = encode_test_png(OTHER_PATTERN[..., None] * [240, 150, 90])
MAPS = {
    "tangent space": encode_normals(NORMALS),
    "filtered": encode_normals(NORMALS, 0.8),
    "object space": encode_normals(gaussian_filter(RNG.normal(size=(128, 128, 3)), (4, 4, 0))),
    "packed": encode_test_png(255 * np.dstack([np.ones_like(HEIGHTS), HEIGHTS, OTHER_PATTERN > 0.6])),
}
REFERENCES = {
    "gray swatch": encode_test_png(255 * HEIGHTS),
    "denim": encode_test_png(HEIGHTS[..., None] * [120, 160, 255]),
    "periwinkle": encode_test_png((0.75 + 0.5 * HEIGHTS[..., None]) * [128, 128, 210]),
    "sky blue": make_swatch_png([135, 206, 235]),
    "orange": encode_test_png(RNG.normal([250, 140, 0], 6, (128, 128, 3)).clip(0, 255)),
    "green screen": encode_test_png(
        np.where(HEIGHTS[..., None] > 0.6, OTHER_PATTERN[..., None] * [240, 150, 90], [0, 255, 0])
    ),
}


@pytest.fixture(autouse=True)
def fake_worker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_fake_worker(monkeypatch)


def run_batch(files):
    """Returns report.json. The meshes are invalid, so no time is spent texturing them."""
    for name, content in files.items():
        create_file(Path("in", name), content)
    burnish.generate_batch("in", "out", device="cpu")
    return json.loads(Path("out/report.json").read_bytes())


def get_references(report):
    return {asset["mesh"]: asset["pictures"] for asset in report["assets"]}


@pytest.mark.parametrize("content", MAPS.values(), ids=MAPS)
def test_map_is_detected_by_content(content):
    report = run_batch({"drill.glb": b"", "drill.png": PHOTO, "drill_2.png": content})
    assert get_references(report) == {"drill.glb": ["drill.png"]}
    assert report["unused_files"] == {"drill_2.png": "its content is that of a map"}


@pytest.mark.parametrize("content", REFERENCES.values(), ids=REFERENCES)
def test_reference_that_resembles_map_is_kept(content):
    report = run_batch({"drill.glb": b"", "drill.png": PHOTO, "drill_2.png": content})
    assert get_references(report) == {"drill.glb": ["drill.png", "drill_2.png"]}


def test_map_is_detected_by_name():
    suffixes = ["Normal_OpenGL", "NormalDX", "nor_gl_4k", "metal_2k", "arm_1k", "Roughness.1001", "Mixed_AO", "MaskMap"]
    suffixes += ["base_color_new", "alpha", "occlusionRoughnessMetallic", "BaseMap", "MetallicSmoothness", "emission"]
    names = [*(f"a/drill_{suffix}.png" for suffix in suffixes), "a/T_Wood_BC.png", "a/T_Wood_N.png", "a/T_Wood_E.png"]
    report = run_batch({"a/drill.glb": b"", "a/drill.png": PHOTO} | dict.fromkeys(names, make_swatch_png(GREEN)))
    assert get_references(report) == {"a/drill.glb": ["a/drill.png"]} and report["unused_pictures"] == sorted(names)


def test_ambiguous_name_is_resolved_by_content():
    gray = encode_test_png(255 * HEIGHTS)
    cut_out = encode_test_png(np.dstack([255 * HEIGHTS] * 3 + [255 * (HEIGHTS > 0.5)]))
    files = {"a.glb": b"", "a_l.png": PHOTO, "a_r.png": PHOTO, "a_rgh.png": gray, "a_alpha.png": cut_out}
    report = run_batch(files | {"b.glb": b"", "b_l.png": gray, "b_r.png": gray})
    assert report["unused_pictures"] == ["a_rgh.png"]


def test_map_is_detected_by_shared_uv_layout():
    maps = {
        "a_normal.png": MAPS["tangent space"],
        "a_1.png": encode_test_png(255 * HEIGHTS),
        "a_2.png": REFERENCES["denim"],
    }
    report = run_batch({"a.glb": b"", "a.png": PHOTO, "a_concrete.png": encode_test_png(255 * make_pattern())} | maps)
    assert get_references(report) == {"a.glb": ["a.png", "a_concrete.png"]}


def test_renamed_generated_map_is_detected_and_unmatched_images_are_paired():
    create_file(Path("in/photo.png"), PHOTO)
    path, *_ = burnish.generate(save_glb(make_square_document(), Path("tile.glb")), "in/photo.png", "maps").files
    assert get_references(run_batch({"vase.obj": b"", "vase.png": path.read_bytes()})) == {"vase.obj": ["photo.png"]}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["vase.obj", "vase.HEIC", "sofa.blend", "sofa.png"], ["vase.HEIC"]),
        (["vase.obj", "sofa.max", "sofa.png", "IMG_1.png"], []),
        (["vase.obj", "sofa/scene.c4d", "sofa/photo.png"], []),
        (["vase.obj", "vase.CR2", "sofa.png"], []),
        (["vase.obj", "vase.png", "vase_stand.blend", "vase_stand.png"], ["vase.png"]),
        (["a/vase.obj", "a/photo.png", "a/sofa.ztl", "a/sofa_front.png"], ["a/photo.png"]),
        (["vase.obj", "vase.blend", "photo.png"], ["photo.png"]),
        (["vase/export/mesh.glb", "vase/vase.blend", "vase/vase.png"], ["vase/vase.png"]),
    ],
)
def test_image_of_other_asset_is_not_paired(names, expected):
    report = run_batch(dict.fromkeys(names, b""))
    assert get_references(report) == {names[0]: expected}
    assert report["unused_files"].keys() == set(names[1:]) - set(expected)


def test_every_unused_file_is_reported(capsys):
    files = {"a.obj": b"mtllib a.mtl\n", "a.mtl": b"", "a.png": PHOTO, "a.fbx": b"", "b.blend": b"", "b.png": PHOTO}
    report = run_batch(files | {f"notes/{index}.txt": b"" for index in range(20)})
    assert report["unused_files"].keys() == {"a.fbx", "b.blend", "b.png", *(f"notes/{i}.txt" for i in range(20))}
    with pytest.raises(SystemExit, match="1 of 1 failed"):
        main(["batch", "in", "-o", "out", *FAST_OPTIONS])
    stdout = capsys.readouterr().out
    assert "Not used: b.png (paired with no mesh)." in stdout and "Not used: 13 more" in stdout
