"""Builds a renderer from a surface and reference images: voxelization, image encoding, flow sampling and decoding."""

import torch
from PIL import Image
from torch import Tensor

from burnish.catalog import locate_checkpoint
from burnish.geometry.surface import Surface
from burnish.job import Progress, scale_progress
from burnish.pretrained.gpu_memory import check_finite, check_gpu_requirements, gpu_memory_scope
from burnish.renderers.relittrellis.checkpoint import RelitTrellisCheckpoint
from burnish.renderers.relittrellis.flow import sample_latent
from burnish.renderers.relittrellis.image_conditioning import encode_image
from burnish.renderers.relittrellis.layers import to_half_precision
from burnish.renderers.relittrellis.renderer import RelitTrellisRenderer
from burnish.renderers.relittrellis.spec import MODEL_SPEC
from burnish.renderers.relittrellis.voxelization import voxelize_mesh

MAX_TRAINED_VOXEL_COUNT = 32_768
VOXEL_WARNING_FACTOR = 1.25  # a mesh that exceeds the trained count by more than this factor gets a note


class RelitTrellisPipeline:
    def __init__(self, checkpoint_directory: str | None, device: torch.device) -> None:
        """Raises InputError for a checkpoint that cannot be used on `device`."""
        self.checkpoint = checkpoint = RelitTrellisCheckpoint(locate_checkpoint(MODEL_SPEC, checkpoint_directory))
        check_gpu_requirements(MODEL_SPEC, checkpoint.parameter_count, device)
        self._encoder_directory = checkpoint.encoder.find_directory(checkpoint.directory, MODEL_SPEC.name)

    def build_renderer(
        self, surface: Surface, front_rotation: Tensor, cutouts: list[Image.Image], seed: int, progress: Progress
    ) -> RelitTrellisRenderer:
        """front_rotation: [3, 3] rotates the side that `cutouts` show to -Y."""
        checkpoint = self.checkpoint
        to_model = front_rotation / (2 * surface.positions.abs().max())
        voxels = voxelize_mesh(surface.positions @ to_model.T, surface.triangles)
        with gpu_memory_scope(MODEL_SPEC):
            progress("Loading RelitTrellis", 0)
            latent = self._generate_latent(
                voxels, self._encode_images(cutouts, surface.device), seed, scale_progress(progress, 0.1, 0.95)
            )
            features, registers = checkpoint.decoder.load_network(surface.device)(latent, voxels)
            check_finite(MODEL_SPEC, features)
            renderer = RelitTrellisRenderer(checkpoint, surface, to_model, features, registers, voxels)
        renderer.notes += checkpoint.encoder.get_notes()
        if len(voxels) > VOXEL_WARNING_FACTOR * MAX_TRAINED_VOXEL_COUNT:
            renderer.notes.append(f"The mesh fills {len(voxels):,} voxels, more than RelitTrellis was trained on.")
        return renderer

    def _encode_images(self, cutouts: list[Image.Image], device: torch.device) -> list[Tensor]:
        encoder = self.checkpoint.encoder.load_model(self._encoder_directory, device)
        return [encode_image(encoder, cutout, device) for cutout in cutouts]

    def _generate_latent(self, voxels: Tensor, image_tokens: list[Tensor], seed: int, progress: Progress) -> Tensor:
        flow = to_half_precision(self.checkpoint.flow.load_network(voxels.device))
        rng = torch.Generator().manual_seed(seed % 2**63)
        noise = torch.randn(len(voxels), flow.config.in_channels, generator=rng).to(voxels.device)
        return sample_latent(flow, self.checkpoint.pipeline_config, voxels, image_tokens, noise, progress)
