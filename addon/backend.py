"""The client of this Blender session's single backend process."""

from pathlib import Path
from typing import BinaryIO

import bpy

from burnish.client import Client, serve_command
from burnish.device_status import DeviceStatus
from burnish.errors import BackendError

from .installer import install_plan, release_bundle
from .preferences import get_backend_python, get_device

_client: Client | None = None
_usage_lock: BinaryIO | None = None  # prevents other Blender processes from removing the installed backend


def get_client() -> Client:
    """The client for the Backend Python preference, or else for the installed backend."""
    global _client, _usage_lock
    plan = None
    if python := get_backend_python():
        if not python.is_file():
            raise BackendError(
                f"The backend's Python is not at {python}; choose it in Preferences > Add-ons > Burnish."
            )
    elif not release_bundle.find_bundle():
        raise BackendError(install_plan.NO_INSTALLER_MESSAGE)
    elif (plan := install_plan.get_current_plan()).backend.is_ready:
        python = plan.backend.python
    else:
        raise BackendError("The backend is not installed yet; use the button at the top of the Burnish tab.")
    command = serve_command(python)
    log_path = Path(bpy.app.tempdir, "burnish-backend.log")
    offline = bool(plan) and not bpy.app.online_access  # never forced on a user-managed environment
    settings = command, log_path, offline, get_device()
    if _client is None or (_client.command, _client.log, _client.offline, _client.device) != settings:
        close_client()
        if plan:
            try:
                plan.backend.add_reference_marker(plan.bundle.wheel)
                _usage_lock = plan.install_directory.acquire_usage_lock(plan.backend)
            except OSError as error:
                directory = plan.install_directory.path
                raise BackendError(f"{directory} cannot be written to ({error.strerror}); check its disk.") from error
        _client = Client(*settings)
    return _client


def get_device_status() -> DeviceStatus | None:
    """None until a job has run with the device that the preferences currently select."""
    return _client.device_status if _client and _client.device == get_device() else None


def has_gpu_error() -> bool:
    """Whether jobs run on the CPU until the backend restarts."""
    return bool(_client and _client.gpu_error)


def close_client() -> None:
    global _client, _usage_lock
    if _client:
        _client.close()
    if _usage_lock:
        _usage_lock.close()
    _client = _usage_lock = None
