"""The installer, with the real uv and an index of tiny fake wheels."""

import http.server
import importlib.util
import json
import shutil
import subprocess
import sys
import threading
import time
import tomllib
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import bpy
import installer_fixtures
import pytest
from conftest import BACKEND_PYTHON, REPOSITORY_ROOT
from installer_fixtures import assert_operator_fails, write_wheel

site = installer_fixtures.site


@pytest.fixture
def server(site):
    """Serves the same wheels over HTTP, always with `status`. It stalls halfway through `stalled_package`."""
    state = SimpleNamespace(sent_packages=[], stalled_package="", status=200, resume=threading.Event())

    class IndexHandler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(405)

        def do_GET(self):
            name = self.path.strip("/")
            wheels = site.root / "wheels"
            if name.endswith(".whl"):
                body = (wheels / name).read_bytes()
                state.sent_packages.append(name.partition("-")[0])
            elif name.endswith(".metadata"):
                path = wheels / name.removesuffix(".metadata")
                body = zipfile.Path(path, f"{name.partition('-py3')[0]}.dist-info/METADATA").read_bytes()
            else:
                common_fields = {"hashes": {}, "core-metadata": True}
                matches = wheels.glob(f"{name}-*")
                file_entries = [
                    {"filename": wheel.name, "url": f"/{wheel.name}", "size": wheel.stat().st_size, **common_fields}
                    for wheel in matches
                ]
                body = json.dumps({"files": file_entries}).encode()
            self.send_response(state.status)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "max-age=600" if state.status == 200 else "no-store")
            self.end_headers()
            if name.endswith(".whl") and name.startswith(f"{state.stalled_package}-"):
                self.wfile.write(body[: len(body) // 2])
                state.resume.wait(30)
            else:
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), IndexHandler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        site.preferences.package_index = f"http://127.0.0.1:{http_server.server_port}"
        bpy.context.preferences.system.use_online_access = True
        yield state
        state.resume.set()
        http_server.shutdown()


def can_import(site, module):
    command = [site.get_plan().backend.python, "-I", "-c", f"import {module}"]
    return subprocess.run(command, capture_output=True).returncode == 0


def list_environment_paths(site):
    return {path for path in site.get_plan().backend.environment.rglob("*") if "__pycache__" not in path.parts}


def get_button_labels(site, draw_function_name):
    """The labels of the installer's buttons."""
    layout = MagicMock()
    context = MagicMock()
    context.region.width = 300
    context.preferences.system.ui_scale = 1
    getattr(site.addon.ui.install_panel, draw_function_name)(layout, context)
    operator_calls = [call for call in layout.mock_calls if call[0].endswith("operator") and "burnish." in call.args[0]]
    return [call.kwargs.get("text", call.args[0]) for call in operator_calls]


@pytest.mark.field_report(1)
def test_install_succeeds_with_empty_path(site, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("UV_DEFAULT_INDEX", "the user's own setting")
    assert get_button_labels(site, "draw_prompt") == ["Install"]
    assert "92 MB" in site.addon.ui.install_panel.describe_install_action(site.get_plan())[0]
    with pytest.raises(site.addon.backend.BackendError, match="not installed yet"):
        site.addon.backend.get_client()
    assert bpy.ops.burnish.install() == {"FINISHED"}
    assert can_import(site, "burnish.texturing.pipeline")
    assert Path(site.addon.backend.get_client().command[0]).is_relative_to(site.root / "burnish-backend")
    assert get_button_labels(site, "draw_prompt") == []
    assert get_button_labels(site, "draw_preferences") == ["burnish.repair", "burnish.uninstall"]


@pytest.mark.field_report(3)
def test_cancelled_install_keeps_completed_downloads(site, server, monkeypatch):
    task = site.addon.ui.install_operators.task
    server.stalled_package = "second"
    with monkeypatch.context() as patch:
        patch.setattr(site.addon.tasks.task, "is_blocking", lambda: False)
        bpy.ops.burnish.install()
    assert bpy.app.timers.is_registered(task.tick)
    deadline = time.monotonic() + 30
    log_path = site.get_plan().install_directory.log
    while task.progress.detail != "second" or "Downloaded first" not in log_path.read_text("utf-8"):
        assert task.tick(), task.error
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert 0.1 < task.progress.fraction < 0.6
    assert get_button_labels(site, "draw_prompt") == ["burnish.cancel_install"]
    installer = site.addon.installer
    with pytest.raises(installer.steps.InputError, match="Another Blender is changing"):
        next(installer.steps.uninstall_backend(site.get_plan(), installer.subprocess_runner.InstallProgress()))

    bpy.ops.burnish.cancel_install()
    assert get_button_labels(site, "draw_prompt") == ["Resume Install"]
    server.stalled_package = ""
    bpy.ops.burnish.install()
    assert (server.sent_packages.count("first"), server.sent_packages.count("second")) == (1, 2)
    assert can_import(site, "burnish.texturing.pipeline")
    assert not list(site.get_plan().install_directory.cache.glob(".tmp*"))


def test_install_rejects_remote_index_when_offline(site, server):
    bpy.context.preferences.system.use_online_access = False
    assert_operator_fails(bpy.ops.burnish.install, "allow Online Access")
    assert not site.get_plan().install_directory.path.exists()


@pytest.mark.parametrize(("status", "message"), [(401, "was refused"), (503, "connection to the Package Index")])
def test_install_reports_index_http_error(site, server, monkeypatch, status, message):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    server.status = status
    assert_operator_fails(bpy.ops.burnish.install, message)


def test_install_reports_error_causes_and_retry_succeeds(site, monkeypatch):
    install = bpy.ops.burnish.install
    (site.root / "text").write_text("no program")
    for name, value, message in [
        ("install_python", site.root / "none", "There is no Python at"),
        ("install_python", site.root / "text", "does not run as Python"),
        ("package_index", "mirror.example", "neither a directory nor"),
        ("install_folder", site.root / "text", "may not change"),
    ]:
        before = getattr(site.preferences, name)
        setattr(site.preferences, name, str(value))
        assert_operator_fails(install, message)
        setattr(site.preferences, name, before)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5 * 10**6))
        assert_operator_fails(install, r"needs 1.0 GB in .* where 5 MB is free")
    wheel_path = next(site.root.glob("wheels/second*"))
    wheel_path.rename(site.root / "aside")
    assert_operator_fails(install, "There is no second for this computer")
    (site.root / "aside").rename(wheel_path)
    with monkeypatch.context() as patch:
        patch.setenv("NO_MODEL", "1")
        assert_operator_fails(install, "The model could not be downloaded")
    assert not site.get_plan().backend.is_ready
    assert install() == {"FINISHED"}


