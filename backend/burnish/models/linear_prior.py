"""A linear initial estimate of each pixel's material. Fitted in closed form, it overfits less than an MLP does."""

import torch
from torch import Tensor, nn

from burnish.models import dinov2
from burnish.models.inputs import PIXEL_FEATURE_DIM, MaterialNetworkInput, average_over_regions, sample_planes

PRIOR_OUTPUTS = ("metal", "glass", "roughness", "text", "lightness", "gain")  # about zero mean and unit variance
POOLING_LEVEL_COUNT = 3  # the patch features of the pixel, of its region and of the whole object


class LinearPrior(nn.Module):
    patch_feature_weights: Tensor  # [POOLING_LEVEL_COUNT, dinov2.FEATURE_DIM, len(PRIOR_OUTPUTS)]
    pixel_feature_weights: Tensor  # [PIXEL_FEATURE_DIM + 1, len(PRIOR_OUTPUTS)]; the last row is the bias

    def __init__(self) -> None:
        super().__init__()
        output_dim = len(PRIOR_OUTPUTS)
        self.register_buffer("patch_feature_weights", torch.zeros(POOLING_LEVEL_COUNT, dinov2.FEATURE_DIM, output_dim))
        self.register_buffer("pixel_feature_weights", torch.zeros(PIXEL_FEATURE_DIM + 1, output_dim))

    def forward(self, inputs: MaterialNetworkInput) -> Tensor:
        """[B, N, len(PRIOR_OUTPUTS)]"""
        projected = inputs.patch_features @ self.patch_feature_weights.transpose(0, 1).flatten(1)
        patch_term = sum(
            pooled.unflatten(-1, (POOLING_LEVEL_COUNT, -1))[..., level, :]
            for level, pooled in enumerate(pool_patch_features(projected, inputs))
        )
        return patch_term + inputs.pixel_features @ self.pixel_feature_weights[:-1] + self.pixel_feature_weights[-1]


def pool_patch_features(patch_features: Tensor, inputs: MaterialNetworkInput) -> list[Tensor]:
    """[B, N, C] for each pooling level, from `patch_features` [B, h, w, C]."""
    per_pixel = sample_planes(patch_features.permute(0, 3, 1, 2), inputs.image_coords)
    weights = inputs.confidence[:, None] + 1e-4
    per_region = average_over_regions(per_pixel, inputs)
    per_object = weights @ per_pixel / weights.sum(2, keepdim=True)
    return [per_pixel, per_region, per_object.expand_as(per_pixel)]
