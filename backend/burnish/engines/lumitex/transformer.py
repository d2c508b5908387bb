"""The multi-view transformer. It calls the blocks of diffusers' Flux model functionally, passing in their weights."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from diffusers import FluxTransformer2DModel
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import linear, pad, silu

from burnish.engines.lumitex.attention import KeyValueHook, KeyValueSharing, MaterialAttentionProcessor
from burnish.engines.lumitex.block_offload import BlockOffloader
from burnish.engines.lumitex.lora import DINO_EMBEDDER_KEYS, LoraAdapter
from burnish.engines.lumitex.token_packing import TEXT_TOKEN_COUNT, VIEW_COUNT, make_position_ids
from burnish.pretrained.weights import Weights

GUIDANCE_SCALE = 3.5
OUTER_GROUP = ""  # names the weights that are outside the blocks


@dataclass(frozen=True)
class Conditioning:
    normals: Tensor  # [6, L, 64]
    reference: Tensor  # [1, L, 64]
    features: Tensor | None = None  # [1, L, C] DINOv2, for metallic and roughness


def build_flux(config: dict[str, Any]) -> nn.Module:
    return FluxTransformer2DModel.from_config(config)  # type: ignore[no-any-return]


class PrecomputedModulation(nn.Module):
    """Replaces a modulation layer. Those hold a quarter of the weights, and depend only on the timestep."""

    def __init__(self) -> None:
        super().__init__()
        self.values = nn.Buffer(torch.empty(0))

    def forward(self, _: Tensor) -> Tensor:
        return self.values


class MultiViewTransformer:
    """Predicts the velocity of the six views in one mode, at each of a list of timesteps."""

    def __init__(
        self,
        model: Any,  # noqa: ANN401
        weights: Weights,
        adapter: LoraAdapter,
        conditioning: Conditioning,
        timesteps: Tensor,
        sharing: float = 0,
        memory_budget: float = math.inf,
    ) -> None:
        """model: from `build_flux`, on the meta device; it is modified. `conditioning` sets the device and the dtype.

        timesteps: [steps] descending from 1000; memory_budget: bytes for the weights that stay on the device.
        """
        self.model = model
        model.set_attn_processor(MaterialAttentionProcessor())
        self.block_names = [
            f"{prefix}.{index}"
            for prefix in ("transformer_blocks", "single_transformer_blocks")
            for index in range(len(getattr(model, prefix)))
        ]
        modulation_names = {name for name, _ in model.named_modules() if "blocks." in name and name.endswith(".linear")}
        for name in modulation_names:
            model.set_submodule(name, PrecomputedModulation())

        groups = _group_weights(weights | adapter.factors, modulation_names)
        blocks = [groups.pop(name) for name in self.block_names]
        self.offloader = BlockOffloader(blocks, memory_budget, conditioning.normals.device, conditioning.normals.dtype)
        self.material_branch = TransformerBranch(model, groups, adapter, conditioning, timesteps)
        self.shaded_branch: TransformerBranch | None = None
        if sharing and adapter.scales:
            self.shaded_branch = TransformerBranch(model, groups, LoraAdapter(), conditioning, timesteps)
        self._sharing = KeyValueSharing(sharing)

    def __call__(self, latents: Tensor, step: int) -> Tensor:
        """[6, L, 64] for latents [6, L, 64]. The branches run in lockstep, so only one layer's keys are stored."""
        hooks: dict[TransformerBranch, KeyValueHook | None] = {self.material_branch: None}
        if self.shaded_branch:
            hooks = {
                self.shaded_branch: self._sharing.store_shaded,
                self.material_branch: self._sharing.blend_with_shaded,
            }
        for branch in hooks:
            branch.begin_step(latents, step)
        for weights, name in zip(self.offloader, self.block_names, strict=True):
            for branch, hook in hooks.items():
                if name == "single_transformer_blocks.0":
                    branch.join_views()
                branch.run_block(name, weights, hook)
        return self.material_branch.predict_velocity()


