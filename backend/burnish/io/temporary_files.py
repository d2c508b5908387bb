"""Temporary files, for OpenImageIO, which reads and writes only on disk."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from burnish.errors import BackendError


@contextlib.contextmanager
def create_temporary_file(name: str, content: bytes = b"") -> Iterator[Path]:
    """A full disk is reported as such, never as an error in `content`."""
    with contextlib.ExitStack() as stack:
        try:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), name)
            path.write_bytes(content)
        except OSError as error:
            raise make_disk_full_error() from error
        yield path


def make_disk_full_error() -> BackendError:
    directory = tempfile.tempdir or "the temporary directory"  # unset when no directory is writable
    return BackendError(f"A temporary file cannot be written in {directory}; free some disk space and try again.")
