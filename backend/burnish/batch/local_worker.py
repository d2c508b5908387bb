"""One worker on this machine. It is a subprocess, so that a crash on one asset does not end the batch."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator

from burnish.batch.messages import AssetRequest, AssetResponse, WorkerPool, make_crash_response
from burnish.batch.process_asset import process_asset
from burnish.errors import BurnishError
from burnish.job import Progress

# Not multiprocessing, which would run the caller's script again. Ctrl+C is for the parent to handle.
WORKER_SCRIPT = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path = sys.argv[1:];"
    "from burnish.batch.local_worker import serve_requests; serve_requests()"
)


@contextlib.contextmanager
def open_local_worker() -> Iterator[WorkerPool]:
    with contextlib.ExitStack() as exit_stack:

        def process_requests(
            requests: Iterator[AssetRequest], progress: Progress
        ) -> Generator[tuple[AssetRequest, AssetResponse]]:
            process = None
            for request in requests:
                if process is None or process.poll() is not None:
                    exit_stack.close()
                    process = exit_stack.enter_context(_start_process())
                yield request, _send_request(process, request, progress)

        yield process_requests


@contextlib.contextmanager
def _start_process() -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-P", "-c", WORKER_SCRIPT, *sys.path]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        environment = os.environ | {"TMPDIR": temporary_directory}  # a killed worker cannot delete its temporary files
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        try:
            yield process
        finally:
            process.kill()
            process.communicate()


def _send_request(process: subprocess.Popen[bytes], request: AssetRequest, progress: Progress) -> AssetResponse:
    assert process.stdin and process.stdout
    progress(request.mesh_name, 0)
    with contextlib.suppress(OSError):  # the worker has exited, which the read below detects
        pickle.dump(request, process.stdin)
        process.stdin.flush()
    while True:
        try:
            message = pickle.load(process.stdout)
        except (EOFError, pickle.UnpicklingError):
            exit_status = process.wait()
            reason = f"{signal.strsignal(-exit_status)}".lower() if exit_status < 0 else f"exit status {exit_status}"
            return make_crash_response(f"({reason})")
        match message:
            case AssetResponse():
                return message
            case BurnishError():
                raise message
            case stage, fraction:
                progress(f"{request.mesh_name}: {stage}", fraction)


def serve_requests() -> None:
    """Respond to the requests on standard input until the parent closes the pipes."""
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # redirect stdout, so that library output cannot corrupt the pipe

    def send_message(message: object) -> None:
        pickle.dump(message, pipe)
        pipe.flush()

    def report_progress(stage: str, fraction: float) -> None:
        send_message((stage, float(fraction)))

    with contextlib.suppress(EOFError, BrokenPipeError), pipe:
        while True:
            try:
                send_message(process_asset(pickle.load(sys.stdin.buffer), report_progress))
            except BurnishError as error:
                send_message(error)
