"""The client with a real backend process."""

import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
import zmq

from burnish.client import Client
from burnish.errors import BackendError, Cancelled, InputError
from burnish.protocol import Address, Lit
from burnish.scene import Look, Sky, make_lighting
from support.client_fixtures import (
    FAKE_BACKEND_COMMAND,
    make_request,
    start_sphere_preview,
    wait_for_radiance,
    wait_until,
)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with closing(Client(FAKE_BACKEND_COMMAND, tmp_path_factory.mktemp("日志 é") / "backend.log")) as client:
        yield client


def test_job_returns_result(client):
    result = client.wait(client.submit(make_request()))
    assert result.texture_sets[0].base_color.any()
    assert result.assignments[0].new_uvs.shape == (1, 3, 2)
    assert (result.references[0].summary, result.notes) == ("7 bytes", ["Seed 7."])


@pytest.mark.parametrize(
    ("behavior", "error_type", "message"),
    [
        ("bad", InputError, "^bad shows no object.$"),
        ("bug", BackendError, "KeyError"),
        ("out of memory", BackendError, "size"),
    ],
)
def test_error_is_typed_and_backend_keeps_running(client, behavior, error_type, message):
    connection = client.start()
    with pytest.raises(error_type, match=message):
        client.wait(client.submit(make_request(behavior)))
    assert client.wait(client.submit(make_request())).texture_sets
    assert client.start() is connection


@pytest.mark.field_report(21)
def test_progress_is_reported_and_cancel_stops_job(client):
    job = client.submit(make_request("endless"))
    wait_until(lambda: client.poll() or (job.stage, job.fraction) == ("Painting", 0.5))
    client.cancel(job)
    assert isinstance(job.outcome, Cancelled)
    assert client.wait(client.submit(make_request())).texture_sets


@pytest.mark.field_report(22)
def test_stalled_caller_does_not_block_backend_or_lose_result(client):
    client.wait(client.submit(make_request()))
    job = client.submit(make_request("verbose"))
    wait_until(lambda: client.log.stat().st_size > 490_000)  # far more than a pipe holds
    assert client.wait(job).texture_sets


def test_backend_crash_is_reported_and_backend_restarts(client):
    with pytest.raises(BackendError, match=r"stopped unexpectedly \(exit code 3\)"):
        client.wait(client.submit(make_request("crash")))
    assert client.wait(client.submit(make_request())).texture_sets


def test_backend_killed_while_idle_restarts_without_error(client):
    process = client.start().process
    process.kill()
    process.wait()
    assert client.wait(client.submit(make_request())).texture_sets


@pytest.mark.parametrize(
    ("command", "message"),
    [(["no-such-python"], "no-such-python"), ([sys.executable, "-m", "no_such_module"], "No module named")],
)
def test_launch_failure_reports_cause(tmp_path, command, message):
    client = Client(command, tmp_path / "backend.log")
    with pytest.raises(BackendError, match=message):
        client.wait(client.submit(make_request()))


@pytest.mark.field_report(21)
def test_unresponsive_backend_does_not_block_client(tmp_path):
    client = Client([sys.executable, "-c", "import time; time.sleep(60)"], tmp_path / "backend.log")
    start_time = time.monotonic()
    job = client.submit(make_request())
    client.poll()
    assert job.outcome is None
    client.cancel(job)
    client.close()
    assert isinstance(job.outcome, Cancelled)
    assert time.monotonic() - start_time < 5


@pytest.mark.field_report(22)
def test_backend_exits_when_parent_is_killed(tmp_path):
    log = tmp_path / "backend.log"
    log.touch()
    script = (
        "import sys, pathlib, burnish.client as c;"
        "client = c.Client(sys.argv[2:], pathlib.Path(sys.argv[1])); client.start(); input()"
    )
    with (
        subprocess.Popen([sys.executable, "-c", script, log, *FAKE_BACKEND_COMMAND], stdin=subprocess.PIPE) as parent,
        zmq.Context() as context,
        context.socket(zmq.STREAM) as socket,  # reports a plain TCP connection's start and end as empty messages
    ):
        wait_until(lambda: Address.parse_announcement(log.read_text()))
        socket.linger = 0
        socket.rcvtimeo = 10_000
        socket.connect(Address.parse_announcement(log.read_text()).endpoint)
        assert socket.recv_multipart()[1] == b""
        assert socket.recv_multipart()[1]  # ZeroMQ's greeting
        parent.kill()
        assert socket.recv_multipart()[1] == b""


def test_preview_shades_all_gaussians_during_long_job(client):
    preview = start_sphere_preview(client)
    first = wait_for_radiance(client, preview, 1)
    assert first.shape == preview.splats.means.shape and first.min() > 0.45

    endless_job = client.submit(make_request("endless"))
    wait_until(lambda: client.poll() or endless_job.stage == "Painting")
    client.look(preview, Look(2, [0, -5, 0, 1], make_lighting(0, 3)))
    np.testing.assert_allclose(wait_for_radiance(client, preview, 2), 3 * first, rtol=0.01)
    client.cancel(endless_job)
    client.cancel(preview)


def test_stale_shade_requests_are_dropped_but_keep_environment_map(client, monkeypatch):
    replies = []
    update_job = client._update_job
    monkeypatch.setattr(client, "_update_job", lambda job, reply: (replies.append(reply), update_job(job, reply)))
    preview = start_sphere_preview(client)
    for serial in range(2, 60):
        client.look(preview, Look(serial, [0, -5, 0, 1], make_lighting(0, serial)))
    assert wait_for_radiance(client, preview, 59).min() > 0.45 * 59
    assert sum(isinstance(reply, Lit) for reply in replies) < 10
    client.cancel(preview)


def test_unreadable_environment_map_fails_only_preview(client):
    preview = start_sphere_preview(client)
    client.look(preview, Look(2, [0, 0, 1, 0], make_lighting(0, 1), Sky("notes.hdr", file=b"text")))
    with pytest.raises(InputError, match=r"notes\.hdr is not a readable"):
        client.wait(preview)
    assert client.wait(client.submit(make_request())).notes


def test_backend_of_protocol_version_1_is_rejected(tmp_path):
    """It would ignore `Request.engine`, and run another engine."""
    announcement = f"Burnish is listening on tcp://127.0.0.1:1 with public key {'0' * 40}"
    command = [sys.executable, "-c", f"import sys; print({announcement!r}, flush=True); sys.stdin.read()"]
    with closing(Client(command, tmp_path / "backend.log")) as client, pytest.raises(BackendError, match="is older"):
        client.wait(client.submit(make_request()))
