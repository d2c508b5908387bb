"""The backend process: one thread serves the socket, one computes, one downloads, and one watches the parent."""

import contextlib
import ctypes
import functools
import io
import sys
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import zmq
from zmq.utils import z85

from burnish import protocol
from burnish.compute.parent_pipe import exit_when_closed, take_standard_input
from burnish.device_status import DeviceStatus
from burnish.errors import BackendError, Cancelled, InputError
from burnish.job import Progress, Request, Result
from burnish.scene import Look
from burnish.server.worker import REPLY_ENDPOINT, TextureFunction, Worker

ZAP_ENDPOINT = "inproc://zeromq.zap.01"  # where ZeroMQ sends its authentication requests


# These import on the compute thread, so that the socket is served while torch loads.
def _generate_textures(request: Request, progress: Progress) -> Result:
    from burnish.texturing.pipeline import get_default_pipeline

    return get_default_pipeline().generate_textures(request, progress)


def _get_device_status(name: str, progress: Progress) -> DeviceStatus:
    from burnish.compute.device_selection import get_device_status

    return get_device_status(name, progress)


def _open_device(device: str) -> None:
    """The only warm-up that a waiting job must wait for. Selecting `device` has done the work, by importing torch."""


def _preload_models(device: str) -> None:
    from burnish.texturing.pipeline import get_default_pipeline

    get_default_pipeline().preload_models(device)


def _warm_up_preview(device: str) -> None:
    from burnish.relighting.preview_session import warm_up

    warm_up(device)


def _cancel_self_test(stage: str, fraction: float) -> None:
    """It is left to the first job, which shows its progress and can be cancelled."""
    raise Cancelled(stage)


def _release_memory() -> None:
    if devices := sys.modules.get("burnish.compute.devices"):
        devices.release_gpu_memory()
    if sys.platform == "linux" and (trim_heap := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim_heap(0)  # glibc keeps the gaps that a job leaves in its heap


def run_server(
    generate_textures: TextureFunction = _generate_textures,
    warm_ups: Sequence[Callable[[str], object]] = (_open_device, _preload_models, _warm_up_preview),
    device: str = "auto",
    get_device_status: Callable[[str, Progress], DeviceStatus] = _get_device_status,
) -> None:
    """Serve the client whose public key is the first line of standard input, until standard input closes.

    device: for the warm-ups.
    """
    parent_pipe = take_standard_input()
    client_key = _read_client_key(parent_pipe)
    exit_when_closed(parent_pipe)

    context = zmq.Context()
    context.sndhwm = context.rcvhwm = 0  # queue without limit: a stalled client must not lose its result
    zap_socket = context.socket(zmq.REP)
    zap_socket.bind(ZAP_ENDPOINT)
    reply_socket = context.socket(zmq.PULL)
    reply_socket.bind(REPLY_ENDPOINT)
    client_socket = context.socket(zmq.ROUTER)
    public_key, client_socket.curve_secretkey = zmq.curve_keypair()
    client_socket.curve_server = True
    port = client_socket.bind_to_random_port("tcp://127.0.0.1")
    print(protocol.Address(port, public_key.decode()).format_announcement(), flush=True)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_LogFile(stream.fileno(), "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        for stream in (sys.stdout, sys.stderr)
    )

    def run_warm_up(warm_up: Callable[[str], object]) -> None:
        with contextlib.suppress(Cancelled):
            warm_up(get_device_status(device, _cancel_self_test).device)

    device_warm_ups = [functools.partial(run_warm_up, warm_up) for warm_up in warm_ups]
    worker = Worker(context, generate_textures, get_device_status, device_warm_ups, _release_memory)
    downloader = Worker(context, generate_textures, get_device_status, [lambda: None])
    worker.start()
    downloader.start()
    while True:
        readable, _, _ = zmq.select([zap_socket, reply_socket, client_socket], [], [])
        if zap_socket in readable:
            _authorize_client(client_key, zap_socket)
        if reply_socket in readable:
            client_socket.send_multipart(reply_socket.recv_multipart(copy=False), copy=False)
        if client_socket in readable:
            _handle_command(client_socket, worker, downloader)


class _LogFile(io.FileIO):
    """Drops what a full disk rejects, since no job should fail because of its log."""

    def write(self, data: Any) -> int:  # noqa: ANN401  (any buffer)
        try:
            return super().write(data)
        except OSError:
            return len(data)


def _read_client_key(parent_pipe: BinaryIO) -> bytes:
    if parent_pipe.isatty():
        print("Blender starts this command itself. Waiting for a client's CURVE public key...", file=sys.stderr)
    key = parent_pipe.readline().strip()
    if len(key) != 40 or not set(key) <= set(z85.Z85CHARS):
        raise InputError("The first line of standard input must be the client's CURVE public key (40 characters).")
    return key


def _authorize_client(client_key: bytes, zap_socket: zmq.Socket) -> None:
    """Reply to one request of ZeroMQ's authentication protocol (RFC 27). Only `client_key` is authorized."""
    version, request_id, _domain, _address, _identity, mechanism, *keys = zap_socket.recv_multipart()
    is_authorized = mechanism == b"CURVE" and z85.encode(keys[0]) == client_key
    zap_socket.send_multipart([version, request_id, b"200" if is_authorized else b"400", b"", b"", b""])


def _handle_command(client_socket: zmq.Socket, worker: Worker, downloader: Worker) -> None:
    client_identity, job_name, *frames = client_socket.recv_multipart(copy=False)
    route = (client_identity.bytes, job_name.bytes)
    reply: protocol.Reply
    try:
        command = protocol.decode_command([frame.buffer for frame in frames])
    except BackendError as error:
        reply = protocol.Failed.from_error(error)
    else:
        if isinstance(command, protocol.Cancel):
            worker.cancel_job(route)
            downloader.cancel_job(route)
            return
        if isinstance(command, Look):
            worker.submit_shade_request(route, command)
            return
        worker = downloader if isinstance(command, protocol.Download) else worker
        reply = protocol.Working("Waiting for the engine" if worker.is_ready else "Loading the engine", 0.0)
        worker.submit_job(route, command)
    client_socket.send_multipart([*route, *protocol.encode_message(reply)])
