"""The installer's inputs, from the preferences and the release zip, and the remaining download size."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import bpy

from burnish.errors import InputError

from .. import preferences
from . import release_bundle
from .install_directory import DIRECTORY_NAME, BackendInstallation, InstallDirectory, get_user_data_directory
from .nvidia import TORCH_BACKEND
from .release_bundle import MODEL_SIZE, PYTHON_SIZE, Bundle

NO_INSTALLER_MESSAGE = "This zip was built without the installer; install a release zip, or choose a Backend Python."


@dataclass(frozen=True)
class InstallPlan:
    bundle: Bundle
    install_directory: InstallDirectory
    interpreter: str | None
    package_index: str | Path | None  # a URL or a directory
    online: bool

    @property
    def backend(self) -> BackendInstallation:
        return self.install_directory.get_backend(self.bundle.version)

    @property
    def needs_online_access(self) -> bool:
        return not self.online and not (self.interpreter and isinstance(self.package_index, Path))

    def list_other_backends(self) -> list[BackendInstallation]:
        """The complete backends of other versions of the add-on."""
        return [
            backend
            for backend in self.install_directory.list_backends()
            if backend != self.backend and backend.is_ready
        ]

    def get_package_sizes(self, use_cuda: bool) -> dict[str, int]:
        """Bytes of each preferred "name==version"."""
        if self.package_index or not use_cuda:
            return self.bundle.sizes["index" if self.package_index else "cpu"]
        # uv ignores a preferred version unless the index has it with exactly that local version label.
        sizes = self.bundle.sizes["cuda"].items()
        return {f"{pin}+{TORCH_BACKEND}" if pin.startswith("torch==") else pin: size for pin, size in sizes}

    def get_missing_package_size(self, use_cuda: bool) -> int:
        """Bytes of the wheels that no other backend has downloaded."""
        installed_pins = {pin for backend in self.list_other_backends() for pin in backend.read_pins()}
        return sum(size for pin, size in self.get_package_sizes(use_cuda).items() if pin not in installed_pins)

    def get_download_size(self) -> int:
        python_size = 0 if self.interpreter else PYTHON_SIZE
        first_install_size = 0 if self.list_other_backends() else MODEL_SIZE + python_size
        return self.get_missing_package_size(bool(release_bundle.find_nvidia_smi())) + first_install_size

    def check_sources(self) -> None:
        if self.interpreter and not Path(self.interpreter).is_file():
            raise InputError(f"There is no Python at {self.interpreter}; correct or clear Own Python.")
        if isinstance(self.package_index, Path) and not self.package_index.is_dir():
            raise InputError("Package Index is neither a directory nor an https address; correct or clear it.")
        if self.needs_online_access:
            raise InputError("Blender is set to work offline; allow Online Access in Preferences > System.")


def get_current_plan() -> InstallPlan:
    if not (bundle := release_bundle.find_bundle()):
        raise InputError(NO_INSTALLER_MESSAGE)
    parent_directory = Path(preferences.get_path_preference("install_folder") or get_user_data_directory()).absolute()
    install_directory = InstallDirectory(parent_directory / DIRECTORY_NAME)
    interpreter = preferences.get_path_preference("install_python")
    return InstallPlan(bundle, install_directory, interpreter, _read_package_index(), bpy.app.online_access)


def _read_package_index() -> str | Path | None:
    value = preferences.get_preferences().package_index.strip()
    if value.startswith("file:"):
        return Path(url2pathname(urlsplit(value).path))
    if value.startswith(("https://", "http://")):
        return value
    return Path(value).expanduser().absolute() if value else None
