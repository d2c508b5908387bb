"""The list of a run's example files. A file's name, SHAPE.VARIANT.SUFFIX, describes its content and seeds it.

The names are a file format: a resumed run finds its earlier files by them.
"""

from pathlib import Path
from typing import NamedTuple

from burnish.training.data.sources import Sources

IMAGES_PER_FILE = 10  # all of one shape
ASSETS_PER_FIGURE = 5
SUFFICIENT_ASSET_COUNT = 200  # for the view network to need no procedural shapes

PROCEDURAL_SHAPE = "random"
PROCEDURAL_FIGURE = "figure"
ASSET_VARIANT = "mixed"  # an asset, with its artist's materials and with random ones
PROCEDURAL_VARIANT = "dressed"  # a procedural shape with random materials
CYCLES_ARTIST_VARIANT = "own"  # a Cycles render with the artist's materials
# The suffix is one of these, or an index.
POINT_CLOUD_SUFFIX = "points"  # format 1 wrote "cloud" files with fewer features, which these replace
CYCLES_SUFFIX = "cycles"


class FileName(NamedTuple):
    shape: str  # may contain dots
    variant: str
    suffix: str


def plan_image_files(sources: Sources, image_count: int) -> list[str]:
    """The plan for a smaller `image_count` is a prefix of the plan for a larger one."""
    names: list[str] = []
    while len(names) * IMAGES_PER_FILE < image_count:
        pass_index = len(names) // (2 * len(sources.assets))
        for asset in sources.assets:
            names += [f"{asset}.{ASSET_VARIANT}.{pass_index}", f"{PROCEDURAL_SHAPE}.{PROCEDURAL_VARIANT}.{len(names)}"]
    cycles_names = [f"{path.parent.name}.{path.stem}.{CYCLES_SUFFIX}" for path in sources.renders]
    return cycles_names + names[: -(-image_count // IMAGES_PER_FILE)]


def plan_point_cloud_files(sources: Sources, image_count: int) -> list[str]:
    """One file for each asset that is rendered; figures; and procedural shapes, where the assets are few."""
    asset_count = -(-image_count // (2 * IMAGES_PER_FILE))
    names = [f"{asset}.{ASSET_VARIANT}" for asset in sources.assets][:asset_count]
    figure_count = -(-len(names) // ASSETS_PER_FIGURE)
    procedural_count = min(2 * len(names), SUFFICIENT_ASSET_COUNT - len(names))
    names += [f"{PROCEDURAL_FIGURE}.{index}" for index in range(figure_count)]
    names += [f"{PROCEDURAL_SHAPE}.{index}" for index in range(procedural_count)]
    return [f"{name}.{POINT_CLOUD_SUFFIX}" for name in names]


def parse_file_name(name: str) -> FileName:
    return FileName(*name.rsplit(".", 2))


def get_file_path(name: str, directory: Path) -> Path:
    return directory / f"{name}.safetensors"
