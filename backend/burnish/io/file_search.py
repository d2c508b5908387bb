"""Finds the files that a mesh or views file names, whose paths may come from another machine or operating system."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from burnish.io.text import NameIndex

TEXTURE_DIRECTORIES = ("textures", "texture", "tex", "maps", "images", "materials", "../textures")
SUFFIX_SYNONYMS = {".jpg": ".jpeg", ".jpeg": ".jpg", ".tif": ".tiff", ".tiff": ".tif"}


class FileSearch:
    """Lists each directory once, so that the time stays linear in the number of names."""

    def __init__(self, owner_path: Path) -> None:
        self.owner_path = owner_path
        self._listings: dict[Path, NameIndex[str]] = {}

    def find_file(self, name: str, directory: Path | None = None) -> Path | None:
        """directory: of the file that holds `name`, if that is not `owner_path`."""
        roots = list(dict.fromkeys([directory or self.owner_path.parent, self.owner_path.parent]))
        name = re.sub(r"^file:(//)?", "", name.strip("\"'").replace("\\", "/"))
        spellings = [PurePosixPath(spelling) for spelling in dict.fromkeys([name, unquote(name)])]
        exact_paths = [root / spelling for spelling in spellings for root in roots]
        if synonym := SUFFIX_SYNONYMS.get(spellings[-1].suffix.lower()):
            spellings.append(spellings[-1].with_suffix(synonym))
        nearby_paths = (path for spelling in spellings for root in roots for path in self._search(root, spelling))
        return next(filter(os.path.isfile, exact_paths), None) or next(filter(os.path.isfile, nearby_paths), None)

    def _search(self, root: Path, stored_path: PurePosixPath) -> Iterator[Path]:
        """Each tail of the written path, longest first, in `root` and then in its usual subdirectories."""
        for subdirectory in ("", self.owner_path.stem, *TEXTURE_DIRECTORIES):
            if directory := self._resolve(root, PurePosixPath(subdirectory).parts):
                tails = (stored_path.parts[start:] for start in range(len(stored_path.parts)))
                yield from filter(None, (self._resolve(directory, tail) for tail in tails))

    def _resolve(self, path: Path, parts: tuple[str, ...]) -> Path | None:
        for part in parts:
            if (entry := part if part == ".." else self._list_directory(path).find(part)) is None:
                return None
            path /= entry
        return path

    def _list_directory(self, directory: Path) -> NameIndex[str]:
        if directory not in self._listings:
            try:
                entries = sorted(os.listdir(directory))
            except OSError:
                entries = []
            self._listings[directory] = NameIndex({entry: entry for entry in entries})
        return self._listings[directory]
