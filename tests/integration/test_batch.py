"""Local batches: one with the real engine in a worker process, and the others with a fake worker."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from PIL import Image

import burnish
from burnish import Cancelled, InputError
from burnish.batch import contact_sheet
from burnish.batch.report import Outcome, Report, encode_report
from burnish.batch.settings import resolve_settings
from burnish.cli import main
from burnish.models.networks import BUNDLED_DIRECTORY, WEIGHTS_FILENAME
from support.batch_fixtures import (
    BLUE,
    FAST_OPTIONS,
    FAST_SETTINGS,
    GREEN,
    RED,
    add_asset,
    create_file,
    has_base_color,
    hook_open_in_subprocesses,
    make_swatch_png,
    use_fake_worker,
)
from support.gltf_fixtures import assert_valid_gltf

OBJ = b"mtllib ../shared/m.mtl\nusemtl m\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 0 1\nf 1/1 2/2 3/3\n"


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_batch(directory, monkeypatch):
    """Runs `in` to `out` in this process, and returns each mesh's error message or status."""
    use_fake_worker(monkeypatch)

    def get_statuses(input_directory="in", output="out", **settings):
        report = burnish.generate_batch(input_directory, output, **FAST_SETTINGS | settings)
        return {asset.mesh: asset.cause or asset.status for asset in report.assets}

    return get_statuses


def test_batch_reports_bad_assets_and_continues(directory, monkeypatch):
    input_directory = directory / "my assets"
    for name, color in {"a_deadly": RED, "b/苔": GREEN, "c": BLUE, "cut": RED, "lonely": RED, "smudged": RED}.items():
        add_asset(input_directory, name, color)
    create_file(input_directory / "cut.glb", b"glTF")
    create_file(input_directory / "smudged.png", make_swatch_png(RED)[:999])
    create_file(input_directory / "old.fbx")
    (input_directory / "lonely.png").rename(input_directory / "stray.png")
    fault_script = [
        "if path.endswith('a_deadly.glb') and 'burnish-' in path: os.kill(os.getpid(), signal.SIGKILL)",
        f"if path.endswith('out.glb'): print(os.getpid(), file=open({str(directory / 'workers')!r}, 'a'), flush=True)",
    ]
    hook_open_in_subprocesses(monkeypatch, directory / "site", fault_script)
    command = [sys.executable, "-m", "burnish", "batch", "my assets", "-o", "my assets/out", *FAST_OPTIONS]
    process = subprocess.run(command, capture_output=True, text=True)

    assert process.returncode == 1 and process.stderr.startswith("burnish: 5 of 7 failed")
    assert "Textured c.glb from c.png\n" in process.stdout
    report = json.loads((input_directory / "out/report.json").read_bytes())
    assert {asset["mesh"]: asset["cause"].split(";")[0] for asset in report["assets"]} == {
        "a_deadly.glb": "Its worker crashed (killed)",
        "b/苔.glb": "",
        "c.glb": "",
        "cut.glb": "cut.glb is cut short or damaged.",
        "lonely.glb": "lonely.glb has no image",
        "old.fbx": "old.fbx is in a format that Burnish cannot read",
        "smudged.glb": "smudged.png is cut short or damaged.",
    }
    assert report["unused_pictures"] == ["stray.png"]
    assert has_base_color(input_directory / "out/b/苔.glb", GREEN) and has_base_color(
        input_directory / "out/c.glb", BLUE
    )
    assert_valid_gltf(input_directory / "out/c.glb")
    first, second = (directory / "workers").read_text().split()
    assert first == second
    sheet = np.asarray(Image.open(input_directory / "out/contact-sheet.jpg"))
    cell_size = contact_sheet.CELL_SIZE
    assert sheet[cell_size // 2, cell_size // 2 :: cell_size].argmax(1).tolist()[2:] == [
        1,
        1,
        2,
        2,
    ]  # reference, result, twice


