"""The flow model, which denoises a latent on the voxels into the lighting-homogenized latent of an image."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from burnish.job import Progress
from burnish.renderers.relittrellis.configs import FlowConfig, PipelineConfig
from burnish.renderers.relittrellis.layers import (
    CrossAttention,
    FeedForward,
    KeyValueCache,
    SelfAttention,
    enable_half_autocast,
    encode_positions,
    normalize_layer,
)
from burnish.renderers.relittrellis.sparse import SparseConvolution, VoxelHierarchy

TIME_FREQUENCY_COUNT = 128


class TimeEmbedder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(2 * TIME_FREQUENCY_COUNT, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, timestep: Tensor) -> Tensor:
        indices = torch.arange(TIME_FREQUENCY_COUNT, device=timestep.device)
        angles = timestep * (-math.log(10000) * indices / TIME_FREQUENCY_COUNT).exp()
        return self.mlp(torch.cat([angles.cos(), angles.sin()]))


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, time_channels: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(in_channels, eps=1e-6)
        self.conv1 = SparseConvolution(in_channels, out_channels)
        self.conv2 = SparseConvolution(out_channels, out_channels)
        self.emb_layers = nn.Sequential(nn.SiLU(), nn.Linear(time_channels, 2 * out_channels))
        self.skip_connection = nn.Identity() if in_channels == out_channels else nn.Linear(in_channels, out_channels)

    def forward(self, features: Tensor, time_embedding: Tensor, neighbors: Tensor) -> Tensor:
        scale, shift = self.emb_layers(time_embedding).chunk(2)
        hidden = self.conv1(silu(self.norm1(features)), neighbors)
        hidden = self.conv2(silu(normalize_layer(hidden) * (1 + scale) + shift), neighbors)
        return hidden.float() + self.skip_connection(features)


class FlowBlock(nn.Module):
    def __init__(self, config: FlowConfig) -> None:
        super().__init__()
        width = config.model_channels
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.mlp = FeedForward(width, config.mlp_ratio)
        self.self_attn = SelfAttention(width, config.head_count, config.qk_rms_norm)
        self.cross_attn = CrossAttention(width, config.cond_channels, config.head_count)
        self.adaLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))

    def forward(self, features: Tensor, time_embedding: Tensor, image_cache: KeyValueCache) -> Tensor:
        shift1, scale1, gate1, shift2, scale2, gate2 = self.adaLN_modulation(time_embedding).float().chunk(6)
        features = features + gate1 * self.self_attn(normalize_layer(features) * (1 + scale1) + shift1)
        features = features + self.cross_attn(self.norm2(features), image_cache)
        return features + gate2 * self.mlp(normalize_layer(features) * (1 + scale2) + shift2)


class FlowModel(nn.Module):
    def __init__(self, config: FlowConfig) -> None:
        super().__init__()
        self.config = config
        width = config.model_channels
        (fine_width,) = config.io_block_channels
        self.t_embedder = TimeEmbedder(width)
        self.input_layer = nn.Linear(config.in_channels, fine_width)
        self.input_blocks = nn.ModuleList(
            [ResidualBlock(fine_width, fine_width, width), ResidualBlock(fine_width, width, width)]
        )
        self.blocks = nn.ModuleList(FlowBlock(config) for _ in range(config.num_blocks))
        self.out_blocks = nn.ModuleList(
            [ResidualBlock(2 * width, fine_width, width), ResidualBlock(2 * fine_width, fine_width, width)]
        )
        self.out_layer = nn.Linear(fine_width, config.out_channels)

    def encode_context(self, image_tokens: Tensor) -> list[KeyValueCache]:
        """Each block's keys and values for an image's tokens [M, C], which every step reuses."""
        with enable_half_autocast(self.config.use_fp16, image_tokens.device):
            return [
                block.cross_attn.encode_context(image_tokens)  # type: ignore[union-attr, operator]
                for block in self.blocks
            ]

    def forward(
        self, latent: Tensor, timestep: Tensor, hierarchy: VoxelHierarchy, image_caches: list[KeyValueCache]
    ) -> Tensor:
        """The velocity [N, 8] at a timestep [1], which descends from 1000 to 0."""
        time_embedding = self.t_embedder(timestep)
        fine = self.input_layer(latent)
        position_encoding = encode_positions(hierarchy.coarse_voxels, self.config.model_channels)
        with enable_half_autocast(self.config.use_fp16, latent.device):
            fine = self.input_blocks[0](fine, time_embedding, hierarchy.fine_neighbors)
            coarse = hierarchy.downsample_features(fine)
            coarse = self.input_blocks[1](coarse, time_embedding, hierarchy.coarse_neighbors)
            features = coarse + position_encoding
            for block, image_cache in zip(self.blocks, image_caches, strict=True):
                features = block(features, time_embedding, image_cache)
            features = torch.cat([features, coarse], 1)[hierarchy.parent_indices]
            features = self.out_blocks[0](features, time_embedding, hierarchy.fine_neighbors)
            features = self.out_blocks[1](torch.cat([features, fine], 1), time_embedding, hierarchy.fine_neighbors)
        return self.out_layer(normalize_layer(features, 1e-5))


def sample_latent(
    flow: FlowModel,
    pipeline_config: PipelineConfig,
    voxels: Tensor,
    image_tokens: list[Tensor],
    noise: Tensor,
    progress: Progress,
) -> Tensor:
    """The latent [N, 8] from noise [N, 8]. The steps cycle through the images' tokens, [M, C] each."""
    sampler = pipeline_config.slat_sampler
    schedule = sampler.params
    min_guided_time, max_guided_time = (0, 1) if sampler.name == "FlowEulerCfgSampler" else schedule.cfg_interval
    hierarchy = VoxelHierarchy(voxels)
    contexts = [flow.encode_context(tokens) for tokens in image_tokens]
    # One zero token suffices: attention to many equal tokens equals attention to one.
    unconditional_context = flow.encode_context(torch.zeros_like(image_tokens[0][:1]))
    linear_times = [1 - step / schedule.steps for step in range(schedule.steps + 1)]
    times = [schedule.rescale_t * time / (1 + (schedule.rescale_t - 1) * time) for time in linear_times]

    latent = noise
    for step, (time, next_time) in enumerate(itertools.pairwise(times)):
        progress("Taking the light out", step / schedule.steps)
        timestep = noise.new_tensor([1000 * time])
        velocity = flow(latent, timestep, hierarchy, contexts[step % len(contexts)])
        if min_guided_time <= time <= max_guided_time:
            unconditional_velocity = flow(latent, timestep, hierarchy, unconditional_context)
            velocity = velocity + schedule.cfg_strength * (velocity - unconditional_velocity)
        latent = latent - (time - next_time) * velocity
    normalization = pipeline_config.slat_normalization
    return latent * noise.new_tensor(normalization.std) + noise.new_tensor(normalization.mean)