class TransformerBranch:
    """The activations of a forward pass with one adapter, advanced one block at a time."""

    def __init__(
        self,
        model: Any,  # noqa: ANN401
        weight_groups: dict[str, Weights],
        adapter: LoraAdapter,
        conditioning: Conditioning,
        timesteps: Tensor,
    ) -> None:
        """weight_groups: the weights of each modulation layer, and of OUTER_GROUP."""
        self._model = model
        self._adapter = adapter
        normals = conditioning.normals  # has the device and the dtype to compute in
        self._tokens_per_view = normals.shape[1]

        def load_group(name: str) -> Weights:
            return adapter.merge_weights({key: tensor.to(normals) for key, tensor in weight_groups[name].items()})

        self._outer_weights = load_group(OUTER_GROUP)
        time_inputs = [round_timesteps(timesteps.to(normals))]
        if model.config.guidance_embeds:
            time_inputs.append(normals.new_full((len(timesteps),), GUIDANCE_SCALE) * 1000)
        pooled_prompt = normals.new_zeros(len(timesteps), model.config.pooled_projection_dim)
        self.time_embeddings = self._call_outer_module("time_text_embed", *time_inputs, pooled_prompt)  # [steps, D]
        self._modulations: dict[str, Tensor] = {}  # each has a row for each step
        for name in weight_groups.keys() - {OUTER_GROUP}:
            layer = load_group(name)
            self._modulations[f"{name}.values"] = linear(
                silu(self.time_embeddings), layer[f"{name}.weight"], layer[f"{name}.bias"]
            )

        empty_prompt = normals.new_zeros(1, TEXT_TOKEN_COUNT, model.config.joint_attention_dim)
        prompt = empty_prompt if adapter.prompt is None else adapter.prompt.to(normals)
        self._prompt_tokens = self._call_outer_module("context_embedder", prompt).expand(VIEW_COUNT, -1, -1)

        tiles = [self._call_outer_module("x_embedder", tokens) for tokens in (normals, conditioning.reference)]
        has_dino_tile = False
        if DINO_EMBEDDER_KEYS[0] in adapter.factors and conditioning.features is not None:
            weight, bias = (self._outer_weights[key] for key in DINO_EMBEDDER_KEYS)
            tiles.append(linear(conditioning.features.to(normals), weight, bias))
            has_dino_tile = True
        self._conditioning_tiles = [tile.expand(VIEW_COUNT, -1, -1) for tile in tiles]
        self._per_view_rotary, self._joined_rotary = (
            self._make_rotary_embedding(has_dino_tile, is_joined, normals.dtype).to(normals.device)
            for is_joined in (False, True)
        )

    def begin_step(self, latents: Tensor, step: int) -> None:
        latent_tokens = self._call_outer_module("x_embedder", latents.to(self.time_embeddings))
        self._text_tokens = self._prompt_tokens
        self._image_tokens = torch.cat([latent_tokens, *self._conditioning_tiles], 1)
        self._step_slice = slice(step, step + 1)
        self._rotary_embedding = self._per_view_rotary

    def run_block(self, name: str, weights: Weights, key_value_hook: KeyValueHook | None) -> None:
        modulations = {
            key: values[self._step_slice] for key, values in self._modulations.items() if key.startswith(f"{name}.")
        }
        self._text_tokens, self._image_tokens = self._call_module(
            name,
            self._adapter.merge_weights(weights) | modulations,
            self._image_tokens,
            self._text_tokens,
            self.time_embeddings[self._step_slice],
            self._rotary_embedding,
            {"key_value_hook": key_value_hook},  # diffusers passes this to the attention processor
        )

    def join_views(self) -> None:
        """Makes one sequence. Each view keeps its latents and normals; the other tokens are averaged over the views."""
        view_tokens, shared_tokens = self._image_tokens.tensor_split([2 * self._tokens_per_view], 1)
        self._text_tokens = self._text_tokens.mean(0, keepdim=True)
        self._image_tokens = torch.cat([view_tokens.flatten(0, 1), shared_tokens.mean(0)])[None]
        self._rotary_embedding = self._joined_rotary

    def predict_velocity(self) -> Tensor:
        tiles = self._image_tokens[0].unflatten(0, (-1, self._tokens_per_view))
        latent_tiles = tiles[: 2 * VIEW_COUNT : 2]  # they alternate with the normal tiles
        normalized = self._call_outer_module("norm_out", latent_tiles, self.time_embeddings[self._step_slice])
        return self._call_outer_module("proj_out", normalized)

    def _call_outer_module(self, name: str, *inputs: object) -> Tensor:
        return self._call_module(name, self._outer_weights, *inputs)

    def _call_module(self, name: str, weights: Weights, *inputs: object) -> Any:  # noqa: ANN401
        prefix = f"{name}."
        module_weights = {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}
        return functional_call(self._model.get_submodule(name), module_weights, inputs, strict=True)

    def _make_rotary_embedding(self, has_dino_tile: bool, is_joined: bool, dtype: torch.dtype) -> Tensor:
        image_ids = make_position_ids(math.isqrt(self._tokens_per_view), has_dino_tile, is_joined)
        cos, sin = self._model.pos_embed(pad(image_ids, (0, 0, TEXT_TOKEN_COUNT, 0)).to(dtype))
        return torch.complex(cos[:, None, ::2], sin[:, None, ::2])


def round_timesteps(timesteps: Tensor) -> Tensor:
    """Reproduces the official code's rounding in the tensor's dtype, to which the time embedding is sensitive."""
    return timesteps / 1000 * 1000


def _group_weights(weights: Weights, modulation_names: set[str]) -> dict[str, Weights]:
    """Groups the tensors by the name of their modulation layer, or else of their block, or else as OUTER_GROUP."""
    groups: dict[str, Weights] = {}
    for key, tensor in weights.items():
        layer = key.rsplit(".", 2 if ".lora_" in key else 1)[0]
        if layer in modulation_names:
            group = layer
        elif "blocks." in key:
            group = ".".join(key.split(".")[:2])
        else:
            group = OUTER_GROUP
        groups.setdefault(group, {})[key] = tensor
    return groups
