"""The set-up that `./run` does, and what a command reports while it waits."""

import io
import os
import runpy
import shutil
import subprocess
import sys
import tomllib

import numba
import pytest
from packaging.requirements import Requirement

from burnish.cli.terminal import show_progress
from support.paths import REPOSITORY_ROOT

PROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))["project"]
REQUIREMENTS = {parsed.name: parsed.specifier for parsed in map(Requirement, PROJECT["dependencies"])}


@pytest.fixture
def script(monkeypatch, tmp_path):
    """The globals of `./run`, where tmp_path/pip.conf is the last of pip's configuration files."""
    for variable in [name for name in os.environ if name.startswith(("PIP_", "UV_", "SSL_CERT_"))]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    return runpy.run_path(str(REPOSITORY_ROOT / "run"))


def test_uv_follows_pip_configuration(script, tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text(
        "[global]\nindex-url = http://127.0.0.1/global\ncert = C:\\my ca.pem\nextra-index-url = http://127.0.0.1/extra\n"
        "[install]\nindex-url = http://127.0.0.1/install\nfind-links = /configured\n"
    )
    monkeypatch.setenv("PIP_FIND_LINKS", "/first /second")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", "http://127.0.0.1/uv")
    variables, options = script["get_uv_settings"](sys.executable)
    expected = {
        "UV_DEFAULT_INDEX": "http://127.0.0.1/install",
        "UV_EXTRA_INDEX_URL": "http://127.0.0.1/uv",
        "UV_FIND_LINKS": "/first,/second",
        "SSL_CERT_FILE": "C:\\my ca.pem",
    }
    assert {name: variables[name] for name in expected} == expected and options == ["--no-index"]


def test_setup_installs_with_uv_and_reports_its_stages(script, tmp_path, monkeypatch, capsys):
    commands = []

    def record_command(command, **_):
        commands.append(" ".join(map(str, command[2:])))
        return subprocess.CompletedProcess(command, 0, stdout="")

    monkeypatch.setattr(subprocess, "run", record_command)
    script["ensure_environment"](str(tmp_path), (script["RUNNING_PYTHON"],), ["--editable", "."])
    (bootstrap,) = [command for command in commands if command.startswith("pip install")]
    assert bootstrap.split()[-1] in PROJECT["optional-dependencies"]["dev"]
    assert commands[-1].startswith("uv pip install") and commands[-1].endswith("--editable .")
    assert capsys.readouterr().out.splitlines()[1:] == ["Installing uv", "Installing --editable ."]


@pytest.mark.parametrize(
    ("platform", "gpu", "expected_options", "expected_output"),
    [
        ("win32", "581.29, 8.9", ["--torch-backend", "cu132"], ""),
        ("win32", "560.94, 8.9", [], "The NVIDIA driver is version 560"),
        ("linux", "581.29, 8.9", [], ""),
    ],
)
def test_checkout_installs_cuda_torch_on_windows(
    script, monkeypatch, capsys, platform, gpu, expected_options, expected_output
):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(shutil, "which", lambda name: name)
        patch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 0, stdout=gpu))
        options = script["get_torch_options"]()
    assert options[:2] == expected_options and capsys.readouterr().out.partition(" and ")[0] == expected_output


def test_cuda_toolkit_is_not_newer_than_installer_torch():
    backend = runpy.run_path(str(REPOSITORY_ROOT / "addon/installer/nvidia.py"))["TORCH_BACKEND"]
    major, minor = backend[2:4], int(backend[4:])
    assert f"{major}.{minor}.9" in REQUIREMENTS["cuda-toolkit"]
    assert f"{major}.{minor + 1}.0" not in REQUIREMENTS["cuda-toolkit"]


def test_redirected_progress_has_one_line_per_stage(capsys):
    with show_progress() as progress:
        progress("Reading files", 0)
        assert capsys.readouterr().err == ""  # bad input is rejected here, and its message is the only line
        for index in range(1000):
            progress(("Aligning", "Baking")[index % 2], index / 1000)
        assert capsys.readouterr() == ("", "Reading files\nAligning\nBaking\n")


def test_batch_progress_logs_no_stages(capsys):
    with show_progress() as progress:
        progress("Reading the directory", 0)
        for index in range(1000):
            progress(f"{index}/1000 {index}.glb: Baking", index / 1000)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("is_terminal", [False, True])
def test_compilation_is_reported_unless_kernel_is_cached(tmp_path, monkeypatch, is_terminal):
    def increment_value(value):
        return value + 1

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    for expected_count in (1, 0):
        monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
        stderr.isatty = lambda: is_terminal
        with show_progress() as progress:
            progress("Reading the mesh", 0)
            numba.njit(cache=True)(increment_value)(1)
        assert stderr.getvalue().count("Compiling kernels") == expected_count
