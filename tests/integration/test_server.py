"""The server as a real process, driven through a bare socket."""

import subprocess

import pytest
import zmq

from burnish import protocol
from burnish.job import Reference, Request
from support.server_fixtures import COMMAND, connect_socket, receive_reply, run_backend


@pytest.fixture(scope="module")
def address():
    with run_backend() as (_, address):
        yield address


def submit_job(socket, job, behavior="fine"):
    socket.send_multipart(
        [job, *protocol.encode_message(protocol.Texture(Request([], [], [Reference(behavior, b"")])))]
    )


def receive_final_reply(socket):
    while isinstance((message := receive_reply(socket))[1], protocol.Working):
        pass
    return message


@pytest.mark.parametrize("keys", [zmq.curve_keypair(), None], ids=["another key", "no key"])
def test_server_authorizes_only_the_client_key(address, keys):
    with connect_socket(address, keys) as unauthorized, connect_socket(address) as authorized:
        submit_job(unauthorized, b"1")
        submit_job(authorized, b"1")
        assert isinstance(receive_final_reply(authorized)[1], protocol.Done)
        assert not unauthorized.poll(300)


@pytest.mark.parametrize("frames", [[], [b"not a message"], protocol.encode_message(protocol.Working("", 0))])
def test_server_survives_malformed_message(address, frames):
    with connect_socket(address) as socket:
        socket.send_multipart([b"1", *frames])
        job, reply = receive_reply(socket)
        assert (job, reply.cause) == (b"1", "backend")
        submit_job(socket, b"2")
        assert isinstance(receive_final_reply(socket)[1], protocol.Done)


def test_jobs_run_in_order_and_cancel_when_running_or_queued(address):
    with connect_socket(address) as socket:
        for job, behavior in [(b"1", "endless"), (b"2", "fine"), (b"3", "fine")]:
            submit_job(socket, job, behavior)
        while receive_reply(socket) != (b"1", protocol.Working("Painting", 0.5)):
            pass
        for job in (b"unknown", b"2", b"1"):
            socket.send_multipart([job, *protocol.encode_message(protocol.Cancel())])
        cancelled = protocol.Failed("cancelled", "Cancelled.")
        assert [receive_final_reply(socket), receive_final_reply(socket)] == [(b"1", cancelled), (b"2", cancelled)]
        assert isinstance(receive_final_reply(socket)[1], protocol.Done)


@pytest.mark.field_report(21)
@pytest.mark.field_report(22)
def test_server_replies_during_warm_up_and_exits_when_pipe_closes():
    with run_backend("--never-warm") as (process, address), connect_socket(address) as socket:
        submit_job(socket, b"1")
        assert receive_reply(socket) == (b"1", protocol.Working("Loading the engine", 0))
        process.stdin.close()
        assert process.wait(10) == 0


def test_server_survives_failed_warm_up():
    with run_backend("--broken-warm-up") as (_, address), connect_socket(address) as socket:
        submit_job(socket, b"1")
        assert isinstance(receive_final_reply(socket)[1], protocol.Done)


def test_server_requires_client_key():
    process = subprocess.run(COMMAND, input="hello\n", capture_output=True, text=True, timeout=30)
    assert process.returncode and not process.stdout
    assert "CURVE public key" in process.stderr
