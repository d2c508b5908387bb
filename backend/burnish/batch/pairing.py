"""Pairs images with meshes by their paths alone. Paths are relative to the batch's input directory."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from burnish.batch.suffixes import PROJECT_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES

ROOT_DIRECTORY = PurePath()
WORD = re.compile(r"\d+|[^\d\s_.,()\[\]-]+")
TEXTURE_DIRECTORY_NAMES = {"textures", "texture", "tex", "maps"}
MAP_ROLES = (
    r"base ?(colou?r|map)|bc|albedo|diff(use)?|norm(als?)?|nor|nrml?|rough(ness)?|metal(lic|ness)|(metal|arm)(?= \d+ k)"
    r"|(ambient ?)?occlusion|ao|orm|height|disp(lacement)?|bump|emissi(ve|on)|opacity|specular|smoothness|glossiness"
    r"|curvature|mask ?map"
)
MAP_QUALIFIERS = r"map|(open ?|o)?gl|dx|direct ?x|s ?rgb|raw|linear|non ?colou?r|new|udim|lod|bits?|k|\d+"
MAP_NAME = re.compile(rf"(.* )?({MAP_ROLES})( ?({MAP_ROLES}))*( ?({MAP_QUALIFIERS}))*|t .+ [ne]( new)*")


def pair_images(meshes: Iterable[str], images: Iterable[str], other_files: Iterable[str] = ()) -> dict[str, list[str]]:
    """The images of each mesh, a front view first. An ambiguous image is paired with no mesh.

    other_files: the rest of the directory. A project file among them is an asset too, and claims its images.
    """
    mesh_paths = list(map(PurePath, meshes))
    other_paths = list(map(PurePath, other_files))
    # An image that cannot be read is paired too, so that its mesh does not take another's instead.
    unreadable_images = {path for path in other_paths if path.suffix.lower() in UNSUPPORTED_IMAGE_SUFFIXES}
    image_paths = sorted([*map(PurePath, images), *unreadable_images], key=_get_sort_key)
    mesh_keys = {_normalize_name(name) for mesh in mesh_paths for name in (mesh.stem, *mesh.parent.parts)}
    projects = [
        path
        for path in other_paths
        if path.suffix.lower() in PROJECT_SUFFIXES and _normalize_name(path.stem) not in mesh_keys
    ]
    if projects:
        project_pairing = _pair_paths([*mesh_paths, *projects], image_paths)
        project_images = {image for project in projects for image in project_pairing[project]}
        image_paths = [image for image in image_paths if image not in project_images]
    mesh_images = _pair_paths(mesh_paths, image_paths, assign_unmatched=not projects)
    return {
        mesh.as_posix(): [image.as_posix() for image in paths if image not in unreadable_images]
        for mesh, paths in mesh_images.items()
    }


def has_map_name(image: PurePath) -> bool:
    return bool(MAP_NAME.fullmatch(" ".join(split_words(image.stem))))


def _get_sort_key(image: PurePath) -> tuple[bool, int, str]:
    words = split_words(image.stem)
    return "front" not in words, len(words), image.as_posix().casefold()


def _pair_paths(
    meshes: list[PurePath], images: list[PurePath], assign_unmatched: bool = True
) -> dict[PurePath, list[PurePath]]:
    """assign_unmatched: whether a single mesh gets the root directory's images that match no name."""
    descendant_meshes: dict[PurePath, list[PurePath]] = defaultdict(list)  # by ancestor directory
    named_meshes: dict[tuple[PurePath, str], list[PurePath]] = defaultdict(list)  # by that and name key
    for mesh in meshes:
        for directory in mesh.parents:
            descendant_meshes[directory].append(mesh)
            named_meshes[directory, _normalize_name(mesh.stem)].append(mesh)
    single_assets = {
        directory: _find_single_asset(directory, directory_meshes)
        for directory, directory_meshes in descendant_meshes.items()
    }
    for directory, directory_meshes in single_assets.items():
        if directory != ROOT_DIRECTORY:
            directory_key = _normalize_name(directory.name)
            for ancestor in directory.parents:
                named_meshes[ancestor, directory_key] += [
                    mesh for mesh in directory_meshes if _normalize_name(mesh.stem) != directory_key
                ]

    mesh_images: dict[PurePath, list[PurePath]] = {mesh: [] for mesh in meshes}
    unmatched_images = []
    for image in images:
        mesh_directory = next(directory for directory in image.parents if directory in descendant_meshes)
        subdirectories = image.parent.relative_to(mesh_directory).parts
        keys = [*map(_normalize_name, subdirectories), *_iterate_prefix_keys(image.stem)]
        candidates = next(filter(None, (named_meshes.get((mesh_directory, key)) for key in keys)), [])
        if has_map_name(image) and not named_meshes.get((mesh_directory, _normalize_name(image.stem))):
            continue
        if not candidates and not TEXTURE_DIRECTORY_NAMES & set(map(_normalize_name, subdirectories)):
            if mesh_directory == ROOT_DIRECTORY:
                unmatched_images.append(image)
            else:
                candidates = single_assets[mesh_directory]
        for mesh in _find_nearest_meshes(image, candidates):
            mesh_images[mesh].append(image)
    for mesh in single_assets.get(ROOT_DIRECTORY, []) if assign_unmatched else []:
        mesh_images[mesh] = mesh_images[mesh] or unmatched_images
    return mesh_images


def _find_single_asset(directory: PurePath, meshes: list[PurePath]) -> list[PurePath]:
    """The directory's only asset, in all its formats. Empty if there are several assets."""
    candidates = [mesh for mesh in meshes if mesh.parent == directory] or meshes
    asset_keys = {(mesh.parent, _normalize_name(mesh.stem)) for mesh in candidates}
    return candidates if len(asset_keys) == 1 else []


def _find_nearest_meshes(image: PurePath, meshes: list[PurePath]) -> list[PurePath]:
    """Among `meshes` of one name: those in the image's directory, or else those sharing most directory names."""

    def compute_proximity(mesh: PurePath) -> tuple[bool, int]:
        return mesh.parent == image.parent, len(set(mesh.parent.parts) & set(image.parent.parts))

    max_proximity = max(map(compute_proximity, meshes), default=None)
    return [mesh for mesh in dict.fromkeys(meshes) if compute_proximity(mesh) == max_proximity]


def split_words(name: str) -> list[str]:
    """`ArmChair_2b` splits into arm, chair, 2 and b."""
    name = unicodedata.normalize("NFKC", name)
    return WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()) or [name]


def _join_words(words: list[str]) -> str:
    """Only adjacent numbers keep their separator, so that `arm chair` is `armchair` and `1 2` is not `12`."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words))


def _normalize_name(name: str) -> str:
    return _join_words(split_words(name))


def _iterate_prefix_keys(name: str) -> Iterator[str]:
    """The keys of the word prefixes of `name`, longest first."""
    words = split_words(name)
    return (_join_words(words[:word_count]) for word_count in range(len(words), 0, -1))
