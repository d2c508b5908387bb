"""The intrinsic-aware decoder, which maps the latent to features that are independent of the camera and the light."""

import torch
from torch import Tensor, nn

from burnish.renderers.relittrellis.configs import DecoderConfig
from burnish.renderers.relittrellis.layers import (
    AttentionWindows,
    CrossAttention,
    FeedForward,
    SelfAttention,
    enable_half_autocast,
    encode_positions,
    normalize_layer,
)


class DecoderBlock(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        width = config.model_channels
        self.register_attn = CrossAttention(width, config.cond_channels, config.head_count)
        self.attn = SelfAttention(width, config.head_count, config.qk_rms_norm)
        self.mlp = FeedForward(width, config.mlp_ratio)

    def forward(self, features: Tensor, registers: Tensor, windows: AttentionWindows) -> Tensor:
        register_cache = self.register_attn.encode_context(registers)
        features = features + self.register_attn(normalize_layer(features), register_cache)
        features = features + self.attn(normalize_layer(features), windows)
        return features + self.mlp(normalize_layer(features))


class IntrinsicDecoder(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config = config
        self.reg_tokens = nn.Parameter(torch.empty(1, config.num_register_tokens, config.cond_channels))
        self.input_layer = nn.Linear(config.latent_channels, config.model_channels)
        self.blocks = nn.ModuleList(DecoderBlock(config) for _ in range(config.num_blocks))

    def forward(self, latent: Tensor, voxels: Tensor) -> tuple[Tensor, Tensor]:
        """Features [N, C] and register tokens [16, C], from the latent [N, 8] on voxels [N, 3]."""
        window_size = self.config.window_size
        registers = self.reg_tokens[0]
        partitions = [  # the blocks alternate between regular and shifted windows
            AttentionWindows(((voxels + shift) // window_size).unique(dim=0, return_inverse=True)[1])
            for shift in (0, window_size // 2)
        ]
        features = self.input_layer(latent) + encode_positions(voxels, self.config.model_channels)
        with enable_half_autocast(self.config.use_fp16, latent.device):
            for index, block in enumerate(self.blocks):
                features = block(features, registers, partitions[index % 2])
        return features, registers
