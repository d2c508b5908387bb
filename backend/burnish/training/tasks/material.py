"""Trains the albedo and metallic-roughness branches, with the illumination context frozen."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from burnish.imaging import to_srgb
from burnish.intrinsics.pooling import LOG_ALBEDO_OFFSET, decode_log_color
from burnish.models.material import TOKEN_COUNT, MaterialPrediction
from burnish.training.channels import COLOR, METALLIC, ROUGHNESS, TRUTH_GLASS
from burnish.training.dataset import Batch, Dataset
from burnish.training.tasks.base import TaskConfig, TrainingTask
from burnish.training.tasks.reference_batches import make_reference_batch, to_network_input
from burnish.training.tasks.visualization import draw_point_grid


@dataclass(frozen=True)
class MaterialTaskConfig(TaskConfig):
    batch_size: int = 24
    learning_rate: float = 4e-3
    weight_decay: float = 0.15
    train_pixel_count: int = 256  # per example
    evaluation_pixel_count: int = 1024
    min_color_error: float = 4e-4  # a mean squared sRGB error that is not visible
    # Slopes that extend the sRGB curve, so that colors out of range still have a gradient.
    slope_above_white: float = 0.3
    slope_below_black: float = 6
    # Weights of the loss terms.
    color_weight: float = 0.3
    metal_weight: float = 0.6
    glass_weight: float = 0.4
    text_weight: float = 1.0
    roughness_weight: float = 3


DEFAULT_CONFIG = MaterialTaskConfig()


class MaterialTask(TrainingTask):
    name = "material"
    config: MaterialTaskConfig

    def __init__(self, config: MaterialTaskConfig = DEFAULT_CONFIG) -> None:
        self.config = config

    def make_batch(self, dataset: Dataset, indices: list[int], rng: Generator, *, augment: bool) -> Batch:
        pixel_count = self.config.train_pixel_count if augment else self.config.evaluation_pixel_count
        return make_reference_batch(dataset, indices, rng, pixel_count, augment=augment, with_planes=True)

    def compute_loss(self, model: nn.Module, batch: Batch) -> Tensor:
        config = self.config
        prediction = _predict_materials(model, batch)
        ground_truth = batch["ground_truth"].clamp(0, 1)
        metallic, roughness, glass, text = ground_truth[..., METALLIC:].unbind(-1)
        error = self._decode_color(prediction, batch, metallic) - self._to_extended_srgb(ground_truth[..., COLOR])
        error = error * (1 - glass[..., None])
        # Error that varies within a region appears as residual lighting or lost detail; a constant one is less visible.
        regions = batch["regions"]
        centered_error = error - regions @ (regions.mT @ error / (regions.sum(1)[..., None] + 1e-3))
        # With the logarithm, ambiguous examples do not dominate those that can be predicted exactly.
        color_loss = sum(
            (term.square().mean((1, 2)) + config.min_color_error).log().mean() for term in (error, centered_error)
        )
        has_text_labels = ~batch["is_artist_material"].bool()[:, None]
        text_losses = cross_entropy(prediction.text_logit, text.nan_to_num(), reduction="none") * has_text_labels
        return (
            config.color_weight * color_loss
            + config.metal_weight * cross_entropy(prediction.metal_logit, metallic)
            + config.glass_weight * cross_entropy(prediction.glass_logit, glass)
            + config.text_weight * (text_losses * text.isfinite()).mean()
            + config.roughness_weight * (prediction.roughness - roughness).abs().mean()
        )

    def compute_metrics(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        prediction = _predict_materials(model, batch)
        ground_truth = batch["ground_truth"].clamp(0, 1)
        is_metal = prediction.metal_logit > 0
        albedo = self._decode_color(prediction, batch, prediction.metal_logit.sigmoid() * is_metal)

        def compute_psnr(srgb: Tensor) -> Tensor:
            return -10 * (srgb.clamp(0, 1) - to_srgb(ground_truth[..., COLOR])).square().mean((1, 2)).log10()

        return {
            "physical_psnr": compute_psnr(_decode_physical_estimate(batch)),
            "albedo_psnr": compute_psnr(albedo),
            "metallic_mae": (is_metal.float() - ground_truth[..., METALLIC]).abs().mean(1),
            "roughness_mae": (prediction.roughness - ground_truth[..., ROUGHNESS]).abs().mean(1),
        }

    def render_sample_image(self, model: nn.Module, batch: Batch) -> Tensor:
        """Rows: the physical estimate; albedo, predicted and true; metallic, roughness and glass as RGB, likewise."""
        prediction = _predict_materials(model, batch)
        ground_truth = batch["ground_truth"]
        metallic = prediction.metal_logit.sigmoid()
        row_colors = [
            _decode_physical_estimate(batch),
            self._decode_color(prediction, batch, metallic),
            to_srgb(ground_truth[..., COLOR]),
            torch.stack([metallic, prediction.roughness, prediction.glass_logit.sigmoid()], -1),
            ground_truth[..., [METALLIC, ROUGHNESS, TRUTH_GLASS]],
        ]
        return draw_point_grid(batch["image_coords"], row_colors)

    def _decode_color(self, prediction: MaterialPrediction, batch: Batch, metallic: Tensor) -> Tensor:
        """[B, N, 3] the predicted albedo in extended sRGB, given `metallic` [B, N]."""
        log_albedo = prediction.albedo + prediction.detail_weight * batch["albedo_detail"][:, :, None]
        dielectric, metal = log_albedo.unbind(2)
        return self._to_extended_srgb(torch.lerp(dielectric, metal, metallic[..., None]).exp() - LOG_ALBEDO_OFFSET)

    def _to_extended_srgb(self, linear: Tensor) -> Tensor:
        """The sRGB curve, with a nonzero slope below 0 and above 1."""
        return (
            to_srgb(linear)
            + self.config.slope_above_white * (linear - 1).relu()
            - self.config.slope_below_black * (-linear).relu()
        )


def _predict_materials(model: nn.Module, batch: Batch) -> MaterialPrediction:
    return model(to_network_input(batch), torch.arange(TOKEN_COUNT, device=batch["image_coords"].device))


def _decode_physical_estimate(batch: Batch) -> Tensor:
    """[B, N, 3] sRGB albedo from delighting alone."""
    return to_srgb(decode_log_color(batch["colors"][:, :, 0] + batch["albedo_detail"]))
