"""Selects each mesh's references: the images that are paired with it and are not maps."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, starmap
from pathlib import PurePath

from burnish.batch.map_content import ImageSample, read_sample
from burnish.batch.pairing import has_map_name, pair_images, split_words
from burnish.batch.scan import DirectoryContents
from burnish.batch.suffixes import PROJECT_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES, UNSUPPORTED_MESH_SUFFIXES

# Name suffixes that a reference may have too, such as `_r` for the right side, so the pixels must agree.
AMBIGUOUS_NAME = re.compile(r".* ([rmhs]|rgh|mtl|met|spec|gloss|occ|depth|cavity|smooth)( \d+| k| new| map)*")
OPACITY_NAME = re.compile(r".* (alpha|mask)( \d+| k| new| map)*")
REFERENCE_WORDS = {"front", "back", "left", "right", "side", "top", "bottom", "view", "ref", "photo", "render"}
MAX_SIBLING_COUNT = 4  # of the maps that an image is compared with
SAMPLE_CACHE_SIZE = 256  # images
NAMED_LIKE_MAP = "named like a map"


def select_references(contents: DirectoryContents) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The references of each mesh, and the reason for each file that is not used."""
    detector = _MapDetector(contents)
    images = contents.images
    reasons = {name: NAMED_LIKE_MAP for name in images if has_map_name(PurePath(name))}
    examined = set[str]()
    while True:  # a mesh that loses its only image may take others
        mesh_images = pair_images(contents.meshes, images, contents.other_files)
        pending = [(mesh, names) for mesh, names in mesh_images.items() if not examined.issuperset(names)]
        if not (maps := dict(chain.from_iterable(starmap(detector.find_maps, pending)))):
            break
        examined.update(*mesh_images.values())
        images = [name for name in images if name not in maps]
        reasons |= maps
    used = set(chain.from_iterable(mesh_images.values()))
    unused = {name: reasons.get(name, "paired with no mesh") for name in contents.images if name not in used}
    return mesh_images, unused | {name: _describe_format(name) for name in contents.other_files}


class _MapDetector:
    """Decodes only the images that are paired with a mesh, and the maps that they are compared with."""

    def __init__(self, contents: DirectoryContents) -> None:
        self._get_sample = functools.lru_cache(SAMPLE_CACHE_SIZE)(lambda name: read_sample(contents.directory / name))
        self._named_maps: dict[tuple[object, ...], list[str]] = defaultdict(list)  # by directory and leading words
        for path in filter(has_map_name, map(PurePath, contents.images)):
            words = split_words(path.stem)
            for word_count in range(len(words)):
                self._named_maps[path.parent, *words[:word_count]].append(path.as_posix())

    def find_maps(self, mesh: str, images: list[str]) -> Iterator[tuple[str, str]]:
        """The maps among the images of `mesh`, as (name, reason)."""
        samples: dict[str, ImageSample] = {name: sample for name in images if (sample := self._get_sample(name))}
        data_maps = [name for name, sample in samples.items() if sample.is_data_map]
        colored = [name for name, sample in samples.items() if not (sample.is_gray or sample.is_data_map)]
        for name, sample in samples.items():
            words = split_words(PurePath(name).stem)
            spaced_name = " ".join(words)
            if sample.is_data_map:
                yield name, "its content is that of a map"
            elif not sample.is_opaque or words == split_words(PurePath(mesh).stem) or REFERENCE_WORDS & set(words):
                continue
            elif OPACITY_NAME.fullmatch(spaced_name) or (
                sample.is_gray and colored and AMBIGUOUS_NAME.fullmatch(spaced_name)
            ):
                yield name, NAMED_LIKE_MAP
            elif sample.is_gray or name != colored[0]:  # a color map is the reference if there is no better one
                siblings = [*data_maps, *self._named_maps[PurePath(name).parent, *words[:-1]]][:MAX_SIBLING_COUNT]
                if sibling := next((other for other in siblings if self._is_sibling(sample, other)), None):
                    yield name, f"a map with the layout of {sibling}"

    def _is_sibling(self, sample: ImageSample, map_name: str) -> bool:
        map_sample = self._get_sample(map_name)
        return map_sample is not None and sample.shares_layout(map_sample)


def _describe_format(name: str) -> str:
    suffix = PurePath(name).suffix.lower()
    if suffix in UNSUPPORTED_MESH_SUFFIXES | PROJECT_SUFFIXES:
        return "a 3D format that Burnish cannot read"
    if suffix in UNSUPPORTED_IMAGE_SUFFIXES:
        return "an image format that Burnish cannot read"
    return "neither a mesh nor an image"
