"""The attention layers, position encodings and mixed precision that the networks share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# Excludes cuDNN's attention, which builds a new plan for each length: the visible voxel count changes with the camera.
VARIABLE_LENGTH_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
KeyValueCache = tuple[Tensor, Tensor]  # keys and values [M, C], computed once for many queries


def normalize_layer(features: Tensor, eps: float = 1e-6) -> Tensor:
    """Layer normalization without affine parameters."""
    return functional.layer_norm(features, features.shape[-1:], eps=eps)


def enable_half_autocast(use_fp16: bool, device: torch.device) -> torch.autocast:
    """Runs matrix products in float16 on a GPU. Normalization and the residual stream stay float32."""
    return torch.autocast("cuda", torch.float16, enabled=use_fp16 and device.type == "cuda")


def to_half_precision[Network: nn.Module](network: Network) -> Network:
    """Converts in place the weights that `enable_half_autocast` would convert at every call."""
    if network.config.use_fp16 and next(network.parameters()).is_cuda:  # type: ignore[union-attr]
        for name, module in network.named_modules():
            if "blocks." in name and isinstance(module, nn.Linear | nn.ParameterDict):
                module.half()
    return network


def compute_attention(
    queries: Tensor, keys: Tensor, values: Tensor, head_count: int, key_mask: Tensor | None = None
) -> Tensor:
    """All [N, C]; or all [B, N, C], with a `key_mask` [B, 1, 1, N] that is true for the valid keys."""

    def split_heads(features: Tensor) -> Tensor:
        return features.reshape(-1, *features.shape[-2:]).unflatten(2, (head_count, -1)).transpose(1, 2)

    with sdpa_kernel(VARIABLE_LENGTH_BACKENDS):
        output = functional.scaled_dot_product_attention(
            split_heads(queries), split_heads(keys), split_heads(values), key_mask
        )
    return output.transpose(1, 2).reshape(queries.shape)


def encode_positions(voxels: Tensor, width: int) -> Tensor:
    """[N, width] the sinusoidal encoding of integer coordinates [N, 3]."""
    frequency_count = width // 6
    frequencies = 1 / 10000 ** (torch.arange(frequency_count, device=voxels.device) / frequency_count)
    angles = voxels[..., None] * frequencies
    return functional.pad(torch.cat([angles.sin(), angles.cos()], 2).flatten(1), (0, width - 6 * frequency_count))


def encode_fourier_features(values: Tensor, octave_count: int) -> Tensor:
    """[N, m (2 octave_count + 1)] of values [N, m].

    The cosine is a shifted sine, because the weights were trained with that rounding.
    """
    angles = (values[..., None] * 2.0 ** torch.arange(octave_count, device=values.device)).flatten(1)
    return torch.cat([values, angles.sin(), (angles + math.pi / 2).sin()], 1)


class MultiHeadRmsNorm(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.empty(head_count, width // head_count))

    def forward(self, features: Tensor) -> Tensor:
        normalized = functional.normalize(features.unflatten(-1, self.gamma.shape).float(), dim=-1)
        return (normalized * self.gamma * self.gamma.shape[1] ** 0.5).flatten(-2).to(features.dtype)


class AttentionWindows:
    """Partitions N tokens into B windows, padded to one length S. Tokens attend only within their window."""

    def __init__(self, window_ids: Tensor) -> None:
        """window_ids: [N] consecutive from 0."""
        order = window_ids.argsort(stable=True)
        sizes = window_ids.bincount()
        offsets = torch.arange(int(sizes.max()), device=window_ids.device)
        starts = sizes.cumsum(0) - sizes
        self.valid_mask = offsets < sizes[:, None]  # [B, S] false for the padding
        self.token_indices = order[(starts[:, None] + offsets) * self.valid_mask]  # [B, S]
        self.inverse_indices = self.valid_mask.flatten().nonzero()[order.argsort(), 0]  # [N] into [B * S]


class SelfAttention(nn.Module):
    def __init__(self, width: int, head_count: int, use_qk_norm: bool) -> None:
        super().__init__()
        self.head_count = head_count
        self.to_qkv = nn.Linear(width, 3 * width)
        self.to_out = nn.Linear(width, width)
        self.q_rms_norm = MultiHeadRmsNorm(width, head_count) if use_qk_norm else nn.Identity()
        self.k_rms_norm = MultiHeadRmsNorm(width, head_count) if use_qk_norm else nn.Identity()

    def forward(self, features: Tensor, windows: AttentionWindows | None = None) -> Tensor:
        queries, keys, values = self.to_qkv(features).chunk(3, 1)
        queries = self.q_rms_norm(queries)
        keys = self.k_rms_norm(keys)
        if windows is None:
            return self.to_out(compute_attention(queries, keys, values, self.head_count))
        indices = windows.token_indices
        key_mask = windows.valid_mask[:, None, None]
        output = compute_attention(queries[indices], keys[indices], values[indices], self.head_count, key_mask)
        return self.to_out(output.flatten(0, 1)[windows.inverse_indices])


class CrossAttention(nn.Module):
    def __init__(self, width: int, context_width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.to_q = nn.Linear(width, width)
        self.to_kv = nn.Linear(context_width, 2 * width)
        self.to_out = nn.Linear(width, width)

    def encode_context(self, tokens: Tensor) -> KeyValueCache:
        keys, values = self.to_kv(tokens).chunk(2, 1)
        return keys, values

    def forward(self, features: Tensor, cache: KeyValueCache) -> Tensor:
        return self.to_out(compute_attention(self.to_q(features), *cache, self.head_count))


class FeedForward(nn.Module):
    def __init__(self, width: int, mlp_ratio: float) -> None:
        super().__init__()
        hidden_width = int(mlp_ratio * width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden_width), nn.GELU("tanh"), nn.Linear(hidden_width, width))

    def forward(self, features: Tensor) -> Tensor:
        return self.mlp(features)
