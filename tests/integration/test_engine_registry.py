"""An engine is one file and one registry line. tests/blender/test_engine_plugin.py runs the same one in Blender."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import burnish
from burnish import protocol
from burnish.batch.settings import resolve_settings
from burnish.cli import main
from burnish.engines.registry import ENGINES, get_requested_engine
from burnish.job import Reference, Request
from burnish.renderers.registry import get_renderer_settings
from burnish.scene import PreviewRequest, RelitTrellis, make_gray_model
from support.gltf_fixtures import encode_test_png, make_square_document, save_glb
from support.texturing_fixtures import make_box_mesh
from support.toy_engine import ToySettings


@pytest.fixture(autouse=True)
def toy_engine(monkeypatch, tmp_path):
    monkeypatch.setattr(ENGINES, "specs", dict(ENGINES.specs))
    ENGINES.register("support.toy_engine:SPEC")
    monkeypatch.chdir(tmp_path)
    save_glb(make_square_document(), tmp_path / "tile.glb")
    Path("image.png").write_bytes(encode_test_png(np.zeros((4, 4))))


def send_request(command):
    return protocol.decode_command(protocol.encode_message(command)).request


@pytest.mark.parametrize(("engine", "expected_red"), [("toy", 255), (ToySettings(red=0.4), 102)])
def test_python_api_runs_registered_engine(engine, expected_red):
    result = burnish.generate("tile.glb", "image.png", engine=engine, size=512)
    assert np.unique(result.texture_sets[0].base_color.reshape(-1, 3), axis=0).tolist() == [[expected_red, 51, 51]]
    assert result.references[0].summary == "a toy"


def test_command_line_runs_registered_engine_with_its_flag():
    main(["generate", "tile.glb", "image.png", "-o", "maps", "--size", "512", "--engine", "toy", "--red", "0.4"])
    assert Image.open("maps/tile_base_color.png").getpixel((200, 200)) == (102, 51, 51)


def test_flag_of_another_engine_is_rejected():
    with pytest.raises(SystemExit, match="--red goes with --engine toy"):
        main(["generate", "tile.glb", "image.png", "-o", "maps", "--red", "0.4"])


def test_unregistered_engine_is_rejected_with_the_choices():
    with pytest.raises(burnish.InputError, match="'other' is not an engine; choose instant, lumitex or toy"):
        burnish.generate("tile.glb", "image.png", engine="other")


def test_batch_fingerprint_depends_on_engine_and_its_settings():
    engines = ["instant", "toy", ToySettings(), ToySettings(red=0.4)]
    instant, by_name, default, changed = (
        resolve_settings({"engine": engine}).encode_for_fingerprint() for engine in engines
    )
    assert by_name == default and len({instant, default, changed}) == 3


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"engine": "toy", "engine_settings": ToySettings(0.4)}, ToySettings(0.4)),
        ({"lumitex": burnish.LumiTex(preset="fast")}, burnish.LumiTex(preset="fast")),
    ],
)
def test_engine_settings_survive_the_wire(fields, expected):
    assert get_requested_engine(send_request(protocol.Texture(Request([], [], [], **fields)))).settings == expected


@pytest.mark.parametrize(
    ("settings", "message"), [({"red": "very"}, "are invalid: .*red"), ({"rde": 1}, "no field 'rde'")]
)
def test_invalid_engine_settings_are_rejected(settings, message):
    request = send_request(protocol.Texture(Request([], [], [], engine="toy", engine_settings=settings)))
    with pytest.raises(burnish.InputError, match=message):
        get_requested_engine(request)


def test_renderer_settings_survive_the_wire():
    settings = RelitTrellis([Reference("image", b"\0\1")], "weights", 3)
    request = PreviewRequest(make_gray_model(make_box_mesh()), renderer="relittrellis", renderer_settings=settings)
    assert get_renderer_settings(send_request(protocol.Preview(request))) == settings
