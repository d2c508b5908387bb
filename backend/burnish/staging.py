"""Hidden directories in which outputs are written before they are moved to their paths. Blender imports it too."""

import contextlib
import secrets
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

LOCK_FILE = ".lock"


@contextlib.contextmanager
def create_staging_directory(output_directory: Path) -> Iterator[Path]:
    """The directory is removed on exit. If the process is killed, the next call for `output_directory` removes it."""
    remove_abandoned_directories(output_directory)
    # Not tempfile: on Windows it sets an owner-only ACL, which moved files keep, and retries when access is denied.
    directory = output_directory / f".burnish-{secrets.token_hex(8)}.part"
    directory.mkdir()
    try:
        with (directory / LOCK_FILE).open("wb", buffering=0) as lock_file:
            with contextlib.suppress(OSError):  # without lock support, no other process can acquire it either
                _acquire_lock(lock_file)
            lock_file.write(b"1")  # other processes skip an empty lock file, so none acquires it before its owner
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_abandoned_directories(output_directory: Path) -> None:
    """Remove the staging directories of dead processes. Unlike a PID, a lock is valid across hosts and containers."""
    for lock_path in list(output_directory.glob(f".burnish-*.part/{LOCK_FILE}")):
        with contextlib.suppress(OSError):
            if lock_path.stat().st_size:
                with lock_path.open("r+b") as lock_file:
                    _acquire_lock(lock_file)
                shutil.rmtree(lock_path.parent)


def _acquire_lock(file: BinaryIO) -> None:
    """Raises OSError if the lock is held. The system releases it when `file` is closed or its process ends."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
