"""Bakes a model's ambient occlusion, or its lighting, onto its UVs."""

import numpy as np

from burnish.baking.texture_maps import bake_maps
from burnish.baking.uv_layout import plan_uv_layout
from burnish.compute.cache import SingleEntryCache
from burnish.compute.devices import choose_device, inference_context
from burnish.errors import InputError
from burnish.geometry.surface import Surface
from burnish.intrinsics.lighting.estimation import build_environment_shadow_maps
from burnish.job import Progress, scale_progress
from burnish.relighting.frame_renderer import build_model_surface
from burnish.relighting.physical_fields import BakedLightingField, OcclusionField
from burnish.relighting.renderer_factory import make_renderer
from burnish.relighting.splatted_fields import SplattedLightingField, SplattedMaterialField
from burnish.renderers.physical.material_sampler import MaterialSampler
from burnish.renderers.physical.precompute import PrecomputedScene, get_spacing_for_count, precompute_scene
from burnish.renderers.registry import RENDERERS, get_renderer_settings
from burnish.scene import Baked, BakeRequest
from burnish.shading.environment_map import EnvironmentMap, load_environment_map
from burnish.validation import check_size

BAKE_GAUSSIAN_COUNT = 1_200_000  # sets the resolution of the voxels and the shadow maps
OCCLUSION_CHANNEL = 5  # of a SplattedMaterialField, after base color, metallic and roughness


@inference_context()
def bake_model(request: BakeRequest, progress: Progress, uv_cache: SingleEntryCache[np.ndarray] | None = None) -> Baked:
    check_size(request.size)
    device = choose_device(request.device)
    environment = load_environment_map(request.sky, device) if request.sky else None
    surface = build_model_surface(request.model, device)
    field: OcclusionField | SplattedMaterialField | BakedLightingField | SplattedLightingField
    if request.what == "occlusion":
        field = _build_occlusion_field(request, surface, scale_progress(progress, 0, 0.5))
    else:
        field = _build_lighting_field(request, surface, environment, scale_progress(progress, 0, 0.5))
    progress("Checking the UVs", 0.5)
    layout = plan_uv_layout(surface, build_environment_shadow_maps(surface), field, request.size, uv_cache=uv_cache)
    notes = field.notes + layout.get_notes(request.model.meshes)
    baked = Baked([], field.strength, layout.get_assignments(surface), notes)
    has_materials = isinstance(field, SplattedMaterialField)
    for maps in bake_maps(field, layout, scale_progress(progress, 0.55, 1)):
        if has_materials:
            baked.materials.append(maps.to_texture_set())
        baked.pictures.append(maps.get_channels(OCCLUSION_CHANNEL if has_materials else 0))
    return baked


def _build_occlusion_field(
    request: BakeRequest, surface: Surface, progress: Progress
) -> OcclusionField | SplattedMaterialField:
    settings = get_renderer_settings(request)
    if RENDERERS.get_spec(settings).bakes_per_texel:
        return OcclusionField(_precompute_scene(request, surface, progress))
    occlusion = OcclusionField(_precompute_scene(request, surface, scale_progress(progress, 0, 0.2)))
    renderer = make_renderer(settings, surface, request.model, scale_progress(progress, 0.2, 0.8))
    return SplattedMaterialField(renderer, request.size, scale_progress(progress, 0.8, 1), occlusion)


def _build_lighting_field(
    request: BakeRequest, surface: Surface, environment: EnvironmentMap | None, progress: Progress
) -> BakedLightingField | SplattedLightingField:
    if environment is None or request.lighting is None:
        raise InputError("A lit bake needs an environment map in `sky`, and its `lighting`.")
    settings = get_renderer_settings(request)
    if RENDERERS.get_spec(settings).bakes_per_texel:
        sampler = MaterialSampler(surface, request.model, get_spacing_for_count(surface, request.size**2))
        return BakedLightingField(_precompute_scene(request, surface, progress), sampler, environment, request.lighting)
    renderer = make_renderer(settings, surface, request.model, scale_progress(progress, 0, 0.7))
    return SplattedLightingField(
        renderer, request.size, scale_progress(progress, 0.7, 1), environment, request.lighting
    )


def _precompute_scene(request: BakeRequest, surface: Surface, progress: Progress) -> PrecomputedScene:
    spacing = get_spacing_for_count(surface, min(BAKE_GAUSSIAN_COUNT, request.size**2))
    return precompute_scene(surface, request.model, spacing, progress)
