import subprocess
import sys

import msgspec
import numpy as np
import pytest

from burnish import protocol
from burnish.errors import BackendError, Cancelled, InputError
from burnish.job import Assignment, Mesh, Reference, Request, Result, Slot


def encode_and_decode(array):
    reply = protocol.Done(Result([], [Assignment(array)], []))
    return protocol.decode_reply(protocol.encode_message(reply)).result.assignments[0].texture_sets


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24, dtype=np.float32).reshape(2, 3, 4),
        np.arange(24).reshape(4, 6).T[::-2],
        np.array([True, False]),
        np.arange(3, dtype=">u2"),
        np.zeros((0, 3)),
    ],
)
def test_decoded_arrays_are_equal_and_writable(array):
    received = encode_and_decode(array)
    np.testing.assert_array_equal(received, array, strict=True)
    assert received.flags.writeable and received.flags.aligned


def test_request_arrays_use_separate_frames():
    mesh = Mesh("椅子", np.ones((9000, 3)), np.zeros((5, 3), np.int32), np.zeros(5, np.int32))
    frames = protocol.encode_message(
        protocol.Texture(Request([mesh], [Slot("wood")], [Reference("é", b"\0\1", "swatch")]))
    )
    assert len(frames) == 4 and len(frames[0]) < 500
    assert bytes(frames[1]) == mesh.positions.tobytes()
    request = protocol.decode_command(frames).request
    assert (request.meshes[0].name, request.meshes[0].uvs) == ("椅子", None)
    assert request.references == [Reference("é", b"\0\1", "swatch")]


def make_reply_frames(**header):
    array = {"frame": 0, "dtype": "<i4", "shape": [2]} | header
    result = {"texture_sets": [], "assignments": [{"texture_sets": array}], "references": []}
    return [msgspec.msgpack.encode({"type": "Done", "result": result}), bytes(8)]


def test_documented_array_header_is_decoded():
    assert protocol.decode_reply(make_reply_frames()).result.assignments[0].texture_sets.tolist() == [0, 0]


@pytest.mark.parametrize(
    "frames",
    [
        [],
        [b"\xc1"],
        protocol.encode_message(protocol.Cancel()),
        make_reply_frames(frame=1),
        make_reply_frames(shape=[3]),
        make_reply_frames(shape="wide"),
        make_reply_frames(dtype="|O8"),
        make_reply_frames(dtype="<i3"),
    ],
)
def test_malformed_message_is_rejected(frames):
    with pytest.raises(BackendError, match="could not be read"):
        protocol.decode_reply(frames)


@pytest.mark.parametrize("error_type", [InputError, BackendError, Cancelled])
def test_errors_keep_their_type(error_type):
    error = protocol.decode_reply(protocol.encode_message(protocol.Failed.from_error(error_type("Why.")))).to_error()
    assert (type(error), str(error)) == (error_type, "Why.")


def test_client_and_server_import_no_heavy_library():
    script = "import sys, burnish.client.client, burnish.server.server; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "zmq" in modules
    assert not {"torch", "numba", "scipy", "trimesh", "PIL", "cv2", "tqdm"} & set(modules)
