"""`burnish.generate` and `burnish.clear_cache`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from burnish.api.inputs import File, list_input_paths, read_references, to_paths
from burnish.engines.registry import choose_engine
from burnish.job import (
    DEFAULT_ENGINE,
    DEFAULT_SIZE,
    Kind,
    Mesh,
    Progress,
    Request,
    Result,
    ignore_progress,
    scale_progress,
)

PIPELINE_PROGRESS_FRACTION = 0.97  # writing takes the rest


class GenerateResult(Result):
    files: list[Path] = msgspec.field(default_factory=list)  # what was written
    meshes: list[Mesh] = msgspec.field(default_factory=list)  # as read, one for each assignment


def generate(
    mesh: File,
    images: File | Sequence[File],
    output: File | None = None,
    *,
    size: int = DEFAULT_SIZE,
    seed: int = 0,
    device: str = "auto",
    kind: Kind | Sequence[Kind] = "auto",
    cut_out: bool = False,
    engine: str | msgspec.Struct = DEFAULT_ENGINE,
    checkpoint: File | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> GenerateResult:
    """Texture a mesh file from one or more reference images.

    `output` is a .glb file or a directory for the maps; without it nothing is written. `kind` says what the images
    show, once for all or once for each. `cut_out` makes the mesh transparent where an image is. `engine` is a name, or
    an engine's settings, such as a LumiTex. `checkpoint` is a directory with the engine's weights: for `instant`, from
    `burnish train`. `overwrite` allows replacing files other than this asset's unedited earlier results; an input is
    never replaced. `progress(stage, fraction)` may raise Cancelled to stop the job.
    Raises InputError when a file or a setting cannot be used.
    """
    from burnish.io import check_result, read_asset, write_result

    progress = progress or ignore_progress
    progress("Reading files", 0.0)
    choice = choose_engine(engine, str(checkpoint) if checkpoint else None)
    image_paths = to_paths(images)
    references = read_references(image_paths, kind)
    asset = read_asset(mesh)
    if output is not None:
        input_paths = list_input_paths(Path(mesh), image_paths)
        check_result(asset, Path(output), input_paths, overwrite)

    progress("Starting", 0.0)
    from burnish.compute.device_selection import run_with_cpu_fallback
    from burnish.texturing.pipeline import get_default_pipeline

    def run_pipeline(device_name: str) -> Result:
        request = Request(
            asset.meshes,
            asset.slots,
            references,
            size,
            seed,
            device_name,
            choice.networks_directory,
            cut_out=cut_out,
            engine=choice.spec.name,
            engine_settings=choice.settings,
        )
        return get_default_pipeline().generate_textures(
            request, scale_progress(progress, 0, PIPELINE_PROGRESS_FRACTION)
        )

    result, device_notes = run_with_cpu_fallback(run_pipeline, device, progress)
    files = []
    if output is not None:
        progress("Writing", PIPELINE_PROGRESS_FRACTION)
        files = write_result(asset, result, Path(output), input_paths, overwrite)
    progress("Done", 1.0)
    notes = asset.source.notes + result.notes + device_notes  # after writing, which adds to the source's notes
    return GenerateResult(result.texture_sets, result.assignments, result.references, notes, files, asset.meshes)


def clear_cache() -> None:
    """Free the models and the intermediate results that earlier jobs left in memory and in VRAM."""
    if "torch" in sys.modules:  # otherwise no job has run
        from burnish.compute.devices import release_gpu_memory
        from burnish.texturing.pipeline import get_default_pipeline

        get_default_pipeline().clear_cache()
        release_gpu_memory()
