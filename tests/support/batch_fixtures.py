"""Directories of tiny assets, a fake worker, and fault injection for real workers."""

import contextlib
import io
import os

import numpy as np
from PIL import Image

from burnish.batch import local_worker
from burnish.batch.process_asset import process_asset
from burnish.io import read_asset
from burnish.io.gltf.material_reader import read_texture
from support.gltf_fixtures import encode_test_png, make_random_result, make_square_document, save_glb

FAST_SETTINGS = {"size": 512, "kind": "swatch", "device": "cpu"}
FAST_OPTIONS = ["--size", "512", "--kind", "swatch", "--device", "cpu"]
RED, GREEN, BLUE = np.eye(3) * 130 + 40


def create_file(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def make_swatch_png(color):
    return encode_test_png(np.random.default_rng(0).normal(color, 6, (128, 128, 3)))


def add_asset(directory, name, color=GREEN):
    create_file(directory / f"{name}.png", make_swatch_png(color))
    save_glb(make_square_document(), directory / f"{name}.glb")


def has_base_color(path, color):
    """Whether the last material of the GLB has the dominant channel of `color`."""
    document = read_asset(path).document
    pixels = read_texture(document, document.json["materials"][-1]["pbrMetallicRoughness"]["baseColorTexture"])
    return np.median(pixels[..., :3], (0, 1)).argmax() == np.argmax(color)


def generate_flat_color(request, progress):
    """A fake pipeline, whose base color is the mean color of the first reference."""
    result = make_random_result(*(([0] * len(mesh.triangles), None) for mesh in request.meshes))
    pixels = Image.open(io.BytesIO(request.references[0].file)).convert("RGB")
    result.texture_sets[0].base_color[:] = np.mean(pixels, (0, 1))
    return result


def use_fake_worker(monkeypatch):
    """Batches run in this process, with `generate_flat_color` as the pipeline."""

    def process_requests(requests, progress):
        return ((request, process_asset(request)) for request in requests)

    monkeypatch.setattr(
        "burnish.texturing.pipeline.TexturingPipeline.generate_textures", staticmethod(generate_flat_color)
    )
    monkeypatch.setattr(local_worker, "open_local_worker", lambda: contextlib.nullcontext(process_requests))


def hook_open_in_subprocesses(monkeypatch, directory, body):
    """Python processes started from now on run the lines in `body` on opening any `path`, in any `mode`."""
    lines = [
        "import os, pathlib, signal, sys, time",
        "def on_open(path, mode):",
        *(f"    {line}" for line in body),
        "sys.addaudithook(lambda event, arguments: event == 'open' and on_open(str(arguments[0]), arguments[1]))",
    ]
    create_file(directory / "sitecustomize.py", "\n".join(lines).encode())
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
