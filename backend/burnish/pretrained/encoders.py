"""The larger DINOv2 image encoders that the pretrained models are conditioned on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from burnish.catalog import ENCODER_FILENAMES, find_encoder, get_encoder_repository
from burnish.errors import InputError
from burnish.models.dinov2 import PATCH_SIZE
from burnish.models.hub import get_transformers_class
from burnish.pretrained.weights import read_config, read_weights


@dataclass(frozen=True)
class ImageEncoder:
    width: int
    has_registers: bool

    @property
    def repository(self) -> str | None:
        """None if no published DINOv2 has this width; a seeded random encoder is then used."""
        return get_encoder_repository(self.width, self.has_registers)

    def get_notes(self) -> list[str]:
        if self.repository:
            return []
        return [f"No published DINOv2 has this checkpoint's {self.width} channels, so a random one was used."]

    def find_directory(self, checkpoint_directory: Path, model_name: str) -> Path | None:
        """None if there is no `repository`. model_name: for the error message."""
        if not self.repository:
            return None
        if (directory := find_encoder(self.repository, checkpoint_directory)) is None:
            raise InputError(
                f"{self.repository} is missing; click Download in the panel, run `burnish download {model_name} "
                f"--encoder-only`, or put a copy at {checkpoint_directory / self.repository.partition('/')[2]}."
            )
        config_path, weights_path = (directory / name for name in ENCODER_FILENAMES)
        if read_config(config_path, dict).get("hidden_size") != self.width or not read_weights(weights_path):
            raise self._make_mismatch_error(directory)
        return directory

    def load_model(self, directory: Path | None, device: torch.device) -> nn.Module:
        """directory: the result of `find_directory`."""
        if directory is None:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                return self.build_model(num_hidden_layers=1, num_attention_heads=1).eval().to(device)
        model, loading_info = self._model_class.from_pretrained(
            directory, use_safetensors=True, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True
        )
        if loading_info["missing_keys"] or loading_info["mismatched_keys"]:
            raise self._make_mismatch_error(directory)
        return model.to(device)

    def build_model(self, **settings: object) -> nn.Module:
        """With random weights. settings: fields of the transformers config."""
        config = self._model_class.config_class(hidden_size=self.width, patch_size=PATCH_SIZE, **settings)
        return self._model_class(config)

    @property
    def _model_class(self) -> Any:  # noqa: ANN401
        return get_transformers_class("Dinov2WithRegistersModel" if self.has_registers else "Dinov2Model")

    def _make_mismatch_error(self, directory: Path) -> InputError:
        return InputError(f"{directory} does not hold {self.repository}; delete it and download it again.")
