"""Batch outputs that version 0.1.0 stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from burnish import LumiTex
from burnish.batch.settings import resolve_settings
from burnish.cli import main
from support.batch_fixtures import use_fake_worker
from support.paths import DATA_DIRECTORY

COMMAND = ["batch", "input", "-o", "output", "--size", "512", "--kind", "swatch"]


@pytest.fixture(autouse=True)
def stored_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA_DIRECTORY / "compat/batch", tmp_path / "batch"))


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_finished_asset_is_skipped(capsys, options):
    stored_result = Path("output/boulder.glb").read_bytes()
    main([*COMMAND, *options])
    assert "0 textured, 1 already done, 0 failed." in capsys.readouterr().out
    assert Path("output/boulder.glb").read_bytes() == stored_result


def test_report_names_older_version(capsys):
    main(COMMAND)
    assert "Results kept from Burnish 0.1.0 or earlier: 1. To redo them" in capsys.readouterr().out
    assert json.loads(Path("output/report.json").read_bytes())["assets"][0]["version"] == "0.1.0 or earlier"


def test_changed_settings_replace_result_without_overwrite(capsys, monkeypatch):
    use_fake_worker(monkeypatch)
    monkeypatch.setattr("burnish.batch.thumbnail.render_thumbnail", lambda *_: np.zeros((8, 8, 4), np.uint8))
    main([*COMMAND, "--seed", "1"])
    assert "1 textured, 0 already done, 0 failed." in capsys.readouterr().out


def test_lumitex_fingerprint_is_stable():
    assert resolve_settings({"engine": LumiTex(preset="fast", memory=12)}).encode_for_fingerprint() == (
        b'{"checkpoint": "", "cut_out": false, "device": null, "engine": {"checkpoint": null, "memory": null, '
        b'"metallic_in": "auto", "preset": "fast", "shaded": false, "sharing": 0.0}, "kind": ["auto"], "seed": 0, '
        b'"size": 2048}'
    )
