"""Trains the view network to predict hidden materials from one or two blurred, noisy views of the ground truth."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import normalize

from burnish.completion.point_features import encode_view_rays
from burnish.completion.view_selection import CANDIDATE_VIEW_COUNT, assign_view_directions
from burnish.compute.segment_ops import compute_distance_scores
from burnish.geometry.surface import make_fibonacci_sphere
from burnish.imaging import apply_smoothstep, to_log_chromaticity
from burnish.models.point_features import (
    COMPONENT_LABEL,
    MEDIAL_POINT,
    NORMAL,
    PATCH_LABEL,
    POSITION,
    POSITION_Z,
    RAY_DIRECTION,
)
from burnish.models.view_synthesis import SourcePoints
from burnish.rasterization.camera import axis_angle_to_matrix
from burnish.training.channels import COLOR, METALLIC, METALLIC_ROUGHNESS, ROUGHNESS
from burnish.training.dataset import Batch, Dataset
from burnish.training.sampling import sample_weighted_indices
from burnish.training.tasks.base import TaskConfig, TrainingTask
from burnish.training.tasks.visualization import SMALL_CELL_SIZE, draw_point_grid, project_to_front_view


@dataclass(frozen=True)
class ViewSynthesisTaskConfig(TaskConfig):
    batch_size: int = 12
    learning_rate: float = 2.5e-3
    weight_decay: float = 0.1
    examples_per_image: float = 0.45
    artist_weight: float = 3
    evaluation_view_count: int = 8  # random source views per validation example

    # The source views.
    source_view_z_range: tuple[float, float] = (-0.1, 0.72)  # of the unit direction to the camera
    source_view_front_bias: float = 1.3  # a view's weight is this minus the y of that direction
    second_view_probability: float = 0.3
    confidence_cosine_range: tuple[float, float] = (0.1, 0.42)  # n dot v over which confidence rises from 0 to 1

    # The sampled points.
    source_count: int = 256
    target_count: int = 128
    component_size_exponent: float = 0.25  # sources are weighted down by their component's size to this power
    min_target_view_z: float = -0.4  # targets are weighted by their visibility from views above this
    all_views_weight: float = 0.15  # and by this times their visibility from all views
    salient_height: float = 0.72  # fraction of the highest z; above it is a figure's head, where errors show most
    salient_weight: float = 3

    # Standard deviations of the augmentation.
    hue_rotation_std: float = 1  # radians per axis
    log_intensity_std: float = 0.2
    log_saturation_std: float = 0.3
    roughness_std: float = 0.1

    emblem_probability: float = 0.25
    emblem_radius_range: tuple[float, float] = (0.08, 0.45)  # surface radii, along each axis
    emblem_min_n_dot_v: float = 0.55

    # The simulated errors of the source materials: a bilateral blur, and residual lighting.
    blur_position_bandwidth: float = 0.015  # squared distance
    blur_color_bandwidth: float = 0.03  # squared sRGB distance
    blur_other_patch_penalty: float = 20  # logit
    lighting_frequency_std: float = 1.5  # radians per unit of position and of normal
    lighting_phase_std: float = 3  # radians
    lighting_intensity_std: float = 0.06  # log gain per wave
    lighting_color_std: float = 0.012  # log gain per wave and channel
    patch_gain_std: float = 0.05  # log gain per smooth patch
    rim_light_probability: float = 0.5
    rim_log_gain: tuple[float, float] = (0.08, 0.2)  # mean and standard deviation
    rim_warmth_std: float = 0.08  # log gain of red
    patch_gain_count: int = 64  # distinct gains

    # The loss.
    channel_scales: tuple[float, ...] = (1, 1, 1, 0.3, 0.4)  # of the distance between two materials
    similarity_bandwidth: float = 0.02  # of that distance, squared
    min_likelihood: float = 0.03
    min_color_error: float = 3e-4  # mean squared sRGB error
    color_weight: float = 12
    metallic_roughness_weight: float = 2
    likelihood_weight: float = 0.5
    correction_regularization: float = 20


DEFAULT_CONFIG = ViewSynthesisTaskConfig()


class ViewSynthesisTask(TrainingTask):
    name = "views"
    config: ViewSynthesisTaskConfig

    def __init__(self, config: ViewSynthesisTaskConfig = DEFAULT_CONFIG) -> None:
        self.config = config

    def make_batch(self, dataset: Dataset, indices: list[int], rng: Generator, *, augment: bool) -> Batch:
        repeat_count = 1 if augment else self.config.evaluation_view_count
        columns = dataset.read_columns(indices * repeat_count, ("point_features", "view_cosines", "materials"))
        examples = [
            _make_example(features, view_cosines.float(), materials, rng, augment, self.config)
            for features, view_cosines, materials in zip(*columns.values(), strict=True)
        ]
        return {name: torch.stack([example[name] for example in examples]) for name in examples[0]}

    def compute_loss(self, model: nn.Module, batch: Batch) -> Tensor:
        config = self.config
        attention, predicted, correction = _predict_materials(model, batch)
        scales = predicted.new_tensor(config.channel_scales)
        distances = torch.cdist(batch["target_materials"] * scales, batch["source_materials"] * scales)
        similarity = (-distances.square() / config.similarity_bandwidth).exp()
        log_likelihood = ((attention * similarity).sum(-1) + config.min_likelihood).log().mean()
        error = predicted - batch["target_materials"]
        color_loss = (error[..., COLOR].square().mean((1, 2)) + config.min_color_error).sqrt().mean()
        return (
            config.color_weight * color_loss
            + config.metallic_roughness_weight * error[..., METALLIC_ROUGHNESS].abs().mean()
            - config.likelihood_weight * log_likelihood
            + config.correction_regularization * correction.square().mean()
        )

    def compute_metrics(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        _, predicted, _ = _predict_materials(model, batch)
        error = predicted - batch["target_materials"]
        metallic_mae, roughness_mae = error[..., METALLIC_ROUGHNESS].abs().mean(1).unbind(-1)
        psnr = -10 * error[..., COLOR].square().mean((1, 2)).log10()
        return {"albedo_psnr": psnr, "metallic_mae": metallic_mae, "roughness_mae": roughness_mae}

    def render_sample_image(self, model: nn.Module, batch: Batch) -> Tensor:
        """The target points, with the prediction above the ground truth."""
        _, predicted, _ = _predict_materials(model, batch)
        count = self.config.batch_size
        image_coords = project_to_front_view(batch["target_features"][:count, :, POSITION])
        row_colors = [materials[:count, :, COLOR] for materials in (predicted, batch["target_materials"])]
        return draw_point_grid(image_coords, row_colors, SMALL_CELL_SIZE)


def _predict_materials(model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The attention [B, N, M] of targets to sources, the predicted materials [B, N, 5], and their correction term."""
    sources = SourcePoints(batch["source_features"], batch["source_materials"], batch["source_confidence"])
    logits, correction = model(sources, batch["target_features"])
    attention = logits.float().softmax(-1)
    return attention, attention @ sources.materials + correction, correction


