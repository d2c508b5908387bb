"""Fits the closed-form parts of the material network before training: the input statistics and the linear prior."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from burnish.imaging import compute_luminance, to_srgb
from burnish.intrinsics.pooling import decode_log_color
from burnish.models import dinov2
from burnish.models.inputs import PIXEL_FEATURE_DIM
from burnish.models.linear_prior import POOLING_LEVEL_COUNT, PRIOR_OUTPUTS, pool_patch_features
from burnish.models.material import MaterialNetwork
from burnish.training.channels import COLOR, METALLIC
from burnish.training.dataset import ARTIST_WEIGHT, Batch, Dataset, to_full_precision
from burnish.training.tasks.reference_batches import make_reference_batch, to_network_input


@dataclass(frozen=True)
class LinearPriorFitConfig:
    statistics_example_count: int = 400  # examples that the input statistics are measured on
    batch_size: int = 64  # examples
    pooled_pixel_count: int = 192  # per example, for the region and object means
    regression_pixel_count: int = 24  # per example: rows of the least-squares system
    # Ridge penalties, relative to the total weight of the rows.
    patch_feature_ridge: tuple[float, ...] = (0.6, 0.4, 1.0)  # per pooling level
    pixel_feature_ridge: float = 0.02
    rare_class_scale: float = 4.0  # of the targets for glass and text


DEFAULT_CONFIG = LinearPriorFitConfig()


@torch.no_grad()
def fit_linear_prior(
    network: MaterialNetwork, dataset: Dataset, device: torch.device, config: LinearPriorFitConfig = DEFAULT_CONFIG
) -> None:
    rng = np.random.default_rng(0)
    normalizer = network.to(device).eval().illumination.normalizer

    def load_batch(indices: list[int]) -> Batch:
        batch = make_reference_batch(dataset, indices, rng, config.pooled_pixel_count, augment=False, with_planes=False)
        return to_full_precision(batch, device)

    statistics_batch = load_batch(dataset.sample_indices(config.statistics_example_count, rng))
    normalizer.fit_statistics(to_network_input(statistics_batch))
    patch_feature_ridge = np.repeat(config.patch_feature_ridge, dinov2.FEATURE_DIM)
    pixel_feature_ridge = [config.pixel_feature_ridge] * PIXEL_FEATURE_DIM
    ridge = torch.tensor([*patch_feature_ridge, *pixel_feature_ridge, 1e-6], device=device).float()
    gram = ridge.new_zeros(len(ridge), len(ridge))
    moments = ridge.new_zeros(len(ridge), len(PRIOR_OUTPUTS))
    for start in range(0, len(dataset), config.batch_size):
        batch = load_batch(list(range(start, min(start + config.batch_size, len(dataset)))))
        inputs = normalizer(to_network_input(batch))
        bias_column = torch.ones_like(inputs.confidence[..., None])
        columns = [*pool_patch_features(inputs.patch_features, inputs), inputs.pixel_features, bias_column]
        row_weights = torch.where(batch["is_artist_material"] > 0, ARTIST_WEIGHT, 1).sqrt()[:, None, None]
        design_matrix, targets = (
            (values[:, : config.regression_pixel_count] * row_weights).flatten(0, 1)
            for values in (torch.cat(columns, -1), _compute_targets(batch, config))
        )
        gram.addmm_(design_matrix.T, design_matrix)
        moments.addmm_(design_matrix.T, targets)
    total_weight = gram[-1, -1]
    solution = torch.linalg.solve(gram + total_weight * ridge.diag(), moments)
    patch_row_count = POOLING_LEVEL_COUNT * dinov2.FEATURE_DIM
    network.linear_prior.patch_feature_weights = solution[:patch_row_count].unflatten(0, (POOLING_LEVEL_COUNT, -1))
    network.linear_prior.pixel_feature_weights = solution[patch_row_count:].clone()


def _compute_targets(batch: Batch, config: LinearPriorFitConfig) -> Tensor:
    """[B, N, len(PRIOR_OUTPUTS)], each mapped to about zero mean and unit variance."""
    ground_truth = batch["ground_truth"].nan_to_num().clamp(0, 1)
    lightness = to_srgb(compute_luminance(ground_truth[..., COLOR]))
    estimated_lightness = to_srgb(compute_luminance(decode_log_color(batch["colors"][:, :, 0])))
    metallic, roughness, glass, text = ground_truth[..., METALLIC:].unbind(-1)
    targets = {
        "metal": 3 * metallic - 0.8,
        "glass": config.rare_class_scale * glass,
        "roughness": 6 * roughness - 3,
        "text": 2 * config.rare_class_scale * text,
        "lightness": 5 * lightness - 2,
        "gain": 10 * (lightness - estimated_lightness),
    }
    return torch.stack([targets[name] for name in PRIOR_OUTPUTS], -1)
