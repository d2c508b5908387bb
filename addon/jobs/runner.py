"""Runs one job at a time, and applies its result to the scene as one undo step."""

from collections.abc import Callable

import bpy

from burnish.errors import InputError

from ..tasks import Task, TaskCoroutine, TaskProgress, is_blocking
from .backend_requests import wait_until_scene_is_idle
from .result import JobResult

task = Task()
pending_result: JobResult | None = None  # the argument of the operator that applies it


def run_and_apply(job: TaskCoroutine[JobResult]) -> TaskCoroutine[list[str]]:
    """Returns the notes to display."""
    global pending_result
    result = yield from job
    operator = bpy.ops.burnish.apply if result.kind in ("pbr", "repaint") else bpy.ops.burnish.apply_bake
    allow_edit_mode = result.kind == "repaint"
    try:
        for texture in result.get_unique_textures():
            yield from wait_until_scene_is_idle(1.0, allow_edit_mode)
            yield TaskProgress("Loading the textures", 1.0)
            yield from texture.preload_image()
        yield from wait_until_scene_is_idle(1.0, allow_edit_mode)
        pending_result = result
        with bpy.context.temp_override(window=bpy.context.window or bpy.context.window_manager.windows[0]):
            _call_with_undo_step(operator)
    finally:
        pending_result = None
        result.discard_unused_textures()
    if result.error_message:
        raise InputError(result.error_message)
    return result.notes


def _call_with_undo_step(operator: Callable[..., set[str]]) -> None:
    """A blocking job runs inside a script's operator call, which suppresses the undo steps of nested operators.

    Without a step, the next undo frees the new materials while objects still use them, and Blender crashes.
    """
    if not is_blocking():
        operator("EXEC_DEFAULT", True)
    elif "FINISHED" in operator() and bpy.ops.ed.undo_history.poll():  # False until a script starts the undo stack
        bpy.ops.ed.undo_push(message=task.label)


@bpy.app.handlers.persistent
def stop_job(*_: object) -> None:
    task.stop()


@bpy.app.handlers.persistent
def clear_notes(*_: object) -> None:
    """After an undo, they may describe a result that no longer exists."""
    task.notes = []
