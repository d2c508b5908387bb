"""The stages of the engine. One model at a time is on the device."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from burnish.baking.view_projection import ViewProjection, make_generated_view
from burnish.catalog import locate_checkpoint
from burnish.completion.material_field import MaterialField
from burnish.compute.devices import release_gpu_memory
from burnish.engines.base import EngineContext, EngineOutput
from burnish.engines.instant.engine import complete_materials
from burnish.engines.lumitex import cameras, image_conditioning, sampler
from burnish.engines.lumitex.checkpoint import PIXELS_PER_TOKEN, LumiTexCheckpoint
from burnish.engines.lumitex.geometry_conditioning import GeometryConditioner
from burnish.engines.lumitex.lora import LoraAdapter
from burnish.engines.lumitex.material_field import LumiTexField, compute_reference_coverage
from burnish.engines.lumitex.spec import MODEL_SPEC
from burnish.engines.lumitex.token_packing import VIEW_COUNT
from burnish.engines.lumitex.transformer import Conditioning, MultiViewTransformer
from burnish.engines.lumitex.view_completion import complete_views, select_completion_views
from burnish.errors import InputError
from burnish.geometry.sampling import sample_surface
from burnish.intrinsics.material_view import MaterialView
from burnish.job import Channel, LumiTex, Preset, Progress, scale_progress
from burnish.pretrained.gpu_memory import GIGABYTE, check_gpu_requirements, get_free_vram, gpu_memory_scope
from burnish.reference.analysis import ObjectReference, Swatch
from burnish.reference.conditioning import compute_front_rotation, make_cutouts
from burnish.validation import check_choice

WORKING_MEMORY_BYTES = 5.5 * GIGABYTE  # besides the blocks that stay in VRAM
SURFACE_SAMPLE_COUNT = 20_000


class LumiTexEngine:
    progress_fraction = 0.9

    def __init__(self, settings: LumiTex, device: torch.device) -> None:
        """Raises InputError for settings, or a checkpoint, that cannot be used on this device."""
        _check_settings(settings)
        self.settings = settings
        self.device = device
        self.checkpoint = LumiTexCheckpoint(locate_checkpoint(MODEL_SPEC, settings.checkpoint))
        check_gpu_requirements(MODEL_SPEC, self.checkpoint.parameter_count, device)
        encoder = self.checkpoint.encoder
        self._encoder_directory = (
            encoder.find_directory(self.checkpoint.directory, MODEL_SPEC.name) if encoder else None
        )
        self.notes = self.checkpoint.notes + (encoder.get_notes() if encoder else [])

    def generate_materials(self, context: EngineContext, progress: Progress) -> EngineOutput:
        analysis, instant_field = complete_materials(context, scale_progress(progress, 0, 1 / 9))
        field = self.generate_field(
            instant_field, analysis.references, context.seed, scale_progress(progress, 1 / 9, 1)
        )
        delighted_views = [] if self.settings.shaded else analysis.views
        return EngineOutput(
            field, analysis.reports, analysis.notes + self.notes, analysis.aligned_images, delighted_views
        )

    def generate_field(
        self, instant_field: MaterialField, references: list[ObjectReference | Swatch], seed: int, progress: Progress
    ) -> LumiTexField:
        """instant_field: the instant engine's result for the same references."""
        conditioner = GeometryConditioner(instant_field.surface, compute_front_rotation(references, self.device))
        samples, _ = sample_surface(instant_field.surface, SURFACE_SAMPLE_COUNT)
        with gpu_memory_scope(MODEL_SPEC):
            views = self.generate_views(
                conditioner, make_cutouts(references)[0], seed, scale_progress(progress, 0, 0.9)
            )
            coverage = compute_reference_coverage(instant_field, samples)
            view_indices = select_completion_views(conditioner, samples, coverage)

            def iterate_completed_views() -> Iterator[MaterialView]:
                lvsm = self.checkpoint.lvsm.load_network(self.device)
                for count, (view_index, image) in enumerate(complete_views(lvsm, conditioner, views, view_indices)):
                    progress("Completing the views", 0.9 + 0.1 * count / (VIEW_COUNT + len(view_indices)))
                    gbuffer = conditioner.render_view(view_index, len(image))
                    yield make_generated_view(gbuffer, image, cameras.VIEW_WEIGHTS[view_index])

            projection = ViewProjection(iterate_completed_views(), 3 * len(views), self.device)
            return LumiTexField(instant_field, projection, samples, self.settings)

    def generate_views(
        self, conditioner: GeometryConditioner, cutout: Image.Image, seed: int, progress: Progress
    ) -> list[Tensor]:
        """uint8 [6, S, S, 3] of color; and of metallic and roughness, if the checkpoint has that LoRA."""
        progress("Loading LumiTex", 0)
        checkpoint = self.checkpoint
        size = checkpoint.resolution
        reference_image = image_conditioning.center_on_gray(cutout)
        adapters = {"Painting the colors": LoraAdapter() if self.settings.shaded else checkpoint.albedo_lora}
        features = None
        if checkpoint.metallic_roughness_lora and checkpoint.encoder:
            adapters["Painting metallic and roughness"] = checkpoint.metallic_roughness_lora
            features = image_conditioning.extract_dino_features(
                checkpoint.encoder.load_model(self._encoder_directory, self.device),
                reference_image,
                size // PIXELS_PER_TOKEN,
            )
        vae = checkpoint.vae.load_network(self.device)

        def encode_images(images: list[Image.Image]) -> Tensor:
            return sampler.encode_images(vae, torch.tensor(np.array([image.resize((size, size)) for image in images])))

        @functools.cache
        def encode_normals(use_normal_maps: bool) -> Tensor:
            gbuffers = (conditioner.render_view(view_index, 2 * size) for view_index in range(VIEW_COUNT))
            return encode_images([conditioner.render_normal_map(gbuffer, use_normal_maps) for gbuffer in gbuffers])

        has_normal_maps = any(slot.normal_map is not None for slot in conditioner.surface.slots)
        reference_tokens = encode_images([reference_image])
        views = []
        for index, (stage, adapter) in enumerate(adapters.items()):
            normal_tokens = encode_normals(has_normal_maps and adapter is not checkpoint.metallic_roughness_lora)
            conditioning = Conditioning(normal_tokens, reference_tokens, features)
            stage_progress = scale_progress(progress, index / len(adapters), (index + 1) / len(adapters))
            tokens = self._denoise_views(adapter, conditioning, seed, functools.partial(stage_progress, stage))
            views.append(sampler.decode_tokens(vae, tokens))
        return views

    def _denoise_views(
        self, adapter: LoraAdapter, conditioning: Conditioning, seed: int, progress: Callable[[float], None]
    ) -> Tensor:
        checkpoint = self.checkpoint
        noise = sampler.sample_noise(conditioning.normals, seed)
        step_count = sampler.STEP_COUNTS[self.settings.preset]
        scheduler = sampler.make_scheduler(checkpoint.scheduler_config, step_count, noise.shape[1])
        memory_budget = math.inf
        if self.device.type == "cuda":
            release_gpu_memory()
            allowed_bytes = (self.settings.memory or math.inf) * GIGABYTE - torch.cuda.memory_reserved(self.device)
            memory_budget = min(get_free_vram(self.device), allowed_bytes) - WORKING_MEMORY_BYTES
            conditioning = Conditioning(
                conditioning.normals.bfloat16(), conditioning.reference.bfloat16(), conditioning.features
            )
        transformer = MultiViewTransformer(
            checkpoint.build_transformer(),
            checkpoint.weights,
            adapter,
            conditioning,
            scheduler.timesteps,
            self.settings.sharing,
            memory_budget,
        )
        return sampler.denoise_latents(transformer, scheduler, noise, progress)


def _check_settings(settings: LumiTex) -> None:
    check_choice(settings.preset, get_args(Preset), "a LumiTex preset")
    check_choice(settings.metallic_in, get_args(Channel), "a metallic channel")
    if not 0 <= settings.sharing <= 1:
        raise InputError(f"The sharing must be from 0 to 1, not {settings.sharing:g}.")
    if settings.memory is not None and not settings.memory >= MODEL_SPEC.min_vram_gb:
        raise InputError(f"LumiTex needs {MODEL_SPEC.min_vram_gb} GB of VRAM, not {settings.memory:g}.")
