"""The errors that callers are meant to handle. Each message is one sentence for the user."""

import errno
import textwrap


class BurnishError(Exception):
    """Anything Burnish reports without a traceback."""


class InputError(BurnishError):
    """A mesh, image or setting cannot be used; the message names it and the cause."""


class GpuRequiredError(InputError):
    """The chosen model cannot run on this device."""


class BackendError(BurnishError):
    """The backend could not start, died, or failed through no fault of the input."""


class GpuError(BackendError):
    """A job failed on the GPU, and may succeed on the CPU."""


class GpuMemoryError(GpuError):
    """The GPU has too little free memory, or another process holds it."""


class InvalidResultError(BackendError):
    """A job's result is empty or NaN."""


class Cancelled(BurnishError):
    """The caller stopped the job."""


def summarize_error(error: BaseException) -> str:
    """The exception's type and the first line of its message."""
    return textwrap.shorten(f"{type(error).__name__}: {error}".splitlines()[0], 200, placeholder="...")


def describe_error(
    error: BaseException, process_name: str = "Burnish", memory_advice: str = "choose a smaller size"
) -> str:
    """The message for any exception, wherever a user sees one. process_name: begins a sentence."""
    if isinstance(error, BurnishError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"{process_name} ran out of memory; {memory_advice}."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        disk = f"The disk of {error.filename}" if error.filename else "The disk"
        return f"{disk} is full; free some space and try again."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename} cannot be used: {str(error.strerror).lower()}."
    return f"{process_name} failed ({summarize_error(error)})."
