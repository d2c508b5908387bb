"""Runs the self-test in a child process, which a faulty GPU may crash or hang, and caches its result."""

import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from burnish.device_status import DeviceStatus
from burnish.errors import summarize_error
from burnish.job import Progress

COMMAND = [sys.executable, "-I" if sys.flags.isolated else "-P", "-X", "utf8", "-m", "burnish.self_test"]
PACKAGES = ("burnish", "torch", "numba", "numba-cuda")
OPTIONAL_PACKAGES = ("gsplat", "nvdiffrast")  # they replace kernels
TIMEOUT_SECONDS = 1200  # it compiles every kernel for both devices
POLL_SECONDS = 0.1
INCONCLUSIVE_EXIT_CODE = 75  # the cause may be transient, such as a lack of free memory
KILLED_EXIT_CODE = -9  # SIGKILL, which the Linux OOM killer sends
STAGE = "Testing the GPU, once for this version and driver"
STAGE_FRACTION = 0.001  # a redirected command prints its stages once the fraction is above 0

_failures: dict[DeviceStatus, str] = {}  # of this process, inconclusive runs included


def get_self_test_failure(status: DeviceStatus, progress: Progress) -> str:
    """An error message that says why the GPU cannot be used, or an empty string."""
    if status not in _failures:
        try:
            _failures[status] = _read_cache_or_run_test(status, progress)
        except ImportError as error:
            _failures[status] = f"The GPU needs the numba-cuda package ({summarize_error(error)})."
    return _failures[status]


def clear_self_test_results() -> None:
    _failures.clear()
    shutil.rmtree(get_cache_directory(), ignore_errors=True)


def get_cache_directory() -> Path:
    from huggingface_hub.constants import HF_HOME

    return Path(HF_HOME, "burnish", "self-test")


@functools.cache
def get_driver_version() -> str:
    from cuda.bindings import nvml

    try:
        nvml.init_v2()
        return nvml.system_get_driver_version()
    except (nvml.NvmlError, RuntimeError):  # a container may have CUDA without NVML
        return "unknown"


def _read_cache_or_run_test(status: DeviceStatus, progress: Progress) -> str:
    key = [status.label, get_driver_version(), *map(importlib.metadata.version, PACKAGES)]
    key += filter(importlib.util.find_spec, OPTIONAL_PACKAGES)
    path = get_cache_directory() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.txt"
    with _lock_cache_entry(path, progress):
        with contextlib.suppress(OSError):
            return path.read_text(encoding="utf-8")
        return _run_and_cache_test(status, path, progress)


@contextlib.contextmanager
def _lock_cache_entry(path: Path, progress: Progress) -> Iterator[None]:
    """Ensures that only one of several processes runs the test. A read-only cache is not locked."""
    lock = filelock.FileLock(path.with_suffix(".lock"), timeout=POLL_SECONDS)
    while not lock.is_locked:
        try:
            lock.acquire()
        except filelock.Timeout:
            progress(STAGE, STAGE_FRACTION)
        except OSError:
            break
    try:
        yield
    finally:
        lock.release()


def _run_and_cache_test(status: DeviceStatus, path: Path, progress: Progress) -> str:
    progress(STAGE, STAGE_FRACTION)
    exit_code, last_line = _run_process(status.device, progress)
    if exit_code in (INCONCLUSIVE_EXIT_CODE, KILLED_EXIT_CODE):
        return f"The self-test of the {status.label} could not finish: {last_line.removesuffix('.')}."
    failure = ""
    if exit_code != 0:
        suffix = {None: " (timed out)", 1: ""}.get(exit_code, f" (crashed with exit code {exit_code})")
        failure = f"The {status.label} failed its self-test: {last_line.removesuffix('.')}{suffix}."
    with contextlib.suppress(OSError):  # with a read-only cache, each process runs the test
        (temporary_path := path.with_suffix(".part")).write_text(failure, encoding="utf-8")
        temporary_path.replace(path)
    return failure


def _run_process(device: str, progress: Progress) -> tuple[int | None, str]:
    """The exit code, which is None after a timeout, and the last line of standard output."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output,
        subprocess.Popen([*COMMAND, device], stdin=subprocess.PIPE, stdout=output, creationflags=flags) as process,
    ):
        try:
            while (exit_code := process.poll()) is None and time.monotonic() < deadline:
                progress(STAGE, STAGE_FRACTION)
                time.sleep(POLL_SECONDS)
        finally:
            process.kill()
        output.seek(0)
        return exit_code, output.read().strip().rpartition("\n")[2] or "it did not start"
