"""The geometry-guided view network (LumiTex, equations 8 to 10): materials for views that no reference shows.

A pixel is a row of POINT_FEATURE_DIM values. A target pixel's material is a weighted mean of the source pixels', plus a
correction. The constants are part of the architecture: stored weights were trained with these values.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from burnish.models.layers import HEAD_DIM, TransformerBlock, make_mlp, zero_last_layer
from burnish.models.point_features import (
    LOCAL_SHAPE,
    RAY,
    SHAPE_FEATURES,
    SLOT_LABEL,
    SURFACE_PAIR_FEATURE_COUNT,
    iterate_pair_features,
    iterate_spatial_pair_features,
)
from burnish.models.surface_affinity import SurfaceAffinity, apply_gaussian_kernel, describe_color_extents

# Columns of a material: sRGB base color, metallic, roughness.
MATERIAL_DIM = 5
BASE_COLOR = slice(0, 3)

TOKEN_COUNT = 96  # for the source views, and as many for the target views
TOKEN_DIM = 64
KEY_DIM = 16
BLOCK_COUNT = 3
# Per column up to RAY.stop: brings the features to about unit variance.
FEATURE_SCALES = (1.5,) * 3 + (1.0,) * 3 + (0.4,) * 3 + (2.0,) * 3 + (0.3,) * 2 + (0.5,) * 6
# Per column up to SHAPE_FEATURES.stop: the metric between a pixel and a token.
TOKEN_DISTANCE_SCALES = (4.0,) * 3 + (1.2,) * 3 + (2.0,) * 3 + (2.0, 0, 0)
TOKEN_DISTANCE_FALLOFF = 3

# Kernel density estimate of the source colors.
DENSITY_SAMPLE_COUNT = 400
DENSITY_BANDWIDTH = 0.02  # squared sRGB distance

# Logistic regression, over all objects, from the spatial pair features to whether two points share a material.
AFFINITY_WEIGHTS = (-0.66, -1.5, -1.35, -1.32, 0.07, 1.46, 2.63, 0.67, 1.22, -4.03, -3.47, -3.89)
SLOT_MISMATCH_LOGIT = -6.0  # the artist assigned different materials

# Bounds of the correction.
MAX_COLOR_GAIN = 0.4
MAX_CHANNEL_GAIN = 0.03
MAX_MEAN_BLEND = 0.5
MAX_ROUGHNESS_SHIFT = 0.15


class SourcePoints(NamedTuple):
    """Pixels whose material is known."""

    features: Tensor  # [B, M, POINT_FEATURE_DIM]
    materials: Tensor  # [B, M, MATERIAL_DIM]
    confidence: Tensor  # [B, M]


class ViewContext(NamedTuple):
    """The transformer's output, which every chunk of target pixels reuses."""

    sources: SourcePoints
    keys: Tensor  # [B, M, KEY_DIM + 1]; the last column is a logit bias
    source_weights: Tensor  # [B, PAIR_FEATURE_COUNT, 1, M] each source's term in the weights of the pair features
    mean_extent: Tensor  # [B, 1, EXTENT_FEATURE_DIM] of the sources
    mean_material: Tensor  # [B, 1, MATERIAL_DIM] of the sources
    target_features: Tensor  # [B, TOKEN_COUNT, POINT_FEATURE_DIM]
    target_tokens: Tensor  # [B, TOKEN_COUNT, TOKEN_DIM]


class ViewNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        head_count = TOKEN_DIM // HEAD_DIM
        self.source_encoder = make_mlp(RAY.stop + 2 * MATERIAL_DIM + 1, TOKEN_DIM, TOKEN_DIM)
        self.target_encoder = make_mlp(RAY.stop, TOKEN_DIM, TOKEN_DIM)
        self.blocks = nn.ModuleList(TransformerBlock(TOKEN_DIM) for _ in range(BLOCK_COUNT))
        self.attention_bias = nn.Linear(len(AFFINITY_WEIGHTS), head_count, bias=False)
        head_gains = torch.linspace(0.6, 0.1, head_count)  # initially, one head is local and one is global
        self.attention_bias.weight.data = torch.outer(head_gains, torch.tensor(AFFINITY_WEIGHTS))
        self.norm = nn.LayerNorm(TOKEN_DIM)
        self.key = zero_last_layer(make_mlp(2 * TOKEN_DIM, TOKEN_DIM, KEY_DIM + 1))
        self.query = make_mlp(2 * TOKEN_DIM, TOKEN_DIM, TOKEN_DIM)
        self.affinity_weight_head = zero_last_layer(make_mlp(TOKEN_DIM, TOKEN_DIM, len(AFFINITY_WEIGHTS)))
        self.correction_head = zero_last_layer(make_mlp(TOKEN_DIM + MATERIAL_DIM + 3, TOKEN_DIM, 6))
        self.surface_affinity = SurfaceAffinity(TOKEN_DIM)

    def encode_context(self, sources: SourcePoints, token_indices: Tensor | slice, targets: Tensor) -> ViewContext:
        """The tokens are the `sources` at `token_indices`, and `targets` [B, TOKEN_COUNT, POINT_FEATURE_DIM]."""
        weights = sources.confidence[:, None] / sources.confidence.sum(1)[:, None, None]
        mean_material = weights @ sources.materials
        density = _estimate_color_density(sources.materials[..., BASE_COLOR], weights)
        appearance = [2 * sources.materials - 1, 5 * (sources.materials - mean_material), 2 * density]
        embeddings = self.source_encoder(torch.cat([_scale_features(sources.features), *appearance], -1))
        extents = describe_color_extents(sources.features, sources.materials[..., BASE_COLOR], sources.confidence)
        embeddings = embeddings + self.surface_affinity.extent_encoder(extents)
        embeddings = embeddings + self.surface_affinity.shape_encoder(sources.features[..., LOCAL_SHAPE])
        tokens = torch.cat([embeddings[:, token_indices], self._embed_targets(targets)], 1)
        features = torch.cat([sources.features[:, token_indices], targets], 1)
        source_count = tokens.shape[1] - targets.shape[1]
        pair_features = torch.stack(list(iterate_spatial_pair_features(features, features)), 1)
        bias = (self.attention_bias.weight @ pair_features.flatten(2)).unflatten(2, pair_features.shape[2:])
        for block in self.blocks:
            tokens = block(tokens, tokens, bias=bias)
        tokens = self.norm(tokens)
        interpolated = _compute_token_weights(sources.features, features[:, :source_count]) @ tokens[:, :source_count]
        source_states = torch.cat([embeddings, interpolated], -1)
        source_weights = self.surface_affinity.source_head(source_states).mT.contiguous()[:, :, None]
        return ViewContext(
            sources,
            self.key(source_states),
            source_weights,
            weights @ extents,
            mean_material,
            targets,
            tokens[:, source_count:],
        )

    def attend_to_sources(self, context: ViewContext, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [B, N, M] that a target has each source's material, and corrections [B, N, MATERIAL_DIM].

        targets: [B, N, POINT_FEATURE_DIM]
        """
        sources = context.sources
        interpolated = _compute_token_weights(targets, context.target_features) @ context.target_tokens
        query = self.query(torch.cat([self._embed_targets(targets), interpolated], -1))
        logits = query[..., :KEY_DIM] @ context.keys[..., :KEY_DIM].mT
        logits = logits + (context.keys[..., KEY_DIM] + sources.confidence.log())[:, None]
        is_other_slot = targets[..., SLOT_LABEL, None] != sources.features[:, None, :, SLOT_LABEL]
        logits = logits.add(is_other_slot, alpha=SLOT_MISMATCH_LOGIT)
        spatial_weights = self.affinity_weight_head(query) + query.new_tensor(AFFINITY_WEIGHTS)
        mean_extent = context.mean_extent.expand(-1, query.shape[1], -1)
        target_weights = self.surface_affinity.target_head(torch.cat([query, mean_extent], -1))
        target_weights = target_weights + nn.functional.pad(spatial_weights, (0, SURFACE_PAIR_FEATURE_COUNT))
        features = iterate_pair_features(targets, sources.features)
        for target_weight, source_weight, feature in zip(
            target_weights.split(1, -1), context.source_weights.unbind(1), features, strict=True
        ):
            logits.addcmul_(feature, target_weight + source_weight)
        return logits, self._predict_correction(context, targets, query, logits)

    def _embed_targets(self, targets: Tensor) -> Tensor:
        shape_embeddings = self.surface_affinity.shape_encoder(targets[..., LOCAL_SHAPE])
        return self.target_encoder(_scale_features(targets)) + shape_embeddings

    def _predict_correction(self, context: ViewContext, targets: Tensor, query: Tensor, logits: Tensor) -> Tensor:
        """[B, N, MATERIAL_DIM] to add to the attention-weighted mean of the source materials. Metallic gets none."""
        values = torch.cat([context.sources.materials, context.sources.features[..., SHAPE_FEATURES]], -1)
        attended = logits.softmax(-1).clamp(min=1e-12) @ values
        material_input = 2 * attended[..., :MATERIAL_DIM] - 1
        shape_input = 3 * (targets[..., SHAPE_FEATURES] - attended[..., MATERIAL_DIM:])
        outputs = self.correction_head(torch.cat([query, material_input, shape_input], -1))
        gain, mean_blend, channel_gains, roughness_shift = outputs.tanh().split([1, 1, 3, 1], -1)
        gain_term = attended[..., BASE_COLOR] * (MAX_COLOR_GAIN * gain + MAX_CHANNEL_GAIN * channel_gains)
        mean_offset = (context.mean_material - attended[..., :MATERIAL_DIM])[..., BASE_COLOR]
        color = gain_term + MAX_MEAN_BLEND * mean_blend * mean_offset
        return torch.cat([color, 0 * gain, MAX_ROUGHNESS_SHIFT * roughness_shift], -1)

    def forward(self, sources: SourcePoints, targets: Tensor) -> tuple[Tensor, Tensor]:
        context = self.encode_context(sources, slice(TOKEN_COUNT), targets[:, :TOKEN_COUNT])
        return self.attend_to_sources(context, targets)


def _estimate_color_density(colors: Tensor, weights: Tensor) -> Tensor:
    """[B, M, 1] how common each of `colors` [B, M, 3] is. weights: [B, 1, M]."""
    subset = slice(None, None, max(1, weights.shape[2] // DENSITY_SAMPLE_COUNT))
    similarity = apply_gaussian_kernel(colors, colors[:, subset], DENSITY_BANDWIDTH)
    return similarity @ nn.functional.normalize(weights[..., subset], 1, 2).mT


def _scale_features(features: Tensor) -> Tensor:
    """[B, N, RAY.stop] the geometric columns, at about unit variance."""
    return features[..., : RAY.stop] * features.new_tensor(FEATURE_SCALES)


def _compute_token_weights(pixels: Tensor, tokens: Tensor) -> Tensor:
    """[B, N, T] interpolation weights from tokens to pixels. They replace the unpatchify step of an image model."""
    scales = pixels.new_tensor(TOKEN_DISTANCE_SCALES)
    distances = torch.cdist(pixels[..., : SHAPE_FEATURES.stop] * scales, tokens[..., : SHAPE_FEATURES.stop] * scales)
    return (-TOKEN_DISTANCE_FALLOFF * distances).softmax(-1).clamp(min=1e-12)
