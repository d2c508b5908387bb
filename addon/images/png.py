"""Writes PNG files. Unlike Blender's own encoder, it can run in a thread."""

import struct
import zlib

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOR_TYPES = {1: 0, 3: 2, 4: 6}  # by channel count
SLICE_BYTES = 1 << 19
# Scanline filter types.
FILTER_NONE = 0
FILTER_SUB = 1


def encode_png(pixels: np.ndarray, compress: bool = True) -> bytes:
    """pixels: [H, W], [H, W, 3] or [H, W, 4] uint8, top row first. Uncompressed, it is faster to write and to read."""
    height, width, channels = np.atleast_3d(pixels).shape
    chunks = [
        SIGNATURE,
        _encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, COLOR_TYPES[channels], 0, 0, 0)),
    ]
    compressor = zlib.compressobj(level=1, strategy=zlib.Z_RLE) if compress else zlib.compressobj(level=0)
    rows_per_slice = max(1, SLICE_BYTES // (width * channels))
    for first_row in range(0, height, rows_per_slice):
        rows = pixels[first_row : first_row + rows_per_slice].reshape(-1, width * channels)
        scanlines = np.hstack([np.full((len(rows), 1), FILTER_SUB if compress else FILTER_NONE, np.uint8), rows])
        if compress:
            scanlines[:, 1 + channels :] -= rows[:, :-channels]
        chunks.append(_encode_chunk(b"IDAT", compressor.compress(scanlines.tobytes())))
    return b"".join([*chunks, _encode_chunk(b"IDAT", compressor.flush()), _encode_chunk(b"IEND", b"")])


def _encode_chunk(chunk_type: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", zlib.crc32(chunk_type + content))
