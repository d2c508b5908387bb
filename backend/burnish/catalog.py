"""Describes a pretrained checkpoint, and finds it on disk. Light to import: Blender uses it too."""

import os
from pathlib import Path

import msgspec

from burnish.errors import InputError

# Lists the downloaded files. It is written last, so an incomplete download is never taken for a checkpoint.
MANIFEST_FILENAME = "downloaded.txt"
ENCODER_FILENAMES = ("config.json", "model.safetensors")
ENCODER_SIZES = {384: "small", 768: "base", 1024: "large", 1536: "giant"}  # by feature width


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # for `burnish download`, and of the Blender preference that holds its directory
    title: str
    repository: str  # on Hugging Face
    marker_file: str  # a file that every copy has
    encoder_repository: str  # the DINOv2 that it is expected to need
    encoder_marker_file: str  # a copy without this file needs no encoder
    license_notice: str
    min_vram_gb: int
    fallback: str  # what works without it, for error messages
    checkpoint_type: str  # "module:class" that opens a copy, for `burnish doctor`
    file_lister: str  # "module:function" that lists the files to download; see pretrained/download.py

    @property
    def directory_name(self) -> str:
        return self.repository.rpartition("/")[2]


class DownloadRequest(msgspec.Struct):
    name: str  # of a ModelSpec
    accepted: bool = False  # when False, nothing is downloaded and the reply is an estimate
    encoder_only: bool = False  # for a checkpoint that is already in a directory
    token: str = ""  # a Hugging Face access token. When empty, HF_TOKEN or the stored login is used

    def __repr__(self) -> str:
        """Without the token, which must not reach a log."""
        return f"DownloadRequest({self.name!r}, accepted={self.accepted}, encoder_only={self.encoder_only})"


class DownloadEstimate(msgspec.Struct):
    """The size and license, shown before a download."""

    missing: int  # bytes still to download
    lines: list[str]


def get_encoder_repository(width: int, has_registers: bool) -> str | None:
    """Of DINOv2. None for a `width` that only a test checkpoint has."""
    family = "dinov2-with-registers" if has_registers else "dinov2"
    return f"facebook/{family}-{ENCODER_SIZES[width]}" if width in ENCODER_SIZES else None


def get_hub_directories() -> tuple[Path, Path]:
    """HF_HOME and HF_HUB_CACHE of `huggingface_hub.constants`, which Blender cannot import."""
    getenv = os.environ.get
    home = getenv("HF_HOME") or f"{getenv('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    cache = getenv("HF_HUB_CACHE") or getenv("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expandvars(os.path.expanduser(home))), Path(os.path.expandvars(os.path.expanduser(cache)))


def _list_download_roots() -> list[Path]:
    """New downloads go to the first. The last is where Burnish 0.1 put them."""
    home, cache = get_hub_directories()
    legacy_home = Path(os.environ.get("HF_HOME") or "~/.cache/huggingface").expanduser()
    return [parent / "burnish" for parent in (home if cache == home / "hub" else cache, home, legacy_home)]


def find_download_root(repository: str) -> Path:
    """The parent of the repository's directory. A download that was begun stays where it is."""
    roots = _list_download_roots()
    return next((root for root in roots if os.path.isdir(root / repository.partition("/")[2])), roots[0])


def is_downloaded(model: ModelSpec) -> bool:
    root = find_download_root(model.repository)
    manifest = root / model.directory_name / MANIFEST_FILENAME
    return manifest.is_file() and all((root / name).is_file() for name in manifest.read_text("utf-8").splitlines())


def find_encoder(repository: str, checkpoint: Path) -> Path | None:
    """The encoder's directory: in `checkpoint`, beside it, among Burnish's downloads, or in Hugging Face's cache."""
    directory_name = repository.partition("/")[2]
    _, cache = get_hub_directories()
    snapshots = (cache / f"models--{repository.replace('/', '--')}/snapshots").glob("*")
    parents = (checkpoint, checkpoint.parent, *_list_download_roots())
    candidates = (*(parent / directory_name for parent in parents), *snapshots)
    return next((directory for directory in candidates if (directory / ENCODER_FILENAMES[1]).is_file()), None)


def find_checkpoint_in(model: ModelSpec, directory: Path) -> Path | None:
    """The checkpoint, if `directory` is one or holds one under the repository's name."""
    candidates = (directory, directory / model.directory_name)
    return next((candidate for candidate in candidates if (candidate / model.marker_file).is_file()), None)


def locate_checkpoint(model: ModelSpec, directory: str | None) -> Path:
    """The checkpoint in `directory`, or the downloaded one if that is None."""
    if not directory and not is_downloaded(model):
        raise InputError(
            f"{model.title} is not downloaded; click Download in the panel, or run `burnish download {model.name}`."
        )
    root = Path(directory) if directory else find_download_root(model.repository)
    if checkpoint := find_checkpoint_in(model, root):
        return checkpoint
    raise InputError(f"{root} holds no {model.marker_file}; choose a copy of {model.repository}.")
