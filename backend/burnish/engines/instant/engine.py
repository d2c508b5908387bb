"""Analyzes the references, and completes the surface that they do not show."""

import torch

from burnish.completion.material_field import MaterialField
from burnish.compute.cache import compute_fingerprint
from burnish.engines.base import EngineContext, EngineOutput
from burnish.engines.instant.analysis import ReferenceAnalysis, analyze_references
from burnish.engines.instant.spec import InstantSettings
from burnish.job import Progress, scale_progress
from burnish.reference.sizing import compute_reference_side_length


class InstantEngine:
    progress_fraction = 0.7

    def __init__(self, settings: InstantSettings, device: torch.device) -> None:
        pass

    def generate_materials(self, context: EngineContext, progress: Progress) -> EngineOutput:
        analysis, field = complete_materials(context, progress)
        return EngineOutput(field, analysis.reports, analysis.notes, analysis.aligned_images, analysis.views)


def complete_materials(context: EngineContext, progress: Progress) -> tuple[ReferenceAnalysis, MaterialField]:
    """All but the synthesis of detail is independent of the seed, and is cached."""
    request = context.request
    geometry = context.geometry
    max_side_length = compute_reference_side_length(request.references, request.size)

    def analyze_and_complete() -> tuple[ReferenceAnalysis, MaterialField]:
        analysis = analyze_references(
            context.networks,
            geometry,
            request.references,
            max_side_length,
            scale_progress(progress, 0.07, 0.8),
            request.cut_out,
        )
        progress("Completing the hidden side", 0.8)
        field = MaterialField(
            context.networks.views,
            geometry.surface,
            geometry.components,
            geometry.shadow_maps,
            analysis.views,
            analysis.external_sources,
            analysis.is_horizontal,
        )
        return analysis, field

    key = (context.networks, compute_fingerprint(request.references), max_side_length, request.cut_out)
    analysis, field = context.cache.get_or_compute(key, analyze_and_complete)
    return analysis, field.synthesize_detail(context.seed)
