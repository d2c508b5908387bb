"""Access to meshes that may be in Edit Mode, where their data is out of date."""

from collections.abc import Iterator
from contextlib import contextmanager

import bpy


@contextmanager
def suspend_edit_mode() -> Iterator[None]:
    """Switches to Object Mode and back, with the same objects and selection. A task must not yield inside it."""
    if bpy.context.mode != "EDIT_MESH":
        yield
        return
    objects = bpy.context.view_layer.objects
    edited = {obj for obj in objects if obj.mode == "EDIT"}
    _set_mode("OBJECT")
    try:
        yield
    finally:
        # Edit Mode applies to the selected objects, which need not be those that were being edited.
        toggled = edited.symmetric_difference(objects.selected)
        for obj in toggled:
            obj.select_set(obj in edited)
        _set_mode("EDIT")
        for obj in toggled:
            obj.select_set(obj not in edited)


def _set_mode(mode: str) -> None:
    """A timer's context has no window."""
    with bpy.context.temp_override(window=bpy.context.window or bpy.context.window_manager.windows[0]):
        bpy.ops.object.mode_set(mode=mode)
