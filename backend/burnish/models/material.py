"""The material network (LumiTex, sections 3.1 and 3.2): per-pixel corrections to the physical estimate.

The constants are part of the architecture: stored weights were trained with these values.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from burnish.compute.segment_ops import broadcast_segment_mean
from burnish.imaging import to_log_chromaticity
from burnish.models import dinov2, illumination
from burnish.models.illumination import IlluminationContext, IlluminationNetwork
from burnish.models.inputs import (
    PIXEL_FEATURE_DIM,
    PLANE_COUNT,
    SCALE_COUNT,
    MaterialNetworkInput,
    average_over_regions,
    sample_planes,
)
from burnish.models.layers import HEAD_DIM, Attention, TransformerBlock, make_mlp, zero_last_layer
from burnish.models.linear_prior import PRIOR_OUTPUTS, LinearPrior

TOKEN_COUNT = 64  # pixels of the reference that become tokens
TOKEN_DIM = 64
DESCRIPTOR_DIM = 64  # of a pixel
HIDDEN_DIM = 96
SEMANTIC_DIM = 12
GEOMETRY_DIM = 9  # position, normal, view direction
PYRAMID_DIMS = (24, 32)
PYRAMID_STRIDES = (4, 2)
BLOCK_COUNT = 1
POOLING_LEVEL_COUNT = 4  # pixel, region, smooth patch, connected component

# The albedo is mixed from candidate colors: the mean at each scale, and an attention-weighted mean of similar pixels.
CANDIDATE_COUNT = SCALE_COUNT + 1
ADJUSTMENT_COUNT = 5  # gain, saturation, temperature, tint, detail
ALBEDO_OUTPUT_DIM = 2 * CANDIDATE_COUNT + ADJUSTMENT_COUNT
CANDIDATE_LOGIT_BIAS = (3.0,) + (0.0,) * SCALE_COUNT  # favors the pixel's own color
CHROMATICITY_TOLERANCE = 0.7  # a candidate whose log chromaticity differs by much more is another material
# Bounds of the adjustments, in log units.
MAX_LOG_GAIN = 2
MAX_LOG_SATURATION = 0.5
TEMPERATURE_AXIS = (0.15, 0, -0.15)
TINT_AXIS = (-0.04, 0.08, -0.04)
MAX_DETAIL_WEIGHT = 1.2
DETAIL_LOGIT_BIAS = 1.6  # an untrained network gives a detail weight of about 1

# The metallic-roughness branch predicts four logits: metal, glass, roughness and text. Each tuple has that order.
PRIOR_GAINS = (2.0, 1.5, 0.7, 1.5)  # of the linear prior's outputs
LOGIT_BIASES = (-1.3, -4.0, 0.0, -4.0)
MAX_RESIDUALS = (0.6, 6.0, 1.5, 8.0)  # that the branch adds to the prior
INFERENCE_RESIDUAL_GAINS = (0.25, 1.0, 1.0, 1.0)  # the branch misclassifies the paint of new assets as metal
# The first three are properties of a material more than of a pixel: the weight of each pooling level.
POOLING_WEIGHTS = ((0.2, 0.4, 0.25, 0.15), (0.0, 0.15, 0.25, 0.6), (0.3, 0.4, 0.2, 0.1), (1.0, 0.0, 0.0, 0.0))
LOGIT_COUNT = len(POOLING_WEIGHTS)


class MaterialPrediction(NamedTuple):
    albedo: Tensor  # [B, N, 2, 3] low-frequency log albedo: if the pixel is a dielectric, and if it is metal
    detail_weight: Tensor  # [B, N, 2, 1] the fraction of the image's high-frequency detail that is albedo
    metal_logit: Tensor  # [B, N]
    glass_logit: Tensor  # [B, N]
    text_logit: Tensor  # [B, N]
    roughness: Tensor  # [B, N]


def pool_over_groups(values: Tensor, inputs: MaterialNetworkInput) -> list[Tensor]:
    """`values` [B, N, C] averaged over each pixel's region, smooth patch and connected component."""
    batch_size = len(values)
    labels = inputs.group_labels * batch_size + torch.arange(batch_size, device=values.device)[:, None, None]
    rows = values.flatten(0, 1).float()
    confidence = inputs.confidence.flatten()
    return [
        average_over_regions(values, inputs),
        *(broadcast_segment_mean(rows, column.flatten(), confidence).view_as(values) for column in labels.unbind(-1)),
    ]


