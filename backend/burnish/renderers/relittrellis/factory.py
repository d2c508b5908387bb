"""Builds the `relittrellis` renderer of one model, from its references or else from an image of it."""

from burnish.job import Progress, scale_progress
from burnish.reference.alignment.aligner import Aligner
from burnish.reference.analysis import analyze_reference, decode_reference
from burnish.reference.conditioning import compute_front_rotation, make_cutouts
from burnish.renderers.base import RendererContext
from burnish.renderers.relittrellis.pipeline import RelitTrellisPipeline
from burnish.renderers.relittrellis.renderer import RelitTrellisRenderer
from burnish.scene import RelitTrellis

MAX_REFERENCE_SIDE_LENGTH = 1024


def build_renderer(settings: RelitTrellis, context: RendererContext, progress: Progress) -> RelitTrellisRenderer:
    surface = context.surface
    pipeline = RelitTrellisPipeline(settings.checkpoint, surface.device)
    aligner = Aligner(surface)
    progress("Aligning the reference", 0)
    references = [
        analyze_reference(
            reference, decode_reference(reference, surface.device), aligner, [], MAX_REFERENCE_SIDE_LENGTH
        )
        for reference in settings.references
    ]
    images = make_cutouts(references) or [context.render_model_image(scale_progress(progress, 0, 0.2))]
    rotation = compute_front_rotation(references, surface.device)
    return pipeline.build_renderer(surface, rotation, images, settings.seed, scale_progress(progress, 0.2, 1))
