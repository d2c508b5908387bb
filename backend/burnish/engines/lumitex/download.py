"""Which files of the LumiTex repository are downloaded."""

import fnmatch
from pathlib import Path

from burnish.engines.lumitex.spec import (
    ALBEDO_LORA_FILENAME,
    LVSM_FILENAMES,
    METALLIC_ROUGHNESS_LORA_FILENAME,
    MODEL_SPEC,
)
from burnish.pretrained.hub_files import RemoteFile, RepositoryListing

FILE_PATTERNS = (
    "scheduler/*.json",
    "vae/*.json",
    "vae/*.safetensors",
    "transformer/*.json",
    "transformer/*.safetensors",
    METALLIC_ROUGHNESS_LORA_FILENAME,
)


def list_files(listing: RepositoryListing, directory: Path) -> tuple[list[RemoteFile], str | None]:
    """The files, and the encoder's repository if they need one."""
    names = [name for name in listing.files if any(fnmatch.fnmatchcase(name, pattern) for pattern in FILE_PATTERNS)]
    files = [listing.get_remote_file(directory, name) for name in (*names, ALBEDO_LORA_FILENAME)]
    files.append(listing.get_remote_file(directory, *LVSM_FILENAMES))
    return files, MODEL_SPEC.encoder_repository if MODEL_SPEC.encoder_marker_file in names else None
