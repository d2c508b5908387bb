"""The texturing pipeline: analyze the geometry, run an engine, and bake its material field."""

import functools
import os
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import torch

from burnish.baking import auxiliary_maps
from burnish.baking.texture_maps import bake_maps
from burnish.baking.uv_layout import plan_uv_layout
from burnish.compute.cache import SingleEntryCache, compute_fingerprint
from burnish.compute.devices import choose_device, inference_context
from burnish.engines.base import Engine, EngineContext, EngineOutput
from burnish.engines.geometry_analysis import GeometryAnalysis, analyze_geometry
from burnish.engines.registry import EngineChoice, get_requested_engine
from burnish.errors import InputError
from burnish.geometry.surface import Surface, build_surface
from burnish.io.images import encode_png
from burnish.job import MIN_SIZE, Mesh, Progress, Reference, Request, Result, Slot, ignore_progress, scale_progress
from burnish.models import dinov2
from burnish.models.model_cache import DEFAULT_MODEL_CACHE, ModelCache
from burnish.models.networks import WEIGHTS_FILENAME, Networks, load_networks
from burnish.texturing.memory_estimate import check_memory_budget
from burnish.validation import check_size

LIGHT_MAP_SIZE = 512


class TexturingPipeline:
    """Owns the loaded models, and the intermediate results of its last job.

    A job with another seed or setting starts at the first stage whose input differs.
    """

    def __init__(self, models: ModelCache | None = None) -> None:
        self._models = models or ModelCache()
        self._user_networks: SingleEntryCache[Networks] = SingleEntryCache()
        self._geometry: SingleEntryCache[GeometryAnalysis] = SingleEntryCache()
        self._references: SingleEntryCache[Any] = SingleEntryCache()
        self._uvs: SingleEntryCache[np.ndarray] = SingleEntryCache()

    @inference_context()
    def generate_textures(self, request: Request, progress: Progress = ignore_progress) -> Result:
        """Raises InputError for what the user can correct, and MemoryError when a device runs out of memory."""
        check_size(request.size)
        check_memory_budget(request)
        if not request.references:
            raise InputError("There is no reference image.")
        device = choose_device(request.device)
        with self._models.activate():
            networks, engine = self.load_engine(get_requested_engine(request), device)
            progress("Reading the mesh", 0)
            geometry = self._analyze_geometry(request, device)
            context = EngineContext(request, request.seed % 2**63, geometry, networks, self._references)
            output = engine.generate_materials(context, scale_progress(progress, 0, engine.progress_fraction))
            return self._bake_textures(request, geometry, output, scale_progress(progress, engine.progress_fraction, 1))

    def load_engine(self, choice: EngineChoice, device: torch.device) -> tuple[Networks, Engine]:
        """Raises InputError for settings or weights that cannot be used on `device`."""
        networks = self._load_networks(choice.networks_directory, device)
        return networks, choice.spec.load_factory()(choice.settings, device)

    def preload_models(self, device_name: str = "auto") -> None:
        """Load those that every job needs."""
        device = choose_device(device_name)
        self._load_networks(None, device)
        with self._models.activate():
            dinov2.load_dinov2(device)

    def clear_results(self) -> None:
        """Free the intermediate results of the last job."""
        for cache in (self._geometry, self._references, self._uvs):
            cache.clear()

    def clear_cache(self) -> None:
        """Free those, and the models."""
        self.clear_results()
        self._user_networks.clear()
        self._models.clear()

    def _load_networks(self, directory: str | None, device: torch.device) -> Networks:
        """A user's networks are reloaded when their file has changed, since training writes to the same path."""
        if not directory:
            return self._models.get_or_load(_load_bundled_networks, device)
        try:
            status = os.stat(os.path.join(directory, WEIGHTS_FILENAME))
        except (OSError, ValueError):
            return load_networks(directory, device)  # which names the cause
        key = (directory, status.st_ino, status.st_size, status.st_mtime_ns, device)
        return self._user_networks.get_or_compute(key, lambda: load_networks(directory, device))

    def _analyze_geometry(self, request: Request, device: torch.device) -> GeometryAnalysis:
        def build_analysis() -> GeometryAnalysis:
            self._references.clear()
            return analyze_geometry(build_surface(request.meshes, request.slots, device))

        meshes = [msgspec.structs.replace(mesh, chosen=None) for mesh in request.meshes]
        slot_maps = [(slot.normal_map, slot.occlusion_map) for slot in request.slots]  # a result renames the slots
        return self._geometry.get_or_compute((compute_fingerprint(meshes, slot_maps), device), build_analysis)

    def _bake_textures(
        self, request: Request, geometry: GeometryAnalysis, output: EngineOutput, progress: Progress
    ) -> Result:
        surface = geometry.surface
        progress("Checking the UVs", 0)
        blend = _make_blend_field(request.meshes, surface)
        layout = plan_uv_layout(
            surface,
            geometry.shadow_maps,
            blend or output.field,
            request.size,
            allow_stacked_uvs=bool(blend),
            uv_cache=self._uvs,
        )
        baked_sets = bake_maps(output.field, layout, scale_progress(progress, 0.15, 0.95))
        texture_sets = [maps.to_texture_set() for maps in baked_sets]

        alpha = auxiliary_maps.make_alpha_field(surface, output.aligned_images)
        light = None
        if request.keep_light and output.delighted_views:
            light = auxiliary_maps.make_removed_light_field(surface, output.delighted_views, output.aligned_images)
        light_layout = replace(layout, sizes=[min(size, LIGHT_MAP_SIZE) for size in layout.sizes])
        for name, field, map_layout in (
            ("alpha", alpha, layout),
            ("blend", blend, layout),
            ("light", light, light_layout),
        ):
            if field:
                baked_sets = bake_maps(field, map_layout, scale_progress(progress, 0.95, 0.95))
                for texture_set, maps in zip(texture_sets, baked_sets, strict=False):
                    setattr(texture_set, name, maps.get_channels())
        progress("Baking", 1)

        notes = list(output.notes)
        if request.cut_out and not alpha:
            notes.append("Nothing was cut out, since no image of this object has transparent parts.")
        notes += layout.get_notes(request.meshes)
        return Result(texture_sets, layout.get_assignments(surface), output.reports, notes)


