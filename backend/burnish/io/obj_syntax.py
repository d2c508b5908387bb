"""The statements of OBJ and MTL files, and those of an OBJ as arrays."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from burnish.io.text import count_words, normalize_numbers, parse_table

CONTINUED_LINES = re.compile(r"^(?![ \t]*#)(?:.*\\[ \t]*\n)+.*", re.MULTILINE)
LINE = re.compile(r"^[^\S\n]*\ufeff?([^\s#]*)[^\S\n]*(.*)", re.MULTILINE)  # a joined file may hold more than one BOM
COMMENT = re.compile(r"#.*")
OMITTED_INDEX = re.compile(r"/(?![-+\d])")
ABSENT = -1
MAX_REPORTED_KEYWORD_LENGTH = 20  # characters
# Columns of `Elements.corners`.
POSITION_COLUMN = 0
UV_COLUMN = 1
NORMAL_COLUMN = 2


class StatementError(ValueError):
    def __init__(self, line_index: int) -> None:
        super().__init__(f"line {line_index + 1}")


@dataclass
class Elements:
    """Faces, polylines or point lists."""

    line_indices: np.ndarray  # [E]
    sizes: np.ndarray  # [E] corner counts
    corners: np.ndarray  # [C, 3] rows of `v`, `vt` and `vn` from 0, or ABSENT. Only those of `v` are checked.


class Statements:
    """A keyword in lower case and its argument for each line. Both are parsed in bulk, one keyword at a time."""

    def __init__(self, text: str) -> None:
        if "\\" in text:
            text = CONTINUED_LINES.sub(_join_lines, text)
        pairs = np.array(LINE.findall(text), object)  # [L, 2]
        self.arguments = pairs[:, 1]
        keywords = list(map(str.lower, pairs[:, 0]))
        self.keyword_ids = {keyword: index for index, keyword in enumerate(dict.fromkeys(keywords))}
        self._line_keywords = np.fromiter(map(self.keyword_ids.__getitem__, keywords), np.int32, len(keywords))

    def find_lines(self, *keywords: str) -> np.ndarray:
        """[N] line indices."""
        return np.flatnonzero(np.isin(self._line_keywords, [self.keyword_ids.get(keyword, -1) for keyword in keywords]))

    def get_statements(self, *keywords: str) -> list[tuple[int, str, str]]:
        """(line index, keyword, argument) of each statement with one of the `keywords`."""
        names = list(self.keyword_ids)
        lines = self.find_lines(*keywords)
        return [(line, names[self._line_keywords[line]], self.arguments[line].strip()) for line in lines.tolist()]

    def parse_vectors(self, keyword: str, min_length: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
        """[N, column_count] float64 padded with 0, and the [N] number of values on each line."""

        def parse_arguments(lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
            text, lengths = _split_words(normalize_numbers("\n".join(lines)), len(lines))
            if (lengths < min_length).any():
                raise ValueError(f"{keyword} needs {min_length} numbers, not {lengths.min()}")
            return parse_table(text, lengths, column_count, 0.0), lengths

        return self._parse_lines(parse_arguments, self.find_lines(keyword))

    def parse_elements(self, keyword: str) -> Elements:
        """`v/vt/vn` counts from 1, or back from the latest row."""

        def parse_arguments(lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
            text, sizes = _split_words("\n".join(lines), len(lines))
            text = OMITTED_INDEX.sub("/0", text.replace("//", "/0/"))
            lengths = 1 + np.fromiter(map(str.count, text.split(), repeat("/")), np.int64)
            return parse_table(text.replace("/", " "), lengths, 3, 0), sizes

        line_indices = self.find_lines(keyword)
        file_indices, sizes = self._parse_lines(parse_arguments, line_indices)
        tables = [self.find_lines(table) for table in ("v", "vt", "vn")]
        row_counts = np.stack([table.searchsorted(line_indices) for table in tables], 1).repeat(sizes, 0)  # [C, 3]
        corners = np.where(file_indices < 0, row_counts + file_indices, file_indices - 1)
        position_indices = corners[:, POSITION_COLUMN]
        if (is_invalid := (position_indices < 0) | (position_indices >= len(tables[POSITION_COLUMN]))).any():
            raise StatementError(line_indices.repeat(sizes)[is_invalid][0])
        return Elements(line_indices, sizes, corners)

    def _parse_lines[T](self, parse: Callable[[Sequence[str]], T], line_indices: np.ndarray) -> T:
        """If `parse` raises ValueError, bisects the lines to raise StatementError for the first invalid one."""
        try:
            return parse(self.arguments[line_indices].tolist())
        except ValueError as error:
            while len(line_indices) > 1:
                first_half, second_half = np.array_split(line_indices, 2)
                try:
                    parse(self.arguments[first_half].tolist())
                    line_indices = second_half
                except ValueError:
                    line_indices = first_half
            raise StatementError(line_indices[0]) from error


def _join_lines(match: re.Match[str]) -> str:
    """Empty lines follow the joined one, so that later lines keep their numbers."""
    return re.sub(r"\\[ \t]*\n", " ", match[0]) + "\n" * match[0].count("\n")


def _split_words(text: str, line_count: int) -> tuple[str, np.ndarray]:
    """The text without comments, and the [line_count] number of words on each line."""
    text = COMMENT.sub("", text)
    return text, count_words(text.split("\n")[:line_count])
