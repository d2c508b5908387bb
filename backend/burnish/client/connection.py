"""One launch of the backend: its process, its keys and the socket to it."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import zmq

from burnish import protocol
from burnish.errors import BackendError


def get_child_environment() -> dict[str, str]:
    """The environment variables for a process that downloads.

    Where SSL_CERT_FILE is unset, Blender points it at its bundled certifi. In uv and the Hub client, that would replace
    the system's certificates, which include those of a TLS-inspecting proxy.
    """
    environment = dict(os.environ)
    path = Path(environment.get("SSL_CERT_FILE", ""))
    is_certifi = path.match("certifi/cacert.pem") and path.resolve().is_relative_to(Path(sys.prefix).resolve())
    if is_certifi and "bpy" in sys.modules:
        del environment["SSL_CERT_FILE"]
    return environment


class Connection:
    def __init__(self, command: Sequence[str], log_path: Path, offline: bool) -> None:
        self._public_key, self._secret_key = zmq.curve_keypair()
        self._socket: zmq.Socket | None = None  # until the backend has announced its address
        self._is_outdated = False
        self._pending_messages: list[list[protocol.Frame]] = []
        output, self._log = _open_log(log_path)
        self._log_output = b""

        # The key is written to the pipe before the process exists, so writing it can neither block nor fail.
        child_end, parent_end = os.pipe()
        self._parent_pipe = open(parent_end, "wb", buffering=0)  # noqa: SIM115  (the backend exits when this closes)
        self._parent_pipe.write(self._public_key + b"\n")
        try:
            # Output goes to a file: a pipe fills up when the caller stalls, and Windows cannot poll one.
            with output:
                self.process = subprocess.Popen(
                    command,
                    env=get_child_environment() | ({"HF_HUB_OFFLINE": "1"} if offline else {}),
                    stdin=child_end,
                    stdout=output,
                    stderr=output,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                    start_new_session=True,  # Ctrl+C in the caller's terminal is not meant for the backend
                )
        except OSError as error:
            self._parent_pipe.close()
            self._log.close()
            raise BackendError(f"The backend could not be started with {command[0]} ({error.strerror}).") from error
        finally:
            os.close(child_end)

    def send_command(self, job_name: bytes, command: protocol.Command) -> None:
        self._pending_messages.append([job_name, *protocol.encode_message(command)])
        self._flush_messages()

    def receive_replies(self) -> list[tuple[bytes, protocol.Reply]]:
        self._flush_messages()
        replies = []
        while self._socket and self._socket.poll(0):
            job_name, *frames = self._socket.recv_multipart(copy=False)
            try:
                reply = protocol.decode_reply([frame.buffer for frame in frames])
            except BackendError as error:
                reply = protocol.Failed.from_error(error)
            replies.append((job_name.bytes, reply))
        return replies

    def describe_exit(self) -> str:
        if self._is_outdated:
            return "The backend is older than its client; update the burnish package in the backend's Python."
        status = f"exit code {self.process.returncode}"
        if self._socket:
            return f"The backend stopped unexpectedly ({status}); try again, with a smaller size if memory is short."
        lines = self._read_log().strip().splitlines()
        return f"The backend could not start ({lines[-1] if lines else status})."

    def close(self) -> None:
        if self._socket:
            self._socket.context.destroy(linger=0)
        self._parent_pipe.close()
        self._log.close()
        self.process.kill()
        self.process.wait()

    def _flush_messages(self) -> None:
        if self._socket is None and (address := protocol.Address.parse_announcement(self._read_log())):
            self._is_outdated = address.protocol_version < protocol.PROTOCOL_VERSION
            if self._is_outdated:
                self.process.kill()
            else:
                self._socket = self._connect_socket(address)
        while self._socket and self._pending_messages:
            self._socket.send_multipart(self._pending_messages.pop(0))

    def _connect_socket(self, address: protocol.Address) -> zmq.Socket:
        socket = zmq.Context().socket(zmq.DEALER)
        socket.linger = 0
        socket.sndhwm = socket.rcvhwm = 0  # queue without limit, so that sending never blocks
        socket.curve_publickey = self._public_key
        socket.curve_secretkey = self._secret_key
        socket.curve_serverkey = address.public_key.encode()
        socket.connect(address.endpoint)
        return socket

    def _read_log(self) -> str:
        self._log_output += self._log.read()
        return self._log_output.decode(errors="replace")


def _open_log(path: Path) -> tuple[BinaryIO, BinaryIO]:
    """A writer and a reader of a new log. Writing its first line verifies that the disk has space for the address."""
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size:
            path.unlink()  # another client may still be reading it
    try:
        with contextlib.ExitStack() as exit_stack:
            path.parent.mkdir(parents=True, exist_ok=True)  # a temporary directory may have been deleted
            output = exit_stack.enter_context(path.open("wb", buffering=0))
            output.write(time.strftime("Started %Y-%m-%d %H:%M:%S\n").encode())
            reader = exit_stack.enter_context(path.open("rb", buffering=0))
            reader.seek(output.tell())
            exit_stack.pop_all()
    except OSError as error:
        reason = str(error.strerror).lower()
        raise BackendError(f"The backend could not start, since {path} cannot be written: {reason}.") from error
    return output, reader
