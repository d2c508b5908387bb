"""A thread that runs the backend's jobs. There is one for computing, and one for downloads."""

import contextlib
import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import zmq

from burnish import protocol
from burnish.compute.cache import SingleEntryCache
from burnish.device_status import DeviceStatus, as_gpu_error
from burnish.errors import BackendError, BurnishError, Cancelled, describe_error
from burnish.job import Progress, Request, Result
from burnish.model_registry import get_model_spec
from burnish.scene import Look
from burnish.validation import check_request, check_shade_request

if TYPE_CHECKING:
    from burnish.relighting.preview_session import PreviewSession

TextureFunction = Callable[[Request, Progress], Result]
Route = tuple[bytes, bytes]  # (ZeroMQ's identity of the client, the client's name for the job)

PROGRESS_INTERVAL = 0.05  # seconds between two reports from one stage
REPLY_ENDPOINT = "inproc://replies"


@dataclass
class QueuedJob:
    route: Route
    command: protocol.Start
    cancelled: threading.Event = field(default_factory=threading.Event)
    device: DeviceStatus | None = None  # once it is selected; a download has none
    preview: "PreviewSession | None" = None
    shade_request: Look | None = None  # the newest that has no reply yet


class Worker(threading.Thread):
    """Runs jobs in the order of their arrival, and shades previews at each of their progress reports."""

    def __init__(
        self,
        context: zmq.Context,
        generate_textures: TextureFunction,
        select_device: Callable[[str, Progress], DeviceStatus],
        warm_ups: Sequence[Callable[[], object]],
        on_idle: Callable[[], None] = lambda: None,
    ) -> None:
        """The first warm-up always runs; the others, whenever the queue is empty."""
        super().__init__(name="worker", daemon=True)
        self.is_ready = False
        self._generate_textures = generate_textures
        self._select_device = select_device
        self._warm_ups = list(warm_ups)
        self._on_idle = on_idle
        self._queue: queue.SimpleQueue[QueuedJob | None] = queue.SimpleQueue()  # None only wakes the thread
        self._active_jobs: dict[Route, QueuedJob] = {}
        self._bake_uv_cache: SingleEntryCache[np.ndarray] = SingleEntryCache()
        self._shade_request_lock = threading.Lock()
        self._reply_socket = context.socket(zmq.PUSH)
        self._reply_socket.connect(REPLY_ENDPOINT)

    def submit_job(self, route: Route, command: protocol.Start) -> None:
        job = self._active_jobs[route] = QueuedJob(route, command)
        self._queue.put(job)

    def cancel_job(self, route: Route) -> None:
        if job := self._active_jobs.get(route):
            job.cancelled.set()
            self._queue.put(None)

    def submit_shade_request(self, route: Route, request: Look) -> None:
        """It replaces the pending request, apart from that one's environment map."""
        if job := self._active_jobs.get(route):
            with self._shade_request_lock:
                job.shade_request = protocol.merge_shade_requests(job.shade_request, request)
            self._queue.put(None)

    def run(self) -> None:
        _run_background_task(self._warm_ups.pop(0))
        self.is_ready = True
        while True:
            has_preview = any(job.preview for job in list(self._active_jobs.values()))
            if self._warm_ups and self._queue.empty() and not has_preview:
                _run_background_task(self._warm_ups.pop(0))
                continue
            if job := self._queue.get():
                self._run_job(job)
            job = None  # an idle backend must not hold its last request
            self._shade_previews()
            if not self._active_jobs:
                _run_background_task(self._on_idle)

    def _run_job(self, job: QueuedJob) -> None:
        with self._report_failure(job):
            progress = self._make_progress(job)
            progress("Starting", 0.0)
            if not isinstance(job.command, protocol.Download):
                check_request(job.command.request)
                job.device = self._select_device(job.command.request.device, progress)
                job.command.request.device = job.device.device
                self._send_reply(job, protocol.Working("Starting", 0.0, job.device))
            match job.command:
                case protocol.Texture(request):
                    self._send_reply(job, protocol.Done(self._generate_textures(request, progress)))
                case protocol.Bake(request):
                    from burnish.relighting.baking import bake_model

                    self._send_reply(job, protocol.DoneBaking(bake_model(request, progress, self._bake_uv_cache)))
                case protocol.Preview(request):
                    from burnish.relighting.preview_session import PreviewSession

                    job.preview = PreviewSession(request, progress)
                    self._send_reply(job, protocol.Shaped(job.preview.splats, job.preview.notes))
                    return
                case protocol.Download(request):
                    from burnish.pretrained.download import download_model

                    estimate = download_model(get_model_spec(request.name), request, progress)
                    self._send_reply(job, protocol.DoneDownloading(estimate))
        self._active_jobs.pop(job.route, None)

    def _shade_previews(self) -> None:
        for job in list(self._active_jobs.values()):
            if job.preview:
                with self._shade_request_lock:
                    request, job.shade_request = job.shade_request, None
                with self._report_failure(job):
                    if job.cancelled.is_set():
                        raise Cancelled("Cancelled.")
                    if request:
                        check_shade_request(request)
                        self._send_reply(job, protocol.Lit(request.serial, *job.preview.shade_gaussians(request)))

    @contextlib.contextmanager
    def _report_failure(self, job: QueuedJob) -> Iterator[None]:
        """Any exception ends the job, and not the backend."""
        try:
            yield
            return
        except BaseException as error:  # even a library's sys.exit, which would end this thread silently
            failure = protocol.Failed.from_error(_to_burnish_error(error, job.device))
        self._send_reply(job, failure)
        self._active_jobs.pop(job.route, None)

    def _make_progress(self, job: QueuedJob) -> Progress:
        last_stage = ""
        last_time = 0.0

        def report_progress(stage: str, fraction: float) -> None:
            nonlocal last_stage, last_time
            if job.cancelled.is_set():
                raise Cancelled("Cancelled.")
            if stage != last_stage or time.monotonic() - last_time > PROGRESS_INTERVAL:
                last_stage = stage
                last_time = time.monotonic()
                self._send_reply(job, protocol.Working(stage, float(fraction)))
            self._shade_previews()

        return report_progress

    def _send_reply(self, job: QueuedJob, reply: protocol.Reply) -> None:
        self._reply_socket.send_multipart([*job.route, *protocol.encode_message(reply)], copy=False)


def _run_background_task(task: Callable[[], object]) -> None:
    try:
        task()
    except BaseException:  # the next job meets the same failure, and reports it to its client
        traceback.print_exc()


def _to_burnish_error(error: BaseException, device: DeviceStatus | None) -> BurnishError:
    """Logs the traceback of an unexpected exception."""
    gpu_error = as_gpu_error(error, device)
    if gpu_error or not isinstance(error, BurnishError | MemoryError):
        traceback.print_exception(error)
    return gpu_error or (
        error if isinstance(error, BurnishError) else BackendError(describe_error(error, "The backend"))
    )
