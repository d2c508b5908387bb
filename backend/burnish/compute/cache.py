"""Caches the last result of a pipeline stage, so that a job with another seed or setting can skip that stage."""

import hashlib
from collections.abc import Callable

import msgspec
import numpy as np


class SingleEntryCache[Value]:
    def __init__(self) -> None:
        self._entries: dict[object, Value] = {}

    def get_or_compute(self, key: object, compute: Callable[[], Value]) -> Value:
        """On a miss, the old value is evicted before `compute` runs, so that the two are never in memory together."""
        if (value := self._entries.get(key)) is None:
            self.clear()
            self._entries = {key: (value := compute())}
        return value

    def clear(self) -> None:
        self._entries = {}


def compute_fingerprint(*values: object) -> bytes:
    """A content hash of structs, arrays and built-in values."""

    def encode_array(array: np.ndarray) -> tuple[object, ...]:
        return array.dtype.str, array.shape, hashlib.sha256(np.ascontiguousarray(array)).digest()

    return hashlib.sha256(msgspec.msgpack.encode(values, enc_hook=encode_array)).digest()
