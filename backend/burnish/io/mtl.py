"""Finds and parses the material libraries of an OBJ."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from burnish.io.obj_syntax import Statements
from burnish.io.polygons import FLOAT32_MAX
from burnish.io.source import Source, read_file
from burnish.io.text import decode_text, normalize_numbers
from burnish.io.texture_store import TextureMap

LIBRARY_STATEMENT = re.compile(r"\n[ \t]*mtllib[ \t]+(.*\S)", re.IGNORECASE)
LIBRARY_NAME = re.compile(r'"[^"]+"|[^\s#].*?\.mtl(?!\S)', re.IGNORECASE)  # which may hold spaces
NUMBER = r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf)"
MAP_OPTION = re.compile(
    rf"(?:^|(?<=\s))-(?:(?:s|o|t|mm)(?:\s+{NUMBER}){{1,3}}"
    r"|(?:blend[uv]|bm|boost|cc|clamp|colorspace|imfchan|texres|type)\s+\S+)(?:\s+|$)",
    re.IGNORECASE,
)
MAP_KEYWORDS = ("map_", "bump", "norm", "disp", "decal", "refl")
NEUTRAL_OPTIONS = {"-mm": [0, 1], "-t": [0, 0, 0]}  # unsupported options, with the values that have no effect


@dataclass
class MtlMaterial:
    values: dict[str, str] = field(default_factory=dict)  # arguments by lower-case keyword
    maps: dict[str, TextureMap] = field(default_factory=dict)  # likewise


def read_libraries(obj_text: str, source: Source) -> dict[str, MtlMaterial]:
    """The materials by name. Every file that they name is added to `source.dependencies`, but no texture is read."""
    materials: dict[str, MtlMaterial] = {}
    for path in _find_libraries(obj_text, source):
        statements = Statements(decode_text(read_file(path)))
        material = MtlMaterial()
        for _, keyword, argument in statements.get_statements(*filter(None, statements.keyword_ids)):
            argument = re.split(r"\s#\s", argument)[0].strip()
            if keyword == "newmtl":
                material = materials.setdefault(argument, MtlMaterial())
            elif not keyword.startswith(MAP_KEYWORDS):
                material.values[keyword] = argument
            elif (texture_map := _parse_map(argument, path.parent, source)).name:
                material.maps[keyword] = texture_map
    return materials


def parse_numbers(argument: str, default: list[float]) -> list[float] | None:
    """`default`, with its first values replaced by those in `argument`. None unless they are finite numbers."""
    try:
        numbers = [float(word) for word in normalize_numbers(argument).partition("#")[0].split()]
    except ValueError:
        return None
    is_finite = all(abs(number) <= FLOAT32_MAX for number in numbers)
    return [*numbers, *default[len(numbers) :]][: len(default)] if is_finite else None


def _find_libraries(obj_text: str, source: Source) -> list[Path]:
    """Those that `mtllib` names; or else the one named after the OBJ, as Blender assumes."""
    arguments = dict.fromkeys(LIBRARY_STATEMENT.findall("\n" + obj_text))
    names = [name for argument in arguments for name in LIBRARY_NAME.findall(argument) or [argument]]
    paths = {name: source.find_dependency(name) for name in names}
    for name, path in paths.items():
        if path is None:
            source.report_missing(name)
    if not any(paths.values()) and "usemtl" in obj_text:
        paths[""] = source.find_dependency(f"{source.path.stem}.mtl")
    return list(dict.fromkeys(filter(None, paths.values())))


def _parse_map(argument: str, directory: Path, source: Source) -> TextureMap:
    """Options may come before or after the file name."""
    words = (option.lower().split(None, 1) for option in MAP_OPTION.findall(argument))
    options = {option: value.strip() for option, value in words}
    name = MAP_OPTION.sub("", argument).strip().strip('"')

    def get_option(option: str, default: list[float]) -> list[float]:
        if (numbers := parse_numbers(options.get(option, ""), default)) is None:
            source.report_dropped(f"the invalid option {option} of {name}")
        return numbers or default

    for option, neutral in NEUTRAL_OPTIONS.items():
        if get_option(option, [*map(float, neutral)]) != neutral:
            source.report_dropped(f"the option {option} of {name}")
    return TextureMap(
        name,
        source.find_dependency(name, directory),
        scale=tuple(get_option("-s", [1, 1])),
        offset=tuple(get_option("-o", [0, 0])),
        is_clamped=options.get("-clamp") == "on",
        channel=options.get("-imfchan", ""),
        strength=get_option("-bm", [1])[0],
    )
