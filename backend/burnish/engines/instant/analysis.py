"""From references to material views, and to source samples for the surface that no view shows."""

from dataclasses import dataclass, field

from burnish.completion.exemplars import SOURCE_SAMPLE_COUNT, Exemplar, SourceSamples
from burnish.completion.material_transfer import transfer_materials
from burnish.completion.swatch import has_horizontal_orientation, make_swatch_exemplar, sample_swatch_sources
from burnish.engines.geometry_analysis import GeometryAnalysis
from burnish.geometry.sampling import sample_surface
from burnish.intrinsics.delight import delight_image
from burnish.intrinsics.harmonization import harmonize_views
from burnish.intrinsics.material_view import MaterialView
from burnish.intrinsics.occlusion_margins import reject_occlusion_margins
from burnish.intrinsics.posed_view import predict_posed_materials
from burnish.intrinsics.prediction import predict_materials
from burnish.intrinsics.registration import register_views, select_detail_views
from burnish.intrinsics.view_sampler import MultiViewSampler
from burnish.job import Progress, Reference, ReferenceReport, scale_progress
from burnish.limits import MAX_REFERENCE_COUNT
from burnish.models.networks import Networks
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.alignment.warp import AlignedImage, warp_to_silhouette
from burnish.reference.analysis import ObjectReference, Swatch, decode_reference
from burnish.reference.report import make_reference_report
from burnish.reference.sheet import analyze_reference_views

MAX_HIDDEN_CONFIDENCE = 0.1  # swatches cover the points where the views' confidence is lower


@dataclass
class ReferenceAnalysis:
    references: list[ObjectReference | Swatch] = field(default_factory=list)  # one for each view of a sheet
    views: list[MaterialView] = field(default_factory=list)
    aligned_images: list[AlignedImage] = field(default_factory=list)  # one for each view
    external_sources: list[SourceSamples] = field(default_factory=list)  # from similar objects and swatches
    reports: list[ReferenceReport] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_horizontal: bool = False  # the texture orientation on components that have no long axis


def analyze_references(
    networks: Networks,
    geometry: GeometryAnalysis,
    references: list[Reference],
    max_side_length: int,
    progress: Progress,
    cut_out: bool = False,
) -> ReferenceAnalysis:
    """Each reference is reduced to `max_side_length` pixels. Only one at a time is in memory at full size."""
    surface, components, _, aligner = geometry
    analysis = ReferenceAnalysis()
    swatches: list[Swatch] = []
    cameras: list[OrbitCamera] = []
    for index, reference in enumerate(references):
        progress("Aligning the reference", index / len(references))
        # Each view of a sheet counts toward the limit, and each later reference has at least one.
        later_count = len(references) - index - 1
        max_view_count = MAX_REFERENCE_COUNT - len(analysis.references) - later_count
        results = analyze_reference_views(
            reference,
            decode_reference(reference, surface.device),
            aligner,
            cameras,
            max_side_length,
            scale_progress(progress, index / len(references), (index + 0.5) / len(references)),
            cut_out,
            max_view_count=max_view_count,
        )
        if len(results) == max_view_count > 1:
            analysis.notes.append(
                f"No more than {max_view_count} views of {reference.name} were used: "
                f"a job takes {MAX_REFERENCE_COUNT} in all."
            )
        analysis.references += results
        for result_index, analyzed in enumerate(results):
            progress("Removing the light", (index + 0.5 + 0.5 * result_index / len(results)) / len(references))
            if isinstance(analyzed, Swatch):
                swatches.append(analyzed)
            else:
                _add_object_reference(networks, geometry, analyzed, analysis)
                cameras.append(analyzed.camera)
        analysis.reports.append(make_reference_report(surface, reference.name, results))
    views = reject_occlusion_margins(analysis.views, analysis.aligned_images)
    views = harmonize_views(views, components.instance_group[surface.component_ids])
    views, analysis.aligned_images = register_views(views, analysis.aligned_images)
    analysis.views = select_detail_views(views)
    if swatches:
        exemplars = [make_swatch_exemplar(networks.height, swatch) for swatch in swatches]
        _assign_swatches(geometry, exemplars, analysis)
    return analysis


def _add_object_reference(
    networks: Networks, geometry: GeometryAnalysis, analyzed: ObjectReference, analysis: ReferenceAnalysis
) -> None:
    surface, components, shadow_maps, _ = geometry
    foreground = analyzed.foreground
    camera = analyzed.camera
    if analyzed.pose and analyzed.kind == "same":
        view, aligned = predict_posed_materials(networks, surface, foreground, analyzed.pose)
        analysis.views.append(view)
        analysis.aligned_images.append(aligned)
    elif analyzed.kind == "same":
        aligned = warp_to_silhouette(surface, foreground, camera)
        analysis.aligned_images.append(aligned)
        delighting = delight_image(surface, shadow_maps, aligned)
        analysis.views.append(predict_materials(networks, surface, components, shadow_maps, aligned, delighting))
    if analyzed.pose:
        is_projected = analyzed.kind == "same"
        if sources := transfer_materials(
            networks, surface, components, foreground, analyzed.pose, is_projected=is_projected
        ):
            analysis.external_sources.append(sources)


def _assign_swatches(geometry: GeometryAnalysis, exemplars: list[Exemplar], analysis: ReferenceAnalysis) -> None:
    """Swatches cover what no view shows. Several go round-robin over the instance groups, the largest first."""
    surface = geometry.surface
    samples, _ = sample_surface(surface, SOURCE_SAMPLE_COUNT)
    confidence = MultiViewSampler(analysis.views, surface.device).sample_views(samples).confidence
    is_hidden = confidence < MAX_HIDDEN_CONFIDENCE
    instance_groups = geometry.components.instance_group[surface.component_ids[samples.triangle_indices]]
    _, group_indices, group_sizes = instance_groups.unique(return_inverse=True, return_counts=True)
    swatch_indices = group_sizes.argsort(descending=True).argsort()[group_indices] % len(exemplars)
    analysis.is_horizontal = has_horizontal_orientation(exemplars[0])
    names = [report.name for report in analysis.reports if report.kind == "swatch"]
    for index, exemplar in enumerate(exemplars):
        if (mask := is_hidden & (swatch_indices == index)).any():
            analysis.external_sources.append(sample_swatch_sources(exemplar, samples[mask]))
        else:
            analysis.notes.append(f"{names[index]} was not used: no part of the mesh was left for it.")
