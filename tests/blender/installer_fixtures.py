"""A fake release and fake wheels for the installer's tests."""

import base64
import functools
import hashlib
import random
import subprocess
import zipfile
from pathlib import Path
from types import SimpleNamespace

import bpy
import pytest
from conftest import BACKEND_PYTHON

FAKE_BACKEND_FILES = {
    "burnish/__init__.py": "",
    "burnish/errors.py": "class BurnishError(Exception): pass",
    "burnish/texturing/pipeline.py": "import os, first, second, burnish.errors\n"
    "def warm_up(device):\n"
    "    if 'NO_MODEL' in os.environ: raise burnish.errors.BurnishError('The model could not be downloaded.')",
    "burnish/compute/self_test_runner.py": "def clear_self_test_results(): pass",
    "burnish/compute/device_selection.py": "import os, types\n"
    "def get_device_status(): return types.SimpleNamespace(fallback_reason=os.environ.get('FALLBACK_REASON', ''))",
    "burnish/relighting/preview_session.py": "def warm_up(device): pass",
}
FAKE_TORCH_SOURCE = "from unittest.mock import MagicMock\ncuda = device = ones = eye = MagicMock()"


def write_wheel(directory, name, version, files, requires=(), platform="any"):
    dist_info = f"{name}-{version}.dist-info"
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        *(f"Requires-Dist: {requirement}" for requirement in requires),
    ]
    files = files | {
        f"{dist_info}/METADATA": "\n".join(lines),
        f"{dist_info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
    }
    digests = {path: base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()) for path, text in files.items()}
    record = [f"{path},sha256={digests[path].decode().rstrip('=')},{len(text)}" for path, text in files.items()]
    directory.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := directory / f"{name}-{version}-py3-none-{platform}.whl", "w") as archive:
        for member, text in (files | {f"{dist_info}/RECORD": "\n".join([*record, f"{dist_info}/RECORD,,"])}).items():
            archive.writestr(member, text)
    return path


@functools.cache
def find_uv():
    return Path(
        subprocess.check_output([BACKEND_PYTHON, "-c", "import uv; print(uv.find_uv_bin())"], text=True).strip()
    )


@pytest.fixture
def site(installed_addon, tmp_path, monkeypatch):
    """An offline site: a release of the add-on, a local Python, and a directory of wheels."""
    root = tmp_path / "工作室 é"
    preferences = installed_addon.preferences.get_preferences()
    for name in ("first", "second"):  # large enough for uv to log their download
        write_wheel(
            root / "wheels", name, "1.0", {f"{name}.py": "", f"{name}.txt": random.Random(name).randbytes(2**20).hex()}
        )
    write_wheel(root / "wheels", "torch", "1.0", {"torch.py": FAKE_TORCH_SOURCE})

    def write_release(version):
        sizes = {"first==1.0": 2 * 10**6, "second==1.0": 2 * 10**6}
        burnish_wheel = write_wheel(
            root / "add-on", "burnish", version, FAKE_BACKEND_FILES, ["first", "second", "torch"]
        )
        bundle = installed_addon.installer.release_bundle.Bundle(
            burnish_wheel, find_uv(), {"index": sizes, "cpu": sizes, "cuda": sizes}
        )
        monkeypatch.setattr(installed_addon.installer.release_bundle, "find_bundle", lambda: bundle)
        return burnish_wheel

    preference_values = {
        "install_folder": root,
        "install_python": BACKEND_PYTHON,
        "package_index": root / "wheels",
        "backend_python": "",
    }
    for name, value in preference_values.items():
        setattr(preferences, name, str(value))
    monkeypatch.setattr(installed_addon.installer.release_bundle, "find_nvidia_smi", lambda: None)
    was_online = bpy.app.online_access
    bpy.context.preferences.system.use_online_access = False
    yield SimpleNamespace(
        addon=installed_addon,
        root=root,
        preferences=preferences,
        write_release=write_release,
        wheel=write_release("1+a"),
        get_plan=installed_addon.installer.install_plan.get_current_plan,
    )
    installed_addon.ui.install_operators.task.stop()
    installed_addon.backend.close_client()
    bpy.context.preferences.system.use_online_access = was_online
    for name in preference_values:
        preferences.property_unset(name)


def assert_operator_fails(operator, message, **options):
    with pytest.raises(RuntimeError, match=message) as error:
        operator(**options)
    assert "Traceback" not in str(error.value)
