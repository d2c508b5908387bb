"""One running preview: keeps the backend's Gaussians and radiance synchronized with the scene. Draws nothing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import bpy
import msgspec
import numpy as np
from bpy.types import Depsgraph, Object

from burnish.client import Job
from burnish.errors import BurnishError
from burnish.protocol import Lit
from burnish.renderers.registry import RENDERERS
from burnish.scene import Look, Model, PreviewRequest, Sky

from .. import backend, scene_settings, tasks
from ..lighting import environment_loader, world
from ..meshes import model, selection
from ..tasks import TaskCoroutine
from ..tasks.threads import run_in_thread
from . import view_transform
from .overrides import VisibilityOverrides
from .renderer import SplatGeometry, SplatRenderer
from .snapshot import PoseSnapshot, read_matrices

DEBOUNCE_SECONDS = 0.3  # without a change, before the slow work starts
# The session's coroutines, named by the stage text that the panel shows.
MODEL_STAGE = "Reading the materials"
ENVIRONMENT_STAGE = "Rendering the world"
GEOMETRY_STAGE = "Loading the Gaussians"
LUT_STAGE = "Reading the view transform"


class PreviewSession:
    """Identifies objects by session_uid, since Blender may free them at any time."""

    def __init__(self, context: bpy.types.Context, objects: list[Object], camera_position: list[float]) -> None:
        self.object_uids = {obj.session_uid for obj in objects}
        self.scene_uid = context.scene.session_uid
        self.camera_position = camera_position  # [4] homogeneous, in world space
        self.renderer: SplatRenderer | None = None
        self.motion: np.ndarray | None = None  # [4, 4] moves the Gaussians onto the objects; None if no transform does
        self.radiance_serial = 0  # of the newest shade request that has been answered
        self.light: world.EnvironmentLight | None = None
        self.last_edit_time: float | None = None
        self.job = Job()
        self._client = backend.get_client()
        self._request_serial = 0
        self._coroutines: dict[str, TaskCoroutine[None]] = {}  # by stage text; each takes several ticks
        self._needs_redraw = False
        self._environment_source: Sky | None = None
        self._view_transform: view_transform.ViewTransform | None = None
        self._lut = np.empty(0)
        self._requested_pose = self._drawn_pose = PoseSnapshot({})
        self._overrides = VisibilityOverrides()
        self._ignores_updates = False
        self._restart_job(context.scene, objects)

    @property
    def stage(self) -> str:
        """What the preview is waiting for; empty when it is up to date, or only radiance is pending."""
        stage = next((name for name in (ENVIRONMENT_STAGE, MODEL_STAGE) if name in self._coroutines), "")
        return stage or ("" if self._has_radiance else self.job.stage) or LUT_STAGE * (LUT_STAGE in self._coroutines)

    @property
    def notes(self) -> list[str]:
        return self._notes + self.job.notes

    @property
    def is_current(self) -> bool:
        is_debouncing = self.last_edit_time is not None or self._full_shading_time is not None
        return not (self.stage or is_debouncing or self.awaits_radiance)

    @property
    def awaits_radiance(self) -> bool:
        return self._has_radiance and self.radiance_serial != self._request_serial

    def get_objects(self, scene: bpy.types.Scene) -> list[Object]:
        return [obj for obj in scene.objects if obj.session_uid in self.object_uids]

    def update_state(self, scene: bpy.types.Scene, shading: bpy.types.View3DShading | None) -> bool:
        """Returns whether the viewports need a redraw. Raises BurnishError when the preview cannot continue."""
        is_edit_due = self.last_edit_time is not None and time.monotonic() - self.last_edit_time > DEBOUNCE_SECONDS
        if is_edit_due or scene_settings.get_preview_cache_key(scene) != self._cache_key:
            self._restart_job(scene, self.get_objects(scene))
        elif self._coroutines:
            self._advance_coroutine(next(iter(self._coroutines)))
        self._sync_view_transform(scene)
        self._sync_light(scene, world.select_light(scene, shading))
        self._client.poll()
        if isinstance(self.job.outcome, BurnishError):
            raise self.job.outcome
        if self.job.lit and self.job.lit.serial != self.radiance_serial and not self._coroutines:
            self._start_coroutine(GEOMETRY_STAGE, self._receive_radiance(self.job.lit))
        self._request_radiance()
        needs_redraw = self._needs_redraw
        self._needs_redraw = False
        return needs_redraw

    def handle_updates(self, scene: bpy.types.Scene, depsgraph: Depsgraph) -> None:
        """Call it after each evaluation of the previewed view layer's `depsgraph`."""
        objects = self.get_objects(scene)
        if not self._ignores_updates:
            self._detect_edits(objects, depsgraph)
        self._sync_objects(objects, depsgraph)

    def close(self) -> None:
        self._overrides.reset_overrides()
        self._client.cancel(self.job)
        for stage in list(self._coroutines):
            self._cancel_coroutine(stage)

    @contextmanager
    def _ignore_updates(self) -> Iterator[None]:
        """For the session's own changes, which Blender reports as edits of the objects."""
        bpy.context.view_layer.update()
        self._ignores_updates = True
        try:
            yield
            bpy.context.view_layer.update()
        finally:
            self._ignores_updates = False

    def _detect_edits(self, objects: list[Object], depsgraph: Depsgraph) -> None:
        materials = set(selection.get_materials(objects))
        for update in depsgraph.updates:
            is_previewed = update.id.original.session_uid in self.object_uids
            if is_previewed and update.is_updated_geometry:
                self._requested_pose.is_deformed = self._drawn_pose.is_deformed = True
            has_moved = update.is_updated_geometry or update.is_updated_transform
            if (is_previewed and has_moved) or update.id.original in materials:
                self.last_edit_time = time.monotonic()

    def _sync_objects(self, objects: list[Object], depsgraph: Depsgraph) -> None:
        """Moves the Gaussians with `objects`, and shows the meshes instead while no transform aligns them."""
        self.motion = self._drawn_pose.compute_motion(objects) if self.renderer else None
        self._overrides.apply_overrides(depsgraph, [] if self.motion is None else objects)

    def _start_coroutine(self, stage: str, coroutine: TaskCoroutine[None]) -> None:
        self._cancel_coroutine(stage)
        self._coroutines[stage] = coroutine
        self._advance_coroutine(stage)

    def _advance_coroutine(self, stage: str) -> None:
        """Round robin: an unfinished coroutine moves to the back of the queue."""
        with suppress(StopIteration):
            coroutine = self._coroutines.pop(stage)
            tasks.advance_coroutine(coroutine)
            self._coroutines[stage] = coroutine

    def _cancel_coroutine(self, stage: str) -> None:
        if coroutine := self._coroutines.pop(stage, None):
            coroutine.close()

    def _restart_job(self, scene: bpy.types.Scene, objects: list[Object]) -> None:
        self._client.cancel(self.job)
        self._cancel_coroutine(GEOMETRY_STAGE)
        with self._ignore_updates():
            _, model_loader, notes = model.read_model(objects)
        self._requested_pose = PoseSnapshot(read_matrices(objects))
        renderer_settings = scene_settings.read_renderer_settings(scene)
        self._notes = [] if getattr(renderer_settings, "references", None) else notes
        self._notes += [f"{name} is shown without its instances." for name in selection.find_instancer_names(objects)]
        self._cache_key = scene_settings.get_preview_cache_key(scene)
        self.last_edit_time = None
        self.job = Job()  # a placeholder until the request is sent
        self._last_request: tuple[object, object, Sky | None] = None, None, None  # camera, lighting and environment
        self._full_shading_time: float | None = None  # when to shade the back-facing Gaussians too
        self._has_radiance = False
        self.radiance_serial = self._request_serial
        gaussian_count = int(scene.burnish.detail)
        self._start_coroutine(MODEL_STAGE, self._submit_request(model_loader, gaussian_count, renderer_settings))

    def _submit_request(
        self, model_loader: TaskCoroutine[Model], gaussian_count: int, renderer_settings: msgspec.Struct
    ) -> TaskCoroutine[None]:
        self._client.start()  # the backend warms up while the images are read
        yield None
        scene_model = yield from model_loader
        renderer_name = RENDERERS.get_spec(renderer_settings).name
        request = PreviewRequest(
            scene_model, gaussian_count, renderer=renderer_name, renderer_settings=renderer_settings
        )
        self.job = self._client.submit(request)
        self._requested_pose.meshes = request.model.meshes

    def _sync_light(self, scene: bpy.types.Scene, light: world.EnvironmentLight) -> None:
        if self.light is None or light.source_key != self.light.source_key:
            self._start_coroutine(ENVIRONMENT_STAGE, self._load_environment(light, scene))
        self.light = light

    def _load_environment(self, light: world.EnvironmentLight, scene: bpy.types.Scene) -> TaskCoroutine[None]:
        self._environment_source = yield from environment_loader.load_environment(light, scene)

    def _request_radiance(self) -> None:
        """One shade request is in flight at a time, so the next is always for the newest camera and light.

        While those change, only front-facing Gaussians are shaded. The others follow at the first pause.
        """
        if self._coroutines.keys() - {LUT_STAGE} or self.light is None or self.radiance_serial != self._request_serial:
            return
        last_position, last_lighting, last_environment = self._last_request
        lighting = self.light.lighting
        has_new_environment = last_environment is not self._environment_source
        has_changed = (last_position, last_lighting) != (self.camera_position, lighting) or has_new_environment
        if has_changed or (self._full_shading_time is not None and time.monotonic() > self._full_shading_time):
            is_quick = has_changed and self._has_radiance
            self._request_serial += 1
            self._last_request = self.camera_position, lighting, self._environment_source
            self._full_shading_time = time.monotonic() + DEBOUNCE_SECONDS if is_quick else None
            environment_source = self._environment_source if has_new_environment else None
            shade_request = Look(self._request_serial, self.camera_position, lighting, environment_source, is_quick)
            self._client.look(self.job, shade_request)

    def _receive_radiance(self, reply: Lit) -> TaskCoroutine[None]:
        splats = self.job.splats
        assert splats
        if self.renderer is None or self.renderer.geometry.splats is not splats:
            pose = self._requested_pose
            geometry = yield from run_in_thread(lambda: SplatGeometry(splats, pose.meshes))
            self.renderer = self.renderer or SplatRenderer()
            self.renderer.set_geometry(geometry)
            self.renderer.set_lut(self._lut)
            with self._ignore_updates():
                depsgraph = bpy.context.evaluated_depsgraph_get()
                self._drawn_pose = pose
                self._overrides.scan_instances(depsgraph, self.object_uids)
                self._sync_objects(self.get_objects(bpy.context.scene), depsgraph)
                self._overrides.reset_overrides()  # the viewport renders again, and `handle_updates` applies them first
        self.renderer.set_radiance(reply.radiance)
        self._has_radiance = True
        self._needs_redraw = True
        self.radiance_serial = reply.serial

    def _sync_view_transform(self, scene: bpy.types.Scene) -> None:
        """Loads one LUT at a time, so that dragging a setting does not start a Blender process at every tick."""
        if LUT_STAGE in self._coroutines:
            return
        if (transform := view_transform.read_view_transform(scene)) != self._view_transform:
            self._view_transform = transform
            self._start_coroutine(LUT_STAGE, self._load_lut(transform))

    def _load_lut(self, transform: view_transform.ViewTransform) -> TaskCoroutine[None]:
        self._lut = yield from view_transform.load_lut(transform)
        if self.renderer:
            self.renderer.set_lut(self._lut)
            self._needs_redraw = True
