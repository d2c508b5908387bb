"""The interface between the training loop and a task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from numpy.random import Generator
from torch import Tensor, nn

from burnish.training.dataset import ARTIST_WEIGHT, Batch, Dataset


@dataclass(frozen=True)
class TaskConfig:
    batch_size: int  # examples per step, on a CPU
    learning_rate: float  # the peak, when training from scratch
    weight_decay: float
    examples_per_image: float = 1.0  # examples per epoch, for each image of the training set
    artist_weight: float = ARTIST_WEIGHT  # sampling weight of artists' materials relative to random ones


class TrainingTask(ABC):
    """The training objective of one network."""

    name: str  # stored: it names the state file and the sample images, and is the `network` of log.jsonl
    config: TaskConfig

    @abstractmethod
    def make_batch(self, dataset: Dataset, indices: list[int], rng: Generator, *, augment: bool) -> Batch: ...

    @abstractmethod
    def compute_loss(self, model: nn.Module, batch: Batch) -> Tensor: ...

    @abstractmethod
    def compute_metrics(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """[B] per metric. The keys are stored in log.jsonl."""

    @abstractmethod
    def render_sample_image(self, model: nn.Module, batch: Batch) -> Tensor:
        """[H, W, 3] sRGB."""
