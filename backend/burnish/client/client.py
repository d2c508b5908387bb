"""Starts a backend process and exchanges messages with it, without threads and without blocking."""

import contextlib
import shutil
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from burnish import protocol
from burnish.catalog import DownloadEstimate, DownloadRequest
from burnish.client.connection import Connection
from burnish.device_status import DeviceStatus
from burnish.errors import BackendError, BurnishError, Cancelled, InputError
from burnish.job import Request, Result
from burnish.scene import Baked, BakeRequest, Look, PreviewRequest, Splats

AnyRequest = Request | BakeRequest | PreviewRequest | DownloadRequest
COMMAND_TYPES = {
    Request: protocol.Texture,
    BakeRequest: protocol.Bake,
    PreviewRequest: protocol.Preview,
    DownloadRequest: protocol.Download,
}


def serve_command(python: str | Path) -> list[str]:
    """-I keeps the caller's PYTHONPATH, PYTHONHOME and working directory out of the backend."""
    return [str(python), "-I", "-X", "utf8", "-m", "burnish", "serve"]


@dataclass
class Job:
    """The state of one request. Client.poll keeps it up to date."""

    name: bytes = field(default_factory=lambda: uuid.uuid4().bytes)
    stage: str = "Starting the backend"
    fraction: float = 0.0
    outcome: Result | Baked | DownloadEstimate | BurnishError | None = None  # None while it runs
    splats: Splats | None = None  # a preview's Gaussians
    lit: protocol.Lit | None = None  # their latest radiance
    notes: list[str] = field(default_factory=list)  # warnings about them, for the artist
    # Kept while it runs, to retry it on the CPU.
    request: AnyRequest | None = None
    shade_request: Look | None = None  # the latest, with the latest environment map
    is_retry: bool = False


class Client:
    """Owns a backend process, which it starts when needed, and again after it has died."""

    def __init__(self, command: Sequence[str], log: Path, offline: bool = False, device: str = "auto") -> None:
        """offline: the backend downloads no model. device: for requests whose own is `auto`."""
        self.command = list(command)
        self.log = log
        self.offline = offline
        self.device = device
        self.device_status: DeviceStatus | None = None  # of the latest job
        self.gpu_error = ""  # once set, jobs run on the CPU
        self._connection: Connection | None = None
        self._jobs: dict[bytes, Job] = {}

    def start(self) -> Connection:
        """Launch the backend unless it is running. Called ahead of submit, it gives the engine time to warm up."""
        self.poll()
        if self._connection is None:
            self._connection = self._launch_backend()
        return self._connection

    def submit(self, request: AnyRequest) -> Job:
        job = Job(request=request)
        self._send_job(self.start(), job)
        self._jobs[job.name] = job
        return job

    def look(self, preview: Job, look: Look) -> None:
        """Request radiance. `look` replaces one that the backend has not started."""
        if self._connection and preview.name in self._jobs:
            preview.shade_request = protocol.merge_shade_requests(preview.shade_request, look)
            self._connection.send_command(preview.name, look)

    def cancel(self, job: Job) -> None:
        """End the job now. The backend stops at its next progress report."""
        if self._connection and self._jobs.pop(job.name, None):
            self._finish_job(job, Cancelled("Cancelled."))
            self._connection.send_command(job.name, protocol.Cancel())

    def poll(self) -> None:
        """Update the jobs from the replies that have arrived, and detect the backend's exit."""
        if self._connection is None:
            return
        for job_name, reply in self._connection.receive_replies():
            if isinstance(reply, protocol.Failed) and reply.cause == "gpu" and not self.gpu_error:
                self._restart_on_cpu(reply.message)
                return
            if job := self._jobs.get(job_name):
                self._update_job(job, reply)
        if (exit_code := self._connection.process.poll()) is None:
            return
        if self._jobs and self.device_status and self.device_status.is_cuda:
            self._restart_on_cpu(f"The backend crashed while it used the GPU (exit code {exit_code}).")
        else:
            self._abort_jobs(BackendError(self._connection.describe_exit()))

    def wait(self, job: Job) -> Result | Baked | DownloadEstimate:
        """The one blocking call, for scripts: return the job's result or raise its error."""
        while job.outcome is None:
            time.sleep(0.01)
            self.poll()
        if isinstance(job.outcome, BurnishError):
            raise job.outcome
        return job.outcome

    def close(self) -> None:
        self._abort_jobs(Cancelled("The backend was shut down."))

    def _launch_backend(self) -> Connection:
        device = "cpu" if self.gpu_error else self.device
        options = [] if device == "auto" else [f"--device={device}"]
        return Connection([*self.command, *options], self.log, self.offline)

    def _send_job(self, connection: Connection, job: Job) -> None:
        assert job.request
        request = job.request
        if not isinstance(request, DownloadRequest):
            device = self.device if request.device == "auto" else request.device
            request = msgspec.structs.replace(request, device="cpu" if self.gpu_error else device)
        connection.send_command(job.name, COMMAND_TYPES[type(request)](request))
        if job.shade_request:
            connection.send_command(job.name, msgspec.structs.replace(job.shade_request, quick=False))

    def _restart_on_cpu(self, gpu_error: str) -> None:
        """A CUDA error leaves a process unable to use the GPU, and holding its memory."""
        self.gpu_error = gpu_error
        self.device_status = DeviceStatus(fallback_reason=gpu_error)
        self._close_connection()
        with contextlib.suppress(OSError):
            shutil.copyfile(self.log, self.log.with_suffix(".gpu.log"))
        try:
            self._connection = self._launch_backend()
        except BackendError as error:
            self._abort_jobs(error)
            return
        for job in self._jobs.values():
            job.stage = "Restarting on the CPU"
            job.fraction = 0.0
            job.is_retry = True
            self._send_job(self._connection, job)

    def _update_job(self, job: Job, reply: protocol.Reply) -> None:
        if isinstance(reply, protocol.Working):
            job.stage = reply.stage
            job.fraction = reply.fraction
            if reply.device and not self.gpu_error:
                self.device_status = reply.device
        elif isinstance(reply, protocol.Shaped):
            job.splats = reply.splats
            job.notes = reply.notes
            job.lit = None
        elif isinstance(reply, protocol.Lit):
            job.lit = reply
            job.splats = reply.splats or job.splats
        else:
            self._finish_job(job, reply.to_error() if isinstance(reply, protocol.Failed) else reply.result)
            del self._jobs[job.name]

    def _finish_job(self, job: Job, outcome: Result | Baked | DownloadEstimate | BurnishError) -> None:
        if job.is_retry and isinstance(outcome, InputError):  # as when its model needs the GPU
            outcome = InputError(f"{outcome} {self.gpu_error}".strip())
        elif job.is_retry and isinstance(outcome, BackendError):  # the GPU was not the cause
            self.gpu_error = ""
            self.device_status = None
        job.outcome = outcome
        job.request = job.shade_request = None

    def _abort_jobs(self, error: BurnishError) -> None:
        for job in self._jobs.values():
            self._finish_job(job, error)
        self._jobs.clear()
        self._close_connection()

    def _close_connection(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