class PixelEncoder(nn.Module):
    """Computes a descriptor for each pixel from its features and from a convolutional feature pyramid."""

    def __init__(self) -> None:
        super().__init__()
        levels = zip((PLANE_COUNT, *PYRAMID_DIMS[:-1]), PYRAMID_DIMS, PYRAMID_STRIDES, strict=True)
        self.downsample = nn.ModuleList(
            nn.Conv2d(input_dim, output_dim, stride, stride) for input_dim, output_dim, stride in levels
        )
        self.residual_blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(1, dim), nn.SiLU(), nn.Conv2d(dim, dim, 3, padding=1), nn.SiLU())
            for dim in PYRAMID_DIMS
        )
        self.semantic_projection = nn.Linear(dinov2.FEATURE_DIM, SEMANTIC_DIM)
        input_dim = PIXEL_FEATURE_DIM + len(PRIOR_OUTPUTS) + GEOMETRY_DIM + sum(PYRAMID_DIMS) + SEMANTIC_DIM
        self.descriptor_mlp = make_mlp(input_dim, HIDDEN_DIM, DESCRIPTOR_DIM)

    def build_pyramid(self, inputs: MaterialNetworkInput) -> list[Tensor]:
        planes = inputs.planes.permute(0, 3, 1, 2)
        levels = []
        for downsample, block in zip(self.downsample, self.residual_blocks, strict=True):
            planes = downsample(planes)
            planes = planes + block(planes)
            levels.append(planes)
        return [*levels, self.semantic_projection(inputs.patch_features).permute(0, 3, 1, 2)]

    def forward(self, pyramid: list[Tensor], inputs: MaterialNetworkInput, prior: Tensor) -> Tensor:
        """[B, N, DESCRIPTOR_DIM]"""
        samples = [sample_planes(level, inputs.image_coords) for level in pyramid]
        features = torch.cat([inputs.pixel_features, 2 * prior, inputs.geometry.flatten(2), *samples], -1)
        return self.descriptor_mlp(features)