def _make_example(
    features: Tensor,
    view_cosines: Tensor,
    materials: Tensor,
    rng: Generator,
    augment: bool,
    config: ViewSynthesisTaskConfig,
) -> Batch:
    """Split a point cloud into sources, which random views show, and targets, which they do not.

    features: [P, POINT_FEATURE_DIM]; view_cosines: [P, CANDIDATE_VIEW_COUNT]; materials: [P, 5].
    """

    def sample_indices(weights: Tensor, count: int) -> Tensor:
        return sample_weighted_indices(weights + 1e-9, count, rng)

    directions = make_fibonacci_sphere(CANDIDATE_VIEW_COUNT, features.device)
    _, direction_y, direction_z = directions.unbind(1)
    min_z, max_z = config.source_view_z_range
    view_weights = ((direction_z > min_z) & (direction_z < max_z)) * (config.source_view_front_bias - direction_y)
    views = sample_indices(view_weights, 2 if augment and rng.random() < config.second_view_probability else 1)
    n_dot_v, best_views = view_cosines[:, views].max(1)
    confidence = apply_smoothstep(n_dot_v, *config.confidence_cosine_range)

    components = features[:, COMPONENT_LABEL].long()
    component_sizes = components.bincount(n_dot_v)[components] + 1
    source_weights = confidence.sqrt() * n_dot_v / component_sizes**config.component_size_exponent
    source_indices = sample_indices(source_weights, config.source_count)
    visibility = view_cosines @ (direction_z > config.min_target_view_z).float()
    visibility = visibility + config.all_views_weight * view_cosines.sum(1)
    heights = features[:, POSITION_Z]
    saliency = torch.where(heights > config.salient_height * heights.max(), config.salient_weight, 1)
    target_indices = sample_indices((1 - confidence) * visibility * saliency, config.target_count)
    target_directions = assign_view_directions(
        view_cosines[target_indices], 1 - confidence[target_indices], features[target_indices, NORMAL].float()
    )
    view_directions = torch.cat([directions[views[best_views[source_indices]]], target_directions])
    indices = torch.cat([source_indices, target_indices])
    features = features[indices].float()
    materials = materials[indices].float()
    if augment:
        materials = _jitter_materials(materials, rng, config)
        transform = _sample_upright_transform(features, rng)
        for columns in (POSITION, NORMAL, MEDIAL_POINT):
            features[:, columns] = features[:, columns] @ transform
        view_directions = view_directions @ transform

    counts = [config.source_count, config.target_count]
    source_features, target_features = encode_view_rays(features, view_directions).split(counts)
    source_materials, target_materials = materials.split(counts)
    if augment and rng.random() < config.emblem_probability:
        source_materials = _add_emblem(source_features, source_materials, n_dot_v[source_indices], rng, config)
    return {
        "source_features": source_features,
        "source_materials": _degrade_materials(
            source_features, source_materials, confidence[source_indices], rng, config
        ),
        "source_confidence": confidence[source_indices].sqrt() + 1e-3,
        "target_features": target_features,
        "target_materials": target_materials,
    }


