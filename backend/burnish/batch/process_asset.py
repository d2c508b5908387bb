"""What a worker does with one request. The models stay loaded in its process."""

import functools
import os
import socket
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from burnish.api.generation import generate
from burnish.batch.messages import AssetRequest, AssetResponse
from burnish.batch.settings import BatchSettings, compute_weights_digest
from burnish.engines.registry import choose_engine
from burnish.errors import InputError, describe_error
from burnish.io.atomic_write import write_files
from burnish.job import Progress, ignore_progress


def process_asset(request: AssetRequest, progress: Progress | None = None) -> AssetResponse:
    """Raises InputError for a setting that no asset could be textured with. Any other error is the response's cause."""
    _validate_settings(request.settings, progress or ignore_progress)
    with tempfile.TemporaryDirectory(prefix="burnish-") as directory:
        try:
            response = _texture_asset(request, Path(directory, "in"), Path(directory, "out.glb"), progress)
        except Exception as error:  # even a bug on one asset must not end the batch
            response = AssetResponse(describe_error(error))
    prefix = os.path.join(directory, "in", "")  # messages must name the user's files, not these copies
    response.cause = response.cause.replace(prefix, "")
    response.notes = [note.replace(prefix, "") for note in response.notes]
    return response


def _validate_settings(settings: BatchSettings, progress: Progress) -> None:
    from burnish.compute.devices import choose_device
    from burnish.texturing.pipeline import get_default_pipeline

    keywords = settings.keywords
    device = choose_device(keywords["device"], progress)
    if compute_weights_digest(keywords) != settings.weights_digest:
        raise InputError(
            f"{keywords['checkpoint']} is missing or different on {socket.gethostname()}; "
            "every worker needs the same weights at that path."
        )
    get_default_pipeline().load_engine(choose_engine(keywords["engine"], keywords["checkpoint"]), device)


def _texture_asset(request: AssetRequest, directory: Path, output: Path, progress: Progress | None) -> AssetResponse:
    from burnish.batch.thumbnail import make_thumbnail
    from burnish.compute.device_selection import run_with_cpu_fallback

    start_time = time.perf_counter()
    keywords = request.settings.keywords
    for name, content in request.files.items():
        write_files((directory / name).parent, {Path(name).name: content})
    image_paths = [directory / name for name in request.image_paths]
    result = generate(directory / request.mesh_path, image_paths, output, progress=progress, **keywords)
    render_thumbnail = functools.partial(make_thumbnail, request.files[request.image_paths[0]], result)
    thumbnail, _ = run_with_cpu_fallback(render_thumbnail, keywords["device"], ignore_progress)
    return AssetResponse(
        glb=output.read_bytes(),
        tile=thumbnail,
        seen=[f"{report.summary} ({report.kind})" for report in result.references],
        notes=result.notes,
        seconds=round(time.perf_counter() - start_time, 1),
        version=version("burnish"),
    )
