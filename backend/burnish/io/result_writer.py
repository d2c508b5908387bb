"""Writes a Result as a GLB, or as a directory of maps."""

import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from burnish.filenames import make_unique_filename, sanitize_filename
from burnish.io.asset import Asset
from burnish.io.atomic_write import ResultDirectory, check_output, is_glb
from burnish.io.gltf.apply_result import apply_result
from burnish.io.gltf.material_reader import get_primary_uv_mapping
from burnish.io.images import encode_png
from burnish.io.source import format_names
from burnish.job import Result
from burnish.provenance import avoid_inputs, is_input

REQUIRED_MAP_ROLES = ("base_color", "metallic", "roughness")
MAP_ROLES = (*REQUIRED_MAP_ROLES, "normal", "alpha")
RESULT_NAME = re.compile(rf".*_({'|'.join(MAP_ROLES)}|textured)(_new)*\.(png|glb)")


def check_result(asset: Asset, output: Path, other_inputs: Sequence[Path] = (), overwrite: bool = False) -> None:
    """Raise before the job runs, for the conflicts that can be predicted. `write_result` checks the final names."""
    directory = _open_directory(asset, output, other_inputs, overwrite)
    if is_glb(output):
        directory.check_names([output.name])
    elif output.is_dir():
        directory.check_names(_predict_names(asset, directory))


def write_result(
    asset: Asset, result: Result, output: Path, other_inputs: Sequence[Path] = (), overwrite: bool = False
) -> list[Path]:
    """Write `output` if it ends in .glb, else maps into that directory. Returns the files written."""
    directory = _open_directory(asset, output, other_inputs, overwrite)
    if is_glb(output):
        return directory.write_results({output.name: _to_glb(asset, result)})

    maps = {
        _choose_name(directory, f"{name}_{role}.png"): getattr(texture_set, role)
        for name, texture_set in zip(_get_set_names(asset, result), result.texture_sets, strict=True)
        for role in MAP_ROLES
        if getattr(texture_set, role) is not None
    }
    with ThreadPoolExecutor() as pool:
        files = dict(zip(maps, pool.map(encode_png, maps.values()), strict=True))
    if _is_mesh_required(asset, result):
        files[_choose_mesh_name(directory)] = _to_glb(asset, result)
    written_paths = directory.write_results(files)
    if stale_names := _find_stale_names(asset, directory, files):
        asset.source.notes.append(f"{output} still holds files of an earlier result: {format_names(stale_names)}.")
    return written_paths


def _open_directory(asset: Asset, output: Path, other_inputs: Sequence[Path], overwrite: bool) -> ResultDirectory:
    inputs = [*asset.source.files, *other_inputs]
    check_output(output, inputs)
    return ResultDirectory(output.parent if is_glb(output) else output, asset.source.path, inputs, overwrite)


def _predict_names(asset: Asset, directory: ResultDirectory) -> list[str]:
    """The engine decides which materials share a set: expect the sets of the asset's earlier result, or else any."""
    has_normal_map = any(slot.normal_map is not None for slot in asset.slots)
    roles = REQUIRED_MAP_ROLES if has_normal_map else (*REQUIRED_MAP_ROLES, "normal")
    set_names = {sanitize_filename(slot.name) for slot in asset.slots}
    if len(asset.slots) > 1:
        set_names.add(sanitize_filename(asset.source.path.stem))
    sets = [[_choose_name(directory, f"{name}_{role}.png") for role in roles] for name in sorted(set_names)]
    earlier_sets = [names for names in sets if any(map(directory.has_result, names))]
    names = [name for names in earlier_sets or sets for name in names]
    return [*names, _choose_mesh_name(directory)] if any(mesh.uvs is None for mesh in asset.meshes) else names


def _find_stale_names(asset: Asset, directory: ResultDirectory, written_names: Collection[str]) -> list[str]:
    """The maps and mesh of this asset's earlier results that the new one did not replace, and that it does not use."""
    stems = [directory.mesh_path.stem, *(slot.name for slot in asset.slots)]
    prefixes = tuple({sanitize_filename(stem) for stem in stems})
    return [
        path.name
        for path in sorted(directory.path.iterdir())
        if path.name not in written_names and path.name.startswith(prefixes) and RESULT_NAME.fullmatch(path.name)
        if directory.has_result(path.name) and not is_input(path, directory.inputs)
    ]


def _choose_name(directory: ResultDirectory, name: str) -> str:
    return avoid_inputs(directory.path / name, directory.inputs).name


def _choose_mesh_name(directory: ResultDirectory) -> str:
    return _choose_name(directory, f"{sanitize_filename(directory.mesh_path.stem)}_textured.glb")


def _to_glb(asset: Asset, result: Result) -> bytes:
    return apply_result(asset.document, asset.primitive_instances, result, _get_set_names(asset, result)).to_glb()


def _get_slots_per_set(asset: Asset, result: Result) -> list[set[int]]:
    slots = np.concatenate([mesh.slots for mesh in asset.meshes])
    sets = np.concatenate([assignment.texture_sets for assignment in result.assignments])
    return [set(np.unique(slots[sets == index]).tolist()) for index in range(len(result.texture_sets))]


def _get_set_names(asset: Asset, result: Result) -> list[str]:
    """Each set is named after its material, or after the file if several share it. Distinct in any letter case."""
    names: list[str] = []
    for slots in _get_slots_per_set(asset, result):
        name = asset.slots[min(slots)].name if len(slots) == 1 else asset.source.path.stem
        names.append(make_unique_filename(name, names))
    return names


def _is_mesh_required(asset: Asset, result: Result) -> bool:
    """Whether the maps do not fit the input mesh: they use UVs other than its first, or divide a material."""
    slots = [slot for slots in _get_slots_per_set(asset, result) for slot in slots]
    materials = asset.document.json.get("materials", [])
    return (
        any(assignment.new_uvs is not None for assignment in result.assignments)
        or len(slots) > len(set(slots))
        or any(get_primary_uv_mapping(material) != {"texCoord": 0} for material in materials)
    )
