"""Finds and validates the input files of a training run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from burnish.errors import InputError
from burnish.geometry.surface import build_surface
from burnish.io import read_asset
from burnish.io.environment_maps import read_environment_image
from burnish.io.model_reader import read_model
from burnish.scene import Sky
from burnish.training.data.tileable_textures import read_tileable_textures

HOLD_OUT_INTERVAL = 5  # one asset in this many is used for validation only
MAX_ASSET_NAME_LENGTH = 60


@dataclass(frozen=True)
class Sources:
    assets: dict[str, Path]  # by a unique name that is valid as part of a file name
    materials: Path | None  # a directory of tileable textures
    hdris: list[Path]
    renders: list[Path]  # by Cycles
    seed: int

    @property
    def held_out(self) -> list[str]:
        return list(self.assets)[::HOLD_OUT_INTERVAL] if len(self.assets) >= HOLD_OUT_INTERVAL else []

    def list_names(self) -> dict[str, list[str]]:
        """The names of the sources, independent of where their directories are. They are stored in run.json."""
        materials = sorted(self.materials.glob("*/basecolor.*")) if self.materials else []
        return {
            "assets": list(self.assets),
            "hdris": [path.name for path in self.hdris],
            "materials": [f"{path.parent.name}/{path.name}" for path in materials],
            "renders": [f"{path.parent.name}/{path.name}" for path in self.renders],
        }


def find_sources(assets: Path, materials: Path | None, hdris: Path | None, renders: Path | None, seed: int) -> Sources:
    """`assets`, `materials`, `hdris` and `renders` are directories."""
    asset_paths: dict[str, Path] = {}
    for path in _find_files(assets, "GLB or glTF files", "**/*.glb", "**/*.gltf"):
        name = path.stem[:MAX_ASSET_NAME_LENGTH]
        if name.casefold() in map(str.casefold, asset_paths):
            name = f"{name}-{len(asset_paths)}"
        asset_paths[name] = path
    _find_files(materials, "subdirectories with a basecolor image", "*/basecolor.*")
    hdri_paths = _find_files(hdris, ".hdr or .exr environment maps", "**/*.hdr", "**/*.exr")
    return Sources(asset_paths, materials, hdri_paths, _find_files(renders, "Cycles renders", "*/*.npz"), seed)


def check_readable(sources: Sources) -> None:
    """Raise one InputError that names every unreadable file, before any training starts."""
    checks: list[Callable[[], object]] = [partial(_check_asset, path) for path in sources.assets.values()]
    checks += [partial(read_environment_image, Sky(str(path), str(path))) for path in sources.hdris]
    checks.append(partial(read_tileable_textures, sources.materials))
    error_messages = []
    for check in tqdm(checks, "checking", disable=None):
        try:
            check()
        except InputError as error:
            error_messages.append(str(error))
    if error_messages:
        raise InputError(" ".join(error_messages))


def _check_asset(path: Path) -> None:
    asset = read_asset(path)
    read_model(asset)
    try:
        build_surface(asset.meshes, asset.slots, torch.device("cpu"))
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error


def _find_files(directory: Path | None, description: str, *patterns: str) -> list[Path]:
    """The sorted paths that match `patterns`, without hidden files. Raises InputError if `directory` has none."""
    if directory is None:
        return []
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory.")
    matches = [path for pattern in patterns for path in directory.glob(pattern, case_sensitive=False)]
    paths = sorted(path for path in matches if not path.name.startswith("."))
    if not paths:
        raise InputError(f"{directory} holds no {description}.")
    return paths
