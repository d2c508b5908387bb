"""Requests textures from the backend, on UVs that the objects can store."""

from collections.abc import Callable
from typing import Any

import bpy

from burnish.errors import BurnishError, InputError
from burnish.job import Request
from burnish.scene import BakeRequest

from .. import backend
from ..meshes import selection, smart_uv_project, uv_transfer
from ..meshes.edit_mode import suspend_edit_mode
from ..meshes.selection import UV_NAME, ObjectSnapshot, SlotDescription
from ..tasks import TaskCoroutine, TaskProgress

BackendResult = Any  # a Result for a Request, and a bake result for a BakeRequest
EDITING_OPERATORS = ("TRANSFORM_OT", "MESH_OT", "UV_OT", "VIEW3D_OT_select")  # modal operators that hold mesh data


def check_editable(objects: list[bpy.types.Object]) -> None:
    for obj in selection.require_mesh_objects(objects):
        if not (obj.is_editable and obj.data.is_editable):
            raise InputError(f"{obj.name} is linked from another file; make it local first.")


def request_with_storable_uvs(
    snapshots: list[ObjectSnapshot],
    request: Request | BakeRequest,
    slots: list[SlotDescription],
    reset_slot: Callable[[SlotDescription], SlotDescription],
) -> TaskCoroutine[BackendResult]:
    """Runs `request`, and once more after unwrapping in Blender if an object cannot store the backend's UVs.

    slots: the request's slots or materials. reset_slot: see `uv_transfer.apply_uv_layout`.
    """
    without_uvs = [
        snapshot
        for snapshot in snapshots
        if snapshot.mesh.uvs is None and not uv_transfer.can_store_any_uvs(snapshot) and snapshot.is_painted
    ]
    yield from _unwrap_snapshots(without_uvs, slots, reset_slot)
    notes = {
        snapshot.mesh.name: f"{snapshot.mesh.name} had no UVs, so it got a UV map named {UV_NAME}."
        for snapshot in without_uvs
    }
    result = yield from _run_request(request)
    if _find_incompatible_snapshots(snapshots, result):
        notes |= yield from _unwrap_rejected_snapshots(snapshots, result, slots, reset_slot)
        result = yield from _run_request(request)
    if incompatible := _find_incompatible_snapshots(snapshots, result):
        name = incompatible[0].mesh.name
        raise InputError(f"{name} could not be unwrapped as it is; apply its modifiers and triangulate it first.")
    for snapshot, assignment in zip(snapshots, result.assignments, strict=True):
        if assignment.new_uvs is not None:
            snapshot.new_uvs = uv_transfer.to_corner_uvs(snapshot, assignment.new_uvs)
    result.notes = [*result.notes, *notes.values()]
    return result


def wait_until_scene_is_idle(fraction: float, allow_edit_mode: bool) -> TaskCoroutine[None]:
    """No undo step may be pushed during a modal edit. With allow_edit_mode, use `suspend_edit_mode` afterward."""
    modes = ("OBJECT", "EDIT_MESH") if allow_edit_mode else ("OBJECT",)
    while bpy.context.mode not in modes or _is_edit_operator_running():
        stage = "Waiting for you" if bpy.context.mode in modes else "Return to Object Mode to finish"
        yield TaskProgress(stage, fraction)


def _run_request(request: Request | BakeRequest) -> TaskCoroutine[BackendResult]:
    client = backend.get_client()
    job = client.submit(request)
    try:
        while job.outcome is None:
            yield TaskProgress(job.stage, job.fraction)
            client.poll()
    finally:
        client.cancel(job)  # does nothing once the job has ended
    if isinstance(job.outcome, BurnishError):
        raise job.outcome
    return job.outcome


def _find_incompatible_snapshots(snapshots: list[ObjectSnapshot], result: BackendResult) -> list[ObjectSnapshot]:
    """The snapshots whose objects cannot store the UVs that the backend generated."""
    return [
        snapshot
        for snapshot, assignment in zip(snapshots, result.assignments, strict=True)
        if assignment.new_uvs is not None and uv_transfer.to_corner_uvs(snapshot, assignment.new_uvs) is None
    ]


def _unwrap_rejected_snapshots(
    snapshots: list[ObjectSnapshot],
    result: BackendResult,
    slots: list[SlotDescription],
    reset_slot: Callable[[SlotDescription], SlotDescription],
) -> TaskCoroutine[dict[str, str]]:
    """Unwraps the snapshots whose UVs the backend replaced. Returns a note for each, by mesh name."""
    rejected = [
        snapshot
        for snapshot, assignment in zip(snapshots, result.assignments, strict=True)
        if assignment.new_uvs is not None and not uv_transfer.can_store_any_uvs(snapshot)
    ]
    yield from _unwrap_snapshots(rejected, slots, reset_slot)
    notes = {}
    for snapshot in rejected:
        name = snapshot.mesh.name
        if not snapshot.has_original_topology and uv_transfer.exclude_duplicate_faces(snapshot):
            notes[name] = f"{name} got a UV map named {UV_NAME}, and the copies that its modifiers make look alike."
        else:
            notes[name] = f"The UVs of {name} could not hold a texture, so it got a UV map named {UV_NAME}."
    return notes


def _unwrap_snapshots(
    snapshots: list[ObjectSnapshot],
    slots: list[SlotDescription],
    reset_slot: Callable[[SlotDescription], SlotDescription],
) -> TaskCoroutine[None]:
    if snapshots:
        is_repaint = snapshots[0].mesh.chosen is not None
        yield None
        yield from wait_until_scene_is_idle(0.0, allow_edit_mode=is_repaint)
        with suspend_edit_mode():
            unwrap_coroutine = smart_uv_project.unwrap_objects([obj for _, obj in _find_objects(snapshots)])
        layout = yield from unwrap_coroutine
        yield from wait_until_scene_is_idle(0.0, allow_edit_mode=is_repaint)
        with suspend_edit_mode():
            uv_transfer.apply_uv_layout(_find_objects(snapshots), layout, slots, reset_slot)
        yield None


def _find_objects(snapshots: list[ObjectSnapshot]) -> list[tuple[ObjectSnapshot, bpy.types.Object]]:
    pairs = [(snapshot, snapshot.find_object()) for snapshot in snapshots]
    for snapshot, obj in pairs:
        if obj is None:
            raise InputError(snapshot.stale_message)
    return pairs


def _is_edit_operator_running() -> bool:
    modal_operators = (operator for window in bpy.context.window_manager.windows for operator in window.modal_operators)
    return any(operator.bl_idname.startswith(EDITING_OPERATORS) for operator in modal_operators)
