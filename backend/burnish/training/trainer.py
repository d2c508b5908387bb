"""The training loop of one network: seeded, resumable, and distributed over the devices that accelerate was given."""

import copy
import math
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import nn
from tqdm import tqdm

from burnish.models.stored_keys import get_stored_state, load_stored_state
from burnish.training.dataset import Batch, Dataset, to_full_precision
from burnish.training.evaluation import report_metrics
from burnish.training.optimizer import MuonAdam
from burnish.training.tasks.base import TrainingTask

SAVE_INTERVAL_SECONDS = 60
DEADLINE_CHECK_INTERVAL_STEPS = 20
GPU_BATCH_SCALE = 4

# The keys of a state file, which are a file format.
MODEL_KEY = "learning"
EMA_MODEL_KEY = "average"
OPTIMIZER_KEY = "optimiser"
STEP_KEY = "done"


@dataclass(frozen=True)
class TrainerConfig:
    warmup_fraction: float = 0.03  # of the steps
    final_learning_rate_scale: float = 0.03  # of the peak learning rate
    decay_slope: float = 1.6  # of the linear decay, in peak learning rates per run
    max_gradient_norm: float = 1.0
    ema_window_fraction: float = 0.03  # the moving average spans about this fraction of the completed steps
    min_ema_rate: float = 1e-3  # per step
    report_count: int = 10  # evaluations per network


DEFAULT_CONFIG = TrainerConfig()


@dataclass(frozen=True)
class TrainingContext:
    """What all the networks of one run share."""

    accelerator: Accelerator
    output_directory: Path
    seed: int
    deadline: float = math.inf  # in seconds of time.monotonic
    learning_rate_scale: float = 1

    @property
    def batch_scale(self) -> int:
        """The batch size relative to that on a CPU."""
        return 1 if self.accelerator.device.type == "cpu" else GPU_BATCH_SCALE


def train_network(
    task: TrainingTask,
    ema_model: nn.Module,
    train_set: Dataset,
    validation_set: Dataset,
    step_count: int,
    context: TrainingContext,
    config: TrainerConfig = DEFAULT_CONFIG,
) -> bool:
    """Train a copy of `ema_model`, and leave the moving average of its weights in `ema_model`.

    Returns False if `context.deadline` passed before the last step.
    """
    torch.set_flush_denormal(True)  # peaked attention weights are mostly denormals, which are very slow on a CPU
    accelerator = context.accelerator
    state_path = context.output_directory / "state" / f"{task.name}.pt"
    model = copy.deepcopy(ema_model.to(accelerator.device)).train()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    learning_rate = task.config.learning_rate * context.learning_rate_scale
    optimizer = MuonAdam(parameters, learning_rate, task.config.weight_decay)
    completed_steps = _load_state(state_path, model, ema_model, optimizer) if state_path.exists() else 0
    ema_model.eval()
    distributed_model, optimizer = accelerator.prepare(model, optimizer)

    last_save_time = time.monotonic()
    losses = []
    disable_progress = None if accelerator.is_main_process else True
    steps = range(completed_steps, step_count)
    for step in tqdm(steps, task.name, step_count, initial=completed_steps, disable=disable_progress):
        torch.manual_seed(hash((context.seed, accelerator.process_index, step)) % 2**63)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * _compute_learning_rate_scale(step, step_count, config)
        loss = task.compute_loss(distributed_model, _sample_batch(task, train_set, context, step))
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(parameters, config.max_gradient_norm)
        optimizer.step()
        optimizer.zero_grad()
        completed_steps = step + 1
        losses.append(loss.detach())
        _update_ema(ema_model, model, completed_steps, config)

        is_report_due = completed_steps * config.report_count // step_count > step * config.report_count // step_count
        if is_report_due and accelerator.is_main_process:
            metrics = {"step": completed_steps, "loss": float(torch.stack(losses).mean())}
            report_metrics(task, ema_model, validation_set, train_set, metrics, context.output_directory)
            losses = []
        is_timed_out = completed_steps % DEADLINE_CHECK_INTERVAL_STEPS == 0 and is_past_deadline(context)
        if is_timed_out or completed_steps == step_count or time.monotonic() > last_save_time + SAVE_INTERVAL_SECONDS:
            if accelerator.is_main_process:
                _save_state(state_path, model, ema_model, optimizer, completed_steps)
            last_save_time = time.monotonic()
        if is_timed_out:
            break
    accelerator.free_memory()
    torch.set_flush_denormal(False)
    return completed_steps >= step_count


def is_past_deadline(context: TrainingContext) -> bool:
    """Whether `context.deadline` has passed in any process. A collective operation: every process must call it."""
    is_late = torch.tensor(float(time.monotonic() > context.deadline), device=context.accelerator.device)
    return bool(context.accelerator.reduce(is_late, "sum"))


def _sample_batch(task: TrainingTask, dataset: Dataset, context: TrainingContext, step: int) -> Batch:
    """The batch is seeded by `step`, so a resumed run gets the same batches as an uninterrupted one."""
    rng = np.random.default_rng([context.seed, context.accelerator.process_index, step])
    indices = dataset.sample_indices(task.config.batch_size * context.batch_scale, rng, task.config.artist_weight)
    return to_full_precision(task.make_batch(dataset, indices, rng, augment=True), context.accelerator.device)


def _compute_learning_rate_scale(step: int, step_count: int, config: TrainerConfig) -> float:
    """Linear warmup, a plateau at 1, then linear decay."""
    warmup = (step + 1) / (config.warmup_fraction * step_count)
    decay = config.final_learning_rate_scale + config.decay_slope * (1 - step / step_count)
    return min(1, warmup, decay)


def _update_ema(ema_model: nn.Module, model: nn.Module, completed_steps: int, config: TrainerConfig) -> None:
    rate = max(1 / (1 + config.ema_window_fraction * completed_steps), config.min_ema_rate)
    for average, parameter in zip(ema_model.parameters(), model.parameters(), strict=True):
        average.data.lerp_(parameter.data, rate * parameter.requires_grad)


def _load_state(path: Path, model: nn.Module, ema_model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Returns the number of completed steps."""
    state = torch.load(path, "cpu")
    load_stored_state(model, state[MODEL_KEY])
    load_stored_state(ema_model, state[EMA_MODEL_KEY])
    # Format 1 lacks the view network's last parameters, whose optimizer state then starts empty.
    state[OPTIMIZER_KEY]["param_groups"][0]["params"] = optimizer.state_dict()["param_groups"][0]["params"]
    optimizer.load_state_dict(state[OPTIMIZER_KEY])
    return state[STEP_KEY]


def _save_state(
    path: Path, model: nn.Module, ema_model: nn.Module, optimizer: torch.optim.Optimizer, completed_steps: int
) -> None:
    state = {
        MODEL_KEY: get_stored_state(model),
        EMA_MODEL_KEY: get_stored_state(ema_model),
        OPTIMIZER_KEY: optimizer.state_dict(),
        STEP_KEY: completed_steps,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_suffix(".part")
    torch.save(state, partial_path)
    shutil.move(partial_path, path)
