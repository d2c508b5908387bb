"""The Generate PBR job, from the selection to encoded textures. It does not modify the scene."""

from functools import partial
from typing import Literal

import bpy
import numpy as np

from burnish.engines.registry import ENGINES
from burnish.errors import InputError
from burnish.job import DEFAULT_ENGINE, Request, Slot

from .. import backend, preferences, scene_settings
from ..images.deferred_reader import DeferredImageReader
from ..materials.slots import is_painted, read_slot
from ..meshes import selection
from ..meshes.edit_mode import suspend_edit_mode
from ..meshes.selection import ObjectSnapshot
from ..tasks import TaskCoroutine, TaskProgress
from ..tasks.threads import run_in_threads
from .backend_requests import check_editable, request_with_storable_uvs
from .repaint import RepaintCompositor
from .result import JobResult, compute_average_colors, encode_textures, get_maps_by_label


def run_generate_job(
    scene: bpy.types.Scene, objects: list[bpy.types.Object], selected_faces_only: bool = False
) -> TaskCoroutine[JobResult]:
    settings = scene.burnish
    reference_properties = scene_settings.get_references(scene)
    if not reference_properties:
        raise InputError("Open a reference image first.")
    references = scene_settings.read_references(scene)
    scene_uid = scene.session_uid
    reference_uids = [reference.image.session_uid for reference in reference_properties]
    check_editable(objects)
    image_reader = DeferredImageReader(as_data=True)
    with suspend_edit_mode():
        snapshots, slot_readers = selection.read_objects(objects, partial(read_slot, image_reader), recenter=True)
        compositor = RepaintCompositor(objects, snapshots) if selected_faces_only else None
        if not compositor:
            _exclude_unpainted_slots(objects, snapshots)
        instancer_names = selection.find_instancer_names(objects)
    meshes = [snapshot.mesh for snapshot in snapshots]
    request = Request(meshes, [], references, int(settings.size), settings.seed, keep_light=True)
    request.checkpoint = preferences.get_path_preference("checkpoint")
    request.engine = settings.engine
    request.engine_settings = scene_settings.read_engine_settings(scene)
    request.cut_out = settings.cut_out
    label_prefix = "Repaint, " if selected_faces_only else ""
    if request.engine != DEFAULT_ENGINE:
        label_prefix += f"{ENGINES.get_spec(request.engine).label}, "
    label = f"{label_prefix}{references[0].name}, seed {request.seed}"
    setting_phrases = scene_settings.describe_generate_settings(scene)
    backend.get_client().start()  # the backend warms up while the images are read
    del scene, objects, settings, reference_properties  # an undo may free these from here on

    yield TaskProgress("Reading the materials")
    yield from image_reader.read_pending()
    request.slots = yield from run_in_threads(slot_readers)
    if compositor:
        request.size = max(request.size, (yield from compositor.read_old_maps()))
    result = yield from request_with_storable_uvs(snapshots, request, request.slots, lambda slot: Slot(slot.name))
    map_sets = [get_maps_by_label(texture_set) for texture_set in result.texture_sets]
    if compositor:
        map_sets = yield from compositor.blend_maps(result, map_sets)
    textures = yield from encode_textures(map_sets)
    result.notes += [
        f"The instances that {name} shows were not textured; realize them first." for name in instancer_names
    ]
    kind: Literal["pbr", "repaint"] = "repaint" if selected_faces_only else "pbr"
    job_result = JobResult(kind, label, setting_phrases, snapshots, result.assignments, textures, result.notes)
    job_result.average_colors = compute_average_colors(result.texture_sets)
    job_result.scene_uid = scene_uid
    job_result.reports = dict(zip(reference_uids, result.references, strict=True))
    job_result.reference_files = {
        uid: reference.file for uid, reference in zip(reference_uids, references, strict=True)
    }
    return job_result


def _exclude_unpainted_slots(objects: list[bpy.types.Object], snapshots: list[ObjectSnapshot]) -> None:
    """Glass is excluded, unless the selection has nothing else to texture."""
    materials_by_object = [selection.get_evaluated_materials(obj) for obj in selection.require_mesh_objects(objects)]
    for include_glass in (False, True):
        for snapshot, materials in zip(snapshots, materials_by_object, strict=True):
            slot_mask = np.array([is_painted(material, include_glass) for material in materials])
            snapshot.set_texture_mask(slot_mask[snapshot.material_slots])
        if any(snapshot.is_painted for snapshot in snapshots):
            return
    raise InputError("Every material of the selection is left out; tick one under Paint.")
