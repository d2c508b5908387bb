"""Which files of the RelitTrellis repository are downloaded."""

from pathlib import Path, PurePosixPath

import msgspec

from burnish.catalog import get_encoder_repository
from burnish.errors import BackendError
from burnish.pretrained.hub_files import RemoteFile, RepositoryListing
from burnish.renderers.relittrellis.configs import ConfigFile, PipelineConfig

ENCODER_WIDTHS = {"s": 384, "b": 768, "l": 1024, "g": 1536}  # by the letter in DINOv2's torch.hub names


def list_files(listing: RepositoryListing, directory: Path) -> tuple[list[RemoteFile], str | None]:
    """The files that pipeline.yaml names, and the encoder's repository."""
    files = [listing.get_remote_file(directory, "pipeline.yaml")]
    try:
        config = msgspec.yaml.decode(listing.read_file("pipeline.yaml"), type=ConfigFile[PipelineConfig], strict=False)
    except msgspec.DecodeError as error:
        raise BackendError(f"{listing.repository} has changed ({error}); check for a newer Burnish.") from error
    for stem in msgspec.structs.astuple(config.args.models):
        stem = stem.removeprefix(f"{listing.repository}/")
        parts = PurePosixPath(stem).parts
        source = listing
        prefix = ""
        if f"{stem}.json" not in listing.files and len(parts) > 2:  # then it is owner/repository/path
            prefix = "/".join(parts[:2])
            source = RepositoryListing(prefix, listing.token)
            stem = "/".join(parts[2:])
        files.append(source.get_remote_file(directory, f"{stem}.json", prefix=prefix))
        files.append(source.get_remote_file(directory, f"{stem}.safetensors", f"{stem}.pt", prefix=prefix))
    encoder_name = config.args.image_cond_model
    width = ENCODER_WIDTHS[encoder_name.removeprefix("dinov2_vit")[0]]
    return files, get_encoder_repository(width, encoder_name.endswith("_reg"))
