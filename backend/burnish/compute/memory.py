"""Free main memory. A system that runs out swaps for minutes, or kills a process without a message."""

import contextlib
import sys
from pathlib import Path

import psutil

from burnish.errors import InputError

GIGABYTE = 2**30
NEGLIGIBLE_BYTES = 2**26  # a smaller allocation is not checked
CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def get_free_memory() -> int:
    """In bytes, including swap. macOS grows its swap on demand, so there it is the total memory."""
    memory = psutil.virtual_memory()
    free_bytes = memory.total if sys.platform == "darwin" else memory.available + psutil.swap_memory().free
    with contextlib.suppress(OSError, ValueError):  # no container, or one with no limit
        free_bytes = min(free_bytes, int(CGROUP_LIMIT_PATH.read_text()) - psutil.Process().memory_info().rss)
    return max(0, free_bytes)


def check_free_memory(name: str, required_bytes: int) -> None:
    """Call before reading the file `name`."""
    if required_bytes > NEGLIGIBLE_BYTES and required_bytes > (free_bytes := get_free_memory()):
        shortfall = describe_shortfall(required_bytes, free_bytes)
        raise InputError(f"{name} {shortfall}; close other programs, or make it smaller.")


def describe_shortfall(required_bytes: int, free_bytes: int) -> str:
    return f"needs at least {required_bytes / GIGABYTE:.1f} GB of memory and {free_bytes / GIGABYTE:.1f} GB is free"
