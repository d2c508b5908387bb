"""Notes for the user, one for each cause however many materials or nodes it affects."""

from collections import defaultdict

from burnish.io.source import format_names


class NoteGroups:
    def __init__(self) -> None:
        self._names: dict[str, dict[str, None]] = defaultdict(dict)  # by message, as an ordered set

    def add_name(self, message: str, name: str) -> None:
        self._names[message][name] = None

    def format_notes(self) -> list[str]:
        return [f"{message}: {format_names(names)}." for message, names in self._names.items()]
