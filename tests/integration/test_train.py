"""`burnish train`, on a directory with one asset."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.utils import parameters_to_vector

from burnish.cli import main
from burnish.models.networks import BUNDLED_DIRECTORY, WEIGHTS_FILENAME, read_networks
from burnish.training.data import store
from burnish.training.dataset import Dataset, to_full_precision
from burnish.training.tasks.height import HeightTask
from burnish.training.tasks.illumination import IlluminationTask
from burnish.training.tasks.material import MaterialTask
from burnish.training.tasks.view_synthesis import ViewSynthesisTask
from support.gltf_fixtures import get_first_primitive, make_square_document, save_glb
from support.paths import DATA_DIRECTORY
from support.training_worker import init_small_worker

# From the stored name of a task to the prefix of its network's keys in the weights file.
KEY_PREFIXES = {
    "illumination": "material.illumination.",
    "material": "material.",
    "relief": "relief.",
    "views": "views.",
}


class FinishedRun(NamedTuple):
    arguments: list[str]
    assets_directory: Path
    output_directory: Path


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("train")
    (root / "assets").mkdir()
    document = make_square_document()
    get_first_primitive(document)["material"] = document.add_item("materials", {})
    save_glb(document, root / "assets/é 1.2.GLB")
    options = ["--pictures", "10", "--epochs", "1", "--device", "cpu"]
    arguments = ["train", str(root / "assets"), "-o", str(root / "run"), *options]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "_init_worker", init_small_worker)
        main(arguments)
    return FinishedRun(arguments, root / "assets", root / "run")


def test_train_fine_tunes_every_network_and_writes_sample_images(finished_run):
    tuned = read_networks(finished_run.output_directory)
    bundled = read_networks(BUNDLED_DIRECTORY)
    for name in ("material.illumination", "material.albedo", "material.metallic_roughness", "height", "views"):
        tuned_parameters = parameters_to_vector(tuned.get_submodule(name).parameters())
        bundled_parameters = parameters_to_vector(bundled.get_submodule(name).parameters())
        assert 0 < (tuned_parameters - bundled_parameters).abs().max() < 0.02
    sample_paths = finished_run.output_directory.glob("samples/*.jpg")
    assert {path.name.partition("-")[0] for path in sample_paths} == KEY_PREFIXES.keys()


def test_material_task_keeps_illumination_context_frozen(finished_run):
    illumination_state = torch.load(finished_run.output_directory / "state/illumination.pt")
    material_state = torch.load(finished_run.output_directory / "state/material.pt")
    for key, expected in illumination_state["average"].items():
        assert torch.equal(material_state["learning"][f"illumination.{key}"], expected)


@pytest.mark.parametrize(("task_name", "prefix"), KEY_PREFIXES.items())
def test_state_file_keeps_stored_keys(finished_run, task_name, prefix):
    weight_keys = load_file(DATA_DIRECTORY / "compat/weights/networks.safetensors").keys()
    expected_keys = {key.removeprefix(prefix) for key in weight_keys if key.startswith(prefix)}
    state = torch.load(finished_run.output_directory / f"state/{task_name}.pt")
    assert state.keys() == {"learning", "average", "optimiser", "done"}
    assert state["learning"].keys() == state["average"].keys() >= expected_keys
    assert state["optimiser"]["param_groups"][0].keys() >= {"lr", "decay", "params"}
    assert {key for moments in state["optimiser"]["state"].values() for key in moments} == {"mean", "power"}


def test_example_files_keep_stored_names_and_keys(finished_run):
    image_keys = {
        *("planes", "features", "at", "places", "cues", "colours", "regions", "pieces", "trust", "side_places"),
        *("side_openness", "truth", "grain", "shaded", "sides_shaded", "crops", "casual", "own"),
    }
    point_cloud_keys = {"traits", "sight", "materials", "own"}
    assert {path.name: set(load_file(path)) for path in finished_run.output_directory.glob("examples/*")} == {
        "é 1.2.mixed.0.safetensors": image_keys,
        "é 1.2.mixed.points.safetensors": point_cloud_keys,
        "figure.0.points.safetensors": point_cloud_keys,
        "random.0.points.safetensors": point_cloud_keys,
        "random.1.points.safetensors": point_cloud_keys,
    }


def test_run_record_and_log_keep_stored_keys(finished_run):
    assert json.loads((finished_run.output_directory / "run.json").read_bytes()) == {
        "pictures": 10,
        "epochs": 1,
        "seed": 0,
        "from_scratch": False,
        "without_context": False,
        "assets": ["é 1.2"],
        "hdris": [],
        "materials": [],
        "renders": [],
    }
    entries = [json.loads(line) for line in (finished_run.output_directory / "log.jsonl").read_text().splitlines()]
    assert {entry["network"] for entry in entries} == KEY_PREFIXES.keys()
    assert all(entry.keys() == {"network", "step", "loss"} for entry in entries)  # there is no validation set


@pytest.mark.parametrize(
    ("task", "module_name", "file_pattern", "expected_keys"),
    [
        (IlluminationTask(), "material.illumination", "*.0", {"own_view", "side_views"}),
        (MaterialTask(), "material", "*.0", {"physical_psnr", "albedo_psnr", "metallic_mae", "roughness_mae"}),
        (HeightTask(), "height", "*.0", {"true_slope", "slope", "slope_error"}),
        (ViewSynthesisTask(), "views", "*.points", {"albedo_psnr", "metallic_mae", "roughness_mae"}),
    ],
)
def test_logged_metrics_keep_stored_keys(finished_run, task, module_name, file_pattern, expected_keys):
    dataset = Dataset.from_files(sorted(finished_run.output_directory.glob(f"examples/{file_pattern}.safetensors")))
    batch = task.make_batch(dataset, [0], np.random.default_rng(0), augment=False)
    model = read_networks(finished_run.output_directory).get_submodule(module_name)
    assert task.compute_metrics(model, to_full_precision(batch, torch.device("cpu"))).keys() == expected_keys


def test_run_of_format_1_resumes(finished_run, tmp_path):
    """Format 1 has no surface affinity in its state, and other point clouds."""
    directory = shutil.copytree(finished_run.output_directory, tmp_path / "run")
    path = directory / "examples/figure.0.points.safetensors"
    path.rename(path.with_name("random.0.cloud.safetensors"))
    state = torch.load(directory / "state/views.pt")
    for name in ("learning", "average"):
        state[name] = {key: tensor for key, tensor in state[name].items() if "surface_affinity" not in key}
    indices = list(range(len(state["learning"])))
    state["optimiser"]["param_groups"][0]["params"] = indices
    state["optimiser"]["state"] = {index: state["optimiser"]["state"][index] for index in indices}
    state["done"] -= 1
    torch.save(state, directory / "state/views.pt")

    main([str(directory) if value == str(finished_run.output_directory) else value for value in finished_run.arguments])
    resumed = torch.load(directory / "state/views.pt")
    assert resumed["done"] == state["done"] + 1
    assert len(resumed["optimiser"]["state"]) == len(resumed["learning"]) > len(indices)
    torch.testing.assert_close(
        {key: resumed["learning"][key] for key in state["learning"]}, state["learning"], atol=0.02, rtol=0
    )
    assert path.exists()


def test_finished_run_is_not_retrained_and_rejects_other_settings(finished_run):
    paths = [finished_run.output_directory / name for name in (WEIGHTS_FILENAME, "log.jsonl")]
    expected = [path.read_bytes() for path in paths]
    main(finished_run.arguments)
    with pytest.raises(SystemExit, match="holds a run with other seed"):
        main([*finished_run.arguments, "--seed", "3"])
    assert [path.read_bytes() for path in paths] == expected


def test_train_rejects_invalid_arguments_without_writing(finished_run, tmp_path):
    assets = str(finished_run.assets_directory)
    for arguments, message in [
        ([str(tmp_path / "missing")], "is not a directory"),
        ([str(tmp_path)], "holds no GLB or glTF files"),
        ([assets, "--hdris", assets], "holds no .hdr or .exr"),
        ([assets, "--materials", assets], "basecolor"),
        ([assets, "--pictures", "0"], "--pictures is 0; there must be at least one image"),
    ]:
        with pytest.raises(SystemExit, match=message):
            main(["train", *arguments, "-o", str(tmp_path)])
    assert not any(tmp_path.iterdir())


def test_train_names_every_unreadable_asset(tmp_path):
    for name in ("a.glb", "b.glb"):
        (tmp_path / name).write_bytes(b"glTF")
    with pytest.raises(SystemExit, match=r"a\.glb .*b\.glb "):
        main(["train", str(tmp_path), "-o", str(tmp_path / "run")])
    assert not (tmp_path / "run").exists()


def test_train_does_not_overwrite_other_weights(finished_run, tmp_path):
    shutil.copy(BUNDLED_DIRECTORY / WEIGHTS_FILENAME, tmp_path)
    with pytest.raises(SystemExit, match="already holds"):
        main(["train", str(finished_run.assets_directory), "-o", str(tmp_path), "--device", "cpu"])
    assert [path.name for path in tmp_path.iterdir()] == [WEIGHTS_FILENAME]
