"""The outcome of each mesh, as dataclasses, JSON and CSV."""

import csv
import io
import json
from collections import Counter
from dataclasses import asdict, dataclass, field, fields
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Literal

Status = Literal["textured", "skipped", "failed"]
CSV_FILENAME = "report.csv"
JSON_FILENAME = "report.json"
MAX_LISTED_FILES = 10
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass
class Outcome:
    """Paths are relative to the input or output directory, with forward slashes."""

    mesh: str
    status: Status
    cause: str = ""  # of a failure
    output: str = ""
    pictures: list[str] = field(default_factory=list)
    seen: list[str] = field(default_factory=list)  # a summary of each reference's analysis
    notes: list[str] = field(default_factory=list)
    seconds: float | None = None  # processing time, in the run that made the result
    version: str = ""  # of the Burnish that made the result


@dataclass
class Report:
    assets: list[Outcome]  # in order of name
    unused_pictures: list[str]
    notes: list[str]
    files: list[Path] = field(default_factory=list)  # the report's files, then the contact sheet's pages
    unused_files: dict[str, str] = field(default_factory=dict)  # each with the reason; includes `unused_pictures`


def describe_unused_files(unused_files: dict[str, str]) -> list[str]:
    """Notes that name the first few files."""
    notes = [f"Not used: {name} ({reason})." for name, reason in islice(unused_files.items(), MAX_LISTED_FILES)]
    if (remaining_count := len(unused_files) - len(notes)) > 0:
        notes.append(f"Not used: {remaining_count} more, which {JSON_FILENAME} lists.")
    return notes


def describe_outdated_results(assets: list[Outcome]) -> list[str]:
    """A note for each other version whose results were kept."""
    current_version = version("burnish")
    counts = Counter(asset.version for asset in assets if asset.status == "skipped")
    return [
        f"Results kept from Burnish {kept_version}: {count}. To redo them with {current_version}, delete their GLBs "
        f"({CSV_FILENAME} gives each one's version) or choose another output, and run the batch again."
        for kept_version, count in counts.items()
        if kept_version != current_version
    ]


def encode_report(report: Report) -> dict[str, bytes]:
    content = asdict(report)
    del content["files"]
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["number", *(column.name for column in fields(Outcome))])
    writer.writerows(
        [row_number, *map(_format_cell, row.values())] for row_number, row in enumerate(content["assets"], 1)
    )
    return {
        # Without the byte order mark, Excel misreads non-ASCII characters.
        CSV_FILENAME: table.getvalue().encode("utf-8-sig", "backslashreplace"),
        JSON_FILENAME: json.dumps(content, ensure_ascii=False, indent=2).encode(errors="backslashreplace"),
    }


def _format_cell(value: str | list[str] | float | None) -> str | float | None:
    """An apostrophe keeps a spreadsheet from evaluating a filename as a formula."""
    value = "\n".join(value) if isinstance(value, list) else value
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_PREFIXES) else value