def test_rerun_processes_only_changed_assets(run_batch, directory):
    add_asset(directory / "in", "a")
    add_asset(directory / "in", "b")
    assert run_batch() == {"a.glb": "textured", "b.glb": "textured"}
    first = json.loads((directory / "out/report.json").read_bytes())["assets"]
    sheet = (directory / "out/contact-sheet.jpg").read_bytes()

    shutil.copytree("in", "moved", copy_function=shutil.copy)
    assert run_batch("moved", device="auto", kind=["swatch"], seed=0) == {"a.glb": "skipped", "b.glb": "skipped"}
    second = json.loads((directory / "out/report.json").read_bytes())["assets"]
    assert second == [asset | {"status": "skipped"} for asset in first]
    assert (directory / "out/contact-sheet.jpg").read_bytes() == sheet

    create_file(directory / "in/b.png", make_swatch_png(RED))
    assert run_batch() == {"a.glb": "skipped", "b.glb": "textured"} and has_base_color(directory / "out/b.glb", RED)
    (directory / "out/a.glb").unlink()
    assert run_batch() == {"a.glb": "textured", "b.glb": "skipped"}
    assert run_batch(seed=1) == {"a.glb": "textured", "b.glb": "textured"}


def test_mesh_dependencies_are_sent_to_worker_and_fingerprinted(run_batch, directory):
    create_file(directory / "in/a.obj", OBJ)
    create_file(directory / "in/a.png", make_swatch_png(GREEN))
    create_file(directory / "shared/m.mtl", b"newmtl m\nnorm ../shared/bumps.png\nmap_Ke lost.png\n")
    create_file(directory / "shared/bumps.png", make_swatch_png([128, 128, 250]))
    assert run_batch() == {"a.obj": "textured"}
    notes = json.loads((directory / "out/report.json").read_bytes())["assets"][0]["notes"]
    assert [note.split(",")[0] for note in notes if "refers" in note] == [f"in{os.sep}a.obj refers to lost.png"]
    create_file(directory / "shared/bumps.png", make_swatch_png([120, 128, 250]))
    assert run_batch() == {"a.obj": "textured"}


def test_interrupted_batch_resumes_with_output_inside_input_directory(run_batch, directory):
    add_asset(directory / "in", "a")
    add_asset(directory / "in", "b")

    def cancel_batch(outcome):
        raise Cancelled

    with pytest.raises(Cancelled):
        run_batch(output="in/out", on_asset=cancel_batch)
    assert {path.name for path in (directory / "in/out").iterdir()} == {".burnish-batch", "a.glb"}
    fractions = []
    statuses = run_batch(output="in/out", progress=lambda stage, fraction: fractions.append(fraction))
    assert statuses == {"a.glb": "skipped", "b.glb": "textured"}
    assert fractions == sorted(fractions) and set(fractions) == {0, 0.5, 1}


def test_batch_does_not_overwrite_user_files(run_batch, directory):
    add_asset(directory / "in", "a")
    create_file(directory / "out/report.csv", b"mine")
    create_file(directory / "out/a.glb", b"mine")
    with pytest.raises(InputError, match=r"report\.csv was edited, or not written by a batch"):
        run_batch()
    assert (directory / "out/report.csv").read_bytes() == b"mine"
    (directory / "out/report.csv").unlink()
    assert "--overwrite" in run_batch()["a.glb"] and (directory / "out/a.glb").read_bytes() == b"mine"
    assert run_batch(overwrite=True) == {"a.glb": "textured"}
    create_file(directory / "out/a.glb", b"touched up")
    assert "was edited" in run_batch(seed=1)["a.glb"] and (directory / "out/a.glb").read_bytes() == b"touched up"


def test_batch_does_not_overwrite_result_of_other_directory(run_batch, directory):
    add_asset(directory / "in", "a", RED)
    add_asset(directory / "other", "a", BLUE)
    assert run_batch() == {"a.glb": "textured"}
    assert "is the result of another asset" in run_batch("other")["a.glb"] and has_base_color(
        directory / "out/a.glb", RED
    )
    burnish.generate("in/a.glb", "other/a.png", "out/a.glb")
    assert has_base_color(directory / "out/a.glb", BLUE)
    assert run_batch() == {"a.glb": "textured"} and has_base_color(directory / "out/a.glb", RED)


def test_report_records_version_per_result(run_batch, directory, monkeypatch):
    add_asset(directory / "in", "a")
    with monkeypatch.context() as patch:
        patch.setattr("burnish.batch.process_asset.version", lambda _: "0.0.7")
        run_batch()
    add_asset(directory / "in", "b")
    assert run_batch() == {"a.glb": "skipped", "b.glb": "textured"}
    report = json.loads((directory / "out/report.json").read_bytes())
    assert [asset["version"] for asset in report["assets"]] == ["0.0.7", version("burnish")]
    assert [note.split(" To redo")[0] for note in report["notes"]] == ["Results kept from Burnish 0.0.7: 1."]


