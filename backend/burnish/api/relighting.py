"""`burnish.relight`: validates its arguments, and textures the asset first if it has to."""

import math
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import msgspec
import numpy as np

from burnish.api.generation import generate
from burnish.api.inputs import File, list_input_paths, read_references, to_paths
from burnish.errors import InputError
from burnish.job import Progress, ignore_progress, scale_progress
from burnish.renderers.registry import RENDERERS
from burnish.scene import DEFAULT_AZIMUTH, DEFAULT_ELEVATION, DEFAULT_FRAME_SIZE, DEFAULT_RENDERER, FrameFormat, View
from burnish.validation import check_choice

if TYPE_CHECKING:
    from burnish.io import Asset

TEXTURING_PROGRESS_FRACTION = 0.7  # when the job begins with texturing
TURNTABLE_FOV_DEGREES = 35


class RelightResult(msgspec.Struct):
    frames: list[dict[str, np.ndarray]]  # without an output: for each view, [H, W, 4] linear and premultiplied, by name
    files: list[Path]
    notes: list[str]


def relight(
    asset: File,
    hdri: File | None = None,
    output: File | None = None,
    *,
    views: File | Sequence[View] | None = None,
    image: File | Sequence[File] = (),
    size: int = DEFAULT_FRAME_SIZE,
    azimuth: float = DEFAULT_AZIMUTH,
    elevation: float = DEFAULT_ELEVATION,
    rotation: float = 0,
    strength: float = 1,
    turntable: int = 1,
    passes: bool = False,
    format: FrameFormat = "png",
    ply: bool = False,
    device: str = "auto",
    renderer: str = DEFAULT_RENDERER,
    checkpoint: File | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> RelightResult:
    """Render a mesh file as relit Gaussians: under an HDRI, or from `views`, each with its own camera and HDRI.

    With `image`, the mesh takes its appearance from those references, varied by `seed`. `size` to `turntable` go with
    `hdri`; angles are in degrees. `checkpoint` is a directory with the renderer's weights. `output` is a directory;
    without it the frames are returned. `overwrite` and InputError are as in `generate`.
    """
    progress = progress or ignore_progress
    progress("Reading files", 0.0)
    from burnish.io.atomic_write import ResultDirectory, check_output_directory

    if (hdri is None) == (views is None):
        raise InputError("Give either an HDRI or a list of views.")
    _check_framing(format, turntable, azimuth, elevation)
    _check_renderer(renderer, checkpoint)
    if ply and output is None:
        raise InputError("The PLY needs an output directory.")
    checked_views = _load_views(
        views, View(np.eye(4).tolist(), TURNTABLE_FOV_DEGREES, size, str(hdri), rotation, strength)
    )
    if output is not None:
        check_output_directory(Path(output))
    image_paths = to_paths(image)
    settings, texturing_images = _make_renderer_settings(renderer, image_paths, checkpoint, seed)
    start = TEXTURING_PROGRESS_FRACTION if texturing_images else 0.0

    from burnish.compute.device_selection import run_with_cpu_fallback
    from burnish.compute.devices import choose_device, inference_context
    from burnish.io.model_reader import read_model
    from burnish.relighting.frame_files import FrameWriter
    from burnish.relighting.offline_render import EnvironmentCache, OfflineRender, Turntable

    orbit = Turntable(azimuth, elevation, turntable) if views is None else None
    writer = None
    if output is not None:
        input_paths = list_input_paths(Path(asset), [*image_paths, *{Path(view.hdri) for view in checked_views}])
        writer = FrameWriter(ResultDirectory(Path(output), Path(asset), input_paths, overwrite), format, passes, ply)
        writer.check_names(turntable if orbit else len(checked_views))

    @inference_context()
    def render_frames(device_name: str) -> RelightResult:
        environments = EnvironmentCache(choose_device(device_name))
        for view in reversed(checked_views):  # a bad file is named before the long work
            environments.load_environment(view.hdri)
        source, notes = _load_asset(
            Path(asset), texturing_images, device_name, seed, scale_progress(progress, 0, start)
        )
        model = read_model(source)
        render = OfflineRender(model, settings, checked_views, orbit, environments, scale_progress(progress, start, 1))
        notes = source.source.notes + notes + render.renderer.notes
        if writer:
            files, file_notes = writer.write_files(render)
            return RelightResult([], files, notes + file_notes)
        frames = render.iterate_frames(passes)
        return RelightResult([{name: frame[name].cpu().numpy() for name in frame} for frame in frames], [], notes)

    result, device_notes = run_with_cpu_fallback(render_frames, device, progress)
    result.notes += device_notes
    progress("Done", 1.0)
    return result


def _check_framing(file_format: str, frame_count: int, azimuth: float, elevation: float) -> None:
    check_choice(file_format, get_args(FrameFormat), "a frame format")
    if frame_count < 1:
        raise InputError(f"The turntable must be one frame or more, not {frame_count}.")
    if not math.isfinite(azimuth + elevation):
        raise InputError(f"The azimuth and elevation must be numbers, not {azimuth} and {elevation}.")


def _check_renderer(renderer: str, checkpoint: File | None) -> None:
    check_choice(renderer, list(RENDERERS.specs), "a renderer")
    if checkpoint and not RENDERERS.get_spec(renderer).has_field("checkpoint"):
        alternatives = " or ".join(spec.name for spec in RENDERERS if spec.has_field("checkpoint"))
        raise InputError(f"The {renderer} renderer takes no checkpoint; choose the {alternatives} renderer.")


def _load_views(views: File | Sequence[View] | None, default_view: View) -> list[View]:
    from burnish.io.views_json import check_views, read_views

    if views is None:
        return check_views([default_view], "the settings")
    return read_views(Path(views)) if isinstance(views, str | PathLike) else check_views(list(views), "the list")


def _make_renderer_settings(
    renderer: str, image_paths: list[Path], checkpoint: File | None, seed: int
) -> tuple[msgspec.Struct, list[Path]]:
    """Also returns the images to texture the asset from: none if the renderer reads references itself."""
    spec = RENDERERS.get_spec(renderer)
    references = read_references(image_paths) if image_paths and spec.uses_references else []
    settings = spec.make_settings(references=references, checkpoint=str(checkpoint) if checkpoint else None, seed=seed)
    return settings, [] if spec.uses_references else image_paths


def _load_asset(
    path: Path, image_paths: list[Path], device: str, seed: int, progress: Progress
) -> tuple["Asset", list[str]]:
    """The asset as it is, or textured from `image_paths`; and the notes of that job."""
    from burnish.io import read_asset

    if not image_paths:
        return read_asset(path), []
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, f"{path.stem}.glb")
        result = generate(path, image_paths, output, seed=seed, device=device, progress=progress)
        return read_asset(result.files[0]), result.notes
