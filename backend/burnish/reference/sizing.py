"""The size to which a job reduces its references."""

import contextlib

import OpenImageIO as oiio

from burnish.io.images.readers import PILLOW_ERRORS, open_in_memory
from burnish.io.temporary_files import create_temporary_file
from burnish.job import Reference

# The range of the limit on a reference's longer side, in pixels.
MIN_REFERENCE_SIDE_LENGTH = 1536
MAX_REFERENCE_SIDE_LENGTH = 4096


def compute_reference_side_length(references: list[Reference], size: int) -> int:
    """The longer side, in pixels, to which a job reduces its references. It is constant once `size` exceeds theirs."""
    return clamp_side_length(min(size, max(max(read_dimensions(reference)) for reference in references)))


def clamp_side_length(size: int) -> int:
    return min(max(MIN_REFERENCE_SIDE_LENGTH, size), MAX_REFERENCE_SIDE_LENGTH)


def read_dimensions(reference: Reference) -> tuple[int, int]:
    """Width and height from the header; one pixel for a damaged file, which decoding reports."""
    with contextlib.suppress(*PILLOW_ERRORS):
        if (image := open_in_memory(reference.file, reference.name)) is not None:
            return image.size
        with create_temporary_file("reference", reference.file) as path:
            buffer = oiio.ImageBuf(str(path))
            spec = buffer.nativespec()
            if not buffer.geterror():
                return max(1, spec.full_width), max(1, spec.full_height)
    return 1, 1
