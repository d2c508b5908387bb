"""The scene's view transform as a 3D LUT, since Blender applies none to what an add-on draws.

A background Blender process computes the LUT, because loading a transform such as AgX takes a third of a second.
"""

from typing import Any

import bpy
import numpy as np
from mathutils import Color

from burnish.errors import BackendError

from ..images import image_io
from ..tasks import TaskCoroutine, background_blender
from ..tasks.temporary_directory import create_temporary_directory

# The LUT's logarithmic input axis. One entry falls exactly on 1, where the Standard transform clips.
LUT_SIZE = 64
LUT_TOE = 1 / 511
LUT_STEPS_PER_STOP = 4.0
MAX_CACHED_LUTS = 8  # of 4 MB each
SETTING_NAMES = (
    "view_transform",
    "look",
    "gamma",
    "use_curve_mapping",
    "use_white_balance",
    "white_balance_temperature",
    "white_balance_tint",
)

# The display device, the view settings by name, and the control points of each curve.
ViewTransform = tuple[str, tuple[tuple[str, Any], ...], tuple[tuple[tuple[float, float], ...], ...]]
_lut_cache: dict[ViewTransform, np.ndarray] = {}


def read_view_transform(scene: bpy.types.Scene) -> ViewTransform:
    """Excludes exposure, which the shader applies."""
    view = scene.view_settings
    settings = tuple((name, getattr(view, name)) for name in SETTING_NAMES if name in view.bl_rna.properties)
    curves = view.curve_mapping.curves if view.use_curve_mapping else []
    points = tuple(tuple(point.location[:] for point in curve.points) for curve in curves)
    return scene.display_settings.display_device, settings, points


def load_lut(transform: ViewTransform) -> TaskCoroutine[np.ndarray]:
    """[blue, green * LUT_SIZE + red, 4] display values for linear Rec.709 colors."""
    if transform not in _lut_cache:
        error = BackendError("A background Blender process could not apply the scene's view transform.")
        lut = yield from background_blender.call_function(_compute_lut, transform, fallback_error=error)
        _lut_cache[transform] = lut
        if len(_lut_cache) > MAX_CACHED_LUTS:
            del _lut_cache[next(iter(_lut_cache))]
    return _lut_cache[transform]


def _compute_lut(transform: ViewTransform) -> np.ndarray:
    """Saves an image of the LUT's input colors through `transform`, and reads it back."""
    levels = LUT_TOE * (2 ** (np.arange(LUT_SIZE, dtype=np.float32) / LUT_STEPS_PER_STOP) - 1)
    colors = np.ones((LUT_SIZE**3, 4), np.float32)
    from_rec709 = [Color(axis).from_rec709_linear_to_scene_linear() for axis in np.eye(3)]
    grid = np.stack(np.meshgrid(levels, levels, levels, indexing="ij")[::-1], -1)
    colors[:, :3] = grid.reshape(-1, 3) @ from_rec709
    input_image = bpy.data.images.new("lut", LUT_SIZE**2, LUT_SIZE, float_buffer=True)
    input_image.pixels.foreach_set(colors.ravel())
    _apply_view_transform(bpy.context.scene, transform)
    with create_temporary_directory() as directory:
        path = directory / "lut.tif"
        input_image.save_render(str(path))
        output_image = bpy.data.images.load(str(path))
        output_image.colorspace_settings.is_data = True
        return np.ascontiguousarray(image_io.read_pixels(output_image)[::-1])


def _apply_view_transform(scene: bpy.types.Scene, transform: ViewTransform) -> None:
    scene.display_settings.display_device, settings, curves = transform
    for name, value in settings:
        setattr(scene.view_settings, name, value)
    for curve_index, points in enumerate(curves):
        curve = scene.view_settings.curve_mapping.curves[curve_index]
        curve.points[0].location = points[0]
        curve.points[1].location = points[-1]
        for point in points[1:-1]:
            curve.points.new(*point)
        scene.view_settings.curve_mapping.update()
    image_settings = scene.render.image_settings
    image_settings.file_format = "TIFF"
    image_settings.color_depth = "16"
    image_settings.tiff_codec = "NONE"
    scene.render.dither_intensity = 0
