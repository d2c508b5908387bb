"""VIEWS.json: a list of cameras, each with its environment map."""

import json
import math
import os
from pathlib import Path

import msgspec
import numpy as np

from burnish.errors import InputError
from burnish.io.file_search import FileSearch
from burnish.io.source import read_file
from burnish.scene import MAX_FRAME_SIZE, View

MIN_ROTATION_DETERMINANT = 0.999  # with normalized columns
LAST_ROW_TOLERANCE = 1e-4


def read_views(path: Path) -> list[View]:
    """An HDRI's relative path starts at the file's directory."""
    try:
        views = check_views(json.loads(read_file(path)), str(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error.msg.lower()} on line {error.lineno}.") from error
    except (UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON text in UTF-8 or UTF-16.") from error
    search = FileSearch(path)
    for view in views:
        view.hdri = str(search.find_file(view.hdri) or path.parent / view.hdri)
    return views


def check_views(unchecked_views: object, name: str) -> list[View]:
    """unchecked_views: views, or dictionaries of their fields. Arrays and paths are accepted for lists and strings."""

    def to_builtin(value: object) -> object:
        return os.fspath(value) if isinstance(value, os.PathLike) else np.asarray(value, float).tolist()

    fields = msgspec.to_builtins(unchecked_views, enc_hook=to_builtin)
    try:
        views = msgspec.convert(fields, list[View], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{name} is not a list of views: {str(error).rstrip('.')}.") from error
    if not views:
        raise InputError(f"{name} holds no views.")
    for view_index, view in enumerate(views):
        if message := _find_view_error(view):
            raise InputError(
                f"In view {view_index} of {name}, {message}." if len(views) > 1 else f"In {name}, {message}."
            )
    return views


def _find_view_error(view: View) -> str | None:
    if [len(row) for row in view.camera_to_world] != [4] * 4 or not np.isfinite(view.camera_to_world).all():
        return "camera_to_world must be four rows of four numbers"
    matrix = np.array(view.camera_to_world)
    axes = matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0).clip(1e-30)
    if np.linalg.det(axes) < MIN_ROTATION_DETERMINANT or np.abs(matrix[3] - [0, 0, 0, 1]).max() > LAST_ROW_TOLERANCE:
        return "camera_to_world must be a rotation, with the position in the last column"
    if not 0 < view.fov_y_degrees < 180:
        return f"the field of view must be between 0 and 180 degrees, not {view.fov_y_degrees:g}"
    if not 1 <= view.size <= MAX_FRAME_SIZE:
        return f"the size must be from 1 to {MAX_FRAME_SIZE} pixels, not {view.size}"
    if view.ortho_height is not None and not 0 < view.ortho_height < math.inf:
        return f"ortho_height must be above zero, not {view.ortho_height:g}"
    if not math.isfinite(view.hdri_rotation_degrees):
        return f"the HDRI's rotation must be a finite number, not {view.hdri_rotation_degrees:g}"
    if not 0 <= view.hdri_strength < math.inf:
        return f"the HDRI's strength must be finite and zero or more, not {view.hdri_strength:g}"
    return None
