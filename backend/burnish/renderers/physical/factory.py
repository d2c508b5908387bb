"""Builds the `physical` renderer of one model."""

from burnish.job import Progress
from burnish.renderers.base import RendererContext
from burnish.renderers.physical.precompute import precompute_scene
from burnish.renderers.physical.renderer import PhysicalRenderer
from burnish.renderers.physical.spec import PhysicalSettings


def build_renderer(settings: PhysicalSettings, context: RendererContext, progress: Progress) -> PhysicalRenderer:
    scene = precompute_scene(context.surface, context.model, context.spacing, progress, context.max_voxel_count)
    return PhysicalRenderer(scene)
