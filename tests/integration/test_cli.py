"""The command line, with the real engine."""

import subprocess
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image

from burnish.cli import main
from burnish.demo.teapot import make_teapot
from burnish.io import read_asset
from burnish.io.gltf.material_reader import read_texture
from support.gltf_fixtures import assert_valid_gltf, encode_test_png, make_square_document, save_glb


def run_burnish(*arguments, options=(), **settings):
    return subprocess.run(
        [sys.executable, *options, "-m", "burnish", *arguments], capture_output=True, text=True, **settings
    )


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_glb(make_square_document(), tmp_path / "tile.glb")
    green = np.random.default_rng(0).normal([40, 150, 60], 8, (256, 256, 3))
    (tmp_path / "苔 moss.png").write_bytes(encode_test_png(green))
    return tmp_path


def test_help_does_not_load_the_engine():
    process = run_burnish("--help", options=["-X", "importtime"])
    assert process.returncode == 0 and all(
        command in process.stdout for command in ("generate", "batch", "demo", "serve")
    )
    assert "burnish.cli" in process.stderr.split() and not {"torch", "numba", "ray"} & set(process.stderr.split())


@pytest.mark.field_report(19)
def test_generate_textures_mesh_without_uvs_from_swatch(directory, capsys):
    trimesh.creation.box().export(directory / "boîte.stl")
    main(["generate", "boîte.stl", "苔 moss.png", "-o", "my maps", "--size", "512", "--kind", "swatch"])
    output = capsys.readouterr().out
    assert "苔 moss.png: " in output and "--kind swatch" in output and "boîte_textured.glb" in output
    color = np.asarray(Image.open(directory / "my maps/boîte_base_color.png"))
    red, green, blue = np.median(color, (0, 1))
    assert color.shape == (512, 512, 3) and green > 1.5 * max(red, blue)
    assert_valid_gltf(directory / "my maps/boîte_textured.glb")


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["lost.glb", "苔 moss.png"], "lost.glb does not exist"),
        (["cut.glb", "苔 moss.png"], "cut.glb is cut short"),
        (["tile.glb", "cut.png"], "cut.png is cut short"),
        (["tile.glb", "clear.png"], "clear.png"),
        (["tile.glb", "苔 moss.png", "--size", "3"], "size"),
        (["tile.glb", "苔 moss.png", "--device", "abacus"], "abacus"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(directory, arguments, message):
    (directory / "cut.glb").write_bytes((directory / "tile.glb").read_bytes()[:-9])
    (directory / "cut.png").write_bytes((directory / "苔 moss.png").read_bytes()[:999])
    (directory / "clear.png").write_bytes(encode_test_png(np.zeros((256, 256, 4))))
    with pytest.raises(SystemExit, match=f"^burnish: .*{message}.*\\.$"):
        main(["generate", "-o", "new/out.glb", "--size", "512", *arguments])
    assert not (directory / "new").exists()


def test_failure_sets_exit_code_without_traceback(directory):
    process = run_burnish("generate", "tile.glb", "lost.png", "-o", "out.glb")
    assert (process.returncode, process.stdout, process.stderr) == (1, "", "burnish: lost.png does not exist.\n")


def test_demo_recovers_teapot_base_color(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("burnish.demo.run.TEXTURE_SIZE", 512)
    monkeypatch.setattr("burnish.demo.run.PANEL_SIZE", 128)
    main(["demo", "-o", str(tmp_path)])
    assert "--kind same" in capsys.readouterr().out
    assert Image.open(tmp_path / "before-and-after.png").width == 4 * 128
    document = read_asset(tmp_path / "teapot.glb").document
    color = read_texture(document, document.json["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"])[..., :3]
    # It must beat the mean color.
    expected = make_teapot(len(color))[1].base_color.astype(float)
    assert np.abs(color - expected).mean() < 0.6 * np.abs(expected.mean((0, 1)) - expected).mean()
    assert_valid_gltf(tmp_path / "teapot.glb")
