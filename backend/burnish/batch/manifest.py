"""Records which files in the output directory a batch wrote, and from which inputs.

A file's entry is named by the digest of its name and content, and is written first. So whenever a batch is interrupted,
each file that it wrote has its entry, and a file that anyone else wrote or edited has none.
"""

import contextlib
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from burnish.errors import InputError
from burnish.io.atomic_write import check_output_directory, report_os_errors, write_files
from burnish.provenance import OTHER_ASSET, embed_record, find_conflict

MANIFEST_DIRECTORY_NAME = ".burnish-batch"


def get_file_identity(path: Path) -> tuple[int, int] | None:
    """(device, inode), which all paths to one file share. None if `path` cannot be accessed."""
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


class Manifest:
    """Names are relative to the output directory."""

    def __init__(self, output_directory: Path, inputs: Iterable[Path], overwrite: bool) -> None:
        check_output_directory(output_directory)
        self.output_directory = output_directory
        self._overwrite = overwrite
        self._input_identities = set(map(get_file_identity, inputs)) - {None}

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        try:
            lock = FileLock(self.output_directory / MANIFEST_DIRECTORY_NAME / "lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another batch is writing to {self.output_directory}; wait for it to end.") from error
        with lock:
            yield

    def read_entry(self, name: str) -> bytes | None:
        """The record stored with the file, or None unless the file is unmodified since a batch wrote it."""
        entry = self._find_current_entry(name)
        return entry.read_bytes() if entry else None

    def check_writable(self, name: str, asset_ids: Collection[str] = ()) -> None:
        """Raise unless the file may be written. asset_ids: of the mesh, if the file is its result."""
        path = self.output_directory / name
        if get_file_identity(path) in self._input_identities:
            raise InputError(f"{path} is one of the inputs; choose another output.")
        with report_os_errors(path):
            conflict = None if self._overwrite else find_conflict(path, asset_ids)
        # The report, the contact sheet and the results of 0.1.0 have an entry, but no provenance record.
        if conflict == OTHER_ASSET or (conflict and not self._find_current_entry(name)):
            reason = conflict if conflict == OTHER_ASSET else "was edited, or not written by a batch"
            raise InputError(f"{path} {reason}; move it away, or pass --overwrite.")

    def write_file(self, name: str, content: bytes, record: bytes = b"", asset_ids: Sequence[str] = ()) -> Path:
        self.check_writable(name, asset_ids)
        content = embed_record(content, asset_ids) if asset_ids else content
        path = self.output_directory / name
        old_entry = self._find_current_entry(name)
        new_entry = self._get_entry_path(name, content)
        write_files(new_entry.parent, {new_entry.name: record})
        write_files(path.parent, {path.name: content})
        if old_entry and old_entry != new_entry:
            old_entry.unlink()
        return path

    def remove_file(self, name: str) -> bool:
        """Removes the file only if it is unmodified since a batch wrote it. Returns whether it was removed."""
        if entry := self._find_current_entry(name):
            (self.output_directory / name).unlink()
            entry.unlink()
        return bool(entry)

    def _get_entry_path(self, name: str, content: bytes) -> Path:
        digest = hashlib.sha256(os.fsencode(name) + b"\0")
        digest.update(content)
        return self.output_directory / MANIFEST_DIRECTORY_NAME / digest.hexdigest()

    def _find_current_entry(self, name: str) -> Path | None:
        with contextlib.suppress(OSError):
            if (entry := self._get_entry_path(name, (self.output_directory / name).read_bytes())).exists():
                return entry
        return None
