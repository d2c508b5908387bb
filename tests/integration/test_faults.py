"""Each fault gets a clear message, and the next job works. The backend is real; its engine is the fake one."""

import contextlib
import errno
import io
import shutil
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from burnish.client import Client
from burnish.errors import BackendError, Cancelled, InputError
from burnish.io.atomic_write import write_files
from burnish.io.environment_maps import read_environment_image
from burnish.io.images import decode_image, encode_exr
from burnish.scene import Sky
from support.client_fixtures import FAKE_BACKEND_COMMAND, make_request, wait_until

NOISE = np.random.default_rng(0).random((64, 64, 4), np.float32)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="fills the disk by limiting the size of files")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with closing(Client(FAKE_BACKEND_COMMAND, tmp_path_factory.mktemp("faults") / "backend.log")) as client:
        yield client


def can_run_job(client):
    return client.wait(client.submit(make_request())).texture_sets[0].base_color.any()


def start_endless_job(client):
    job = client.submit(make_request("endless"))
    wait_until(lambda: client.poll() or job.stage == "Painting")
    return job


@contextlib.contextmanager
def limit_file_size(pid=None, max_bytes=0):
    """No file of the process can grow past `max_bytes`."""
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # as in any Python, so a write fails and does not kill
    process = psutil.Process(pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limits)


def test_killed_backend_fails_running_and_queued_jobs(client):
    jobs = [start_endless_job(client), client.submit(make_request())]
    client.start().process.kill()
    for job in jobs:
        with pytest.raises(BackendError, match=r"stopped unexpectedly .*; try again"):
            client.wait(job)
    assert can_run_job(client)


@pytest.mark.parametrize(
    ("behavior", "error_type", "message"),
    [
        ("full", BackendError, r"^The disk is full; free some space"),
        ("system exit", BackendError, "a library gave up"),
        ("surrogate", InputError, r"^caf\?\.png does not exist"),
    ],
)
def test_compute_thread_survives_any_exception(client, behavior, error_type, message):
    backend, job = client.start(), client.submit(make_request(behavior))
    wait_until(lambda: client.poll() or job.outcome)
    with pytest.raises(error_type, match=message):
        client.wait(job)
    assert can_run_job(client) and client.start() is backend


@linux_only
def test_full_log_does_not_fail_jobs(client):
    assert can_run_job(client)
    with limit_file_size(client.start().process.pid):
        failing_job, verbose_job = client.submit(make_request("bug")), client.submit(make_request("verbose"))
        wait_until(lambda: client.poll() or verbose_job.outcome)
    assert "KeyError" in str(failing_job.outcome) and client.wait(verbose_job).texture_sets


@linux_only
def test_unwritable_log_is_reported_and_retry_succeeds(client):
    client.close()
    with (
        limit_file_size(),
        pytest.raises(BackendError, match=r"could not start, since .*backend\.log cannot be written"),
    ):
        client.submit(make_request())
    shutil.rmtree(client.log.parent)  # as a user who frees disk space might
    assert can_run_job(client)


@linux_only
@pytest.mark.parametrize("max_bytes", [0, 20_000])
def test_full_disk_is_not_reported_as_invalid_image(tmp_path, monkeypatch, capfd, max_bytes):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    exr = encode_exr(NOISE)
    operations = [
        lambda: decode_image("a", exr, 64),
        lambda: read_environment_image(Sky("a", file=exr)),
        lambda: encode_exr(NOISE),
    ]
    for operation in operations:
        with limit_file_size(max_bytes=max_bytes), pytest.raises(BackendError, match="free some disk space"):
            operation()
        assert not list(tmp_path.iterdir()) and len(operation())
    assert capfd.readouterr().err == ""


@linux_only
@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "WEBP"])
def test_decode_8_bit_image_needs_no_disk_space(file_format):
    Image.new("RGB", (40, 30), "white").save(file := io.BytesIO(), file_format)
    with limit_file_size():
        pixels = decode_image("a", file.getvalue(), 64)
    assert pixels.shape == (30, 40, 4) and pixels.min() > 0.98


@linux_only
def test_full_disk_preserves_previous_output(tmp_path):
    write_files(tmp_path, {"a.png": b"old", "b.png": b"old"})
    files = {"a.png": b"new", "b.png": bytes(5000)}
    with limit_file_size(max_bytes=1000), pytest.raises(InputError, match="cannot be written") as error_info:
        write_files(tmp_path, files)
    assert error_info.value.__cause__.errno == errno.EFBIG
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.png": b"old", "b.png": b"old"}
    assert list(map(Path.read_bytes, write_files(tmp_path, files))) == list(files.values())


@pytest.mark.skipif(sys.platform == "win32", reason="a file that is open cannot be replaced there")
def test_two_clients_with_one_log_path_are_independent(tmp_path):
    with (
        closing(Client(FAKE_BACKEND_COMMAND, tmp_path / "backend.log")) as first,
        closing(Client(FAKE_BACKEND_COMMAND, tmp_path / "backend.log")) as second,
    ):
        assert first.start().process.pid != second.start().process.pid
        job = start_endless_job(first)
        assert can_run_job(second)
        second.close()
        first.cancel(job)
        assert isinstance(job.outcome, Cancelled) and can_run_job(first)


def test_repeated_jobs_do_not_leak_memory(client):
    request = make_request()
    request.references[0].file = bytes(2**18)  # with its result, a leaked job would hold half a megabyte
    backend, rss_samples = client.start(), []
    processes = [psutil.Process(backend.process.pid), psutil.Process()]
    for index in range(200):
        request.references[0].name = ["fine", "bad", "endless", "fine", "bug"][index % 5]
        request.meshes[0].uvs = np.array([[[0, 0], [0.1, 0], [0, 0.1]]])
        job = client.submit(request)
        if request.references[0].name == "endless":
            client.cancel(job)
        wait_until(lambda job=job: client.poll() or job.outcome)
        rss_samples.append([process.memory_info().rss / 2**20 for process in processes])
    assert client.start() is backend
    assert (np.median(rss_samples[-20:], 0) - np.median(rss_samples[20:40], 0)).max() < 5
