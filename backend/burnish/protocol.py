"""The messages between a client and the backend, and their form on the wire. See docs/protocol.md."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from burnish.catalog import DownloadEstimate, DownloadRequest
from burnish.device_status import DeviceStatus
from burnish.errors import BackendError, BurnishError, Cancelled, GpuError, InputError
from burnish.job import Request, Result
from burnish.scene import Baked, BakeRequest, Look, PreviewRequest, Splats

# Raised when a request gains a field that an older backend would silently ignore.
PROTOCOL_VERSION = 2


class Texture(msgspec.Struct, tag="Texture"):
    request: Request


class Bake(msgspec.Struct, tag="Bake"):
    request: BakeRequest


class Preview(msgspec.Struct, tag="Preview"):
    """A job that lasts until it is cancelled, and replies to each Look."""

    request: PreviewRequest


class Download(msgspec.Struct, tag="Download"):
    """Runs beside the other jobs."""

    request: DownloadRequest


class Cancel(msgspec.Struct, tag="Cancel"):
    pass


class Working(msgspec.Struct, tag="Working"):
    stage: str
    fraction: float  # of the whole job
    device: DeviceStatus | None = None  # set once for each job, before it computes


class Done(msgspec.Struct, tag="Done"):
    result: Result


class DoneBaking(msgspec.Struct, tag="DoneBaking"):
    result: Baked


class DoneDownloading(msgspec.Struct, tag="DoneDownloading"):
    result: DownloadEstimate


class Shaped(msgspec.Struct, tag="Shaped"):
    splats: Splats
    notes: list[str] = []


class Lit(msgspec.Struct, tag="Lit"):
    serial: int  # of the Look
    radiance: np.ndarray  # [N, 3] float16, linear Rec.709
    splats: Splats | None = None  # set when the camera has changed the Gaussians, unless the request was quick


Cause = Literal["input", "gpu", "cancelled", "backend"]
ERROR_TYPES: dict[Cause, type[BurnishError]] = {
    "input": InputError,
    "gpu": GpuError,
    "cancelled": Cancelled,
    "backend": BackendError,
}


class Failed(msgspec.Struct, tag="Failed"):
    cause: Cause
    message: str

    @classmethod
    def from_error(cls, error: BurnishError) -> "Failed":
        message = str(error).encode(errors="replace").decode()  # a path in it need not be valid Unicode
        causes = (cause for cause, error_type in ERROR_TYPES.items() if isinstance(error, error_type))
        return cls(next(causes, "backend"), message)

    def to_error(self) -> BurnishError:
        return ERROR_TYPES[self.cause](self.message)


Start = Texture | Bake | Preview | Download
Command = Start | Look | Cancel
Reply = Working | Done | DoneBaking | DoneDownloading | Shaped | Lit | Failed
Frame = bytes | memoryview
Count = Annotated[int, msgspec.Meta(ge=0)]


class ArrayHeader(msgspec.Struct):
    """Represents, in a message's body, an array whose bytes are in a separate frame."""

    frame: Count
    dtype: str
    shape: list[Count]


def merge_shade_requests(previous: Look | None, request: Look) -> Look:
    """The one Look that has the effect of both."""
    return msgspec.structs.replace(request, sky=request.sky or (previous.sky if previous else None))


def encode_message(message: Command | Reply) -> list[Frame]:
    """A MessagePack body, then one raw frame for each array."""
    arrays: list[Frame] = []

    def detach_array(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise NotImplementedError(f"{type(value).__name__} cannot be sent")
        arrays.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return ArrayHeader(len(arrays) - 1, value.dtype.str, list(value.shape))

    try:
        body = msgspec.msgpack.encode(message, enc_hook=detach_array)
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object!a} is not valid Unicode; rename it.") from error
    return [body, *arrays]


def decode_command(frames: Sequence[Frame]) -> Command:
    return _decode_message(frames, Command)


def decode_reply(frames: Sequence[Frame]) -> Reply:
    return _decode_message(frames, Reply)


def _decode_message(frames: Sequence[Frame], message_type: Any) -> Any:  # noqa: ANN401  (a union is not a `type`)
    unused_frames = dict(enumerate(frames[1:]))  # each is used once, so a small message cannot allocate much memory

    def attach_array(_: type, value: object) -> np.ndarray:
        header = msgspec.convert(value, ArrayHeader)
        if not re.fullmatch(r"[<>|][biuf]\d", header.dtype):
            raise ValueError(f"dtype {header.dtype!r} is not numeric")
        if header.frame not in unused_frames:
            raise ValueError(f"array frame {header.frame} is missing or already used")
        # The copy is aligned and writable, which a received frame need not be.
        return np.frombuffer(unused_frames.pop(header.frame), header.dtype).reshape(header.shape).copy()

    try:
        return msgspec.msgpack.decode(frames[0], type=message_type, dec_hook=attach_array)
    except MemoryError as error:
        raise BackendError("There is not enough memory to receive a message; close other programs.") from error
    except (msgspec.DecodeError, IndexError, RecursionError, UnicodeDecodeError) as error:
        raise BackendError(
            f"A message could not be read, so the add-on and the backend may be different versions ({error})."
        ) from error


class Address(msgspec.Struct):
    """Where a backend listens. It prints this when it is ready to be connected to."""

    port: int
    public_key: str  # Z85
    protocol_version: int = PROTOCOL_VERSION

    @property
    def endpoint(self) -> str:
        return f"tcp://127.0.0.1:{self.port}"

    def format_announcement(self) -> str:
        line = f"Burnish is listening on {self.endpoint} with public key {self.public_key}"
        return f"{line}\nProtocol version {self.protocol_version}"

    @classmethod
    def parse_announcement(cls, output: str) -> "Address | None":
        match = re.search(r"Burnish is listening on tcp://127\.0\.0\.1:(\d+) with public key (\S{40})", output)
        version = re.search(r"Protocol version (\d+)", output)  # version 1 prints none
        return cls(int(match[1]), match[2], int(version[1]) if version else 1) if match else None