def test_install_reports_python_download_failure(site, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", (site.root / "wheels").as_uri())
    bpy.context.preferences.system.use_online_access = True
    site.preferences.install_python = ""
    assert_operator_fails(bpy.ops.burnish.install, "Python could not be downloaded")


@pytest.mark.field_report(3)
def test_repair_replaces_only_damaged_packages(site, server):
    bpy.ops.burnish.install()
    damaged = next(site.get_plan().backend.environment.rglob("first.txt"))
    original_content = damaged.read_bytes()
    damaged.write_text("damaged")  # also damages its hard links in the cache
    next(site.get_plan().backend.environment.rglob("second.py")).unlink()
    bpy.ops.burnish.repair()
    assert can_import(site, "burnish.texturing.pipeline")
    assert damaged.read_bytes() == original_content
    assert (server.sent_packages.count("first"), server.sent_packages.count("second")) == (2, 1)
    site.preferences.package_index = str(site.root / "add-on")
    assert_operator_fails(bpy.ops.burnish.repair, "There is no")
    assert site.get_plan().backend.is_ready


def test_update_keeps_referenced_and_running_backends(site):
    bpy.ops.burnish.install()
    old = site.get_plan().backend
    newer = site.write_release("1+b")
    assert get_button_labels(site, "draw_prompt") == ["Update Backend"]
    assert site.get_plan().get_download_size() == 0
    bpy.ops.burnish.install()
    assert old.is_ready  # its add-on is still installed somewhere
    running = site.get_plan().backend
    with site.get_plan().install_directory.acquire_usage_lock(running):
        site.wheel.unlink()
        newer.unlink()
        site.write_release("1+c")
        bpy.ops.burnish.install()
        assert not old.directory.exists()
        assert running.is_ready
        assert_operator_fails(bpy.ops.burnish.uninstall, "Another Blender is using")
        assert_operator_fails(bpy.ops.burnish.repair, "Another Blender is using")


def test_uninstall_deletes_only_managed_paths(site):
    before = set(site.root.rglob("*"))
    install_directory = site.get_plan().install_directory
    bpy.ops.burnish.install()
    site.addon.backend.get_client()
    (install_directory.cache / "link").symlink_to(site.root / "wheels", target_is_directory=True)
    (install_directory.path / "notes.txt").touch()
    bpy.ops.burnish.uninstall()
    assert set(site.root.rglob("*")) == before | {install_directory.path, install_directory.path / "notes.txt"}
    assert BACKEND_PYTHON.is_file()


def test_failed_extra_leaves_environment_unchanged(site):
    bpy.ops.burnish.install()
    before = list_environment_paths(site)
    install_extra = bpy.ops.burnish.install_extra
    assert_operator_fails(install_extra, "There is no gsplat", extra="gsplat")
    assert_operator_fails(install_extra, "downloaded from NVIDIA", extra="nvdiffrast")
    broken = write_wheel(site.root, "nvdiffrast", "1.0", {"nvdiffrast.py": ""})
    assert_operator_fails(install_extra, "nvdiffrast could not be compiled", extra="nvdiffrast", filepath=str(broken))
    assert not can_import(site, "nvdiffrast")
    assert list_environment_paths(site) == before
    assert site.get_plan().backend.is_ready

    write_wheel(site.root / "wheels", "gsplat", "1.0", {"gsplat.py": "def rasterization(*_): pass"}, ["torch"])
    install_extra(extra="gsplat")
    assert can_import(site, "gsplat")
    assert not list(site.get_plan().backend.directory.glob("extras/gsplat/torch*"))


def test_gsplat_is_not_offered_on_windows(site, monkeypatch):
    bpy.ops.burnish.install()
    monkeypatch.setattr(site.addon.installer.release_bundle, "find_nvidia_smi", lambda: "nvidia-smi")
    assert get_button_labels(site, "draw_preferences")[2:] == ["Add gsplat (Optional)", "Add nvdiffrast (Optional)"]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert get_button_labels(site, "draw_preferences")[2:] == ["Add nvdiffrast (Optional)"]
        assert_operator_fails(bpy.ops.burnish.install_extra, "gsplat cannot be compiled on Windows", extra="gsplat")


def test_manifest_requires_blender_that_selects_wheels_by_python_version(extension_zip):
    manifest = tomllib.loads(zipfile.Path(extension_zip, "blender_manifest.toml").read_text("utf-8"))
    python_tags = [name.split("-")[2] for name in manifest["wheels"] if "msgspec" in name]
    assert len(python_tags) > 1
    assert tuple(map(int, manifest["blender_version_min"].split("."))) >= (4, 2, 4)


def test_checkout_zip_has_no_installer(installed_addon):
    assert installed_addon.preferences.get_backend_python() == BACKEND_PYTHON
    assert_operator_fails(bpy.ops.burnish.install, "built without the installer")


def test_repository_index_matches_blender_server_generate(installed_addon, extension_zip, tmp_path):
    spec = importlib.util.spec_from_file_location("release", REPOSITORY_ROOT / "tools/release.py")
    release = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(release)
    index_path = release.write_index(tmp_path, [Path(shutil.copy(extension_zip, tmp_path))], ["3.11"])
    (actual,) = json.loads(index_path.read_bytes())["data"]
    tool = Path(sys.modules["bl_pkg"].__file__).parent / "cli/blender_ext.py"
    subprocess.run([sys.executable, tool, "server-generate", "--repo-dir", tmp_path], check=True)
    (expected,) = json.loads(index_path.read_bytes())["data"]
    assert actual | {"python_versions": None} == expected | {"python_versions": None}
