"""Opens a copy of the FLUX-MV-Shaded checkpoint, and validates it before any work begins."""

import json
from pathlib import Path
from typing import Any

from diffusers import AutoencoderKL
from msgspec import Struct
from torch import nn

from burnish.engines.lumitex.lora import DINO_EMBEDDER_KEYS, LoraAdapter, read_lora, to_diffusers_key
from burnish.engines.lumitex.lvsm import Lvsm
from burnish.engines.lumitex.spec import ALBEDO_LORA_FILENAME, LVSM_FILENAMES, METALLIC_ROUGHNESS_LORA_FILENAME
from burnish.engines.lumitex.transformer import build_flux
from burnish.errors import InputError
from burnish.pretrained.encoders import ImageEncoder
from burnish.pretrained.weights import (
    LazyNetwork,
    build_on_meta_device,
    check_weight_shapes,
    count_parameters,
    describe_weights,
    read_config,
    read_weights,
    require_file,
)

WEIGHTS_FILENAME = "diffusion_pytorch_model.safetensors"
MAX_RESOLUTION = 512
PIXELS_PER_TOKEN = 16  # along one side


class ShardIndex(Struct):
    weight_map: dict[str, str]


class LumiTexCheckpoint:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._transformer_directory = transformer_directory = directory / "transformer"
        self.transformer_config = _read_diffusers_config(transformer_directory / "config.json")
        vae_config = _read_diffusers_config(directory / "vae/config.json")
        self.scheduler_config = _read_diffusers_config(directory / "scheduler/scheduler_config.json")

        self._shard_names = _list_shards(transformer_directory)
        file_weights = {
            to_diffusers_key(key): tensor
            for name in self._shard_names
            for key, tensor in read_weights(transformer_directory / name).items()
        }
        unused_keys = check_weight_shapes(self.build_transformer(), file_weights, transformer_directory)
        self.weights = {key: tensor for key, tensor in file_weights.items() if key not in unused_keys}
        self.parameter_count = count_parameters(self.weights)
        self.notes = [f"{transformer_directory} holds unused weights, such as {key}." for key in unused_keys[:1]]

        vae_path = directory / "vae" / WEIGHTS_FILENAME
        self.vae = LazyNetwork(lambda: AutoencoderKL.from_config(vae_config), read_weights(vae_path), vae_path)
        # No larger than the size that the VAE was trained at.
        self.resolution = min(MAX_RESOLUTION, vae_config.get("sample_size", MAX_RESOLUTION))

        lvsm_path = require_file(*(directory / name for name in LVSM_FILENAMES))
        lvsm_weights = read_weights(lvsm_path)
        self.lvsm = LazyNetwork(lambda: Lvsm.from_weight_shapes(lvsm_weights), lvsm_weights, lvsm_path)

        self.albedo_lora = read_lora(directory / ALBEDO_LORA_FILENAME, "al", self.weights)
        self.metallic_roughness_lora: LoraAdapter | None = None
        try:
            if (lora_path := directory / METALLIC_ROUGHNESS_LORA_FILENAME).is_file():
                self.metallic_roughness_lora = read_lora(lora_path, "mr", self.weights)
        except InputError as error:  # the albedo mode still works
            self.notes += [str(error), "Burnish's own network supplies metallic and roughness instead."]
        self.notes += self.albedo_lora.notes

        self.encoder: ImageEncoder | None = None
        if self.metallic_roughness_lora:
            self.notes += self.metallic_roughness_lora.notes
            embedder_weight = self.metallic_roughness_lora.factors[DINO_EMBEDDER_KEYS[0]]
            self.encoder = ImageEncoder(embedder_weight.shape[1], has_registers=False)

    def build_transformer(self) -> nn.Module:
        """A new instance on the meta device."""
        config_path = self._transformer_directory / "config.json"
        return build_on_meta_device(lambda: build_flux(self.transformer_config), config_path)

    def format_report(self) -> list[str]:
        metallic_roughness = self.metallic_roughness_lora or "none, so our own network supplies those maps"
        return [
            f"transformer: {len(self._shard_names)} files, {describe_weights(self.weights)}",
            f"  {json.dumps(self.transformer_config)}",
            f"scheduler: {json.dumps(self.scheduler_config)}",
            f"VAE: {self.vae}; views are {self.resolution} px",
            f"completion: {self.lvsm}",
            f"albedo LoRA: {self.albedo_lora}",
            f"metallic-roughness LoRA: {metallic_roughness}",
            *self.notes,
        ]


def _list_shards(transformer_directory: Path) -> list[str]:
    index_path = transformer_directory / f"{WEIGHTS_FILENAME}.index.json"
    if not index_path.is_file():
        return [WEIGHTS_FILENAME]
    return sorted(set(read_config(index_path, ShardIndex).weight_map.values()))


def _read_diffusers_config(path: Path) -> dict[str, Any]:
    """Omits the private fields, one of which could name code to run."""
    return {key: value for key, value in read_config(path, dict[str, Any]).items() if not key.startswith("_")}
