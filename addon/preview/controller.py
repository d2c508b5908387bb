"""Starts and stops the preview, and owns every timer and handler that it needs."""

import time
from dataclasses import dataclass, field

import bpy
import numpy as np
from bpy.app import handlers
from bpy.types import Context, SpaceView3D

from burnish.errors import BurnishError

from .. import redraw, tasks
from ..meshes import selection
from . import migration
from .session import PreviewSession

BUSY_INTERVAL = 0.003  # seconds between ticks while radiance is awaited
IDLE_INTERVAL = 0.015  # seconds
UPDATE_HANDLERS = (handlers.depsgraph_update_post, handlers.frame_change_post)


@dataclass
class PreviewState:
    session: PreviewSession | None = None
    error: str = ""
    view_layer: str = ""
    draw_handler: object = None
    camera_positions: dict[int, list[float]] = field(default_factory=dict)  # by viewport pointer
    active_space_pointer: int = 0  # the viewport that moved last


state = PreviewState()


def start_preview(context: Context) -> None:
    """In background mode, blocks until the Gaussians are shaded."""
    stop_preview()
    objects = selection.require_mesh_objects(list(context.view_layer.objects.selected))
    space = context.space_data if isinstance(context.space_data, SpaceView3D) else _get_active_space()
    camera_position: list[float] = _get_camera_position(space.region_3d) if space else [0, -1, 0, 0]
    state.session = PreviewSession(context, objects, camera_position)
    state.view_layer = context.view_layer.name
    state.active_space_pointer = space.as_pointer() if space else 0
    for listeners in UPDATE_HANDLERS:
        listeners.append(_handle_updates)
    state.draw_handler = SpaceView3D.draw_handler_add(_draw_viewport, (), "WINDOW", "POST_VIEW")
    bpy.app.timers.register(update_preview)
    if tasks.is_blocking():
        wait_until_current()


def wait_until_current() -> None:
    """For scripts, where no timer runs: blocks until the radiance matches the scene."""
    while update_preview() and state.session and not state.session.is_current:
        time.sleep(BUSY_INTERVAL)


@handlers.persistent
def stop_preview(*_: object) -> None:
    """Also a load_post handler, which migrates the loaded file."""
    tasks.stop_timer(update_preview)
    if state.session:
        state.session.close()
        SpaceView3D.draw_handler_remove(state.draw_handler, "WINDOW")
        for listeners in UPDATE_HANDLERS:
            if _handle_updates in listeners:
                listeners.remove(_handle_updates)
    state.session = None
    state.draw_handler = None
    state.camera_positions = {}
    state.error = ""
    migration.reveal_marked_objects()
    redraw.redraw_viewports()


def update_preview() -> float | None:
    """The timer callback. Returns the seconds until the next tick, or None once the preview has stopped."""
    session = state.session
    context = bpy.context
    if session is None:
        return None
    objects = session.get_objects(context.scene)
    previous_status = session.stage, session.light
    is_other_layer = context.scene.session_uid != session.scene_uid or context.view_layer.name != state.view_layer
    visible_count = sum(obj.visible_get() for obj in objects)
    if is_other_layer or context.mode != "OBJECT" or visible_count != len(session.object_uids):
        stop_preview()
        return None
    try:
        needs_redraw = session.update_state(context.scene, get_viewport_shading())
    except BurnishError as error:
        stop_preview()
        state.error = str(error)
        return None
    except Exception:
        stop_preview()
        raise
    if needs_redraw or previous_status != (session.stage, session.light):
        redraw.redraw_viewports()
    return BUSY_INTERVAL if session.awaits_radiance else IDLE_INTERVAL


def get_viewport_shading() -> bpy.types.View3DShading | None:
    return space.shading if (space := _get_active_space()) else None


def _handle_updates(scene: bpy.types.Scene, depsgraph: bpy.types.Depsgraph | None = None) -> None:
    session = state.session
    if not (session and depsgraph) or depsgraph.mode != "VIEWPORT":
        return
    if (scene.session_uid, depsgraph.view_layer.name) == (session.scene_uid, state.view_layer):
        session.handle_updates(scene, depsgraph)


def _draw_viewport() -> None:
    session = state.session
    context = bpy.context
    if session is None or context.scene.session_uid != session.scene_uid:
        return
    view = context.region_data
    space = context.space_data
    camera_position = _get_camera_position(view)
    if space.local_view and not any(obj.local_view_get(space) for obj in session.get_objects(context.scene)):
        return
    if state.camera_positions.setdefault(view.as_pointer(), camera_position) != camera_position:
        session.camera_position = state.camera_positions[view.as_pointer()] = camera_position
        state.active_space_pointer = space.as_pointer()
    if session.renderer and session.motion is not None:
        # With overlays off, EEVEE and Cycles leave no depth for an add-on to test against.
        has_depth = space.overlay.show_overlays or space.shading.type in ("SOLID", "WIREFRAME")
        exposure = context.scene.view_settings.exposure
        view_matrix = np.array(view.view_matrix) @ session.motion
        session.renderer.draw_splats(view.as_pointer(), view_matrix, view.window_matrix, exposure, has_depth)


def _get_camera_position(view: bpy.types.RegionView3D) -> list[float]:
    """[4] homogeneous: a direction for an orthographic view."""
    return list(view.view_matrix.inverted_safe().col[3 if view.is_perspective else 2])


def _get_active_space() -> SpaceView3D | None:
    spaces = [area.spaces.active for area in redraw.get_viewports()]
    return max(spaces, key=lambda space: space.as_pointer() == state.active_space_pointer, default=None)
