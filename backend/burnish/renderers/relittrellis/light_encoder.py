"""The HDRI encoder: a ConvNeXt fused with the directions at three scales, then one transformer layer, repeated."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from burnish.renderers.relittrellis.configs import LightEncoderConfig
from burnish.renderers.relittrellis.layers import compute_attention

STAGE_DEPTHS = (3, 3, 9, 3)
FREQUENCY_BAND_COUNT = 8
DIRECTION_CHANNEL_COUNT = 3 + 6 * FREQUENCY_BAND_COUNT
RADIANCE_CHANNEL_COUNT = 6  # the input's tone-mapped RGB and log RGB, which precede its directions


class LayerNorm2d(nn.LayerNorm):
    """Normalizes the channels of [B, C, H, W]."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-6)

    def forward(self, feature_map: Tensor) -> Tensor:
        return super().forward(feature_map.movedim(1, 3)).movedim(3, 1)


class ConvNextBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer_scale = nn.Parameter(torch.empty(width, 1, 1))
        self.block = nn.Sequential(
            nn.Conv2d(width, width, 7, padding=3, groups=width),
            nn.Identity(),  # keeps the checkpoint's layer indices
            nn.LayerNorm(width, eps=1e-6),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
        )

    def forward(self, feature_map: Tensor) -> Tensor:
        depthwise_convolution, *pointwise_layers = self.block
        hidden = depthwise_convolution(feature_map).movedim(1, 3)
        for layer in pointwise_layers:
            hidden = layer(hidden)
        return feature_map + self.layer_scale * hidden.movedim(3, 1)


class DirectionFusion(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        gate_channels = max(16, in_channels // 8)
        self.dir_adapter = _make_pointwise_block(DIRECTION_CHANNEL_COUNT, in_channels, min(8, in_channels // 4))
        self.attention = _make_pointwise_block(in_channels + DIRECTION_CHANNEL_COUNT, gate_channels, 4)
        self.attention.extend([nn.Conv2d(gate_channels, in_channels, 1), nn.Sigmoid()])
        self.fusion = _make_pointwise_block(2 * in_channels, out_channels, min(8, out_channels // 4))
        self.residual_proj = nn.Identity() if in_channels == out_channels else nn.Conv2d(in_channels, out_channels, 1)

    def forward(self, feature_map: Tensor, directions: Tensor) -> Tensor:
        directions = _resize_bilinear(directions, feature_map.shape[2:])
        gated = feature_map * self.attention(torch.cat([feature_map, directions], 1))
        return self.fusion(torch.cat([gated, self.dir_adapter(directions)], 1)) + self.residual_proj(feature_map)


class RotaryTransformerLayer(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.self_attn = nn.ModuleDict(
            {f"{name}_proj": nn.Linear(width, width, bias=name == "out") for name in ("q", "k", "v", "out")}
        )
        self.linear1 = nn.Linear(width, 4 * width)
        self.linear2 = nn.Linear(4 * width, width)
        self.norm1 = nn.RMSNorm(width, eps=1e-6)
        self.norm2 = nn.RMSNorm(width, eps=1e-6)

    def forward(self, tokens: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """cos, sin: [M, 1, head size / 2] of each token's rotary angles."""

        def apply_rotary_embedding(features: Tensor) -> Tensor:
            real, imaginary = features.unflatten(1, (self.head_count, -1)).chunk(2, 2)
            return torch.cat([real * cos - imaginary * sin, imaginary * cos + real * sin], 2).flatten(1)

        normalized = self.norm1(tokens)
        queries, keys, values = (self.self_attn[f"{name}_proj"](normalized) for name in "qkv")
        output = compute_attention(
            apply_rotary_embedding(queries), apply_rotary_embedding(keys), values, self.head_count
        )
        tokens = tokens + self.self_attn["out_proj"](output)
        return tokens + self.linear2(functional.gelu(self.linear1(self.norm2(tokens))))


class LightEncoder(nn.Module):
    def __init__(self, config: LightEncoderConfig, stage_widths: Sequence[int]) -> None:
        super().__init__()
        self.config = config
        self.dir_encoder = nn.ParameterDict({"freq_bands": torch.empty(FREQUENCY_BAND_COUNT)})
        stem = nn.Sequential(nn.Conv2d(RADIANCE_CHANNEL_COUNT, stage_widths[0], 4, 4), LayerNorm2d(stage_widths[0]))
        downsamplers = [
            nn.Sequential(LayerNorm2d(in_channels), nn.Conv2d(in_channels, out_channels, 2, 2))
            for in_channels, out_channels in itertools.pairwise(stage_widths)
        ]
        self.stage1, self.stage2, self.stage3, self.stage4 = (
            nn.Sequential(downsampler, nn.Sequential(*(ConvNextBlock(width) for _ in range(depth))))
            for downsampler, width, depth in zip([stem, *downsamplers], stage_widths, STAGE_DEPTHS, strict=True)
        )
        self.fusion_c3, self.fusion_c4, self.fusion_c5 = (
            DirectionFusion(width, config.cnn_out_channels) for width in stage_widths[1:]
        )
        self.projection_conv = nn.Conv2d(3 * config.cnn_out_channels, config.output_dim, 1)
        # Every index refers to one shared layer. If the checkpoint's copies differ, the last overwrites the others.
        layers = [RotaryTransformerLayer(config.output_dim, config.n_heads)] * config.num_transformer_layers
        self.transformer_encoder = nn.ModuleDict({"layers": nn.ModuleList(layers)})
        self.ln_final = nn.RMSNorm(config.output_dim, eps=1e-6)

    def forward(self, conditioning: Tensor) -> Tensor:
        """Light tokens [M, C], from the result [9, H, W] of `environment_conditioning.make_conditioning`."""
        config = self.config
        radiance, directions = conditioning.tensor_split([RADIANCE_CHANNEL_COUNT])
        angles = directions[:, None] * self.dir_encoder["freq_bands"][:, None, None]
        direction_features = torch.cat([directions, torch.cat([angles.sin(), angles.cos()], 1).flatten(0, 1)])[None]

        grid_size = math.isqrt(config.num_tokens)
        feature_map = self.stage1(radiance[None])
        fused_maps = []
        for stage, fusion in (
            (self.stage2, self.fusion_c3),
            (self.stage3, self.fusion_c4),
            (self.stage4, self.fusion_c5),
        ):
            feature_map = stage(feature_map)
            fused_maps.append(_resize_bilinear(fusion(feature_map, direction_features), (grid_size, grid_size)))
        tokens = self.projection_conv(torch.cat(fused_maps, 1))[0].flatten(1).T.contiguous()

        head_size = config.output_dim // config.n_heads
        frequencies = 1 / config.rope_base ** (torch.arange(0, head_size, 2, device=tokens.device) / head_size)
        angles = torch.arange(len(tokens), device=tokens.device)[:, None, None] * frequencies
        cos, sin = angles.cos(), angles.sin()
        for _ in range(config.num_transformer_layers):
            tokens = self.get_submodule("transformer_encoder.layers.0")(tokens, cos, sin)
        return self.ln_final(tokens)


def _make_pointwise_block(in_channels: int, out_channels: int, group_count: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 1), nn.GroupNorm(group_count, out_channels), nn.GELU())


def _resize_bilinear(feature_map: Tensor, size: Sequence[int]) -> Tensor:
    return functional.interpolate(feature_map, size, mode="bilinear")
