"""The per-user install directory. It has one backend per add-on version, so Blender installations can differ."""

import hashlib
import os
import re
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from .filesystem import try_lock_file

DIRECTORY_NAME = "burnish-backend"


@dataclass(frozen=True)
class BackendInstallation:
    directory: Path

    @property
    def environment(self) -> Path:
        return self.directory / "env"

    @property
    def python(self) -> Path:
        return self.environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    @property
    def completion_marker(self) -> Path:
        """Written last, so that a partial install is never started."""
        return self.directory / "installed"

    @property
    def is_ready(self) -> bool:
        return self.completion_marker.is_file() and self.python.is_file()

    @property
    def requirements(self) -> Path:
        return self.directory / "requirements.txt"

    def read_pins(self) -> list[str]:
        """Each "name==version". A CUDA build keeps its local version label, as in `get_package_sizes`."""
        pins = re.findall(r"(?m)^[\w.-]+==\S+", self.requirements.read_text(encoding="utf-8"))
        return [pin.removesuffix("+cpu") for pin in pins]

    def get_pth_file(self, extra: str) -> Path:
        """The file whose presence lets the backend import an extra."""
        site_packages = next(self.environment.glob("lib/python*/site-packages"), self.environment / "Lib/site-packages")
        return site_packages / f"burnish-{extra}.pth"

    def add_reference_marker(self, wheel: Path) -> None:
        """Protects this backend from removal for as long as `wheel` exists in an installed add-on."""
        wheel_path = os.fsencode(wheel)
        if not (marker := self.directory / f"{hashlib.sha256(wheel_path).hexdigest()[:16]}.claim").exists():
            marker.write_bytes(wheel_path)

    def is_referenced(self) -> bool:
        return any(os.path.exists(marker.read_bytes()) for marker in self.directory.glob("*.claim"))


@dataclass(frozen=True)
class InstallDirectory:
    path: Path

    @property
    def cache(self) -> Path:
        """Unpacked downloads. The backends hold hard links to them."""
        return self.path / "cache"

    @property
    def log(self) -> Path:
        return self.path / "install.log"

    def list_managed_paths(self) -> list[Path]:
        """Every path that Burnish creates here, except the lock file."""
        return [self.path / name for name in ("backends", "cache", "python", "uv", "users", "install.log")]

    def get_backend(self, version: str) -> BackendInstallation:
        return BackendInstallation(self.path / "backends" / version)

    def list_backends(self) -> list[BackendInstallation]:
        return [BackendInstallation(directory) for directory in self.path.glob("backends/*") if directory.is_dir()]

    def acquire_usage_lock(self, backend: BackendInstallation) -> BinaryIO | None:
        """Marks `backend` as in use for other Blender processes, until the returned file is closed."""
        (self.path / "users").mkdir(exist_ok=True)
        return try_lock_file(self.path / "users" / f"{backend.directory.name}@{uuid.uuid4().hex}")

    def find_backends_in_use(self) -> set[BackendInstallation]:
        backends = set()
        for path in self.path.glob("users/*@*"):
            if stale_lock := try_lock_file(path):
                stale_lock.close()
                path.unlink()
            else:
                backends.add(self.get_backend(path.name.partition("@")[0]))
        return backends


def get_user_data_directory() -> Path:
    if sys.platform == "win32":
        return Path(os.environ["LOCALAPPDATA"])
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
