"""Runs the fake backend as a real process, and connects a bare socket to it."""

import subprocess
import sys
from contextlib import contextmanager

import zmq

from burnish import protocol
from support.paths import REPOSITORY_ROOT

COMMAND = [sys.executable, str(REPOSITORY_ROOT / "tests/support/fake_backend.py")]
KEYS = zmq.curve_keypair()


@contextmanager
def run_backend(*options):
    with subprocess.Popen([*COMMAND, *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(KEYS[0] + b"\n")
        process.stdin.flush()
        yield process, protocol.Address.parse_announcement(process.stdout.readline().decode())


@contextmanager
def connect_socket(address, keys=KEYS):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        if keys:
            socket.curve_publickey, socket.curve_secretkey = keys
            socket.curve_serverkey = address.public_key.encode()
        socket.connect(address.endpoint)
        yield socket


def receive_reply(socket):
    job, *frames = socket.recv_multipart()
    return job, protocol.decode_reply(frames)
