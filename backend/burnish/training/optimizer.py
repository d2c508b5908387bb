"""Muon for the weight matrices and Adam for the other parameters, in one optimizer."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

# Keys of the optimizer's state dict. They are stored in a run's state files.
EXP_AVG_KEY = "mean"
EXP_AVG_SQ_KEY = "power"
WEIGHT_DECAY_KEY = "decay"

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of Muon's quintic iteration


@dataclass(frozen=True)
class MuonAdamConfig:
    momentum: float = 0.9  # decay of the gradient's moving average, per step
    second_moment_decay: float = 0.98  # Adam's beta2
    min_muon_row_count: int = 16  # a matrix with fewer rows is updated by Adam
    newton_schulz_step_count: int = 5
    muon_update_rms: float = 0.2  # about that of an Adam update


DEFAULT_CONFIG = MuonAdamConfig()


class MuonAdam(torch.optim.Optimizer):
    """torch's own Muon does not support convolutions, and computes in bfloat16, which most CPUs lack."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        weight_decay: float,
        config: MuonAdamConfig = DEFAULT_CONFIG,
    ) -> None:
        super().__init__(parameters, {"lr": learning_rate, WEIGHT_DECAY_KEY: weight_decay})
        self.config = config

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        config = self.config
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            state = self.state[parameter]
            exp_avg = state.setdefault(EXP_AVG_KEY, torch.zeros_like(gradient)).lerp_(gradient, 1 - config.momentum)
            if parameter.ndim > 1 and len(parameter) >= config.min_muon_row_count:
                nesterov_gradient = torch.lerp(gradient, exp_avg, config.momentum)
                update = _orthogonalize_update(nesterov_gradient.flatten(1), config).reshape(gradient.shape)
            else:
                exp_avg_sq = state.setdefault(EXP_AVG_SQ_KEY, gradient.square())
                exp_avg_sq.lerp_(gradient.square(), 1 - config.second_moment_decay)
                update = exp_avg / (exp_avg_sq.sqrt() + 1e-8)
            parameter.mul_(1 - group["lr"] * group[WEIGHT_DECAY_KEY] * (parameter.ndim > 1))
            parameter.sub_(update, alpha=group["lr"])


def _orthogonalize_update(matrix: Tensor, config: MuonAdamConfig) -> Tensor:
    """Equalize the singular values of `matrix` by Newton-Schulz iteration, and scale it to `config.muon_update_rms`."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    wide = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
    wide = wide / (wide.norm() + 1e-12)
    for _ in range(config.newton_schulz_step_count):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), wide, beta=linear)
    return (wide if wide.shape == matrix.shape else wide.T) * config.muon_update_rms * max(matrix.shape) ** 0.5