def _add_emblem(
    features: Tensor, materials: Tensor, n_dot_v: Tensor, rng: Generator, config: ViewSynthesisTaskConfig
) -> Tensor:
    """The source `materials` [M, 5] with a spot of another color, like a face or a visor, that no target has."""
    center = features[sample_weighted_indices(n_dot_v**4 + 1e-9, 1, rng), POSITION]
    radii = features.new_tensor(rng.uniform(*config.emblem_radius_range, 3))
    is_inside = (((features[:, POSITION] - center) / radii).norm(dim=1) < 1) & (n_dot_v > config.emblem_min_n_dot_v)
    emblem = materials[rng.integers(len(materials))].clone()
    if rng.random() < 0.7:
        emblem[COLOR] = emblem.new_tensor(rng.uniform(0, 1) * rng.uniform(0.3, 1, 3))
    return torch.where(is_inside[:, None], emblem, materials)


def _jitter_materials(materials: Tensor, rng: Generator, config: ViewSynthesisTaskConfig) -> Tensor:
    """`materials` [P, 5] with one random change of hue, intensity, saturation and roughness."""
    hue_rotation = axis_angle_to_matrix(
        materials.new_ones(3) * _sample_normal(materials, rng, config.hue_rotation_std, 1)
    )
    gain = _sample_normal(materials, rng, config.log_intensity_std, 1).exp()
    saturation = _sample_normal(materials, rng, config.log_saturation_std, 1).exp()
    roughness_shift = _sample_normal(materials, rng, config.roughness_std, 1)
    intensity = materials[:, COLOR].mean(1, keepdim=True) * gain
    color = (intensity + to_log_chromaticity(materials[:, COLOR]) @ hue_rotation * saturation).clamp(0, 1)
    roughness = (materials[:, ROUGHNESS, None] + roughness_shift).clamp(0, 1)
    return torch.cat([color, materials[:, METALLIC, None], roughness], 1)


def _sample_upright_transform(like: Tensor, rng: Generator) -> Tensor:
    """[3, 3] a rotation about Z by nothing, by right angles or by any angle, and with even probability a reflection."""
    angle = rng.choice([0, np.pi / 2 * rng.integers(4), rng.uniform(0, 7)])
    return axis_angle_to_matrix(like.new_tensor([0, 0, angle])) * like.new_tensor([rng.choice([-1, 1]), 1, 1])


def _degrade_materials(
    sources: Tensor, materials: Tensor, confidence: Tensor, rng: Generator, config: ViewSynthesisTaskConfig
) -> Tensor:
    """The sources' `materials` [M, 5] as the engine estimates them: blurred, and with residual lighting."""
    coords = torch.cat(
        [
            sources[:, POSITION] / config.blur_position_bandwidth**0.5,
            materials[:, COLOR] / config.blur_color_bandwidth**0.5,
        ],
        1,
    )
    is_other_patch = sources[:, PATCH_LABEL, None] != sources[:, PATCH_LABEL].contiguous()
    costs = compute_distance_scores(coords, coords).add_(is_other_patch, alpha=config.blur_other_patch_penalty)
    blurred = costs.neg_().softmax(1) @ materials

    # Three random waves over position and normal, and a gain per smooth patch.
    frequencies = _sample_normal(sources, rng, config.lighting_frequency_std, 6, 3)
    phases = _sample_normal(sources, rng, config.lighting_phase_std, 3)
    patch_gains = _sample_normal(sources, rng, config.patch_gain_std, config.patch_gain_count)
    amplitudes = _sample_normal(sources, rng, config.lighting_intensity_std, 3, 1)
    amplitudes = amplitudes + _sample_normal(sources, rng, config.lighting_color_std, 3, 3)
    waves = (sources[:, POSITION.start : NORMAL.stop] @ frequencies + phases).cos()
    patch_log_gains = patch_gains[sources[:, PATCH_LABEL].long() % config.patch_gain_count, None]
    log_gains = waves @ amplitudes + patch_log_gains * (2 - confidence[:, None])

    # A light from the side or from behind, which is fitted worst, and falls on the sources nearest to the targets.
    if rng.random() < config.rim_light_probability:
        forward = normalize(sources[:, RAY_DIRECTION].mean(0), dim=0)
        sideways = normalize(torch.linalg.cross(forward, _sample_normal(sources, rng, 1, 3)), dim=0)
        rim = (sources[:, NORMAL] @ normalize(sideways + rng.uniform(-0.2, 0.8) * forward, dim=0)).relu()
        warmth = _sample_normal(sources, rng, config.rim_warmth_std, 1) * sources.new_tensor([1, 0, -1.5])
        log_gains += (3 * rim[:, None]).tanh() * (rng.normal(*config.rim_log_gain) + warmth)
    blurred[:, COLOR] *= log_gains.exp()
    return blurred.clamp(0, 1)


def _sample_normal(like: Tensor, rng: Generator, std: float, *shape: int) -> Tensor:
    """Zero-mean Gaussian noise with the dtype and device of `like`."""
    return like.new_tensor(rng.normal(0, std, shape))
