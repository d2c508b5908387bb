"""A mesh file on disk, and the files that it refers to."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from burnish import limits
from burnish.compute.memory import check_free_memory
from burnish.errors import InputError
from burnish.io.file_search import FileSearch

MAX_LISTED_NAMES = 10  # in one note


def format_names(names: Collection[object]) -> str:
    """The first MAX_LISTED_NAMES, and the count of the rest."""
    listed = ", ".join(map(str, islice(names, MAX_LISTED_NAMES)))
    return listed if len(names) <= MAX_LISTED_NAMES else f"{listed} and {len(names) - MAX_LISTED_NAMES:,} more"


def read_file(path: Path) -> bytes:
    try:
        size = path.stat().st_size
        limits.check_file_size(str(path), size)
        check_free_memory(str(path), 2 * size)
        return path.read_bytes()
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {str(error.strerror).lower()}.") from error


@dataclass
class Source:
    path: Path
    dependencies: list[Path] = field(default_factory=list)  # the buffers, material libraries and textures that it names
    notes: list[str] = field(default_factory=list)  # warnings for the user

    def __post_init__(self) -> None:
        self._search = FileSearch(self.path)
        self._note_groups: dict[tuple[str, str], tuple[int, dict[str, None]]] = {}  # index in `notes`, and names

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.dependencies]

    def find_dependency(self, name: str, directory: Path | None = None) -> Path | None:
        """A file that the mesh names, which is added to `dependencies`. directory: as in `FileSearch.find_file`."""
        if path := self._search.find_file(name, directory):
            self.dependencies.append(path)
        return path

    def read_dependency(self, name: str) -> bytes | None:
        """A file that the mesh names, or None."""
        return read_file(path) if (path := self.find_dependency(name)) else None

    def check_size(self, triangle_count: int, required_bytes: int) -> None:
        """Reject an oversized mesh before it is decoded. required_bytes: the memory that decoding takes."""
        limits.check_triangle_count(str(self.path), triangle_count)
        check_free_memory(str(self.path), required_bytes)

    def add_grouped_note(self, prefix: str, name: str, suffix: str = "") -> None:
        """All calls with the same `prefix` and `suffix` share one note: the path, `prefix`, the names, `suffix`."""
        index, names = self._note_groups.setdefault((prefix, suffix), (len(self.notes), {}))
        names[name] = None
        self.notes[index : index + 1] = [f"{self.path} {prefix} {format_names(names)}{suffix}."]

    def report_missing(self, name: str) -> None:
        self.add_grouped_note("refers to", name, ", left out as missing or unreadable")

    def report_dropped(self, name: str) -> None:
        """name: of something in the file that the document does not hold."""
        self.add_grouped_note("has data that Burnish cannot keep:", name)
