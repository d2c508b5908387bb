"""What a release adds to the extension: the installer's files, and the index of a static repository."""

import hashlib
import importlib.metadata
import json
import os
import subprocess
import sys
import tomllib
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
BACKEND_PYTHON_VERSION = "3.13"  # as in addon/installer/release_bundle.py
MIN_MACOS_VERSION = "15.0"  # the oldest that OpenCV has a wheel for
CUDA_PACKAGE_PREFIXES = ("nvidia-", "cuda-", "triton=", "numba-cuda=")

Sizes = dict[str, int]  # bytes of each "name==version"


class Target(NamedTuple):
    triple: str  # for uv
    tags: tuple[str, ...]  # for pip


# Wheels are missing elsewhere: xatlas for Linux on Arm, numba for Intel Macs, OpenImageIO for Windows on Arm.
TARGETS = {
    "linux-x64": Target("x86_64-manylinux_2_28", ("manylinux_2_28_x86_64", "manylinux2014_x86_64")),
    "windows-x64": Target("x86_64-pc-windows-msvc", ("win_amd64",)),
    "macos-arm64": Target("aarch64-apple-darwin", (f"macosx_{MIN_MACOS_VERSION.replace('.', '_')}_arm64",)),
}


def get_uv_requirement() -> str:
    """The version that the tests run."""
    return f"uv=={importlib.metadata.version('uv')}"


def compute_package_sizes(temporary_directory: Path) -> dict[str, dict[str, Sizes]]:
    """For each platform and torch source, from PyPI's wheels. These approximate the builds of torch on pytorch.org."""
    sizes = {}
    for name, target in TARGETS.items():
        all_sizes = _resolve_package_sizes(target, temporary_directory / f"pylock.{name}.toml")
        sizes[name] = {
            "index": all_sizes,
            "cuda": dict(all_sizes),
            "cpu": {pin: size for pin, size in all_sizes.items() if not pin.startswith(CUDA_PACKAGE_PREFIXES)},
        }
    # PyPI's torch for Windows has no CUDA. The CUDA build bundles libraries that are separate wheels on Linux.
    linux_sizes = sizes["linux-x64"]["index"]
    windows_sizes = sizes["windows-x64"]["cuda"]
    torch_pin = next(pin for pin in windows_sizes if pin.startswith("torch=="))
    prefixes = ("torch=", "nvidia-cudnn", "nvidia-cublas", "nvidia-cufft", "nvidia-cusolver", "nvidia-cusparse=")
    windows_sizes[torch_pin] = sum(size for pin, size in linux_sizes.items() if pin.startswith(prefixes))
    return sizes


def collect_installer_files(uv_wheel: Path, sizes: dict[str, Sizes]) -> dict[str, bytes]:
    with zipfile.ZipFile(uv_wheel) as wheel:
        paths = map(PurePosixPath, wheel.namelist())
        selected_paths = [
            path for path in paths if (path.parent.name, path.stem) == ("scripts", "uv") or "LICENSE" in path.name
        ]
        files = {f"installer/{path.name}": wheel.read(str(path)) for path in selected_paths}
    return files | {"installer/packages.json": json.dumps(sizes, indent=1).encode()}


def write_index(output_directory: Path, archives: list[Path], python_versions: Sequence[str]) -> Path:
    """As `blender --command extension server-generate` does."""
    entries = []
    for archive in archives:
        with zipfile.ZipFile(archive) as zip_file:
            entry = tomllib.loads(zip_file.read("blender_manifest.toml").decode())
        del entry["wheels"]
        content = archive.read_bytes()
        entry["python_versions"] = list(python_versions)
        entry["archive_url"] = f"./{archive.name}"
        entry["archive_size"] = len(content)
        entry["archive_hash"] = f"sha256:{hashlib.sha256(content).hexdigest()}"
        entries.append(entry)
    path = output_directory / "index.json"
    path.write_text(json.dumps({"version": "v1", "blocklist": [], "data": entries}, indent=2), encoding="utf-8")
    return path


def _resolve_package_sizes(target: Target, lock_path: Path) -> Sizes:
    """Fails if a dependency has no wheel for the platform."""
    command = [sys.executable, "-m", "uv", "pip", "compile", REPOSITORY_ROOT / "pyproject.toml"]
    command += ["--quiet", "--system-certs", "--python", sys.executable]
    command += ["--python-version", BACKEND_PYTHON_VERSION, "--python-platform", target.triple]
    command += ["--only-binary=:all:", "--output-file", lock_path]
    subprocess.run(command, env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": MIN_MACOS_VERSION}, check=True)
    packages = tomllib.loads(lock_path.read_text(encoding="utf-8"))["packages"]
    return {
        f"{package['name']}=={package['version']}": max(wheel["size"] for wheel in package["wheels"])
        for package in packages
    }
