"""Runs uv and the backend's Python without blocking."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from burnish.client.connection import get_child_environment

from .error_messages import make_install_error
from .install_plan import InstallPlan
from .release_bundle import PYTHON_VERSION

BACKEND_CHECKS_SCRIPT = Path(__file__).with_name("backend_checks.py")
NETWORK_VARIABLE_PREFIXES = ("UV_HTTP_", "UV_PYTHON_INSTALL_MIRROR", "UV_PYTHON_DOWNLOADS_JSON_URL", "UV_INSECURE_HOST")
NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)


@dataclass
class InstallProgress:
    stage: str = "Preparing"
    fraction: float = 0.0
    detail: str = ""


@dataclass
class SubprocessRunner:
    """Each run method yields until its process exits, and kills the process if the generator is closed early."""

    plan: InstallPlan
    progress: InstallProgress
    lock: BinaryIO
    python_version: str = PYTHON_VERSION  # of the backend's interpreter

    def run_uv(self, *arguments: str | Path) -> Generator[None, None, str]:
        program = self.plan.install_directory.path / "uv" / self.plan.bundle.uv.name
        return (yield from self.run_command(program, *arguments))

    def copy_uv(self) -> None:
        """Blender extracts add-ons without execute permissions, possibly to a read-only location."""
        directory = self.plan.install_directory.path / "uv"
        directory.mkdir(exist_ok=True)
        Path(shutil.copyfile(self.plan.bundle.uv, directory / self.plan.bundle.uv.name)).chmod(0o755)

    def run_backend_check(self, *arguments: str | Path) -> Generator[None, None, str]:
        return (
            yield from self.run_command(self.plan.backend.python, "-I", "-X", "utf8", BACKEND_CHECKS_SCRIPT, *arguments)
        )

    def run_command(self, *command: str | Path) -> Generator[None, None, str]:
        """Returns the process's stdout and stderr."""
        log = self.plan.install_directory.log
        with log.open("ab") as log_file:
            log_file.write(f"\n== {self.progress.stage}\n".encode())
            log_file.flush()
            start_offset = log_file.tell()
            process = subprocess.Popen(
                command,
                cwd=self.plan.backend.directory,
                env=self._make_environment(),
                stdin=self.lock,  # a process that outlives a crashed Blender keeps the lock
                stdout=log_file,
                stderr=log_file,
                creationflags=NO_WINDOW,
                start_new_session=True,
            )
        try:
            while process.poll() is None:
                yield
        finally:
            _kill_process_tree(process)
        output = log.read_bytes()[start_offset:].decode(errors="replace")
        if process.returncode:
            raise make_install_error(self.progress.stage, output, self.plan, self.python_version)
        return output

    def _make_environment(self) -> dict[str, str]:
        """The user's network settings apply. Their settings for their own Python projects do not."""
        ignored_prefixes = ("UV_", "PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX")
        inherited = get_child_environment()
        user_variables = {
            name: value
            for name, value in inherited.items()
            if name.startswith(NETWORK_VARIABLE_PREFIXES) or not name.startswith(ignored_prefixes)
        }
        installer_variables = {
            "UV_NO_CONFIG": "1",
            "UV_SYSTEM_CERTS": "1",
            "UV_CACHE_DIR": str(self.plan.install_directory.cache),
            "UV_PYTHON_INSTALL_DIR": str(self.plan.install_directory.path / "python"),
            "UV_LINK_MODE": "hardlink",
            "UV_CONCURRENT_DOWNLOADS": "4",  # an interruption discards the partial downloads
            "NO_COLOR": "1",
        }
        offline_variables = {} if self.plan.online else {"UV_OFFLINE": "1", "HF_HUB_OFFLINE": "1"}
        return {"UV_HTTP_TIMEOUT": "120"} | user_variables | installer_variables | offline_variables


def _kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    """Its children may include a compiler."""
    if process.poll() is not None:
        return
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], creationflags=NO_WINDOW)
    else:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
