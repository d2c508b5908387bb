"""Inpaints materials on the surface: regions that the view network predicts, plus detail from patch synthesis."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from burnish.completion.exemplars import SourceSamples, compute_texture_axes, stack_exemplars
from burnish.completion.inpainting_sampler import InpaintingSampler
from burnish.completion.patch_synthesis import PatchSynthesizer
from burnish.completion.point_features import PointFeatureExtractor
from burnish.completion.region_growth import LabelPrediction, Observations, RegionGrower
from burnish.completion.view_synthesis import KnownPoints, synthesize_views
from burnish.geometry.sampling import SurfaceSamples, build_neighbor_grid, concatenate_samples
from burnish.imaging import sample_nearest
from burnish.intrinsics.material_view import BASE_COLOR, MATERIAL_CHANNEL_COUNT
from burnish.models.view_synthesis import ViewNetwork


@dataclass(frozen=True)
class InpaintingConfig:
    enclosing_source_weight: float = 1e-4  # a factor on an enclosed face's attention to other components
    candidate_count: int = 16  # candidate sources per sample
    attention_exponent: float = 0.85  # in a source's probability of being a candidate
    isotropy_exponent: int = 3  # on a source's isotropy, in that probability
    min_candidate_weight: float = 1e-3  # of a source that is stretched or has no usable detail


DEFAULT_CONFIG = InpaintingConfig()


class SurfaceInpainter:
    """Holds all that is independent of the seed."""

    def __init__(
        self,
        network: ViewNetwork,
        extractor: PointFeatureExtractor,
        sources: list[SourceSamples],
        copied_points: KnownPoints,
        points: SurfaceSamples,
        observations: Observations,
        target_mask: Tensor,
        is_horizontal: bool,
        config: InpaintingConfig = DEFAULT_CONFIG,
    ) -> None:
        """copied_points: where symmetry gives the material. points: the N samples that store the result.

        target_mask: [N] bool, where the result will be visible. is_horizontal: see `compute_texture_axes`.
        """
        self.config = config
        self._surface = surface = extractor.surface
        self._points = points
        self._target_mask = target_mask
        self._component_ids = surface.component_ids[points.triangle_indices]
        self._neighbor_grid = build_neighbor_grid(surface, points, self._component_ids)
        self._axes = compute_texture_axes(surface, extractor.component_statistics, points, is_horizontal=is_horizontal)

        self._exemplar, row_offsets = stack_exemplars([source.exemplar for source in sources])
        self._source_coords = torch.cat(
            [
                source.pixel_coords + source.pixel_coords.new_tensor([0, row_offset])
                for source, row_offset in zip(sources, row_offsets, strict=True)
            ]
        )
        self._jacobians = torch.cat([source.jacobians for source in sources])
        self._source_labels = sample_nearest(self._exemplar.material_labels, self._source_coords)
        source_materials = sample_nearest(self._exemplar.base, self._source_coords)
        label_count = len(self._exemplar.border_softness)
        mean_materials = normalize(one_hot(self._source_labels, label_count).float(), p=1, dim=0).T @ source_materials

        # A copied point takes the material of the source that is nearest in color.
        nearest = torch.cdist(copied_points.materials[:, BASE_COLOR], source_materials[:, BASE_COLOR]).argmin(1)
        confidence = torch.cat([source.confidence for source in sources])
        directions = [
            source.points.normals if source.view_directions is None else source.view_directions for source in sources
        ]
        known_points = KnownPoints(
            concatenate_samples([*(source.points for source in sources), copied_points.points]),
            torch.cat([source_materials, source_materials[nearest]]),
            torch.cat([confidence, confidence[nearest] * copied_points.confidence]),
            torch.cat([*directions, copied_points.view_directions]),
        )
        self._cell_ids, attention, corrections = synthesize_views(network, extractor, points, target_mask, known_points)
        # An enclosed face takes the material of its own component, not that of the nearer one around it.
        enclosed_cells = self._cell_ids[~observations.is_exposed].unique()
        cell_components = self._cell_ids.new_zeros(len(attention)).index_put_((self._cell_ids,), self._component_ids)
        is_own = cell_components[enclosed_cells, None] == surface.component_ids[known_points.points.triangle_indices]
        is_own[:, len(source_materials) :] = False  # symmetry also copies across a narrow gap
        attention[enclosed_cells] = normalize(
            attention[enclosed_cells] * (is_own + config.enclosing_source_weight), p=1, eps=1e-30
        )
        source_count = len(source_materials)
        self._attention = attention[:, :source_count].index_add(1, nearest, attention[:, source_count:])  # [C, M]

        # The material of a swatch or a similar object is copied without correction.
        is_from_view = torch.cat(
            [torch.full_like(source.confidence, source.view_directions is not None) for source in sources]
        )
        corrections = pad(corrections * (self._attention @ is_from_view)[:, None], (0, 1))
        values = one_hot(self._source_labels, label_count)[:, :, None] * pad(source_materials, (0, 1), value=1)[:, None]
        sums, probabilities = (
            (self._attention @ values.flatten(1))
            .view(len(attention), label_count, -1)
            .split([MATERIAL_CHANNEL_COUNT, 1], -1)
        )
        materials = sums / probabilities.clamp(min=1e-20) + corrections[:, None]
        prediction = LabelPrediction(
            probabilities[self._cell_ids, :, 0],
            materials[self._cell_ids],
            mean_materials,
            self._exemplar.border_softness,
        )
        self._region_grower = RegionGrower(surface, points, prediction, observations)

    def synthesize_materials(self, seed: int) -> InpaintingSampler:
        config = self.config
        regions = self._region_grower.grow_regions(seed)
        label_groups = self._region_grower.label_groups
        label_count = len(label_groups)

        # A sample's detail comes from the sources that it attends to, among those of its own material.
        pairs, pair_indices = (self._cell_ids * label_count + regions.labels).unique(return_inverse=True)
        source_weights = self._attention.index_select(0, pairs // label_count).pow_(config.attention_exponent)
        is_same_group = label_groups[:, None] == label_groups[self._source_labels]
        source_weights *= is_same_group.float().index_select(0, pairs % label_count)
        has_detail = sample_nearest(self._exemplar.region_labels, self._source_coords) >= 0
        candidate_sources = _sample_candidate_sources(source_weights, has_detail, self._jacobians, config)
        group_ids = label_groups[regions.labels]
        synthesizer = PatchSynthesizer(
            self._exemplar,
            self._points,
            self._axes,
            self._component_ids * label_count + group_ids,
            self._target_mask,
            candidate_sources[pair_indices],
            self._source_coords,
            self._jacobians,
        )
        return InpaintingSampler(
            self._surface,
            self._neighbor_grid,
            regions,
            group_ids,
            synthesizer.synthesize_patches(seed),
            self._exemplar.detail,
            label_groups[self._exemplar.material_labels],
        )


def _sample_candidate_sources(
    weights: Tensor, has_detail: Tensor, jacobians: Tensor, config: InpaintingConfig
) -> Tensor:
    """[N, candidate_count] source indices drawn by weights [N, M], which are overwritten.

    has_detail: [M] bool. jacobians: [M, 2, 2].
    """
    # Detail from a grazing angle would be stretched.
    area = (jacobians[:, 0, 0] * jacobians[:, 1, 1] - jacobians[:, 0, 1] * jacobians[:, 1, 0]).abs()
    isotropy = 2 * area / jacobians.square().sum((1, 2)).clamp(min=1e-6)
    min_weight = config.min_candidate_weight
    cumulative = weights.mul_((has_detail + min_weight) * (isotropy**config.isotropy_exponent + min_weight)).cumsum_(1)
    generator = torch.Generator().manual_seed(0)
    uniform = torch.rand(len(weights), config.candidate_count, generator=generator, device="cpu").to(jacobians.device)
    return torch.searchsorted(cumulative, uniform * cumulative[:, -1:]).clamp(max=len(jacobians) - 1)
