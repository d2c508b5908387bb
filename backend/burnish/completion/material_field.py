"""The completed materials, as a function of position on the surface."""

import copy
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from burnish.completion.exemplars import SourceSamples, sample_view_sources
from burnish.completion.inpainting import SurfaceInpainter
from burnish.completion.inpainting_sampler import InpaintingSampler
from burnish.completion.point_features import PointFeatureExtractor
from burnish.completion.region_growth import Observations
from burnish.completion.symmetry import LOW_CONFIDENCE_LAYER, find_symmetries
from burnish.completion.view_synthesis import KnownPoints
from burnish.compute.parallel import parallel_map, run_in_parallel
from burnish.compute.segment_ops import resample_systematic
from burnish.geometry.sampling import ComponentStatistics, SurfaceSamples, sample_surface
from burnish.geometry.surface import Surface
from burnish.imaging import apply_smoothstep
from burnish.intrinsics.material_view import PBR_CHANNEL_COUNT, MaterialView
from burnish.intrinsics.view_sampler import BlendLayer, Exclusion, MultiViewSampler, ViewSamples
from burnish.models.view_synthesis import ViewNetwork
from burnish.shading.shadow_maps import ShadowMaps


@dataclass(frozen=True)
class CompletionConfig:
    sample_count: int = 18_000  # surface samples that store the inpainting
    min_remaining_weight: float = 0.05  # a sample that the views leave more uncovered than this is an inpainting target
    observation_confidence_range: tuple[float, float] = (0.3, 0.9)  # smoothstep edges; regions grow from these samples
    min_observed_coverage: float = 1e-3  # by the blend layers; a sample with less has no material
    min_exposed_visibility: float = 0.05  # ambient visibility; a sample with less is enclosed
    max_copied_count: int = 450  # sources on the surface that symmetry covers


DEFAULT_CONFIG = CompletionConfig()


class MaterialField:
    """Composites, front to back: the views at a point, the views at its symmetric points, and the inpainting."""

    channel_count = PBR_CHANNEL_COUNT
    has_height = True

    def __init__(
        self,
        network: ViewNetwork,
        surface: Surface,
        component_statistics: ComponentStatistics,
        shadow_maps: ShadowMaps,
        views: list[MaterialView],
        external_sources: list[SourceSamples],
        is_horizontal: bool,
        config: CompletionConfig = DEFAULT_CONFIG,
    ) -> None:
        """external_sources: from swatches and similar objects. is_horizontal: see `compute_texture_axes`."""
        self.surface = surface
        self._sampler = MultiViewSampler(views, surface.device)

        def describe_sources() -> tuple[PointFeatureExtractor, list[SourceSamples]]:
            view_sources = parallel_map(
                lambda view: sample_view_sources(surface, component_statistics, view, len(views)), views, surface.device
            )
            return PointFeatureExtractor(surface, component_statistics, shadow_maps), [*view_sources, *external_sources]

        symmetries, description = run_in_parallel(
            lambda: find_symmetries(surface, component_statistics, self._sampler), describe_sources, surface.device
        )
        extractor, sources = description
        self._layers = symmetries.build_layers() if symmetries else None
        # A face just under another, as skin under a shirt, passes the views' depth test but has its own material.
        self._is_exposed = ~surface.enclosed_mask
        for view in views:
            self._is_exposed[view.gbuffer.triangle_indices] = True
        points, _ = sample_surface(surface, config.sample_count)
        samples = self._composite_views(points)
        observations, copied_points = self._observe_points(points, samples, shadow_maps, config)
        self._inpainter = SurfaceInpainter(
            network,
            extractor,
            sources,
            copied_points,
            points,
            observations,
            samples.remaining_weight > config.min_remaining_weight,
            is_horizontal,
        )
        self._inpainting: InpaintingSampler | None = None

    def synthesize_detail(self, seed: int) -> Self:
        """A copy whose hidden surface has the regions and the detail of `seed`."""
        field = copy.copy(self)
        field._inpainting = self._inpainter.synthesize_materials(seed)
        return field

    def __call__(self, points: SurfaceSamples) -> Tensor:
        """Materials [N, 6]."""
        samples = self._composite_views(points)
        self._inpainting = self._inpainting or self._inpainter.synthesize_materials(0)
        self._inpainting.add_materials(samples.materials, samples.remaining_weight, points)
        return samples.materials

    def get_confidence(self, points: SurfaceSamples) -> Tensor:
        """[N] the highest confidence of any view at each point."""
        return self._sampler.sample_views(points).confidence * self._is_exposed[points.triangle_indices]

    def get_text_mask(self, points: SurfaceSamples) -> Tensor:
        """[N] bool: whether a view shows text at each point."""
        return self._sampler.sample_views(points).text_mask > 0.5

    def _observe_points(
        self, points: SurfaceSamples, samples: ViewSamples, shadow_maps: ShadowMaps, config: CompletionConfig
    ) -> tuple[Observations, KnownPoints]:
        """What the views show at `points`, and a subset of those that only symmetry covers."""
        coverage = 1 - samples.remaining_weight
        materials = samples.materials / coverage[:, None].clamp(min=config.min_observed_coverage)
        direct = self.get_confidence(points)
        repeatable = self._sampler.sample_views(points, BlendLayer(exclusion=Exclusion.NON_REPEATABLE)).confidence
        weights = apply_smoothstep(
            samples.confidence - (direct - repeatable).relu(), *config.observation_confidence_range
        )
        weights *= coverage >= config.min_observed_coverage  # a layer may have confidence, but no opacity
        copied_weights = weights * (direct < config.observation_confidence_range[0])
        copied_count = int(config.max_copied_count * copied_weights.sum() / (weights.sum() + 1))
        indices = resample_systematic(copied_weights, copied_count)
        copied_points = KnownPoints(points[indices], materials[indices], weights[indices], points.normals[indices])
        is_open = (
            shadow_maps.compute_ambient_visibility(points.positions, points.normals) > config.min_exposed_visibility
        )
        is_exposed = self._is_exposed[points.triangle_indices] & (is_open | (weights > 0))
        return Observations(materials, weights, is_exposed), copied_points

    def _composite_views(self, points: SurfaceSamples) -> ViewSamples:
        if self._layers is None:
            samples = self._sampler.sample_views(points, LOW_CONFIDENCE_LAYER)
        else:
            component_ids = self.surface.component_ids.index_select(0, points.triangle_indices)
            samples = self._sampler.composite_layers(points, *self._layers, component_ids)
        enclosed_indices = (~self._is_exposed.index_select(0, points.triangle_indices)).nonzero()[:, 0]
        for values, fill_value in zip(samples, (0, 1, 0, 0), strict=True):
            values.index_fill_(0, enclosed_indices, fill_value)
        return samples
