"""Transformer layers that the networks share. B is the batch size, T and S count tokens, D is their dimension."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

HEAD_DIM = 32
MLP_RATIO = 3  # hidden dimension over token dimension
SPATIAL_FREQUENCIES = (1.5, 5.0)  # radians per unit length
VIEW_FREQUENCIES = (0.5, 1.3)  # radians per view index


def make_mlp(input_dim: int, hidden_dim: int, output_dim: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_dim, hidden_dim), nn.SiLU(), nn.Linear(hidden_dim, output_dim))


def zero_last_layer[Layers: nn.Sequential](layers: Layers) -> Layers:
    """Initialize `layers` so that their output is zero, and return them."""
    for parameter in layers[-1].parameters():
        nn.init.zeros_(parameter)
    return layers


def compute_rope_angles(positions: Tensor, view_indices: Tensor) -> Tensor:
    """[B, T, HEAD_DIM / 2] rotary embedding angles from surface `positions` [B, T, 3] and `view_indices` [T].

    Half of each head is not rotated, so that it can match tokens at any position.
    """
    spatial_angles = (positions[..., None] * positions.new_tensor(SPATIAL_FREQUENCIES)).flatten(-2)
    view_angles = (view_indices[:, None] * positions.new_tensor(VIEW_FREQUENCIES)).expand(len(positions), -1, -1)
    return torch.cat([spatial_angles, view_angles, torch.zeros_like(spatial_angles), torch.zeros_like(view_angles)], -1)


def split_heads(values: Tensor, angles: Tensor | None = None) -> Tensor:
    """[B, T, D] to [B, D / HEAD_DIM, T, HEAD_DIM], rotated by `angles` [B, T, HEAD_DIM / 2]."""
    values = values.unflatten(-1, (-1, HEAD_DIM)).transpose(1, 2)
    if angles is None:
        return values
    real, imaginary = values.chunk(2, -1)
    cos = angles.cos()[:, None]
    sin = angles.sin()[:, None]
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1).to(values.dtype)


class Attention(nn.Module):
    def __init__(self, token_dim: int, source_dim: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(token_dim)
        self.source_norm = nn.LayerNorm(source_dim)
        self.query = nn.Linear(token_dim, token_dim)
        self.key_value = nn.Linear(source_dim, 2 * token_dim)
        self.out = nn.Linear(token_dim, token_dim)

    def forward(
        self, tokens: Tensor, source: Tensor, angles: tuple[Tensor, Tensor] | None = None, bias: Tensor | None = None
    ) -> Tensor:
        """Attention of `tokens` [B, T, D] to `source` [B, S, D'].

        angles: the rotary angles of `tokens` and of `source`; bias: [B, heads, T, S] added to the logits.
        """
        query_angles, key_angles = angles or (None, None)
        keys, values = self.key_value(self.source_norm(source)).chunk(2, -1)
        queries = split_heads(self.query(self.norm(tokens)), query_angles)
        attended = scaled_dot_product_attention(queries, split_heads(keys, key_angles), split_heads(values), bias)
        return self.out(attended.transpose(1, 2).flatten(2))


class TransformerBlock(nn.Module):
    """Attention, then an MLP, each with a residual connection."""

    def __init__(self, token_dim: int) -> None:
        super().__init__()
        self.attention = Attention(token_dim, token_dim)
        self.mlp = nn.Sequential(nn.LayerNorm(token_dim), *make_mlp(token_dim, MLP_RATIO * token_dim, token_dim))

    def forward(
        self, tokens: Tensor, source: Tensor, angles: tuple[Tensor, Tensor] | None = None, bias: Tensor | None = None
    ) -> Tensor:
        tokens = tokens + self.attention(tokens, source, angles, bias)
        return tokens + self.mlp(tokens)
