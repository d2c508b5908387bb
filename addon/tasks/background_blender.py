"""Calls a function of the add-on in a background Blender process, for bpy work that would block this one."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import bpy
import msgspec

import burnish
from burnish.errors import BackendError, BurnishError

from ..preferences import ADDON_PACKAGE
from .task import T, TaskCoroutine
from .temporary_directory import create_temporary_directory
from .threads import run_in_thread

MAIN = Path(__file__).with_name("background_main.py")


def call_function(function: Callable[..., T], *arguments: object, fallback_error: BurnishError) -> TaskCoroutine[T]:
    """`arguments` and the result must be picklable. A BurnishError is re-raised; other errors raise fallback_error."""
    module_name = function.__module__.removeprefix(ADDON_PACKAGE)
    import_roots = [_get_import_root(burnish), _get_import_root(msgspec)]
    with create_temporary_directory() as directory:
        call = import_roots, module_name, function.__name__, arguments
        with (directory / "call").open("wb") as file:  # not opened by the thread, which may outlive the directory
            yield from run_in_thread(lambda: pickle.dump(call, file, protocol=5))
        process = _start_process(directory)
        try:
            while process.poll() is None:
                yield None
        finally:
            process.kill()
            process.wait()
        result_path = directory / "answer"
        result = pickle.loads(result_path.read_bytes()) if result_path.exists() else fallback_error
    if isinstance(result, BurnishError):
        raise result
    return result


def _start_process(directory: Path) -> subprocess.Popen[bytes]:
    """Its profile and temporary files are in `directory`, so that it leaves no files behind when it is killed."""
    blender_command = [bpy.app.binary_path, "--background", "--factory-startup", "--python"]
    try:
        return subprocess.Popen(
            [*(blender_command if bpy.app.binary_path else [sys.executable, "-P"]), MAIN, "--", directory],
            env=os.environ | dict.fromkeys(("BLENDER_USER_RESOURCES", "TMPDIR", "TMP", "TEMP"), str(directory)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError as error:
        raise BackendError(
            f"A background Blender process could not be started: {str(error.strerror).lower()}."
        ) from error


def _get_import_root(package: ModuleType) -> str:
    return str(Path(package.__path__[0]).parent)
