"""Seeded property tests of the protocol: on the wire, and against a real server."""

import contextlib

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from burnish import protocol
from burnish.errors import BackendError, InputError
from burnish.job import Assignment, Mesh, Reference, Request, Result, Slot
from burnish.scene import BakeRequest, Map, Material, Model, PreviewRequest, Sky, make_lighting
from support.property_testing import (
    DTYPES,
    TEXT,
    assert_one_sentence,
    corrupt_bytes,
    corrupt_tree,
    make_deterministic_settings,
)
from support.server_fixtures import connect_socket, receive_reply, run_backend

ANY_ARRAY = arrays(DTYPES, array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))


def make_square_mesh():
    corners, triangles = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]), np.array([[0, 1, 2], [0, 2, 3]])
    normals, uvs = np.tile([0.0, 0, 1], (2, 3, 1)), corners[triangles, :2] / 16
    return Mesh("square", corners, triangles, np.zeros(2, int), normals, uvs, np.ones(2, bool))


def make_texture_command():
    slot = Slot("wood", np.zeros((2, 2, 3), np.uint8), np.zeros((2, 2), np.uint8))
    return protocol.Texture(Request([make_square_mesh()], [slot], [Reference("fine", b"image")]))


def make_model():
    material = Material("wood", Map([1.0] * 3, np.zeros((2, 2, 3), np.uint8)), Map([0.0]), Map([1.0]))
    return Model([make_square_mesh()], [material], np.zeros((1, 2, 3, 2)), np.ones((2, 3, 3)))


def make_bake_command():
    return protocol.Bake(BakeRequest(make_model(), "lit", Sky("sky", pixels=np.ones((2, 4, 3))), make_lighting(0, 1)))


BODY, *ARRAYS = map(bytes, protocol.encode_message(make_texture_command()))
CORRUPT_FRAMES = st.one_of(
    st.lists(st.binary(max_size=40), max_size=3),
    corrupt_bytes(BODY).map(lambda body: [body, *ARRAYS]),
    corrupt_tree(msgspec.msgpack.decode(BODY)).map(lambda tree: [msgspec.msgpack.encode(tree), *ARRAYS]),
    st.lists(st.sampled_from(ARRAYS), max_size=9).map(lambda frames: [BODY, *frames]),
)


@pytest.fixture(scope="module")
def socket():
    with run_backend() as (_, address), connect_socket(address) as socket:
        yield socket


def send_command(socket, frames):
    socket.send_multipart([b"job", *frames])
    while isinstance(reply := receive_reply(socket)[1], protocol.Working):
        pass
    return reply


@make_deterministic_settings(60)
@given(ANY_ARRAY, st.booleans(), st.lists(TEXT, max_size=2))
def test_any_array_and_text_survive_round_trip(array, transposed, notes):
    array = array.T if transposed else array
    result = protocol.decode_reply(
        protocol.encode_message(protocol.Done(Result([], [Assignment(array)], [], notes)))
    ).result
    received = result.assignments[0].texture_sets
    assert (received.dtype, received.shape, received.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert result.notes == notes


@make_deterministic_settings(200)
@given(CORRUPT_FRAMES)
def test_corrupt_message_is_rejected_or_decodes_consistently(frames):
    try:
        command = protocol.decode_command(frames)
    except BackendError as error:
        assert str(error).startswith("A message could not be read")
    else:
        encoded = protocol.encode_message(command)
        assert list(map(bytes, protocol.encode_message(protocol.decode_command(encoded)))) == list(map(bytes, encoded))


@make_deterministic_settings(50)
@given(CORRUPT_FRAMES)
def test_server_replies_to_every_corrupt_message(socket, frames):
    reply_types = (protocol.Failed,)
    with contextlib.suppress(BackendError):
        protocol.decode_command(frames)
        reply_types = (protocol.Failed, protocol.Done)  # it is corrupt, but decodes
    assert isinstance(send_command(socket, frames), reply_types)
    assert isinstance(send_command(socket, [BODY, *ARRAYS]), protocol.Done)


def iterate_array_fields(struct):
    """(owner, field) of every array at or below a message."""
    for name in struct.__struct_fields__:
        value = getattr(struct, name)
        if isinstance(value, np.ndarray):
            yield struct, name
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, msgspec.Struct):
                yield from iterate_array_fields(child)


def iterate_invalid_arrays(name, array):
    yield from (array[None], array.ravel()[:1].reshape(()), array[:0])
    yield array.astype({"f": bool, "b": int}.get(array.dtype.kind, float))
    if name in ("triangles", "slots"):
        yield from (array - 1, array + 4, (array + 2**63 // 2).astype(np.uint64) * 2)
    if name in ("positions", "triangles", "normals", "uvs", "normal_map", "uv_sets", "tints"):
        yield array[..., :-1]
    if name in ("slots", "normals", "uvs", "painted", "tints"):
        yield array[:1]
    if name == "positions":
        yield from (array + np.nan, array + np.inf, array * 1e200)


@make_deterministic_settings(200)
@given(
    st.sampled_from([make_texture_command, make_bake_command, lambda: protocol.Preview(PreviewRequest(make_model()))]),
    st.data(),
)
def test_invalid_shape_dtype_or_index_raises_input_error(socket, make_command, data):
    command = make_command()
    owner, name = list(iterate_array_fields(command))[
        data.draw(st.integers(0, len(list(iterate_array_fields(command))) - 1))
    ]
    invalid_arrays = list(iterate_invalid_arrays(name, getattr(owner, name)))
    setattr(owner, name, invalid_arrays[data.draw(st.integers(0, len(invalid_arrays) - 1))])
    error = send_command(socket, protocol.encode_message(command)).to_error()
    assert isinstance(error, InputError)
    assert_one_sentence(error)


def test_array_frame_cannot_be_used_twice():
    tree = msgspec.msgpack.decode(BODY)
    tree["request"]["meshes"] *= 2
    with pytest.raises(BackendError, match="already used"):
        protocol.decode_command([msgspec.msgpack.encode(tree), *ARRAYS])


def test_invalid_unicode_is_rejected_before_sending():
    command = make_texture_command()
    command.request.meshes[0].name = "caf\udce9"
    with pytest.raises(InputError, match=r"caf.* is not valid Unicode"):
        protocol.encode_message(command)
