"""Reads one mode's LoRA file: low-rank updates to the transformer, and the learned tokens that replace a prompt."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from burnish.engines.lumitex.token_packing import TEXT_TOKEN_COUNT
from burnish.errors import InputError
from burnish.pretrained.weights import REDOWNLOAD_ADVICE, Weights, read_weights

LORA_DOWN_SUFFIX = ".lora_A.weight"
LORA_UP_SUFFIX = ".lora_B.weight"
LORA_SUFFIXES = (LORA_DOWN_SUFFIX, LORA_UP_SUFFIX)  # of equal length
DINO_EMBEDDER_KEYS = ("dino_embedder.weight", "dino_embedder.bias")
NON_LORA_KEYS = ("learned_al_token", "learned_mr_token", *DINO_EMBEDDER_KEYS)


def to_diffusers_key(key: str) -> str:
    """Removes the `transformer` components that the checkpoint adds to diffusers' state dict keys."""
    return ".".join(component for component in key.split(".") if component != "transformer")


@dataclass(frozen=True)
class LoraAdapter:
    """An empty adapter leaves the base weights unchanged; those generate shaded views."""

    factors: Weights = field(default_factory=dict)  # each layer's down and up matrices, and any dino_embedder
    scales: dict[str, float] = field(default_factory=dict)  # by layer name
    prompt: Tensor | None = None  # [1, 128, text width]
    metadata: dict[str, Any] = field(default_factory=dict)  # the file's PEFT metadata
    notes: list[str] = field(default_factory=list)

    def merge_weights(self, weights: Weights) -> Weights:
        """The weights that this mode runs with. `weights` holds base weights and the LoRA factors of their layers."""
        merged = {
            f"{layer}.weight": torch.addmm(
                weights[f"{layer}.weight"], weights[layer + LORA_UP_SUFFIX], down, alpha=self.scales[layer]
            )
            for key, down in weights.items()
            if (layer := key.removesuffix(LORA_DOWN_SUFFIX)) != key and layer in self.scales
        }
        return {key: tensor for key, tensor in weights.items() if not key.endswith(LORA_SUFFIXES)} | merged

    def __str__(self) -> str:
        ranks = sorted({len(self.factors[layer + LORA_DOWN_SUFFIX]) for layer in self.scales})
        scales = sorted(set(self.scales.values()))
        prompt = "no learned token" if self.prompt is None else f"a learned token {list(self.prompt.shape)}"
        metadata = "".join(f", {key} = {value}" for key, value in self.metadata.items() if value)
        return f"{len(self.scales)} layers, ranks {ranks}, scales {scales}, {prompt}{metadata}"


def read_lora(path: Path, mode: str, base_weights: Mapping[str, Tensor]) -> LoraAdapter:
    """mode: "al" (albedo) or "mr" (metallic-roughness); base_weights: the transformer's, under diffusers' keys."""
    file_weights = read_weights(path)
    factors = {to_diffusers_key(key): tensor for key, tensor in file_weights.items()}
    non_lora_weights = {key: factors.pop(key) for key in NON_LORA_KEYS if key in factors}
    if unexpected_key := next((key for key in factors if not key.endswith(LORA_SUFFIXES)), None):
        raise InputError(f"{path} is not a plain LoRA, since it holds {unexpected_key}; use the published file.")

    width, text_width = base_weights["context_embedder.weight"].shape
    prompt = non_lora_weights.get(f"learned_{mode}_token")
    if prompt is not None and prompt.shape != (1, TEXT_TOKEN_COUNT, text_width):
        raise InputError(
            f"In {path}, learned_{mode}_token has shape {list(prompt.shape)}, which does not fit the transformer; "
            f"{REDOWNLOAD_ADVICE}"
        )
    dino_embedder = {}
    if mode == "mr":
        weight, bias = (non_lora_weights.get(key) for key in DINO_EMBEDDER_KEYS)
        if weight is None or bias is None or weight.dim() != 2 or (len(weight), *bias.shape) != (width, width):
            raise InputError(f"{path} lacks a dino_embedder of width {width}; {REDOWNLOAD_ADVICE}")
        dino_embedder = {key: non_lora_weights[key] for key in DINO_EMBEDDER_KEYS}

    target_weights = {**base_weights, **dino_embedder}
    layers = {_get_layer_name(key) for key in factors}
    ranks = {
        layer: _get_rank(path, layer, factors, target_weights)
        for layer in layers
        if f"{layer}.weight" in target_weights
    }
    if not ranks:
        raise InputError(f"{path} holds no LoRA for this transformer; {REDOWNLOAD_ADVICE}")

    unused_layers = sorted(layers - ranks.keys())
    notes = [f"{path.name} adapts unused layers, such as {layer}." for layer in unused_layers[:1]]
    if any(re.search(r"blocks\.\d+\.(?!transformer\.)|^transformer\.learned_", key) for key in file_weights):
        notes.append(f"{path.name} holds weights under names that the authors' program skips; Burnish uses them.")
    used_factors = {key: tensor for key, tensor in factors.items() if _get_layer_name(key) in ranks}
    metadata = _read_metadata(path)
    return LoraAdapter(used_factors | dino_embedder, _compute_scales(metadata, ranks), prompt, metadata, notes)


def _get_layer_name(factor_key: str) -> str:
    return factor_key[: -len(LORA_DOWN_SUFFIX)]


def _get_rank(path: Path, layer: str, factors: Weights, base_weights: Mapping[str, Tensor]) -> int:
    """Raises InputError unless the factors' product has the shape of the layer's weight."""
    down = factors.get(layer + LORA_DOWN_SUFFIX)
    up = factors.get(layer + LORA_UP_SUFFIX)
    weight = base_weights[f"{layer}.weight"]
    if down is None or up is None or (*up.shape, *down.shape) != (len(weight), len(down), len(down), *weight.shape[1:]):
        raise InputError(f"In {path}, {layer} does not fit the transformer; {REDOWNLOAD_ADVICE}")
    return len(down)


def _read_metadata(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        try:
            return dict(json.loads((file.metadata() or {}).get("lora_adapter_metadata", "{}")))
        except (ValueError, TypeError) as error:
            raise InputError(f"The metadata of {path} cannot be read; {REDOWNLOAD_ADVICE}") from error


def _compute_scales(metadata: dict[str, Any], ranks: dict[str, int]) -> dict[str, float]:
    """The scale that PEFT would give each layer. Without metadata, alpha is the most common rank."""
    default_alpha = metadata.get("transformer.lora_alpha", Counter(ranks.values()).most_common(1)[0][0])
    alpha_patterns = metadata.get("transformer.alpha_pattern") or {}
    rank_exponent = 0.5 if metadata.get("transformer.use_rslora") else 1

    def get_alpha(layer: str) -> float:
        checkpoint_name = re.sub(r"(blocks\.\d+)", r"\1.transformer", layer)
        matches = (
            alpha for pattern, alpha in alpha_patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", checkpoint_name)
        )
        return next(matches, default_alpha)

    return {layer: get_alpha(layer) / rank**rank_exponent for layer, rank in ranks.items()}