@functools.cache
def get_default_pipeline() -> TexturingPipeline:
    """The one behind `burnish.generate` and the backend process."""
    return TexturingPipeline(DEFAULT_MODEL_CACHE)


def warm_up(device: str = "auto") -> None:
    """Run a small job, so that its kernels are compiled and cached."""
    positions = np.array([[0, 0, 0], [1, 0, 0], [0, 0, 1]], float)
    triangle = Mesh("warm-up", positions, np.array([[0, 1, 2]]), np.zeros(1, int), uvs=np.eye(3, 2)[None])
    image = np.pad(np.tri(64, dtype=np.uint8), 16)[..., None] * np.array([200, 120, 60, 255], np.uint8)
    reference = Reference("warm-up", encode_png(image), "same")
    request = Request([triangle], [Slot("warm-up")], [reference], MIN_SIZE, device=device, keep_light=True)
    pipeline = get_default_pipeline()
    pipeline.generate_textures(request)
    pipeline.clear_results()


def _load_bundled_networks(device: torch.device) -> Networks:
    return load_networks(None, device)


def _make_blend_field(meshes: list[Mesh], surface: Surface) -> auxiliary_maps.AuxiliaryField | None:
    """None unless the job is a repaint."""
    if all(mesh.chosen is None for mesh in meshes):
        return None
    masks = [np.zeros(len(mesh.triangles), bool) if mesh.chosen is None else mesh.chosen for mesh in meshes]
    repaint_mask = torch.tensor(np.concatenate(masks), dtype=torch.bool, device=surface.device)
    return auxiliary_maps.make_blend_field(surface, repaint_mask)
