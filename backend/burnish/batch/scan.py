"""Finds the meshes and images in a directory."""

import os
from dataclasses import dataclass
from pathlib import Path

from burnish.batch.manifest import MANIFEST_DIRECTORY_NAME, get_file_identity
from burnish.batch.suffixes import UNSUPPORTED_MESH_SUFFIXES
from burnish.errors import InputError
from burnish.io.asset import LOADERS
from burnish.io.dependencies import find_dependencies
from burnish.io.images import IMAGE_SUFFIXES


@dataclass
class DirectoryContents:
    """Names are relative to `directory`, with forward slashes, and sorted."""

    directory: Path
    meshes: dict[str, dict[Path, Path]]  # each with its dependencies
    images: list[str]  # without the meshes' own textures
    other_files: list[str]  # neither meshes, their dependencies nor images
    notes: list[str]

    @property
    def files(self) -> list[Path]:
        dependency_paths = (path for dependencies in self.meshes.values() for path in dependencies.values())
        return [*(self.directory / name for name in (*self.meshes, *self.images)), *dependency_paths]


def scan_directory(directory: Path, output_directory: Path) -> DirectoryContents:
    """Excludes hidden files, and the output of any batch."""
    if not directory.is_dir():
        raise InputError(f"{directory} {'is not a directory' if directory.exists() else 'does not exist'}.")
    if directory.resolve() == output_directory.resolve():
        suggestion = output_directory / "textured"
        raise InputError(f"{output_directory} is the input directory; choose another output, such as {suggestion}.")
    root = directory.resolve()
    notes: list[str] = []
    files = sorted(_list_files(root, notes))
    readable_stems = {path.with_suffix("") for path in files if path.suffix.lower() in LOADERS}
    meshes = {
        path: find_dependencies(path)
        for path in files
        if path.suffix.lower() in LOADERS
        or (path.suffix.lower() in UNSUPPORTED_MESH_SUFFIXES and path.with_suffix("") not in readable_stems)
    }
    if not meshes:
        raise InputError(f"{directory} holds no GLB, glTF, OBJ, PLY or STL mesh.")
    dependency_identities = {
        get_file_identity(path) for dependencies in meshes.values() for path in dependencies.values()
    } - {None}
    images = [
        path
        for path in files
        if path.suffix.lower() in IMAGE_SUFFIXES and get_file_identity(path) not in dependency_identities
    ]
    output_root = output_directory.resolve()
    if output_root.is_relative_to(root) and any(path.is_relative_to(output_root) for path in (*meshes, *images)):
        raise InputError(f"{output_directory} holds inputs of this batch; choose another output.")
    names = {path: path.relative_to(root).as_posix() for path in files}
    mesh_names = {names[path]: meshes[path] for path in meshes}
    image_names = [names[path] for path in images]
    other_paths = names.keys() - {*meshes, *images}
    other_names = [names[path] for path in sorted(other_paths) if get_file_identity(path) not in dependency_identities]
    return DirectoryContents(root, mesh_names, image_names, other_names, notes)


def _list_files(root: Path, notes: list[str]) -> list[Path]:
    def report_error(error: OSError) -> None:
        notes.append(f"{error.filename} cannot be read: {str(error.strerror).lower()}.")

    files: list[Path] = []
    for directory, subdirectories, names in root.walk(on_error=report_error, follow_symlinks=True):
        # A symbolic link to one of these would form a cycle.
        ancestor_identities = {get_file_identity(ancestor) for ancestor in (directory, *directory.parents)}
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith((".", "__MACOSX"))
            and not os.path.isdir(directory / name / MANIFEST_DIRECTORY_NAME)
            and get_file_identity(directory / name) not in ancestor_identities
        ]
        files += [directory / name for name in names if not name.startswith(".")]
    return files
