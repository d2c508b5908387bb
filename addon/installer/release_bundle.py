"""The installer's files in a release zip: uv, the burnish wheel, and the versions and sizes of its dependencies."""

import functools
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

ADDON_DIRECTORY = Path(__file__).parents[1]
UV_FILENAME = "uv.exe" if os.name == "nt" else "uv"
PYTHON_VERSION = "3.13"  # the newest on which xatlas needs no compiler
PYTHON_SIZE = 35_000_000  # bytes to download, estimated
MODEL_SIZE = 88_250_000  # bytes to download


@dataclass(frozen=True)
class Bundle:
    wheel: Path
    uv: Path
    sizes: dict[str, dict[str, int]]  # bytes of each "name==version", for the sources "index", "cuda" and "cpu"

    @property
    def version(self) -> str:
        return self.wheel.name.split("-")[1]


def find_bundle() -> Bundle | None:
    """None in a zip that was built for a checkout."""
    return _read_bundle(ADDON_DIRECTORY)


@functools.cache
def find_nvidia_smi() -> str | None:
    """It is installed with the NVIDIA driver."""
    return shutil.which("nvidia-smi")


def supports_extra(name: str) -> bool:
    """gsplat 1.5.3 passes a GCC option to MSVC, which rejects it."""
    return (name, sys.platform) != ("gsplat", "win32")


def format_size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 995e6 else f"{max(size / 1e6, 1):.0f} MB"


@functools.cache
def _read_bundle(directory: Path) -> Bundle | None:
    if not (sizes_path := directory / "installer/packages.json").is_file():
        return None
    (wheel,) = directory.glob("wheels/burnish-*.whl")
    return Bundle(wheel, directory / "installer" / UV_FILENAME, json.loads(sizes_path.read_bytes()))
