"""Estimates and downloads a pretrained checkpoint and its encoder. Only configs and weights are downloaded."""

import pkgutil
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from burnish.catalog import (
    ENCODER_FILENAMES,
    MANIFEST_FILENAME,
    DownloadEstimate,
    DownloadRequest,
    ModelSpec,
    find_download_root,
)
from burnish.errors import InputError
from burnish.job import Progress
from burnish.pretrained.hub_files import RemoteFile, RepositoryListing, download_file

# Takes a listing and the target directory. Returns the files, and the encoder's repository if they need one.
FileLister = Callable[[RepositoryListing, Path], tuple[list[RemoteFile], str | None]]

DISK_ADVICE = "free some space, or point HF_HOME and HF_HUB_CACHE at another disk"


def download_model(model: ModelSpec, request: DownloadRequest, progress: Progress) -> DownloadEstimate:
    """An interrupted download resumes on the next call."""
    progress("Asking for the size", 0)
    listing = RepositoryListing(model.encoder_repository if request.encoder_only else model.repository, request.token)
    root = find_download_root(listing.repository)
    directory = root / model.directory_name
    title = "DINOv2" if request.encoder_only else model.title
    if request.encoder_only:
        files = _list_encoder_files(listing, root)
    else:
        list_files: FileLister = pkgutil.resolve_name(model.file_lister)
        files, encoder_repository = list_files(listing, directory)
        if encoder_repository:
            files += _list_encoder_files(RepositoryListing(encoder_repository, request.token), root)
    missing_bytes = sum(file.missing_bytes for file in files)
    total_bytes = sum(file.size for file in files)

    if not request.accepted:
        size = f"{title} is {_format_size(total_bytes)}"
        if missing_bytes not in (0, total_bytes):
            size += f", of which {_format_size(missing_bytes)} is still to fetch"
        notices = [] if request.encoder_only else [model.license_notice]
        page = f"Its page, huggingface.co/{listing.repository}, gives the license as: {listing.license}."
        return DownloadEstimate(missing_bytes, [f"{size}. It goes to {root}.", *notices, page])

    try:
        root.mkdir(parents=True, exist_ok=True)
        if (free_bytes := shutil.disk_usage(root).free) < missing_bytes:
            raise InputError(f"{root} needs {_format_size(missing_bytes - free_bytes)} more free space; {DISK_ADVICE}.")
        with FileLock(root / "download.lock", timeout=0):
            for index, file in enumerate(files):
                offset = sum(earlier.size for earlier in files[:index])
                download_file(file, lambda count: progress(f"Downloading {title}", (offset + count) / total_bytes))  # noqa: B023
            if not request.encoder_only:
                manifest = "".join(f"{file.path.relative_to(root).as_posix()}\n" for file in files)
                (directory / MANIFEST_FILENAME).write_text(manifest, encoding="utf-8")
    except Timeout as error:
        raise InputError(f"Another program is downloading to {root}; wait for it to finish.") from error
    except OSError as error:
        raise InputError(f"{root} cannot be written ({error.strerror}); {DISK_ADVICE}.") from error
    return DownloadEstimate(0, [f"{title} is in {root}."])


def _list_encoder_files(listing: RepositoryListing, root: Path) -> list[RemoteFile]:
    directory = root / listing.repository.partition("/")[2]
    return [listing.get_remote_file(directory, name) for name in ENCODER_FILENAMES]


def _format_size(byte_count: int) -> str:
    return tqdm.format_sizeof(byte_count, "B")
