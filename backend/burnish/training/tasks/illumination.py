"""Trains the illumination context to predict the shading of every view."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor, nn

from burnish.imaging import to_srgb
from burnish.models.material import TOKEN_COUNT
from burnish.training.channels import SHADING_ACTUAL, SHADING_WHITE_DIFFUSE
from burnish.training.dataset import Batch, Dataset
from burnish.training.tasks.base import TaskConfig, TrainingTask
from burnish.training.tasks.reference_batches import make_reference_batch, to_network_input
from burnish.training.tasks.visualization import SMALL_CELL_SIZE, draw_point_grid, project_to_front_view

DISPLAYED_VIEW_COUNT = 2  # side views in a sample image


@dataclass(frozen=True)
class IlluminationTaskConfig(TaskConfig):
    batch_size: int = 24
    learning_rate: float = 4e-3
    weight_decay: float = 0.1
    examples_per_image: float = 0.5
    reference_view_weight: float = 3.0  # of its loss, relative to that of the side views
    log_radiance_offset: float = 0.03  # linear radiance added before the logarithm
    max_radiance: float = 3  # linear; brighter targets are clamped


DEFAULT_CONFIG = IlluminationTaskConfig()


class IlluminationTask(TrainingTask):
    name = "illumination"
    config: IlluminationTaskConfig

    def __init__(self, config: IlluminationTaskConfig = DEFAULT_CONFIG) -> None:
        self.config = config

    def make_batch(self, dataset: Dataset, indices: list[int], rng: Generator, *, augment: bool) -> Batch:
        return make_reference_batch(dataset, indices, rng, TOKEN_COUNT, augment=augment, with_planes=False)

    def compute_loss(self, model: nn.Module, batch: Batch) -> Tensor:
        errors = self._compute_errors(model, batch).nan_to_num()
        return self.config.reference_view_weight * errors[:, :TOKEN_COUNT].mean() + errors[:, TOKEN_COUNT:].mean()

    def compute_metrics(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        errors = self._compute_errors(model, batch)
        return {"own_view": errors[:, :TOKEN_COUNT].mean((1, 2)), "side_views": errors[:, TOKEN_COUNT:].mean((1, 2))}

    def render_sample_image(self, model: nn.Module, batch: Batch) -> Tensor:
        """The side views' shading, with the ground truth above the prediction."""
        predicted = model(to_network_input(batch)).shading[:, TOKEN_COUNT:].exp() - self.config.log_radiance_offset
        predicted = predicted.unflatten(1, batch["side_ambient_visibility"].shape[1:])
        positions, _, _ = batch["side_geometry"][:, :DISPLAYED_VIEW_COUNT].flatten(1, 2).unbind(2)
        row_colors = [
            to_srgb(shading[:, :DISPLAYED_VIEW_COUNT, :, channels].flatten(1, 2).nan_to_num())
            for channels in (SHADING_ACTUAL, SHADING_WHITE_DIFFUSE)
            for shading in (batch["side_shading"], predicted)
        ]
        return draw_point_grid(project_to_front_view(positions), row_colors, SMALL_CELL_SIZE)

    def _compute_errors(self, model: nn.Module, batch: Batch) -> Tensor:
        """[B, S, SHADING_DIM] absolute errors of the log radiance; NaN where there is no ground truth."""
        radiance = torch.cat([batch["shading"], batch["side_shading"].flatten(1, 2)], 1)
        target = (radiance.clamp(max=self.config.max_radiance) + self.config.log_radiance_offset).log()
        predicted = model(to_network_input(batch)).shading.float()
        return (predicted - target.nan_to_num()).abs().masked_fill(target.isnan(), torch.nan)
