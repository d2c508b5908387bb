"""The illumination-context branch (LumiTex, equation 5): it predicts the shading of every view of the object."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from burnish.models import dinov2
from burnish.models.inputs import (
    PIXEL_FEATURE_DIM,
    SIDE_VIEW_ANGLES,
    InputNormalizer,
    MaterialNetworkInput,
    sample_planes,
)
from burnish.models.layers import TransformerBlock, compute_rope_angles, make_mlp

TOKEN_DIM = 64
SHADING_DIM = 9  # log RGB radiance of the actual material, of a white diffuse one, and of white metal
SEMANTIC_DIM = 16
GEOMETRY_DIM = 13  # position, normal, view direction, reflection direction, ambient visibility
CROSS_VIEW_BLOCK_COUNT = 2


class IlluminationContext(NamedTuple):
    """The reference's tokens come first, then each side view's."""

    tokens: Tensor  # [B, S, TOKEN_DIM + SHADING_DIM]
    angles: Tensor  # [B, S, HEAD_DIM / 2] rotary position embedding

    @property
    def shading(self) -> Tensor:
        return self.tokens[..., TOKEN_DIM:]


class IlluminationNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.semantic_projection = nn.Linear(dinov2.FEATURE_DIM, SEMANTIC_DIM)
        self.normalizer = InputNormalizer()
        self.reference_encoder = make_mlp(PIXEL_FEATURE_DIM + SEMANTIC_DIM, TOKEN_DIM, TOKEN_DIM)
        self.geometry_encoder = make_mlp(GEOMETRY_DIM, TOKEN_DIM, TOKEN_DIM)
        self.view_embedding = nn.Parameter(torch.zeros(1 + len(SIDE_VIEW_ANGLES), TOKEN_DIM))
        self.fusion_block = TransformerBlock(TOKEN_DIM)
        self.cross_view_blocks = nn.ModuleList(TransformerBlock(TOKEN_DIM) for _ in range(CROSS_VIEW_BLOCK_COUNT))
        self.shading_head = nn.Sequential(nn.LayerNorm(TOKEN_DIM), nn.Linear(TOKEN_DIM, SHADING_DIM))

    def forward(self, inputs: MaterialNetworkInput) -> IlluminationContext:
        return self.encode_context(self.normalizer.add_noise(self.normalizer(inputs)))

    def encode_context(self, inputs: MaterialNetworkInput) -> IlluminationContext:
        """One token for each pixel of `inputs`, which must be normalized already."""
        reference_count = inputs.image_coords.shape[1]
        _, view_count, pixels_per_view = inputs.side_ambient_visibility.shape
        side_token_indices = torch.arange(view_count * pixels_per_view, device=inputs.image_coords.device)
        view_indices = side_token_indices // pixels_per_view + 1
        view_indices = torch.cat([view_indices.new_zeros(reference_count), view_indices])
        geometry = torch.cat([inputs.geometry, inputs.side_geometry.flatten(1, 2)], 1)
        visibility = torch.cat([torch.zeros_like(inputs.confidence), inputs.side_ambient_visibility.flatten(1)], 1)
        positions, normals, view_directions = geometry.unbind(2)
        reflections = 2 * normals * (normals * view_directions).sum(-1, keepdim=True) - view_directions
        tokens = self.geometry_encoder(torch.cat([geometry.flatten(2), reflections, visibility[..., None]], -1))
        tokens = tokens + self.view_embedding[view_indices]

        semantic_planes = self.semantic_projection(inputs.patch_features).permute(0, 3, 1, 2)
        reference_features = torch.cat([inputs.pixel_features, sample_planes(semantic_planes, inputs.image_coords)], -1)
        reference_tokens = tokens[:, :reference_count] + self.reference_encoder(reference_features)
        # Each view attends to the reference alone, and then all views attend to each other.
        tokens = self.fusion_block(torch.cat([reference_tokens, tokens[:, reference_count:]], 1), reference_tokens)
        angles = compute_rope_angles(positions, view_indices)
        for block in self.cross_view_blocks:
            tokens = block(tokens, tokens, (angles, angles))
        return IlluminationContext(torch.cat([tokens, self.shading_head(tokens)], -1), angles)
