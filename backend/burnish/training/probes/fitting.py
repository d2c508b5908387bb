"""Fits the foreground probe by gradient descent, and the swatch probe by ridge regression."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from burnish.models.probes import Probes, make_foreground_inputs


@dataclass(frozen=True)
class ProbeFitConfig:
    # The foreground probe.
    coverage_gain: float = 1.4  # a patch's target is its coverage times this, at most 1
    input_dropout: float = 0.35
    batch_size: int = 512  # patches
    step_count: int = 2500
    learning_rate: float = 2e-3  # the peak of a one-cycle schedule
    warmup_fraction: float = 0.1  # of the steps
    weight_decay: float = 0.3
    # The swatch probe.
    negative_weight: float = 0.5  # of an image that is not a swatch
    ridge_penalty: float = 0.4


DEFAULT_CONFIG = ProbeFitConfig()


def fit_foreground_probe(
    model: Probes, scenes: list[tuple[Tensor, Tensor]], config: ProbeFitConfig = DEFAULT_CONFIG
) -> None:
    """scenes: patch features [h, w, C] and coverage [h, w]."""
    inputs = torch.cat([make_foreground_inputs(features).flatten(0, 1) for features, _ in scenes])
    targets = torch.cat([coverage.flatten() for _, coverage in scenes]).mul(config.coverage_gain).clamp(0, 1)
    optimizer = torch.optim.AdamW(model.foreground.parameters(), config.learning_rate, weight_decay=config.weight_decay)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, config.learning_rate, total_steps=config.step_count, pct_start=config.warmup_fraction
    )
    with torch.enable_grad():
        for _ in range(config.step_count):
            optimizer.zero_grad()
            indices = torch.randint(len(inputs), (config.batch_size,))
            logits = model.foreground(torch.dropout(inputs[indices], config.input_dropout, True))[:, 0]
            cross_entropy(logits, targets[indices]).backward()
            optimizer.step()
            scheduler.step()


def fit_swatch_probe(
    model: Probes,
    swatch_features: Tensor,
    metallic_roughness: Tensor,
    negative_features: Tensor,
    config: ProbeFitConfig = DEFAULT_CONFIG,
) -> None:
    """swatch_features: [N, C], with their `metallic_roughness` [N, 2]; negative_features: [M, C] of other images."""
    negative_count = len(negative_features)
    swatch_targets = torch.cat([torch.ones_like(metallic_roughness[:, :1]), metallic_roughness], 1)
    targets = torch.cat([swatch_targets, torch.zeros(negative_count, 3)])
    logits = 4 * targets - 2  # the inverse of the sigmoid, linearized at 0.5
    negative_weights = torch.tensor([config.negative_weight, 0, 0]).expand(negative_count, 3)
    weights = torch.cat([torch.ones(len(swatch_features), 3), negative_weights])
    inputs = torch.cat([swatch_features, negative_features])
    model.swatch.weight.data, model.swatch.bias.data = _solve_ridge(inputs, logits, weights, config.ridge_penalty)


def _solve_ridge(inputs: Tensor, targets: Tensor, weights: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Weight [O, C] and bias [O] of a ridge regression from `inputs` [N, C] to `targets` [N, O]. weights: [N, O]."""
    design_matrix = torch.cat([inputs, torch.ones_like(inputs[:, :1])], 1)
    regularizer = torch.diag(torch.cat([torch.full((inputs.shape[1],), penalty), torch.tensor([1e-6])]))
    solutions = []
    for target, weight in zip(targets.T, weights.T, strict=True):
        weighted = design_matrix.T * (weight / weight.sum())
        solutions.append(torch.linalg.solve(weighted @ design_matrix + regularizer, weighted @ target))
    solution = torch.stack(solutions)
    return solution[:, :-1], solution[:, -1]
