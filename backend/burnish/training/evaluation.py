"""Evaluates a network during training: metrics on the validation set, and a sample image."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from tqdm import tqdm

from burnish.imaging import to_uint8
from burnish.training.dataset import Batch, Dataset, to_full_precision
from burnish.training.tasks.base import TrainingTask

JPEG_QUALITY = 90


@torch.no_grad()
def report_metrics(
    task: TrainingTask,
    model: nn.Module,
    validation_set: Dataset,
    train_set: Dataset,
    metrics: dict[str, float],
    output_directory: Path,
) -> None:
    """Print and log `metrics` with the validation metrics, and write a sample image.

    The image shows `train_set` if `validation_set` is empty.
    """
    device = next(model.parameters()).device
    metrics |= _evaluate_model(task, model, validation_set, device)
    tqdm.write(f"{task.name}: " + ", ".join(f"{name} {value:.5g}" for name, value in metrics.items()))
    samples_directory = output_directory / "samples"
    samples_directory.mkdir(parents=True, exist_ok=True)
    with (output_directory / "log.jsonl").open("a") as log:
        print(json.dumps({"network": task.name} | metrics), file=log)
    batch = next(_iterate_batches(task, validation_set if validation_set.rows else train_set, device))
    image = Image.fromarray(to_uint8(task.render_sample_image(model, batch)).cpu().numpy())
    image.save(samples_directory / f"{task.name}-{metrics['step']:06}.jpg", quality=JPEG_QUALITY)


@torch.no_grad()
def _evaluate_model(task: TrainingTask, model: nn.Module, dataset: Dataset, device: torch.device) -> dict[str, float]:
    batch_metrics = defaultdict(list)
    for batch in _iterate_batches(task, dataset, device):
        for name, values in task.compute_metrics(model, batch).items():
            batch_metrics[name].append(values)
    return {name: float(torch.cat(values).nanmean()) for name, values in batch_metrics.items()}


def _iterate_batches(task: TrainingTask, dataset: Dataset, device: torch.device) -> Iterator[Batch]:
    """Every example once, without augmentation. Each batch is strided across the whole of `dataset`."""
    batch_count = -(-len(dataset) // task.config.batch_size)
    rng = np.random.default_rng(0)
    for start in range(batch_count):
        indices = list(range(start, len(dataset), batch_count))
        yield to_full_precision(task.make_batch(dataset, indices, rng, augment=False), device)