class MaterialBranch(nn.Module):
    """Tokens attend to the illumination context and to each other (equations 6 and 7); pixels attend to the tokens."""

    def __init__(self, output_dim: int) -> None:
        super().__init__()
        context_dim = illumination.TOKEN_DIM + illumination.SHADING_DIM
        self.input_projection = nn.Linear(POOLING_LEVEL_COUNT * DESCRIPTOR_DIM, DESCRIPTOR_DIM)
        self.token_embedding = nn.Linear(DESCRIPTOR_DIM, TOKEN_DIM)
        self.blocks = nn.ModuleList(TransformerBlock(TOKEN_DIM) for _ in range(BLOCK_COUNT))
        self.context_attention = nn.ModuleList(Attention(TOKEN_DIM, context_dim) for _ in range(BLOCK_COUNT))
        self.query = nn.Linear(DESCRIPTOR_DIM, HEAD_DIM)
        self.key_value = nn.Sequential(nn.LayerNorm(TOKEN_DIM), nn.Linear(TOKEN_DIM, HEAD_DIM + DESCRIPTOR_DIM))
        self.output_head = zero_last_layer(make_mlp(2 * DESCRIPTOR_DIM + 3, HIDDEN_DIM, output_dim))

    def encode_tokens(
        self, descriptors: Tensor, context: IlluminationContext, *, use_context: bool
    ) -> tuple[Tensor, Tensor]:
        """Keys and values, from the tokens' pooled `descriptors` [B, T, POOLING_LEVEL_COUNT * DESCRIPTOR_DIM]."""
        tokens = self.token_embedding(self.input_projection(descriptors))
        angles = context.angles[:, : descriptors.shape[1]]
        for attention, block in zip(self.context_attention, self.blocks, strict=True):
            tokens = tokens + use_context * attention(tokens, context.tokens, (angles, context.angles))
            tokens = block(tokens, tokens, (angles, angles))
        keys, values = self.key_value(tokens).split([HEAD_DIM, DESCRIPTOR_DIM], -1)
        return keys, values

    def forward(self, descriptors: Tensor, colors: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Outputs [B, N, output_dim], and each pixel's attention-weighted mean [B, N, 3] of the tokens' colors.

        colors: [B, N, 3] of the pixels; values: [B, T, DESCRIPTOR_DIM + 3], with the tokens' colors last.
        """
        projected = self.input_projection(descriptors)
        weights = (self.query(projected) @ keys.mT / HEAD_DIM**0.5).softmax(-1)
        attended, attended_colors = (weights @ values).split([DESCRIPTOR_DIM, 3], -1)
        return self.output_head(torch.cat([projected, attended, attended_colors - colors], -1)), attended_colors


class MaterialNetwork(nn.Module):
    uses_context: Tensor  # whether the branches were trained with the illumination context

    def __init__(self) -> None:
        super().__init__()
        self.illumination = IlluminationNetwork()
        self.linear_prior = LinearPrior()
        self.pixel_encoder = PixelEncoder()
        self.albedo = MaterialBranch(2 * ALBEDO_OUTPUT_DIM)
        self.metallic_roughness = MaterialBranch(LOGIT_COUNT)
        self.register_buffer("uses_context", torch.tensor(True))

    def forward(
        self, inputs: MaterialNetworkInput, token_indices: Tensor, chunk_size: int = 2**30
    ) -> MaterialPrediction:
        """token_indices: [TOKEN_COUNT] the pixels that become tokens; chunk_size: pixels per chunk."""
        inputs = self.illumination.normalizer(inputs)
        prior = self.linear_prior(inputs)
        inputs = self.illumination.normalizer.add_noise(inputs)
        chunks = [slice(start, start + chunk_size) for start in range(0, inputs.image_coords.shape[1], chunk_size)]
        with torch.no_grad():
            context = self.illumination.encode_context(inputs.select_pixels(token_indices))
        pyramid = self.pixel_encoder.build_pyramid(inputs)
        descriptors = torch.cat(
            [self.pixel_encoder(pyramid, inputs.select_pixels(chunk), prior[:, chunk]) for chunk in chunks], 1
        )
        descriptors = torch.cat([descriptors, *pool_over_groups(descriptors, inputs)], -1)

        pixel_colors = inputs.colors[:, :, 0]
        branch_outputs = []
        for branch in (self.albedo, self.metallic_roughness):
            token_descriptors = descriptors[:, token_indices]
            keys, values = branch.encode_tokens(token_descriptors, context, use_context=bool(self.uses_context))
            values = torch.cat([values, pixel_colors[:, token_indices]], -1)
            chunk_outputs = [branch(descriptors[:, chunk], pixel_colors[:, chunk], keys, values) for chunk in chunks]
            branch_outputs.append([torch.cat(outputs, 1).float() for outputs in zip(*chunk_outputs, strict=True)])
        (albedo_outputs, attended_colors), (residuals, _) = branch_outputs

        logits = self._decode_logits(residuals, prior, inputs)
        metal_logit, glass_logit, roughness_logit, text_logit = logits.unbind(-1)
        albedo, detail_weight = decode_albedo(
            albedo_outputs.unflatten(-1, (2, ALBEDO_OUTPUT_DIM)),
            torch.cat([inputs.colors, attended_colors[:, :, None]], 2),
        )
        roughness = roughness_logit.sigmoid()
        return MaterialPrediction(albedo, detail_weight, metal_logit, glass_logit, text_logit, roughness)

    def _decode_logits(self, residuals: Tensor, prior: Tensor, inputs: MaterialNetworkInput) -> Tensor:
        """[B, N, LOGIT_COUNT] the linear `prior` plus the bounded `residuals`, smoothed over the pooling levels."""
        max_residuals = residuals.new_tensor(MAX_RESIDUALS)
        gains = 1 if self.training else residuals.new_tensor(INFERENCE_RESIDUAL_GAINS)
        logits = max_residuals * (residuals / max_residuals).tanh() * gains
        logits = logits + prior[..., :LOGIT_COUNT] * logits.new_tensor(PRIOR_GAINS)
        pooled = torch.stack([logits, *pool_over_groups(logits, inputs)], -1)
        logits = (pooled * logits.new_tensor(POOLING_WEIGHTS)).sum(-1)
        return logits + logits.new_tensor(LOGIT_BIASES)


def decode_albedo(outputs: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """The log albedo, an adjusted mix of `candidates` [B, N, CANDIDATE_COUNT, 3], and the detail weight.

    outputs: [B, N, 2, ALBEDO_OUTPUT_DIM] of the albedo branch.
    """
    intensities = candidates.mean(-1, keepdim=True)
    chromaticities = to_log_chromaticity(candidates)
    distances = (chromaticities - chromaticities[:, :, :1]).square().sum(-1)
    logit_bias = outputs.new_tensor(CANDIDATE_LOGIT_BIAS) - distances / CHROMATICITY_TOLERANCE**2
    *mix_logits, adjustments = outputs.split([CANDIDATE_COUNT, CANDIDATE_COUNT, ADJUSTMENT_COUNT], -1)
    intensity_weights, chromaticity_weights = ((logits + logit_bias[:, :, None]).softmax(-1) for logits in mix_logits)
    gain, saturation, temperature, tint, detail_logit = adjustments.split(1, -1)
    color_cast = temperature * outputs.new_tensor(TEMPERATURE_AXIS) + tint * outputs.new_tensor(TINT_AXIS)
    intensity = intensity_weights @ intensities + MAX_LOG_GAIN * (gain / MAX_LOG_GAIN).tanh()
    chromaticity = chromaticity_weights @ chromaticities * (MAX_LOG_SATURATION * saturation.tanh()).exp()
    return intensity + chromaticity + color_cast, MAX_DETAIL_WEIGHT * (detail_logit + DETAIL_LOGIT_BIAS).sigmoid()
