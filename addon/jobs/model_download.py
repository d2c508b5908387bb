"""Downloads a pretrained model in two steps: its size and license, then the files. Other jobs run concurrently."""

from dataclasses import dataclass, field
from pathlib import Path

import bpy

from burnish.catalog import DownloadEstimate, DownloadRequest, find_checkpoint_in, find_encoder, is_downloaded
from burnish.client import Client, Job
from burnish.errors import BurnishError, InputError
from burnish.model_registry import get_model_spec

from .. import backend, preferences, redraw, tasks

POLL_INTERVAL = 0.25  # seconds


@dataclass
class ModelDownload:
    client: Client
    job: Job
    accepted: bool
    estimate_lines: list[str] = field(default_factory=list)
    error: str = ""


downloads: dict[str, ModelDownload] = {}  # by model name


def get_missing_model_title(name: str) -> str:
    """The title of the model to download, or "". With a directory in the preferences, only the encoder is offered."""
    spec = get_model_spec(name)
    directory = preferences.get_path_preference(name)
    if not directory:
        return "" if is_downloaded(spec) else spec.title
    checkpoint = find_checkpoint_in(spec, Path(directory))
    if checkpoint is None or not (checkpoint / spec.encoder_marker_file).is_file():
        return ""
    return "" if find_encoder(spec.encoder_repository, checkpoint) else "DINOv2"


def start_download(name: str, accepted: bool) -> ModelDownload:
    """In background mode, blocks until the backend replies."""
    if not bpy.app.online_access:
        raise InputError("Allow Online Access in Preferences > System, or choose a directory in Burnish's preferences.")
    cancel_download(name)
    client = backend.get_client()
    token = preferences.get_preferences().hub_token
    request = DownloadRequest(name, accepted, encoder_only=bool(preferences.get_path_preference(name)), token=token)
    download = downloads[name] = ModelDownload(client, client.submit(request), accepted)
    if tasks.is_blocking():
        try:
            client.wait(download.job)
        finally:
            poll_downloads()
    elif not bpy.app.timers.is_registered(poll_downloads):
        bpy.app.timers.register(poll_downloads, persistent=True)
    return download


def cancel_download(name: str) -> None:
    """Partial files are kept, so that the next download resumes."""
    if download := downloads.pop(name, None):
        download.client.cancel(download.job)


def cancel_all_downloads() -> None:
    for name in list(downloads):
        cancel_download(name)
    tasks.stop_timer(poll_downloads)


def poll_downloads() -> float | None:
    for name, download in list(downloads.items()):
        download.client.poll()
        outcome = download.job.outcome
        download.estimate_lines = outcome.lines if isinstance(outcome, DownloadEstimate) else []
        if download.accepted and download.estimate_lines:
            del downloads[name]
        download.error = str(outcome) if isinstance(outcome, BurnishError) else ""
    redraw.redraw_panels()
    return POLL_INTERVAL if any(download.job.outcome is None for download in downloads.values()) else None
