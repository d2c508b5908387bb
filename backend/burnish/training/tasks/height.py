"""Trains the height branch on the slopes of the ground-truth normal maps."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from burnish.imaging import to_srgb
from burnish.intrinsics.pooling import decode_log_color
from burnish.models.height import CONFIDENCE, LOG_ALBEDO, N_DOT_V, SHADING_GRADIENT
from burnish.training.channels import CROP_IMAGE_COORDS, CROP_PLANES, CROP_SLOPES, CROP_TEXT
from burnish.training.dataset import Batch, Dataset
from burnish.training.tasks.base import TaskConfig, TrainingTask


@dataclass(frozen=True)
class HeightTaskConfig(TaskConfig):
    batch_size: int = 12
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    crop_size: int = 56  # pixels of the random crop, taken from a stored one
    crop_margin: int = 8  # minimum pixels between their borders
    high_pass_radius: int = 10  # pixels; the mean slope within it is removed from the target
    text_weight: float = 3.0  # extra weight of the pixels of printed text
    min_squared_slope: float = 0.002  # barely visible
    # Weights of the loss terms.
    error_weight: float = 10
    correlation_weight: float = 2
    height_regularization: float = 0.05


DEFAULT_CONFIG = HeightTaskConfig()


class SlopePrediction(NamedTuple):
    heights: Tensor  # [B, H, W]
    predicted: Tensor  # [B, H, W, 2] slopes along x and y
    target: Tensor  # [B, H, W, 2]
    weights: Tensor  # [B, H, W]


class HeightTask(TrainingTask):
    name = "relief"
    config: HeightTaskConfig

    def __init__(self, config: HeightTaskConfig = DEFAULT_CONFIG) -> None:
        self.config = config

    def make_batch(self, dataset: Dataset, indices: list[int], rng: Generator, *, augment: bool) -> Batch:
        batch = dataset.read_columns(indices, ("crops", "patch_features"))
        crops = batch["crops"][:, rng.integers(batch["crops"].shape[1])]
        if augment:
            size = self.config.crop_size
            margin = self.config.crop_margin
            top, left = rng.integers(margin, crops.shape[1] - size - margin + 1, size=2)
            crops = crops[:, top : top + size, left : left + size].clone()
            for axis in (0, 1):  # x and y
                if rng.random() < 0.5:
                    crops = crops.flip(2 - axis)
                    crops[..., [SHADING_GRADIENT.start + axis, CROP_SLOPES.start + axis]] *= -1
        return batch | {"crops": crops}

    def compute_loss(self, model: nn.Module, batch: Batch) -> Tensor:
        config = self.config
        heights, predicted, target, weights = self._predict_slopes(model, batch)
        weights = weights * (1 + config.text_weight * batch["crops"][..., CROP_TEXT].nan_to_num())
        # The error alone favors a flat prediction, since an image seldom shows how deep a groove is.
        # The correlation is invariant to depth.
        predicted_energy = _compute_mean_square(predicted, weights) + config.min_squared_slope
        energy_product = predicted_energy * (_compute_mean_square(target, weights) + config.min_squared_slope)
        sum_energy = _compute_mean_square(predicted + target, weights)
        inner_product = (sum_energy - _compute_mean_square(predicted - target, weights)) / 4
        correlation = inner_product / energy_product.sqrt()
        error = (_compute_mean_square(predicted - target, weights) + config.min_squared_slope).sqrt()
        slope_loss = (config.error_weight * error - config.correlation_weight * correlation).mean()
        return slope_loss + config.height_regularization * heights.square().mean()

    def compute_metrics(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        _, predicted, target, weights = self._predict_slopes(model, batch)
        is_empty = weights.sum((1, 2)) == 0
        return {
            name: _compute_mean_square(slopes, weights).sqrt().masked_fill(is_empty, torch.nan)
            for name, slopes in {"true_slope": target, "slope": predicted, "slope_error": predicted - target}.items()
        }

    def render_sample_image(self, model: nn.Module, batch: Batch) -> Tensor:
        """Rows: the physical estimate, and the normal map, predicted and true."""
        _, predicted, target, weights = self._predict_slopes(model, batch)
        normal_maps = [pad(0.5 - slopes * (weights > 0)[..., None], (0, 1), value=1) for slopes in (predicted, target)]
        albedo = to_srgb(decode_log_color(batch["crops"][..., LOG_ALBEDO]))
        return torch.cat([albedo, *normal_maps], 1).transpose(0, 1).flatten(1, 2)

    def _predict_slopes(self, model: nn.Module, batch: Batch) -> SlopePrediction:
        crops = batch["crops"]
        heights = model(crops[..., CROP_PLANES], batch["patch_features"], crops[..., CROP_IMAGE_COORDS]).float()
        weights = crops[..., CONFIDENCE] * crops[..., N_DOT_V].square() * crops[..., CROP_SLOPES.start].isfinite()
        target = crops[..., CROP_SLOPES].nan_to_num().clamp(-1, 1)
        # The low frequencies of a normal map only correct the shading of a coarse mesh.
        radius = self.config.high_pass_radius
        sums = torch.cat([target * weights[..., None], weights[..., None]], -1).permute(0, 3, 1, 2)
        sums = avg_pool2d(sums, (1, 2 * radius + 1), 1, (0, radius))
        sums = avg_pool2d(sums, (2 * radius + 1, 1), 1, (radius, 0)).permute(0, 2, 3, 1)
        slope_sums, weight_sums = sums.split([2, 1], -1)
        predicted = torch.stack(torch.gradient(heights, dim=(2, 1)), -1)
        return SlopePrediction(heights, predicted, target - slope_sums / (weight_sums + 1e-4), weights)


def _compute_mean_square(slopes: Tensor, weights: Tensor) -> Tensor:
    """[B] the weighted mean of the squared magnitude of `slopes` [B, H, W, 2]."""
    return (slopes.square().sum(-1) * weights).sum((1, 2)) / (weights.sum((1, 2)) + 1)
