"""The limits on inputs. Light to import: Blender uses it too. See docs/limits.md."""

from burnish.errors import InputError

MAX_TRIANGLE_COUNT = 6_000_000  # of all the meshes of one job
MAX_SQUARE_SIDE_LENGTH = 16_384
MAX_PIXEL_COUNT = MAX_SQUARE_SIDE_LENGTH**2  # of one image, at any aspect ratio
MAX_SIDE_LENGTH = 65_536  # the only limit on a float HDRI, which is read a strip at a time
MAX_REFERENCE_COUNT = 32  # of one job
MAX_FILE_BYTES = 2**32 - 1  # bytes: the most that a GLB, or a file in a message, can hold


def check_triangle_count(name: str, count: int) -> None:
    if count > MAX_TRIANGLE_COUNT:
        raise InputError(
            f"{name} has more than {MAX_TRIANGLE_COUNT:,} triangles; decimate it, or work on a part of it."
        )


def check_reference_count(count: int) -> None:
    if count > MAX_REFERENCE_COUNT:
        raise InputError(f"A job takes at most {MAX_REFERENCE_COUNT} references, not {count}; keep one for each side.")


def check_pixel_count(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXEL_COUNT or max(width, height) > MAX_SIDE_LENGTH:
        raise make_pixel_limit_error(name)


def make_pixel_limit_error(name: str) -> InputError:
    return InputError(f"{name} has too many pixels; scale it down to {MAX_SQUARE_SIDE_LENGTH:,} a side.")


def check_file_size(name: str, count: int) -> None:
    if count > MAX_FILE_BYTES:
        raise InputError(f"{name} is too large to read; a file must be under 4 GB.")
