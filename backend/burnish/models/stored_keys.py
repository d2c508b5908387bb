"""Translates between the networks' attribute names and the keys of their stored weights.

The keys are a file format: `networks.safetensors`, and the `state/*.pt` files of a training run.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from burnish.models.surface_affinity import SurfaceAffinity
from burnish.models.view_synthesis import TOKEN_DIM

# From an attribute's name to its component of the dotted key. An attribute that is not listed is stored as it is named.
STORED_NAMES = {
    # Networks
    "height": "relief",
    # Shared by several networks
    "mlp": "think",
    "semantic_projection": "semantics",
    "downsample": "down",
    # MaterialNetwork
    "linear_prior": "hints",
    "pixel_encoder": "pixels",
    "metallic_roughness": "finish",
    "uses_context": "lit",
    # LinearPrior
    "patch_feature_weights": "of_features",
    "pixel_feature_weights": "of_cues",
    # PixelEncoder
    "residual_blocks": "around",
    "descriptor_mlp": "describe",
    # MaterialBranch
    "input_projection": "mix",
    "token_embedding": "embed",
    "context_attention": "lighting",
    "output_head": "answer",
    # IlluminationNetwork
    "normalizer": "standard",
    "reference_encoder": "reference",
    "geometry_encoder": "geometry",
    "view_embedding": "view",
    "fusion_block": "fuse",
    "cross_view_blocks": "across",
    "shading_head": "shade",
    # InputNormalizer
    "pixel_feature_statistics": "cues",
    "patch_feature_mean": "features",
    # HeightNetwork
    "fine_encoder": "fine",
    "middle_encoder": "middle",
    "bottleneck": "coarse",
    "middle_modulation": "to_middle",
    "fine_modulation": "to_fine",
    "middle_decoder": "middle_up",
    "fine_decoder": "fine_up",
    "height_heads": "heights",
    "band_gain_head": "sunken",
    # ViewNetwork
    "source_encoder": "condition",
    "target_encoder": "target",
    "attention_bias": "bias",
    "affinity_weight_head": "weights",
    "correction_head": "correct",
}


def get_stored_state(module: nn.Module) -> dict[str, Tensor]:
    """The `state_dict` of `module`, under the stored keys."""
    return {_to_stored_key(name): tensor for name, tensor in module.state_dict().items()}


def load_stored_state(module: nn.Module, stored_state: Mapping[str, Tensor]) -> None:
    """The inverse of `get_stored_state`. Raises RuntimeError on a mismatch, as a strict `load_state_dict` does."""
    stored_state = _migrate_format_1(module, stored_state)
    names = {_to_stored_key(name): name for name in module.state_dict()}
    if mismatched_keys := names.keys() ^ stored_state.keys():
        raise RuntimeError(f"stored_state has missing or unexpected keys: {sorted(mismatched_keys)}")
    module.load_state_dict({names[key]: tensor for key, tensor in stored_state.items()})


def _migrate_format_1(module: nn.Module, stored_state: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Format 1 has no `SurfaceAffinity`. It gets an untrained one, with which the view network predicts as it did."""
    for name, submodule in module.named_modules():
        prefix = _to_stored_key(name) + "."
        if isinstance(submodule, SurfaceAffinity) and not any(key.startswith(prefix) for key in stored_state):
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                untrained_state = get_stored_state(SurfaceAffinity(TOKEN_DIM))
            return {**stored_state, **{prefix + key: tensor for key, tensor in untrained_state.items()}}
    return stored_state


def _to_stored_key(name: str) -> str:
    return ".".join(STORED_NAMES.get(attribute, attribute) for attribute in name.split("."))
