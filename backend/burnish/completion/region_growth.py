"""Continues material regions over the hidden surface, with crisp borders that follow creases.

The view network's label probabilities are diffused along the surface, from the samples that the views show. Each sample
then takes its most probable material, since an even mix of two materials resembles neither.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad

from burnish.compute.segment_ops import segment_sum
from burnish.geometry.sampling import SurfaceSamples
from burnish.geometry.surface import Surface
from burnish.geometry.surface_graph import build_surface_graph
from burnish.geometry.topology import label_components
from burnish.intrinsics.material_view import BASE_COLOR, METALLIC, PBR_CHANNELS


@dataclass(frozen=True)
class RegionGrowthConfig:
    # Diffusion. An edge along smooth surface has a weight of 1.
    min_edge_weight: float = 0.02  # across a crease
    patch_border_weight: float = 0.3  # a factor for an edge between two smooth patches
    component_border_weight: float = 0.1  # a further one between two connected components
    enclosure_border_weight: float = 0.1  # and one between an exposed and an enclosed sample
    prior_weight: float = 0.3  # of the network's prediction at a hidden sample
    observation_weight: float = 4  # of the views at a sample that they show
    iteration_count: int = 24
    seam_iteration_count: int = 10
    color_bandwidth: float = 0.012  # squared sRGB distance between an observed color and its label's
    min_label_prior: float = 0.02  # of a label at an observed sample
    base_smoothing_count: int = 2  # iterations on each label's material
    border_smoothing_count: int = 3  # iterations
    seam_weight: float = 0.3  # how fast the views' deviation from a label's material decays behind them

    # Selection.
    intensity_discount: float = 0.6  # fraction of the mean sRGB value that label similarity ignores
    metallic_weight: float = 0.2  # in label similarity, relative to sRGB
    similarity_bandwidth: float = 0.02  # squared distance at which label similarity falls to 1 / e
    soft_bandwidth: float = 0.35  # added to that for labels whose border is soft
    min_group_similarity: float = 0.5  # labels more similar than this may share a detail patch
    lighting_suppression: float = 0.5  # moves a label toward the more common labels that it fades into
    max_support_ratio: float = 3  # to a label's own probability, or an unlikely gray would win between black and white
    mixing_weight: float = 0.08  # of a dissimilar label in a sample's material

    # Isolated spots, which are removed.
    max_spot_fraction: float = 0.03  # of the samples
    max_spot_observed_fraction: float = 0.02
    min_spot_border_weight: float = 0.4  # the mean weight of the edges that leave it

    # Variation by seed.
    noise_amplitude: float = 0.8  # the standard deviation of the change in a label's log probability
    noise_frequency: float = 4  # radians per surface radius
    noise_wave_count: int = 6


DEFAULT_CONFIG = RegionGrowthConfig()


class LabelPrediction(NamedTuple):
    """N is the number of samples, and L that of material labels."""

    probabilities: Tensor  # [N, L]
    materials: Tensor  # [N, L, 6] of each label, as it would be at each sample
    mean_materials: Tensor  # [L, 6]
    border_softness: Tensor  # [L, L] see `Exemplar`


class Observations(NamedTuple):
    materials: Tensor  # [N, 6]
    weights: Tensor  # [N] from 0 to 1
    is_exposed: Tensor  # [N] bool; False where other faces enclose the sample


class Regions(NamedTuple):
    materials: Tensor  # [N, 6]
    labels: Tensor  # [N]
    # [N, L, 4] each label's score near each sample, as an affine function of position.
    score_functions: Tensor


class RegionGrower:
    def __init__(
        self,
        surface: Surface,
        points: SurfaceSamples,
        prediction: LabelPrediction,
        observations: Observations,
        config: RegionGrowthConfig = DEFAULT_CONFIG,
    ) -> None:
        self.config = config
        self._positions = points.positions
        self._observations = observations
        self._observation_weights = config.observation_weight * observations.weights
        self._probabilities = prediction.probabilities
        graph = build_surface_graph(points.positions, points.normals, float(surface.areas.sum() / len(points)) ** 0.5)
        self._neighbors = graph.neighbors
        self._edge_weights = graph.smoothness + config.min_edge_weight
        for ids, weight in (
            (surface.patch_ids[points.triangle_indices], config.patch_border_weight),
            (surface.component_ids[points.triangle_indices], config.component_border_weight),
            (observations.is_exposed, config.enclosure_border_weight),
        ):
            self._edge_weights *= torch.where(ids[graph.neighbors] == ids[:, None], 1, weight)

        self.label_similarity = _compute_label_similarity(prediction, config)  # [L, L]
        self.label_groups = (self.label_similarity > config.min_group_similarity).float().argmax(1)  # [L]
        materials = prediction.materials
        self._materials = self._diffuse_values(
            materials.flatten(1),
            torch.full_like(observations.weights, config.prior_weight),
            config.base_smoothing_count,
        ).view_as(materials)
        errors = (self._materials[..., BASE_COLOR] - observations.materials[:, None, BASE_COLOR]).square().sum(-1)
        log_priors = (prediction.probabilities + config.min_label_prior).log()
        self._observed_probabilities = (log_priors - errors / config.color_bandwidth).clamp(min=-60).softmax(1)

        label_areas = prediction.probabilities.sum(0) + 1e-3
        is_same_label = torch.eye(len(label_areas), device=surface.device)
        soft_weights = torch.maximum(self.label_similarity * prediction.border_softness, is_same_label) * label_areas
        typical_materials = normalize(soft_weights, p=1, dim=1) @ prediction.mean_materials
        self._materials += config.lighting_suppression * (typical_materials - prediction.mean_materials)

    def grow_regions(self, seed: int) -> Regions:
        """Seed 0 gives the most probable regions. Another seed moves the borders that are uncertain."""
        config = self.config
        priors = self._perturb_probabilities(seed) if seed else self._probabilities
        probabilities = self._propagate_probabilities(priors)
        labels = self._score_labels(probabilities).argmax(1)
        if (is_isolated := self._find_isolated_spots(self.label_groups[labels])).any():
            suppression = 1.001 - self.label_similarity[labels] * is_isolated[:, None]
            priors = normalize(priors * suppression[self._neighbors].amin(1), p=1, dim=1, eps=1e-30)
            probabilities = self._propagate_probabilities(priors)

        score_functions = self._fit_affine_functions(self._score_labels(probabilities))
        labels = (score_functions * pad(self._positions, (0, 1), value=1)[:, None]).sum(-1).argmax(1)
        affinities = self.label_similarity[labels]
        weights = normalize(probabilities * (affinities + config.mixing_weight), p=1, dim=1, eps=1e-30)
        materials = (weights[:, None] @ self._materials)[:, 0]
        materials[:, METALLIC] = self._materials[..., METALLIC].gather(1, labels[:, None])[:, 0]

        # Continue the views' deviation from that material a short way, so that no seam shows.
        seam_weights = self._observation_weights * (self._observed_probabilities * affinities).sum(1)
        total_weights = seam_weights + config.seam_weight
        deviations = (self._observations.materials - materials)[:, PBR_CHANNELS]
        materials[:, PBR_CHANNELS] += self._diffuse_values(
            deviations * (seam_weights / total_weights)[:, None],
            total_weights,
            config.seam_iteration_count,
            affinities.gather(1, labels[self._neighbors]),
        )
        return Regions(materials, labels, score_functions)

    def _propagate_probabilities(self, priors: Tensor) -> Tensor:
        """[N, L] smooth along the surface: the observed labels where a view shows them, and elsewhere priors [N, L]."""
        total_weights = self._observation_weights + self.config.prior_weight
        observed_fractions = (self._observation_weights / total_weights)[:, None]
        probabilities = torch.lerp(priors, self._observed_probabilities, observed_fractions)
        return self._diffuse_values(probabilities, total_weights, self.config.iteration_count)

    def _score_labels(self, probabilities: Tensor) -> Tensor:
        """[N, L] in which similar labels support each other."""
        support = probabilities @ self.label_similarity
        return torch.minimum(support, self.config.max_support_ratio * probabilities) + 1e-2 * probabilities

    def _find_isolated_spots(self, group_ids: Tensor) -> Tensor:
        """[N] bool: small regions that no view shows and no crease bounds, such as the echo of an emblem."""
        config = self.config
        is_inside = group_ids[self._neighbors] == group_ids[:, None]
        starts, ranks = is_inside.nonzero(as_tuple=True)
        edges = torch.stack([starts, self._neighbors[starts, ranks]], 1).cpu().numpy()
        region_ids = torch.as_tensor(label_components(len(group_ids), edges), device=group_ids.device)
        columns = [
            torch.ones_like(self._observations.weights),
            self._observations.weights,
            (~is_inside).sum(1),
            (self._edge_weights * ~is_inside).sum(1),
        ]
        sizes, observed, border_counts, border_weights = segment_sum(
            torch.stack(columns, 1), region_ids, len(group_ids)
        ).T
        is_small = sizes < config.max_spot_fraction * len(group_ids)
        is_unbounded = border_weights > config.min_spot_border_weight * border_counts
        return (is_small & is_unbounded & (observed < config.max_spot_observed_fraction * sizes))[region_ids]

    def _fit_affine_functions(self, values: Tensor) -> Tensor:
        """[N, C, 4] local fits to values [N, C]. Smoothing these leaves a straight border straight."""
        weights = normalize(self._edge_weights, p=1, dim=1)[:, None]
        neighbor_positions = self._positions[self._neighbors]
        neighbor_values = values[self._neighbors]
        centers = weights @ neighbor_positions
        offsets = neighbor_positions - centers
        axis_variances = weights @ offsets.square().sum(-1, keepdim=True) / 2 + 1e-8
        gradients = (neighbor_values.mT * weights) @ offsets / axis_variances
        constants = (weights @ neighbor_values).mT - gradients @ centers.mT
        functions = torch.cat([gradients, constants], -1)
        data_weights = torch.full_like(values[:, 0], self.config.prior_weight)
        return self._diffuse_values(functions.flatten(1), data_weights, self.config.border_smoothing_count).view_as(
            functions
        )

    def _perturb_probabilities(self, seed: int) -> Tensor:
        """Multiply each group of labels by its own smooth random field."""
        config = self.config
        generator = torch.Generator().manual_seed(seed)
        shape = (4, len(self.label_groups) * config.noise_wave_count)
        frequencies, phases = torch.randn(shape, generator=generator, device="cpu").to(self._positions).split([3, 1])
        waves = torch.addmm(2 * torch.pi * phases, self._positions, config.noise_frequency * frequencies).cos()
        noise = waves.unflatten(1, (-1, config.noise_wave_count)).sum(-1) * (2 / config.noise_wave_count) ** 0.5
        return normalize(self._probabilities * (config.noise_amplitude * noise[:, self.label_groups]).exp(), p=1, dim=1)

    def _diffuse_values(
        self, values: Tensor, weights: Tensor, iteration_count: int, edge_factors: Tensor | float = 1
    ) -> Tensor:
        """Jacobi iterations toward the field [N, C] that is smooth and, by weights [N], close to `values` [N, C]."""
        edge_weights = self._edge_weights * edge_factors
        totals = (edge_weights.sum(1) + weights)[:, None]
        edge_weights /= totals
        data_term = values * weights[:, None] / totals
        for _ in range(iteration_count):
            values = embedding_bag(self._neighbors, values, mode="sum", per_sample_weights=edge_weights).add_(data_term)
        return values


def _compute_label_similarity(prediction: LabelPrediction, config: RegionGrowthConfig) -> Tensor:
    """[L, L] from 0 to 1."""
    materials = prediction.mean_materials
    color = materials[:, BASE_COLOR]
    features = torch.cat(
        [
            color - config.intensity_discount * color.mean(1, keepdim=True),
            config.metallic_weight * materials[:, METALLIC, None],
        ],
        1,
    )
    bandwidths = config.similarity_bandwidth + config.soft_bandwidth * prediction.border_softness
    return (-torch.cdist(features, features).square() / bandwidths).clamp(min=-30).exp()
