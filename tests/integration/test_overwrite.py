"""Which existing files a job replaces, which outputs it accepts, and what a killed job leaves behind."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import OpenImageIO as oiio
import pytest
from PIL import Image

import burnish
from burnish import InputError
from burnish.cli import main
from burnish.io import read_asset, write_result
from burnish.io.atomic_write import write_files
from burnish.io.images import encode_exr
from support.batch_fixtures import BLUE, GREEN, RED, create_file, generate_flat_color, make_swatch_png
from support.gltf_fixtures import assert_valid_gltf, make_random_result, make_square_document, save_glb
from support.hdri_fixtures import write_hdri
from support.relighting_fixtures import make_uniform_environment

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 0 1\nf 1/1 2/2 3/3\n"
OUTPUTS = ["out", "out/result.glb"]
BLOCKED_WRITER = """
import pathlib, sys
from burnish.io.atomic_write import write_files

def generate_files():
    yield "a.png", b"first"
    print("staged", flush=True)
    sys.stdin.readline()
    yield "b.png", b"second"

write_files(pathlib.Path(sys.argv[1]), generate_files())
"""


@pytest.fixture(autouse=True)
def requests(tmp_path, monkeypatch):
    """Changes to a project directory with three references, and lists the requests that reach the fake pipeline."""
    for name, color in {"red": RED, "green": GREEN, "blue": BLUE}.items():
        create_file(tmp_path / f"project/{name}.png", make_swatch_png(color))
    monkeypatch.chdir(tmp_path / "project")
    requests = []
    monkeypatch.setattr(
        "burnish.texturing.pipeline.TexturingPipeline.generate_textures",
        staticmethod(lambda *args: requests.append(args[0]) or generate_flat_color(*args)),
    )
    return requests


def write_obj(path, material_statements="", material_names=("Wood",)):
    path = Path(path)
    faces = "".join(f"usemtl {name}\n{TRIANGLE}" for name in material_names)
    create_file(path, f"mtllib {path.stem}.mtl\n{faces}".encode())
    create_file(
        path.with_suffix(".mtl"), "".join(f"newmtl {name}\n{material_statements}" for name in material_names).encode()
    )
    return path


def read_tree(directory="."):
    return {path.as_posix(): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def assert_rejected_before_job(requests, message, *arguments):
    files_before = read_tree()
    request_count = len(requests)
    with pytest.raises(InputError, match=f"{message}.*--overwrite"):
        burnish.generate(*arguments)
    assert read_tree() == files_before and len(requests) == request_count


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_mesh_dependencies_are_never_overwritten(options):
    statements = "map_Kd Wood_base_color.png\nmap_Ns Wood_roughness.png\nmap_refl Wood_metallic.png\n"
    write_obj("chair.obj", statements)
    for role in "base_color", "roughness", "metallic":
        create_file(Path(f"Wood_{role}.png"), make_swatch_png(BLUE))
    files_before = read_tree()
    for reference in "red.png", "green.png":
        main(["generate", "chair.obj", reference, "-o", ".", *options])
    assert files_before.items() <= read_tree().items()
    new_names = read_tree().keys() - files_before.keys()
    assert new_names == {"Wood_base_color_new.png", "Wood_roughness_new.png", "Wood_metallic_new.png"}
    assert np.argmax(Image.open("Wood_base_color_new.png").getpixel((0, 0))) == 1


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("other_mesh", ["chair/table.obj", "table/model.obj"])
def test_result_of_other_asset_requires_overwrite(requests, output, other_mesh):
    path, *_ = burnish.generate(write_obj("chair/model.obj"), "red.png", output).files
    first_result = path.read_bytes()
    assert_rejected_before_job(requests, "another asset", write_obj(other_mesh), "green.png", output)
    main(["generate", other_mesh, "green.png", "-o", output, "--overwrite"])
    assert path.read_bytes() != first_result


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("edit", [lambda content: b"mine", lambda content: content[:-20] + b"edit" + content[-16:]])
def test_edited_or_unknown_file_is_kept(requests, output, edit):
    *_, path = burnish.generate(write_obj("chair.obj"), "red.png", output).files
    path.write_bytes(edit(path.read_bytes()))
    assert_rejected_before_job(requests, f"{path.name} was edited", "chair.obj", "green.png", output)


def test_edited_map_is_detected_before_job_with_several_materials(requests):
    mesh = write_obj("chair.obj", material_names=["Wood", "Iron"])
    burnish.generate(mesh, "red.png", "out")
    create_file(Path("out/Wood_base_color.png"), b"mine, under a name that this asset does not use")
    path, *_ = burnish.generate(mesh, "green.png", "out").files
    Image.open(path).rotate(90).save(path)
    assert_rejected_before_job(requests, "chair_base_color.png was edited", mesh, "blue.png", "out")


@pytest.mark.parametrize("output", OUTPUTS)
def test_result_is_replaced_after_editing_mesh_and_moving_project(tmp_path, output):
    paths = burnish.generate(write_obj("meshes/chair.obj"), "red.png", output).files
    first_result = paths[0].read_bytes()
    project = shutil.copytree(".", tmp_path / "archive/renamed")
    mesh = project / "meshes/chair.obj"
    mesh.write_text(mesh.read_text().replace("v 1 0 0", "v 2 0 0"))
    assert burnish.generate(mesh, "green.png", project / output).files == [project / path for path in paths]
    assert (project / paths[0]).read_bytes() != first_result
    assert sorted((project / "out").iterdir()) == [project / path for path in sorted(paths)]


def test_same_named_meshes_in_different_ancestors_are_different_assets(requests):
    burnish.generate(write_obj("model.obj"), "red.png", "table/out")
    assert_rejected_before_job(requests, "another asset", write_obj("table/model.obj"), "green.png", "table/out")


def test_note_lists_stale_files_of_same_asset():
    def write_maps(mesh, result):
        write_result(asset := read_asset(mesh), result, Path("out"))
        return asset.source.notes

    cut_out_result = make_random_result(([0], np.float32([[[0, 0], [1, 0], [0, 1]]])))
    cut_out_result.texture_sets[0].alpha = cut_out_result.texture_sets[0].metallic
    assert write_maps(write_obj("table.obj", material_names=["Wooden"]), cut_out_result) == []
    assert write_maps(write_obj("chair.obj"), cut_out_result) == []
    assert write_maps("chair.obj", make_random_result(([0], None))) == [
        "out still holds files of an earlier result: Wood_alpha.png, chair_textured.glb."
    ]


@pytest.mark.parametrize(("extras", "expected"), [({"studio": 1}, {"studio": 1}), ("text", {"value": "text"})])
def test_provenance_record_preserves_buffer_extras(extras, expected):
    (document := make_square_document()).json["buffers"] = [{"extras": extras}]
    for reference in "red.png", "green.png":
        (path,) = burnish.generate(save_glb(document, Path("a.glb")), reference, "b.glb").files
    content, _ = json.JSONDecoder().raw_decode(path.read_bytes()[20:].decode("latin-1"))
    assert expected.items() < content["buffers"][0]["extras"].items()


def test_file_created_during_job_is_kept():
    def save_during_job(stage, fraction):
        if stage == "Writing":
            create_file(Path("out/Wood_roughness.png"), b"mine")

    with pytest.raises(InputError, match="was edited"):
        burnish.generate(write_obj("chair.obj"), "red.png", "out", progress=save_during_job)
    assert read_tree("out") == {"out/Wood_roughness.png": b"mine"}


def test_empty_placeholder_is_replaced():
    Path("out.glb").touch()
    (path,) = burnish.generate(write_obj("chair.obj"), "red.png", "out.glb").files
    assert path.read_bytes().startswith(b"glTF")


def test_results_are_reproducible_valid_and_contain_no_paths(tmp_path):
    project = shutil.copytree(".", tmp_path / "private name")
    (first,) = burnish.generate(write_obj("chair.obj"), "red.png", "a.glb").files
    (second,) = burnish.generate(write_obj(project / "chair.obj"), "red.png", project / "b.glb").files
    assert first.read_bytes() == second.read_bytes() and b"private name" not in second.read_bytes()
    Image.open(burnish.generate("chair.obj", "red.png", "maps").files[0]).verify()
    assert_valid_gltf(second)


def test_result_derived_from_result_is_recognized():
    burnish.generate(write_obj("chair.obj"), "red.png", "maps")
    write_obj("chair.obj", "map_Ke maps/Wood_base_color.png\n")
    burnish.generate("chair.obj", "red.png", "first.glb")
    contents = {
        burnish.generate("first.glb", name, "second.glb").files[0].read_bytes() for name in ("red.png", "blue.png")
    }
    assert len(contents) == 2


def test_provenance_record_keeps_multi_chunk_exr_readable():
    from burnish.provenance import embed_record, read_asset_ids

    pixels = np.random.default_rng(0).random((200, 8, 4), np.float32)
    content = embed_record(encode_exr(pixels), ["ab", "cd"])
    create_file(Path("frame.exr"), content)
    np.testing.assert_allclose(oiio.ImageBuf("frame.exr").get_pixels(), pixels, atol=1e-3)
    assert read_asset_ids(content) == ["ab", "cd"] and read_asset_ids(content + b"\0") == []


@pytest.mark.parametrize("file_format", ["png", "exr"])
def test_relight_replaces_only_frames_of_same_asset(file_format):
    def relight_mesh(mesh, **keywords):
        return burnish.relight(mesh, "sky.exr", "out", size=8, format=file_format, passes=True, ply=True, **keywords)

    write_hdri(Path("sky.exr"), make_uniform_environment())
    paths = relight_mesh(save_glb(make_square_document(), Path("a.glb"))).files
    assert relight_mesh("a.glb", strength=2).files == paths
    stages = []
    files_before = read_tree("out")
    with pytest.raises(InputError, match="another asset"):
        relight_mesh(save_glb(make_square_document(), Path("b.glb")), progress=lambda stage, _: stages.append(stage))
    assert read_tree("out") == files_before and stages == ["Reading files"]
    create_file(paths[-1], b"mine")
    with pytest.raises(InputError, match=r"gaussians\.ply was edited"):
        relight_mesh("a.glb")
    main(["relight", "b.glb", "--hdri", "sky.exr", "-o", "out", "--size", "8", "--ply", "--overwrite"])
    assert paths[-1].read_bytes().startswith(b"ply")


def test_demo_keeps_user_file(monkeypatch):
    monkeypatch.setattr("burnish.demo.run.TEXTURE_SIZE", 64)
    monkeypatch.setattr(
        "burnish.demo.run.render_thumbnail", lambda *arguments: np.full((arguments[-1],) * 2 + (4,), 200, np.uint8)
    )
    create_file(Path("demo/reference.png"), b"mine")
    with pytest.raises(SystemExit, match=r"reference\.png was edited"):
        main(["demo", "-o", "demo"])
    assert read_tree("demo") == {"demo/reference.png": b"mine"}
    main(["demo", "-o", "demo", "--overwrite"])
    main(["generate", "demo/bare.glb", "red.png", "-o", "demo/teapot.glb"])
    main(["demo", "-o", "demo"])
    assert Image.open(io.BytesIO(read_tree("demo")["demo/reference.png"])).size == (64, 64)


@pytest.mark.parametrize(
    "output", ["x.usda", "x.USDC", "x.3mf", "x.jpeg", "x.dae", "x.x3d", "x.blend1", "x.7z", "x.ma"]
)
def test_unsupported_output_suffix_error_lists_formats(requests, output):
    with pytest.raises(InputError, match=r"must be a \.glb file or a directory"):
        burnish.generate(write_obj("chair.obj"), "red.png", output)
    with pytest.raises(InputError, match="must be a directory"):
        burnish.relight("chair.obj", "sky.exr", output)
    assert not requests and not Path(output).exists()


def test_output_directory_name_may_contain_dots():
    Path("existing.usda").mkdir()
    for output in "v1.2", "Chair.001", "chair.v2", "maps.4k", "chair.final", "No. 5", ".maps", "existing.usda":
        assert burnish.generate(write_obj("chair.obj"), "red.png", output).files[0].parent == Path(output)


def test_partial_files_are_removed_only_for_dead_processes():
    Path("out").mkdir()
    command = [sys.executable, "-c", BLOCKED_WRITER, "out"]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as killed, subprocess.Popen(command, **pipes) as live:
        assert killed.stdout.readline() and live.stdout.readline()
        killed.kill()
        killed.wait()
        assert len(os.listdir("out")) == 2
        write_files(Path("out"), {"c.png": b"third"})
        live.communicate(b"\n")
    assert read_tree("out") == {"out/a.png": b"first", "out/b.png": b"second", "out/c.png": b"third"}
    assert len(os.listdir("out")) == 3


def test_partial_files_of_version_0_1_are_removed():
    with subprocess.Popen([sys.executable, "-c", ""]) as finished:
        live_name = f".burnish-{os.getppid()}-0.part"
    for name in live_name, f".burnish-{finished.pid}-0.part", "download.part":
        create_file(Path("out", name), b"partial")
    burnish.generate(write_obj("chair.obj"), "red.png", "out/chair.glb")
    assert set(os.listdir("out")) == {"chair.glb", live_name, "download.part"}
