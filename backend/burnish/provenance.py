"""Decides which existing files a job may replace. Blender imports it too.

Each result embeds a record, `burnish-result:1:ASSET_IDS:DIGEST`, where 1 is the format version. ASSET_IDS say which
asset the file was made from, and DIGEST, a SHA-256 of the rest of the file, shows whether it has been edited since.
"""

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from burnish.file_comments import insert_comment

RECORD_PREFIX = b"burnish-result:1:"
RECORD_PATTERN = re.compile(RECORD_PREFIX + rb"([0-9a-f,]+):([0-9a-f]{64})")
DIGEST_LENGTH = 64
NO_RECORD = "was edited, or is not a result of Burnish 0.2 or later"
OTHER_ASSET = "is the result of another asset"


def compute_asset_id(*names: str) -> str:
    """A hash, so that results disclose no name or path."""
    return hashlib.sha256("\0".join(names).encode(errors="backslashreplace")).hexdigest()[:16]


def compute_file_id(source: Path, output_directory: Path, *names: str) -> str:
    """The asset ID of the file `source`, or of `names` in it.

    It hashes the path relative to `output_directory`, so editing the file or moving the project keeps it, while
    `chair/model.obj` and `table/model.obj` differ.
    """
    source = source.parent.resolve() / source.name
    output_directory = output_directory.resolve()
    common_count = sum(map(output_directory.is_relative_to, source.parents))
    relative_parts = [".."] * (len(output_directory.parts) - common_count) + list(source.parts[common_count:])
    return compute_asset_id(*map(os.path.normcase, relative_parts), *names)


def embed_record(content: bytes, asset_ids: Sequence[str]) -> bytes:
    record_start = RECORD_PREFIX + ",".join(asset_ids).encode() + b":"
    placeholder = record_start + b"0" * DIGEST_LENGTH
    with_placeholder = insert_comment(content, placeholder)
    digest = _compute_digest(with_placeholder, with_placeholder.index(placeholder) + len(record_start))
    return insert_comment(content, record_start + digest)


def read_asset_ids(content: bytes) -> list[str]:
    """Empty unless `content` is an unedited result. A GLB's images may hold records of their own, after the GLB's."""
    record = RECORD_PATTERN.search(content)
    is_unedited = record and record[2] == _compute_digest(content, record.start(2))
    return record[1].decode().split(",") if record and is_unedited else []


def find_conflict(path: Path, asset_ids: Collection[str]) -> str | None:
    """Why `path` must not be replaced by a result of `asset_ids`. None if it is absent, empty or an earlier one."""
    if not os.path.lexists(path) or (path.is_file() and not path.stat().st_size):
        return None
    if not (existing_ids := read_asset_ids(path.read_bytes()) if path.is_file() else []):
        return NO_RECORD
    return OTHER_ASSET if set(existing_ids).isdisjoint(asset_ids) else None


def is_input(path: Path, inputs: Collection[Path]) -> bool:
    path = path.resolve()
    return path.exists() and any(other.exists() and path.samefile(other) for other in inputs)


def avoid_inputs(path: Path, inputs: Collection[Path]) -> Path:
    """Append `_new` to the stem until `path` is not an input, such as a map that the mesh names."""
    while is_input(path, inputs):
        path = path.with_stem(f"{path.stem}_new")
    return path


def _compute_digest(content: bytes, digest_offset: int) -> bytes:
    """Of all but the stored digest and the next 4 bytes, which in a PNG are a checksum that depends on it."""
    digest = hashlib.sha256(memoryview(content)[:digest_offset])
    digest.update(memoryview(content)[digest_offset + DIGEST_LENGTH + 4 :])
    return digest.hexdigest().encode()
