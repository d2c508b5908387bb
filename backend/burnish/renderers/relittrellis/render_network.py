"""The environment-aware render network. The camera determines the Gaussians' geometry; a light shades any subset."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from burnish.renderers.relittrellis.configs import ATTRIBUTE_COLUMNS, RendererConfig
from burnish.renderers.relittrellis.layers import (
    CrossAttention,
    FeedForward,
    KeyValueCache,
    enable_half_autocast,
    encode_fourier_features,
    encode_positions,
    normalize_layer,
)
from burnish.splat_constants import SH_CONSTANT

VIEW_OCTAVE_COUNT = 12


@dataclass(frozen=True)
class AssetFeatures:
    """What is independent of both the camera and the light."""

    centers: Tensor  # [N, 3] in [0, 1]^3, although the camera orbits the origin: the weights were trained so
    geometry_features: Tensor  # [N, C]
    lighting_features: Tensor  # [N, C]
    registers: list[KeyValueCache]  # for each block


@dataclass(frozen=True)
class ViewGeometry:
    """What depends on the camera and not on the light."""

    camera_position: Tensor  # [3]
    view_embedding: Tensor  # [N, C]
    outputs: Tensor  # [N, 17 K] of the first two heads
    positions: Tensor  # [N, K, 3] in [0, 1]^3
    frames: Tensor  # [N, K, 3, 3] each Gaussian's unit axes, as rows
    opacities: Tensor  # [N, K] in [-1, 1]


class LightingBlock(nn.Module):
    def __init__(self, config: RendererConfig) -> None:
        super().__init__()
        self.register_attn = CrossAttention(config.model_channels, config.cond_channels, config.head_count)
        self.cross_attn = CrossAttention(config.model_channels, config.cond_channels, config.head_count)
        self.mlp = FeedForward(config.model_channels, config.mlp_ratio)

    def forward(self, features: Tensor, register_cache: KeyValueCache, light_cache: KeyValueCache) -> Tensor:
        features = features + self.register_attn(normalize_layer(features), register_cache)
        features = features + self.cross_attn(normalize_layer(features), light_cache)
        return features + self.mlp(normalize_layer(features))


class RenderNetwork(nn.Module):
    def __init__(self, config: RendererConfig) -> None:
        super().__init__()
        self.config = config
        self.representation = config.representation_config
        width = config.model_channels
        gaussians_per_voxel = self.representation.num_gaussians
        encoding_width = 2 * VIEW_OCTAVE_COUNT + 1
        self.offset_perturbation = (
            nn.Parameter(torch.empty(gaussians_per_voxel, 3)) if self.representation.perturb_offset else 0
        )
        self.input_layer = nn.Linear(config.latent_channels, width)
        self.blocks = nn.ModuleList(LightingBlock(config) for _ in range(config.num_blocks))
        self.ob_views_encoder = nn.Linear(3 * encoding_width, width)
        self.ob_dists_encoder = nn.Linear(encoding_width, width)
        self.ob_views_norm = nn.RMSNorm(width, eps=2**-23)
        self.ob_dists_norm = nn.RMSNorm(width, eps=2**-23)
        self.gs_out_layer = _make_mlp_head(width, 14 * gaussians_per_voxel)
        self.pbr_out_layer = _make_mlp_head(width, 3 * gaussians_per_voxel)
        self.scale_out_layer = nn.Linear(width, 3 * gaussians_per_voxel)
        self.rgb_out_layer = nn.Linear(width, 35 * gaussians_per_voxel)

    def prepare_asset(self, features: Tensor, registers: Tensor, voxels: Tensor) -> AssetFeatures:
        """features, registers: the decoder's outputs for `voxels`."""
        lighting_features = self.input_layer(features)
        if self.config.pe_mode == "ape":
            lighting_features += encode_positions(voxels, self.config.model_channels)
        return AssetFeatures(
            centers=(voxels + 0.5) / self.config.resolution,
            geometry_features=normalize_layer(features, 1e-5),
            lighting_features=lighting_features,
            registers=self._encode_context("register_attn", registers),
        )

    def encode_light_context(self, light_tokens: Tensor) -> list[KeyValueCache]:
        return self._encode_context("cross_attn", light_tokens)

    def predict_geometry(self, asset: AssetFeatures, camera_position: Tensor) -> ViewGeometry:
        rays = asset.centers - camera_position
        distances = _compute_ray_lengths(rays)
        direction_embedding = self.ob_views_encoder(encode_fourier_features(rays / distances, VIEW_OCTAVE_COUNT))
        distance_embedding = self.ob_dists_encoder(encode_fourier_features(distances, VIEW_OCTAVE_COUNT))
        view_embedding = self.ob_views_norm(direction_embedding) + self.ob_dists_norm(distance_embedding)
        features = asset.geometry_features + view_embedding
        outputs = torch.cat([self.gs_out_layer(features), self.pbr_out_layer(features)], 1)

        offsets = (self.read_attribute(outputs, "_xyz") + self.offset_perturbation).tanh()
        max_offset = self.representation.voxel_size / 2 / self.config.resolution
        positions = asset.centers[:, None] + offsets * max_offset
        opacity_bias = 2 * math.atanh(self.representation.opacity_bias)
        opacities = (self.read_attribute(outputs, "_opacity")[..., 0] + opacity_bias).tanh()
        frames = _compute_frames(self.read_attribute(outputs, "_rotation"))
        return ViewGeometry(camera_position, view_embedding, outputs, positions, frames, opacities)

    def compute_scales(self, outputs: Tensor, is_lit: bool) -> Tensor:
        """[N, K, 3] for the lit image if `is_lit`, or else for the material passes."""
        values = self.read_attribute(outputs, "_scaling_view" if is_lit else "_scaling")
        bias = self.representation.scaling_bias
        if self.representation.scaling_activation == "exp":
            scales = (values + math.log(bias)).exp()
        else:
            scales = softplus(values + math.log(math.expm1(bias)))
        return (scales.square() + self.representation.min_scale**2).sqrt()

    def compute_materials(self, geometry: ViewGeometry) -> Tensor:
        """[N, K, 5] sRGB base color, metallic and roughness."""
        base_color = (SH_CONSTANT * self.read_attribute(geometry.outputs, "_base_color") + 0.5).relu()
        metallic = self.read_attribute(geometry.outputs, "_metallic").sigmoid()
        roughness = self.read_attribute(geometry.outputs, "_roughness").sigmoid()
        return torch.cat([base_color, metallic, roughness], 2)

    def compute_normals(self, geometry: ViewGeometry, voxel_indices: Tensor, is_lit: bool = True) -> Tensor:
        """[W, K, 3] for `voxel_indices` [W]: each Gaussian's shortest axis, facing the camera."""
        shortest_axes = self.compute_scales(geometry.outputs[voxel_indices], is_lit).argmin(2)
        normals = geometry.frames[voxel_indices].take_along_dim(shortest_axes[..., None, None], 2)[:, :, 0]
        to_camera = geometry.camera_position - geometry.positions[voxel_indices]
        is_back_facing = (normals * to_camera).sum(2, keepdim=True) < 0
        return torch.where(is_back_facing, -normals, normals)

    def forward(
        self, asset: AssetFeatures, geometry: ViewGeometry, light_caches: list[KeyValueCache], voxel_indices: Tensor
    ) -> Tensor:
        """All the heads' outputs [W, 55 K] for `voxel_indices` [W]. Each voxel is independent of the others."""
        features = asset.lighting_features[voxel_indices] + geometry.view_embedding[voxel_indices]
        with enable_half_autocast(self.config.use_fp16, features.device):
            for block, register_cache, light_cache in zip(self.blocks, asset.registers, light_caches, strict=True):
                features = block(features, register_cache, light_cache)
        features = normalize_layer(features, 1e-5)
        return torch.cat(
            [geometry.outputs[voxel_indices], self.scale_out_layer(features), self.rgb_out_layer(features)], 1
        )

    def read_attribute(self, outputs: Tensor, attribute: str) -> Tensor:
        """[N, K, the attribute's width]. attribute: a key of ATTRIBUTE_COLUMNS."""
        start, width = ATTRIBUTE_COLUMNS[attribute]
        gaussians_per_voxel = self.representation.num_gaussians
        columns = outputs[:, start * gaussians_per_voxel : (start + width) * gaussians_per_voxel]
        return columns.unflatten(1, (gaussians_per_voxel, width)) * self.representation.lr[attribute]

    def _encode_context(self, attention_name: str, tokens: Tensor) -> list[KeyValueCache]:
        with enable_half_autocast(self.config.use_fp16, tokens.device):
            return [getattr(block, attention_name).encode_context(tokens) for block in self.blocks]


def _make_mlp_head(width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, output_width))


def _compute_ray_lengths(rays: Tensor) -> Tensor:
    """[N, 1] with the official code's rounding on any device: the view encoding amplifies the last bit 2,048 times."""
    squared_lengths = torch.zeros_like(rays[:, :1])
    for squared_component in rays.double().square().split(1, 1):
        squared_lengths = (squared_lengths + squared_component).float()
    return squared_lengths.double().sqrt().float()


def _compute_frames(quaternion_offsets: Tensor) -> Tensor:
    """[..., 3, 3] the rotated axes as rows. quaternion_offsets: [..., 4] are added to the identity quaternion."""
    real_offset, imaginary_offset = quaternion_offsets.split([1, 3], -1)
    quaternions = normalize(torch.cat([real_offset + 1, imaginary_offset], -1), dim=-1)
    real, imaginary = quaternions[..., None, :].split([1, 3], -1)
    axes = torch.eye(3, device=quaternions.device).expand(*quaternions.shape[:-1], 3, 3)
    doubled_cross = 2 * torch.linalg.cross(imaginary, axes)
    return axes + real * doubled_cross + torch.linalg.cross(imaginary, doubled_cross)