def test_batch_never_overwrites_input(run_batch, directory):
    add_asset(directory / "out", "a")
    (directory / "in").mkdir()
    for name in "a.glb", "a.png":
        (directory / "in" / name).symlink_to(directory / "out" / name)
    before = (directory / "out/a.glb").read_bytes()
    assert "is one of the inputs" in run_batch(overwrite=True)["a.glb"]
    assert (directory / "out/a.glb").read_bytes() == before


def test_concurrent_batches_cannot_share_output_directory(run_batch, directory):
    create_file(directory / "in/a.glb")
    with pytest.raises(InputError, match="Another batch is writing to out"):
        run_batch(on_asset=lambda _: run_batch())


@pytest.mark.parametrize(
    "options, message",
    [
        (["--size", "3"], "The size must be"),
        (["--device", "abacus"], "abacus"),
        (["--checkpoint", "lost"], "holds no networks"),
        (["--preset", "fast"], "goes with --engine lumitex"),
        (["--cpus", "4"], "goes with --cluster"),
    ],
)
def test_invalid_option_fails_before_any_asset(run_batch, directory, capsys, options, message):
    add_asset(directory / "in", "a")
    with pytest.raises(SystemExit, match=message):
        main(["batch", "in", "-o", "out", *options])
    assert not capsys.readouterr().out and not (directory / "out/report.csv").exists()


@pytest.mark.parametrize("setting", [{"kind": "photo"}, {"engine": "steam"}])
def test_generate_batch_rejects_unknown_kind_or_engine(run_batch, directory, setting):
    add_asset(directory / "in", "a")
    with pytest.raises(InputError, match=r"is not (a kind|an engine)"):
        run_batch(**setting)


def test_unreadable_file_is_reported_by_relative_path(run_batch, directory):
    create_file(directory / "in/a.png")
    (directory / "in/a.glb").symlink_to("nowhere")
    assert run_batch() == {"a.glb": "a.glb does not exist."}


def test_checkpoint_fingerprint_depends_on_weights_not_path(run_batch, directory):
    def encode_settings(checkpoint):
        return resolve_settings({"checkpoint": checkpoint}).encode_for_fingerprint()

    add_asset(directory / "in", "a")
    for name in "one", "two":
        create_file(directory / name / WEIGHTS_FILENAME, (BUNDLED_DIRECTORY / WEIGHTS_FILENAME).read_bytes())
    assert encode_settings("one") == encode_settings("two")
    with pytest.raises(InputError, match="is missing or different on"):
        run_batch(
            checkpoint="two", progress=lambda *_: create_file(directory / "two" / WEIGHTS_FILENAME, b"other weights")
        )
    assert encode_settings("one") != encode_settings("two")


def test_contact_sheet_is_paginated_and_stale_pages_are_removed(run_batch, directory):
    for index in range(25):
        create_file(directory / f"in/{'long ' * 40}{index}.glb")
    run_batch()
    assert Image.open("out/contact-sheet-2.jpg").size < Image.open("out/contact-sheet.jpg").size
    next((directory / "in").iterdir()).unlink()
    run_batch()
    assert [path.name for path in (directory / "out").glob("*.jpg")] == ["contact-sheet.jpg"]


def test_report_escapes_formulas_and_undecodable_names():
    names = ["=1+1.glb", "-2.glb", " @a.glb", 'a, "b"\n苔.glb', os.fsdecode(b"caf\xe9.glb")]
    files = encode_report(Report([Outcome(name, "failed", pictures=["+a.png"]) for name in names], [], []))
    assert [asset["mesh"] for asset in json.loads(files["report.json"])["assets"]] == names
    rows = list(csv.DictReader(io.StringIO(files["report.csv"].decode("utf-8-sig"), newline="")))
    assert [row["mesh"] for row in rows] == ["'=1+1.glb", "'-2.glb", "' @a.glb", names[3], "caf\\udce9.glb"]
    assert {row["pictures"] for row in rows} == {"'+a.png"}
