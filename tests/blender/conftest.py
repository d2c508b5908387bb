"""Builds the extension's zip and installs it in an empty Blender profile, once for all tests."""

import importlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

PROFILE_DIRECTORY = tempfile.TemporaryDirectory(prefix="burnish 配置 é ", ignore_cleanup_errors=True)
os.environ["BLENDER_USER_RESOURCES"] = PROFILE_DIRECTORY.name

import bpy  # noqa: E402  (it reads BLENDER_USER_RESOURCES on import)

REPOSITORY_ROOT = Path(__file__).parents[2]
BACKEND_PYTHON = REPOSITORY_ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# Each pair shares a backend that is slow to start. They run last, when the backend's tests have compiled its kernels.
FINAL_MODULES = ["test_bake", "test_preview", "test_end_to_end", "test_pretrained_operators"]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: FINAL_MODULES.index(item.path.stem) if item.path.stem in FINAL_MODULES else -1)


@pytest.fixture(scope="session")
def extension_zip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run([BACKEND_PYTHON, REPOSITORY_ROOT / "tools/build_extension.py", "--output", directory], check=True)
    (path,) = directory.iterdir()
    return path


@pytest.fixture(scope="session")
def installed_addon(extension_zip):
    bpy.ops.extensions.package_install_files(filepath=str(extension_zip), repo="user_default", enable_on_install=True)
    addon = importlib.import_module("bl_ext.user_default.burnish")
    yield addon
    bpy.ops.preferences.addon_disable(module=addon.__name__)


@pytest.fixture
def real_addon(installed_addon):
    """The add-on in an empty scene."""
    bpy.ops.wm.read_homefile(use_empty=True)
    return installed_addon


@pytest.fixture
def addon(real_addon, monkeypatch):
    """The add-on with one reference, and a backend that runs the engine of support/fake_backend.py."""
    command = [str(BACKEND_PYTHON), str(REPOSITORY_ROOT / "tests/support/fake_backend.py")]
    monkeypatch.setattr(real_addon.backend, "serve_command", lambda python: command)
    bpy.context.scene.burnish.references.add().image = bpy.data.images.new("reference", 8, 8)
    return real_addon


@pytest.fixture
def sent_requests(addon, monkeypatch):
    """Copies of the requests that the add-on sends."""
    from burnish import protocol

    requests = []
    original_submit = addon.backend.Client.submit

    def record_request(client, request):
        requests.append(protocol.decode_command(protocol.encode_message(protocol.Texture(request))).request)
        return original_submit(client, request)

    monkeypatch.setattr(addon.backend.Client, "submit", record_request)
    return requests


@pytest.fixture
def read_material(addon):
    """Reads a material as relighting does, including the pixels of its images."""

    def read_description(material):
        image_reader = addon.images.deferred_reader.DeferredImageReader()
        description = addon.materials.node_reader.read_material(material, image_reader)
        addon.tasks.run_to_completion(image_reader.read_pending())
        return description

    return read_description
