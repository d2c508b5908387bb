"""Writes files: completely or not at all, and never over an input or, by default, anything but an earlier result."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from burnish.errors import InputError
from burnish.provenance import compute_file_id, embed_record, find_conflict, is_input, read_asset_ids
from burnish.staging import create_staging_directory, remove_abandoned_directories

Files = dict[str, bytes] | Iterator[tuple[str, bytes]]  # names and contents

# `x.usda`, `x.3mf` and `x.mp4` name files; `v1.2`, `chair.v2`, `maps.4k` and `Chair.001` name directories.
FILE_SUFFIX = re.compile(
    r"\.(?!v\d+$|\dk$|lod\d$)(\d?[a-z][a-z\d_]{0,3}|blend\d?|k?splat|sbsar|uasset|prefab|unitypackage)", re.IGNORECASE
)


@dataclass(frozen=True)
class ResultDirectory:
    """The output directory for the results of one asset, and what they may replace."""

    path: Path
    mesh_path: Path  # identifies the asset
    inputs: Collection[Path] = ()
    overwrite: bool = False

    @property
    def asset_ids(self) -> list[str]:
        return [compute_file_id(self.mesh_path, self.path)]

    def check_names(self, names: Iterable[str]) -> None:
        """Raise InputError unless each of the file names may be written."""
        asset_ids = self.asset_ids
        for path in (self.path / name for name in names):
            with report_os_errors(path):
                check_target(path, self.inputs)
                if not self.overwrite and (conflict := find_conflict(path, asset_ids)):
                    raise InputError(f"{path} {conflict}; choose another output, or pass --overwrite.")

    def has_result(self, name: str) -> bool:
        with report_os_errors(path := self.path / name):
            return path.is_file() and read_asset_ids(path.read_bytes()) == self.asset_ids

    def write_results(self, files: Files) -> list[Path]:
        """Write each file with its provenance record."""
        results = ((name, embed_record(content, self.asset_ids)) for name, content in _iterate_files(files))
        return write_files(self.path, dict(results) if isinstance(files, dict) else results, self.check_names)


def check_output(output: Path, inputs: Collection[Path]) -> None:
    """Raise before the job runs if `output` cannot be a GLB or a directory of maps."""
    if is_glb(output):
        _check_writable(output.parent, output)
        check_target(output, inputs)
    else:
        check_output_directory(output, "a .glb file or a directory for PNG maps")


def check_output_directory(output: Path, expected: str = "a directory") -> None:
    with report_os_errors(output):
        if FILE_SUFFIX.fullmatch(output.suffix) and not output.is_dir():
            advice = "To use that name for a directory, create it first."
            raise InputError(f"{output} cannot be written: the output must be {expected}. {advice}")
    _check_writable(output, output)


def _check_writable(directory: Path, output: Path) -> None:
    """Raise unless files can be written in `directory`. The message names `output`."""
    with report_os_errors(output):
        existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        if not existing.is_dir():
            raise InputError(f"{output} cannot be written: {existing} is a file, not a directory.")
        with create_staging_directory(existing):
            pass


def check_target(path: Path, inputs: Collection[Path]) -> None:
    """Raise for what is not replaced even with `overwrite`."""
    if is_input(path, inputs):
        raise InputError(f"{path} is one of the inputs; choose another output.")
    if path.is_dir():
        raise InputError(f"{path} cannot be written: it is a directory.")


def write_files(directory: Path, files: Files, check_names: Callable[[list[str]], None] | None = None) -> list[Path]:
    """Stage all the files, call `check_names`, then rename them, so that an error changes nothing."""
    reported_path = directory / next(iter(files)) if isinstance(files, dict) and len(files) == 1 else directory
    staged_paths: dict[str, Path] = {}
    with report_os_errors(reported_path), contextlib.ExitStack() as rollback:
        for path in reversed([path for path in (directory, *directory.parents) if not path.exists()]):
            if not path.exists():  # `new/..` exists once `new` does
                path.mkdir(exist_ok=True)
                rollback.callback(_remove_if_empty, path)
        remove_partial_files(directory)
        with create_staging_directory(directory) as staging_directory:
            for name, content in _iterate_files(files):
                check_target(directory / name, ())
                staged_paths[name] = staging_directory / f"{len(staged_paths)}.part"
                staged_paths[name].write_bytes(content)
            if check_names:
                check_names(list(staged_paths))
            written_paths = [path.replace(directory / name) for name, path in staged_paths.items()]
        rollback.pop_all()
    return written_paths


def remove_partial_files(directory: Path) -> None:
    """Remove what killed processes left in `directory`, including the `.burnish-PID-INDEX.part` files of 0.1."""
    remove_abandoned_directories(directory)
    for path in list(directory.glob(".burnish-*-*.part")):
        with contextlib.suppress(OSError, ValueError, OverflowError):
            if not psutil.pid_exists(int(path.name.split("-")[1])):
                path.unlink()


def _iterate_files(files: Files) -> Iterable[tuple[str, bytes]]:
    return files.items() if isinstance(files, dict) else files


def _remove_if_empty(directory: Path) -> None:
    with contextlib.suppress(OSError):  # another job may have written there meanwhile
        directory.rmdir()


@contextlib.contextmanager
def report_os_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{output} cannot be written: {str(error.strerror).lower()}.") from error


def is_glb(output: Path) -> bool:
    with report_os_errors(output):
        return output.suffix.lower() == ".glb" and not output.is_dir()
