import subprocess
import sys

import numpy as np
import pytest

import burnish
from burnish import Cancelled, InputError
from support.gltf_fixtures import encode_test_png, make_random_result, make_square_document, save_glb


@pytest.fixture
def inputs(tmp_path):
    (tmp_path / "image.png").write_bytes(encode_test_png(np.zeros((4, 4))))
    return save_glb(make_square_document(), tmp_path / "tile.glb"), tmp_path / "image.png"


@pytest.fixture
def requests(monkeypatch):
    """Replaces the pipeline, and records its requests."""
    requests = []

    def generate_textures(request, progress):
        requests.append(request)
        progress("Painting", 0.5)
        return make_random_result(([0, 0], None))

    monkeypatch.setattr(
        "burnish.texturing.pipeline.TexturingPipeline.generate_textures", staticmethod(generate_textures)
    )
    return requests


def test_import_needs_only_numpy_and_msgspec():
    code = "import sys; before = set(sys.modules); import burnish; print(*set(sys.modules) - before)"
    modules = {name.split(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()}
    packages = {name for name in modules - sys.stdlib_module_names if not name.startswith("_")}
    assert packages - {"typing_extensions"} == {"burnish", "numpy", "msgspec"}


def test_generate_passes_settings_and_reports_progress(inputs, requests, tmp_path):
    mesh, image = inputs
    fractions = []
    result = burnish.generate(
        mesh,
        [image, str(image)],
        tmp_path / "out.glb",
        size=512,
        seed=7,
        device="cpu",
        kind=["same", "swatch"],
        progress=lambda stage, fraction: fractions.append(fraction),
    )
    [request] = requests
    assert (request.size, request.seed, request.device) == (512, 7, "cpu")
    assert [(reference.file, reference.kind) for reference in request.references] == [
        (image.read_bytes(), "same"),
        (image.read_bytes(), "swatch"),
    ]
    assert fractions == sorted(fractions) and fractions[-1] == 1
    assert result.files == [tmp_path / "out.glb"] and result.files[0].exists()


def test_generate_without_output_writes_nothing(inputs, requests, tmp_path):
    result = burnish.generate(*map(str, inputs))
    assert result.texture_sets[0].base_color.shape == (16, 16, 3)
    assert result.files == [] and set(tmp_path.iterdir()) == set(inputs)


def test_cancelling_writes_nothing(inputs, requests, tmp_path):
    def cancel_job(stage, fraction):
        if stage == "Painting":
            raise Cancelled

    with pytest.raises(Cancelled):
        burnish.generate(*inputs, tmp_path / "maps", progress=cancel_job)
    assert set(tmp_path.iterdir()) == set(inputs)


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"images": []}, "at least one"),
        ({"images": "lost.png"}, r"lost\.png does not exist"),
        ({"kind": "photo"}, "not a kind"),
        ({"kind": ["same", "same"]}, "one for each"),
        ({"output": "tile.glb"}, "one of the inputs"),
        ({"output": "image.png/maps"}, "not a directory"),
    ],
)
def test_generate_rejects_invalid_arguments_before_the_engine_starts(
    inputs, requests, overrides, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        burnish.generate(**{"mesh": inputs[0], "images": inputs[1]} | overrides)
    assert requests == []
