"""Text in OBJ, MTL, PLY and STL files: its encoding, the names in it, and its numbers."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

CODE_PAGES = [*(f"cp{number}" for number in (874, 932, 949, *range(1250, 1258))), "gb18030", "big5"]  # of Windows
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", *CODE_PAGES]
ASCII_LINES = re.compile(rb"^[\t\n\r -~]*\n", re.MULTILINE)
MSVC_NAN = re.compile(r"1\.#[A-Z]+\d*|nan\(\w*\)")  # how Microsoft's C library prints values that are not finite


def decode_text(file: bytes) -> str:
    """The text, with `\\n` for every line ending."""
    import chardet

    sample = ASCII_LINES.sub(b"", file)  # lines of numbers would outweigh the few names
    encoding = chardet.detect(sample, include_encodings=ENCODINGS, compat_names=False)["encoding"]
    return file.decode(encoding or "utf-8", "backslashreplace").replace("\r\n", "\n").replace("\r", "\n")


class NameIndex[T]:
    """Finds a value by its name, or else by a name that differs only in case, Unicode normalization or code page.

    The code page of a few names is ambiguous, so an OBJ, its MTL and an extracted archive may each decode the same
    bytes differently.
    """

    def __init__(self, values: dict[str, T]) -> None:
        self._values = {key: value for name, value in reversed(values.items()) for key in _get_name_keys(name)}

    def find(self, name: str) -> T | None:
        return next((self._values[key] for key in _get_name_keys(name) if key in self._values), None)


def _get_name_keys(name: str) -> Iterator[tuple[str, str | bytes]]:
    """From the strictest to the loosest."""
    yield "exact", name
    name = unicodedata.normalize("NFC", name)
    yield "folded", name.casefold()
    for encoding in () if name.isascii() else ("utf-8", "cp437", *CODE_PAGES):
        try:
            yield "encoded", name.encode(encoding, "surrogateescape").lower()
        except UnicodeEncodeError:
            continue


def normalize_numbers(text: str) -> str:
    """Numbers that are separated by whitespace, as C parses them. Some exporters use the locale's decimal comma."""
    text = text.replace(",", ".")
    return MSVC_NAN.sub("nan", text) if "#" in text or "(" in text else text


def count_words(lines: Sequence[str]) -> np.ndarray:
    """[L] int64."""
    return np.fromiter(map(len, map(str.split, lines)), np.int64, len(lines))


def parse_table(text: str, row_lengths: np.ndarray, column_count: int, default: float) -> np.ndarray:
    """[R, column_count] of the type of `default`, which pads the short rows. Raises ValueError for any other word."""
    values = np.fromstring(text, type(default), sep=" ") if row_lengths.any() else np.empty(0)
    if len(values) != row_lengths.sum():
        raise ValueError(f"expected {row_lengths.sum()} numbers, but found {len(values)}")
    table = np.full((len(row_lengths), column_count), default)
    starts = row_lengths.cumsum() - row_lengths
    for column in range(column_count):
        is_present = row_lengths > column
        table[is_present, column] = values[starts[is_present] + column]
    return table
