"""Random sampling that the data generation and the training tasks share."""

import torch
from numpy.random import Generator
from torch import Tensor


def sample_weighted_indices(weights: Tensor, count: int, rng: Generator) -> Tensor:
    """[count] indices, drawn with replacement and with probabilities proportional to `weights` [N]."""
    cumulative_weights = weights.cumsum(0)
    thresholds = cumulative_weights[-1] * cumulative_weights.new_tensor(rng.random(count))
    return torch.searchsorted(cumulative_weights, thresholds).clamp(max=len(weights) - 1)
