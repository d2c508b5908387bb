"""The training loop, on a toy regression task."""

import json
import math

import torch
from accelerate import Accelerator

from burnish.training.dataset import Dataset
from burnish.training.tasks.base import TaskConfig, TrainingTask
from burnish.training.trainer import TrainingContext, train_network


class DoublingTask(TrainingTask):
    name = "doubling"
    config = TaskConfig(batch_size=4, learning_rate=0.05, weight_decay=0.0)

    def make_batch(self, dataset, indices, rng, *, augment):
        return {"x": dataset.read_columns(indices, ("x",))["x"] + augment * rng.normal()}

    def compute_loss(self, model, batch):
        return self.compute_metrics(model, batch)["error"].mean()

    def compute_metrics(self, model, batch):
        return {"error": (model(batch["x"]) - 2 * batch["x"]).square().mean(1)}

    def render_sample_image(self, model, batch):
        return torch.zeros(4, 4, 3)


def train_toy_model(output_directory, seed=0, pause_count=0):
    """The final parameters, as one vector."""
    columns = {"x": torch.linspace(-1, 1, 40).view(20, 2), "is_artist_material": torch.ones(20)}
    dataset = Dataset([(columns, row) for row in range(20)])
    for deadline in [0] * pause_count + [math.inf]:
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Dropout(0.05), torch.nn.Linear(16, 2))
        context = TrainingContext(Accelerator(cpu=True), output_directory, seed, deadline)
        is_finished = train_network(DoublingTask(), model, dataset, dataset, 100, context)
        assert is_finished == (deadline > 0)
    return torch.nn.utils.parameters_to_vector(model.parameters())


def test_training_converges_and_depends_on_seed_but_not_on_pauses(tmp_path):
    expected = train_toy_model(tmp_path / "uninterrupted")
    assert torch.equal(train_toy_model(tmp_path / "paused", pause_count=2), expected)
    assert not torch.equal(train_toy_model(tmp_path / "other_seed", seed=1), expected)
    errors = [json.loads(line)["error"] for line in (tmp_path / "uninterrupted/log.jsonl").read_text().splitlines()]
    assert errors[-1] < errors[0] / 10
