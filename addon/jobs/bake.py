"""The Bake job, from the selection to encoded textures. It does not modify the scene."""

import bpy

from burnish.errors import InputError
from burnish.renderers.registry import RENDERERS
from burnish.scene import BakeRequest

from .. import scene_settings
from ..lighting import environment_loader, world
from ..meshes import model, selection
from ..tasks import TaskCoroutine, TaskProgress
from .backend_requests import check_editable, request_with_storable_uvs
from .result import JobResult, compute_average_colors, encode_textures, get_maps_by_label


def run_bake_job(
    scene: bpy.types.Scene, objects: list[bpy.types.Object], shading: bpy.types.View3DShading | None
) -> TaskCoroutine[JobResult]:
    check_editable(objects)
    if instancer_names := selection.find_instancer_names(objects):
        raise InputError(f"{instancer_names[0]} shows instances, which cannot be baked; realize them first.")
    snapshots, model_reader, notes = model.read_model(objects, recenter=True)
    kind = scene.burnish.bake
    size = int(scene.burnish.size)
    renderer = RENDERERS.get_spec(scene.burnish.renderer)
    renderer_settings = scene_settings.read_renderer_settings(scene)
    notes = notes if kind == "lit" and not renderer.uses_references else []
    light = world.select_light(scene, shading) if kind == "lit" else None
    setting_phrases = scene_settings.describe_bake_settings(scene, light.label if light else None)
    environment_source = lighting = None
    if light:
        lighting = light.lighting
        environment_source = yield from environment_loader.load_environment(light, scene)
    del scene, objects, shading  # an undo may free these from here on

    yield TaskProgress("Reading the materials")
    scene_model = yield from model_reader
    request = BakeRequest(
        scene_model,
        kind,
        environment_source,
        lighting,
        size,
        renderer=renderer.name,
        renderer_settings=renderer_settings,
    )
    baked = yield from request_with_storable_uvs(snapshots, request, scene_model.materials, lambda material: material)
    label = "Lit" if kind == "lit" else "Occlusion"
    map_sets = [{label: image} for image in baked.pictures]
    for maps, texture_set in zip(map_sets, baked.materials, strict=False):
        maps |= get_maps_by_label(texture_set)
    textures = yield from encode_textures(map_sets)
    notes = notes + baked.notes
    average_colors = compute_average_colors(baked.materials)
    return JobResult(
        kind,
        f"Baked {label}",
        setting_phrases,
        snapshots,
        baked.assignments,
        textures,
        notes,
        average_colors,
        baked.strength,
    )
