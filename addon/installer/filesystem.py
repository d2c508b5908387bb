"""File locks, and operations on large directories in time slices that are short enough for a timer."""

import os
import stat
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# Seconds of work between yields.
MEASURE_TIME_SLICE = 0.01
REMOVE_TIME_SLICE = 0.04
IO_REPARSE_TAG_MOUNT_POINT = 0xA0000003  # marks a junction on Windows


def try_lock_file(path: Path) -> BinaryIO | None:
    """The lock is held until the file is closed or its process exits. None if it is already held."""
    file = path.open("w+b")
    try:
        if sys.platform == "win32":
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        file.close()
        return None
    return file


def measure_directory_size(directory: Path) -> Generator[None, None, int]:
    """Bytes in a directory that may be modified concurrently. Hard links count once."""
    sizes = {}
    for entry in _insert_pauses(_walk_bottom_up(directory), MEASURE_TIME_SLICE):
        if entry is None:
            yield
            continue
        with suppress(OSError):
            sizes[entry.inode()] = entry.stat(follow_symlinks=False).st_size
    return sum(sizes.values())


def remove_path(path: Path) -> Iterator[None]:
    """Links are removed, never followed."""
    if not os.path.lexists(path):
        return
    for entry in _insert_pauses(_walk_bottom_up(path), REMOVE_TIME_SLICE) if _is_directory(path) else ():
        if entry is None:
            yield
        else:
            _remove_entry(entry.path)
    _remove_entry(str(path))


def _remove_entry(path: str) -> None:
    (os.rmdir if _is_directory(path) else os.unlink)(path)


def _is_directory(path: str | Path) -> bool:
    """False for links, and for the junctions that uv creates on Windows."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return False
    return stat.S_ISDIR(status.st_mode) and getattr(status, "st_reparse_tag", 0) != IO_REPARSE_TAG_MOUNT_POINT


def _walk_bottom_up(directory: str | Path) -> Iterator[os.DirEntry[str]]:
    """Yields a directory after its contents."""
    try:
        entries = list(os.scandir(directory))
    except OSError:
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False) and _is_directory(entry.path):
            yield from _walk_bottom_up(entry.path)
        yield entry


def _insert_pauses(entries: Iterator[os.DirEntry[str]], time_slice: float) -> Iterator[os.DirEntry[str] | None]:
    """Yields `entries`, and None after every `time_slice` seconds."""
    deadline = time.monotonic() + time_slice
    for entry in entries:
        yield entry
        if time.monotonic() > deadline:
            yield None
            deadline = time.monotonic() + time_slice
