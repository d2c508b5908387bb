"""`burnish.generate_batch`. Blender imports this module too, so the rest is imported on first use."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from burnish.api.inputs import File
from burnish.job import Progress, ignore_progress

if TYPE_CHECKING:
    from burnish.batch.report import Outcome, Report

CPUS_PER_WORKER = 2  # on a cluster


def generate_batch(
    folder: File,
    output: File,
    *,
    overwrite: bool = False,
    cluster: str | None = None,
    cpus: int = CPUS_PER_WORKER,
    progress: Progress | None = None,
    on_asset: "Callable[[Outcome], None] | None" = None,
    **settings: Any,  # noqa: ANN401
) -> "Report":
    """Texture every mesh in the directory `folder`, into GLBs in `output`, with a report and a contact sheet.

    `settings` are the keywords of `generate`. What was made from the same files and settings is skipped. `overwrite`
    allows replacing files that a batch did not write. `cluster` is the address of a Ray cluster, or "auto", where each
    worker takes `cpus`. `on_asset(outcome)` is called as each mesh finishes.
    A bad asset is reported and the rest continue. Raises InputError when a directory or a setting cannot be used.
    """
    from burnish.batch.local_worker import open_local_worker
    from burnish.batch.ray_cluster import open_cluster_workers
    from burnish.batch.runner import run_batch
    from burnish.batch.settings import resolve_settings

    batch_settings = resolve_settings(settings)
    device = batch_settings.keywords["device"]
    workers = open_local_worker() if cluster is None else open_cluster_workers(cluster, cpus, device)
    return run_batch(
        Path(folder),
        Path(output),
        batch_settings,
        workers,
        overwrite,
        progress or ignore_progress,
        on_asset or (lambda _: None),
    )
