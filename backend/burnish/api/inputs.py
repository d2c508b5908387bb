"""The input files of the API's functions."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import get_args

from burnish.errors import InputError
from burnish.job import Kind, Reference
from burnish.limits import check_reference_count
from burnish.validation import check_choice

File = str | PathLike[str]


def to_paths(files: File | Sequence[File]) -> list[Path]:
    return [Path(file) for file in ([files] if isinstance(files, str | PathLike) else files)]


def parse_kinds(kind: Kind | Sequence[Kind]) -> list[Kind]:
    kinds: list[Kind] = [kind] if isinstance(kind, str) else list(kind)  # type: ignore[list-item]
    for name in kinds:
        check_choice(name, get_args(Kind), "a kind of reference")
    return kinds


def read_references(image_paths: list[Path], kind: Kind | Sequence[Kind] = "auto") -> list[Reference]:
    """kind: one for all the images, or one for each."""
    from burnish.io.source import read_file

    if not image_paths:
        raise InputError("Give at least one reference image.")
    check_reference_count(len(image_paths))
    kinds = parse_kinds(kind)
    if len(kinds) not in (1, len(image_paths)):
        raise InputError(f"Give one kind, or one for each image: {len(kinds)} kinds do not fit {len(image_paths)}.")
    kinds *= len(image_paths) // len(kinds)
    return [Reference(str(path), read_file(path), name) for path, name in zip(image_paths, kinds, strict=True)]


def list_input_paths(mesh_path: Path, image_paths: list[Path]) -> list[Path]:
    """The files that a job must never replace: also every file that the mesh names, even if its reader ignores it."""
    from burnish.io.dependencies import find_dependencies

    return [mesh_path, *find_dependencies(mesh_path).values(), *image_paths]
