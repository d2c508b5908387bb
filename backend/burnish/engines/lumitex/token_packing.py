"""Packs latent images into tiles of tokens, and lays the tiles out for the rotary position embedding."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

VIEW_COUNT = 6
TEXT_TOKEN_COUNT = 128
TILE_EXTENT = 32  # in position ids, at any resolution


def pack_latents(latents: Tensor) -> Tensor:
    """Tokens [B, L, 64] of latents [B, 16, 2h, 2h]."""
    return pixel_unshuffle(latents, 2).flatten(2).mT


def unpack_latents(tokens: Tensor) -> Tensor:
    return pixel_shuffle(tokens.mT.unflatten(2, (math.isqrt(tokens.shape[1]), -1)), 2)


def make_position_ids(tokens_per_side: int, has_dino_tile: bool, is_joined: bool) -> Tensor:
    """[n, 3] without the text tokens: for one view's tiles, or for all views' tiles if `is_joined`."""
    if is_joined:
        view_tiles = [(row, view_index) for view_index in range(VIEW_COUNT) for row in (0, 1)]
        tiles = view_tiles + [(1, 6), (2, 6)][: 1 + has_dino_tile]
    else:
        tiles = [(0, 0), (0, 1), (1, 2), (1, 3)][: 3 + has_dino_tile]
    offsets = torch.arange(tokens_per_side) * TILE_EXTENT / tokens_per_side
    positions = (torch.tensor(tiles)[:, None] * TILE_EXTENT + torch.cartesian_prod(offsets, offsets)).flatten(0, 1)
    return pad(positions, (1, 0))
