"""Names of objects and materials never escape the output directory, or collide as file names on any system."""

import ntpath
import unicodedata
from pathlib import PureWindowsPath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from burnish.filenames import make_unique_filename, sanitize_filename
from burnish.io import read_asset, write_result
from support.gltf_fixtures import get_first_primitive, make_random_result, make_square_document, save_glb
from support.property_testing import TEXT, make_deterministic_settings

NAME_FRAGMENTS = [
    "..",
    "/",
    "\\",
    "C:",
    "\0",
    " ",
    ".",
    "_2",
    "_base",
    "_color",
    "con",
    "NUL",
    "COM¹",
    "wood",
    "Wood",
    "木",
]
NAME_FRAGMENTS += [
    "\xe9",
    "e\u0301",
    "\xc9",
    "\ud55c",
    "\u1112\u1161\u11ab",
    "\xdf",
    "ss",
    "i",
    "\u0131",
    "\u212b",
    "\xc5",
]
NAMES = st.lists(st.sampled_from(NAME_FRAGMENTS), max_size=3).map("".join) | TEXT.map(lambda name: name * 40)
COLLIDING_NAMES = ["\ud55c", "\u1112\u1161\u11ab", "i", "\u0131", "wood", "WOOD", "wood_2", "aux"]


def assert_portable_filenames(files):
    for file in files:
        assert PureWindowsPath(file).name == file and not ntpath.isreserved(file)
        assert len(file.encode()) <= 255 and file[0] not in ".-"
    for fold in (str.upper, lambda name: unicodedata.normalize("NFD", name).casefold()):  # Windows, macOS
        assert len(set(map(fold, files))) == len(files)


@make_deterministic_settings(80)
@given(st.lists(NAMES, max_size=8))
@example(COLLIDING_NAMES)
def test_stems_are_safe_with_any_extension(names):
    stems = []
    for name in names:
        stems.append(make_unique_filename(name, stems))
    assert_portable_filenames([f"{stem}.png" for stem in stems])


@make_deterministic_settings(15)
@given(st.lists(NAMES, min_size=1, max_size=5))
@example(COLLIDING_NAMES)
def test_maps_get_unique_names_inside_output_directory(tmp_path_factory, names):
    directory = tmp_path_factory.mktemp("names")
    document = make_square_document(name=names[0])
    document.json["meshes"][0]["primitives"] = [
        get_first_primitive(document) | {"material": document.add_item("materials", {"name": name})} for name in names
    ]
    asset = read_asset(save_glb(document, directory / "tile.glb"))
    output = directory / "deep/in/maps"
    files = write_result(asset, make_random_result((asset.meshes[0].slots, None), size=2), output)
    assert {path for path in directory.rglob("*") if path.is_file()} == {directory / "tile.glb", *files}
    assert len(files) == 3 * len(names) and {path.parent for path in files} == {output}
    assert_portable_filenames([path.name for path in files])


@pytest.mark.parametrize(("name", "stem"), [("Oak (old)", "Oak_old"), ("cafe\u0301", "caf\xe9"), ("कुर्सी", "कुर्सी")])
def test_sanitize_filename_keeps_letters_and_marks(name, stem):
    assert sanitize_filename(name) == stem
