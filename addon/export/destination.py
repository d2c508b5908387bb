"""Which files in the output directory an export writes, and which it may replace. Runs in the background process."""

from dataclasses import dataclass, field
from pathlib import Path

from burnish.errors import InputError
from burnish.provenance import OTHER_ASSET, avoid_inputs, embed_record, find_conflict, read_asset_ids


@dataclass
class Destination:
    directory: Path
    asset_ids: list[str]
    inputs: list[Path]  # the images that the exported materials load
    overwrite: bool
    replaced_ids: set[str] = field(init=False)  # of the assets whose unedited files may be replaced

    def __post_init__(self) -> None:
        self.replaced_ids = set(self.asset_ids)

    def claim_mesh_file(self, mesh_name: str) -> None:
        """Overwriting another asset's mesh file makes that asset's maps replaceable too."""
        if self.overwrite:
            self.replaced_ids.update(_read_file_ids(self._get_target(mesh_name)))

    def choose_stem(self, stem: str, qualified_stem: str, contents: dict[str, bytes]) -> str:
        """`qualified_stem` if another asset has different maps under `stem`, or if this asset has used it before.

        contents: the maps, by the pattern of their file name.
        """
        qualified_paths = (self._get_target(pattern.format(qualified_stem)) for pattern in contents)
        if any(self.replaced_ids.intersection(_read_file_ids(path)) for path in qualified_paths):
            return qualified_stem
        maps = {self._get_target(pattern.format(stem)): content for pattern, content in contents.items()}
        is_taken = any(find_conflict(path, self.replaced_ids) == OTHER_ASSET for path in maps)
        return qualified_stem if is_taken and not all(map(_has_content, maps, maps.values())) else stem

    def prepare_file(self, staged_path: Path) -> Path | None:
        """Embeds the record and returns the target path, or None if that is another asset's file of equal content."""
        target = self._get_target(staged_path.name)
        content = staged_path.read_bytes()
        if target.is_dir():
            raise InputError(f"{target} cannot be written: it is a directory.")
        if conflict := find_conflict(target, self.replaced_ids):
            if _has_content(target, content):
                return None
            if not self.overwrite:
                raise InputError(f"{target} {conflict}; choose another directory, or turn on Overwrite.")
        staged_path.write_bytes(embed_record(content, self.asset_ids))
        return target

    def _get_target(self, file_name: str) -> Path:
        return avoid_inputs(self.directory / file_name, self.inputs)


def _read_file_ids(path: Path) -> list[str]:
    return read_asset_ids(path.read_bytes()) if path.is_file() else []


def _has_content(path: Path, content: bytes) -> bool:
    """Whether `path` holds `content` apart from its record, as when two objects share a material."""
    if not path.is_file():
        return False
    existing = path.read_bytes()
    return existing in (content, embed_record(content, read_asset_ids(existing)))
