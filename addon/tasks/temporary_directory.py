"""A temporary directory whose write errors are raised as a BackendError."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from burnish.errors import BackendError


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="burnish-", ignore_cleanup_errors=True) as directory:
            yield Path(directory)
    except (OSError, RuntimeError) as error:  # Blender reports a full disk as a RuntimeError
        raise BackendError("A temporary file cannot be written; free some disk space and try again.") from error
