"""A worker's request and response. A request contains its files, so that workers need no shared file system."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from burnish.batch.scan import DirectoryContents
from burnish.batch.settings import BatchSettings
from burnish.errors import InputError
from burnish.io.asset import LOADERS
from burnish.io.source import read_file
from burnish.job import Progress
from burnish.limits import check_reference_count


@dataclass
class AssetRequest:
    mesh_name: str  # in the report
    mesh_path: str  # a key of `files`, as each of `image_paths` is
    image_paths: list[str]
    files: dict[str, bytes]  # by relative path
    settings: BatchSettings

    def compute_fingerprint(self) -> str:
        """Changes with the content of any file and with any setting that affects the result, but not with paths."""
        digest = hashlib.sha256(self.settings.encode_for_fingerprint())
        for content in self.files.values():
            digest.update(hashlib.sha256(content).digest())
        return digest.hexdigest()


@dataclass
class AssetResponse:
    """The field names are the keys of stored manifest entries."""

    cause: str = ""  # the error message; the other fields are then empty
    glb: bytes = b""
    tile: bytes = b""  # the JPEG thumbnail for the contact sheet
    seen: list[str] = field(default_factory=list)  # a summary of each reference's analysis
    notes: list[str] = field(default_factory=list)
    seconds: float | None = None
    version: str = ""  # of the worker's Burnish; manifests of 0.1.0 hold none


def make_crash_response(details: str) -> AssetResponse:
    return AssetResponse(f"Its worker crashed {details}; if memory ran out, try a smaller size or mesh.")


# Consumes a request only when a worker is free, and yields one response per request, in any order.
WorkerPool = Callable[[Iterator[AssetRequest], Progress], Generator[tuple[AssetRequest, AssetResponse]]]


def make_request(contents: DirectoryContents, mesh: str, images: list[str], settings: BatchSettings) -> AssetRequest:
    """Raises InputError for a mesh that has no image, or a file that cannot be read."""
    if Path(mesh).suffix.lower() not in LOADERS:
        raise InputError(f"{mesh} is in a format that Burnish cannot read; export it as a GLB.")
    if not images:
        raise InputError(f"{mesh} has no image; name one after it, or give the two a subdirectory of their own.")
    check_reference_count(len(images))
    input_paths = [contents.directory / name for name in (mesh, *images)]
    resolved_paths = {path: path for path in input_paths} | contents.meshes[mesh]
    root = os.path.commonpath([contents.directory, *resolved_paths])  # a texture may lie outside the directory
    names = {lookup_path: lookup_path.relative_to(root).as_posix() for lookup_path in resolved_paths}
    files = {names[lookup_path]: read_file(path) for lookup_path, path in resolved_paths.items()}
    return AssetRequest(mesh, names[input_paths[0]], [names[path] for path in input_paths[1:]], files, settings)


def encode_entry(request: AssetRequest, response: AssetResponse) -> bytes:
    """The manifest entry of `response`, without its GLB."""
    return json.dumps(msgspec.to_builtins({request.compute_fingerprint(): replace(response, glb=b"")})).encode()


def decode_entry(request: AssetRequest, entry: bytes | None) -> AssetResponse | None:
    """The response in a manifest `entry`, if its fingerprint is that of `request`."""
    with contextlib.suppress(ValueError, msgspec.ValidationError):  # an asset with a corrupt entry is processed again
        return msgspec.convert(json.loads(entry or "{}"), dict[str, AssetResponse]).get(request.compute_fingerprint())
    return None
