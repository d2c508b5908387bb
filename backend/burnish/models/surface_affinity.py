"""The part of the view network that continues regions along the surface. Untrained, it changes no prediction.

The constants are part of the architecture: stored weights were trained with these values.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from burnish.models.layers import make_mlp, zero_last_layer
from burnish.models.point_features import (
    LOCAL_SHAPE,
    NORMAL,
    PAIR_FEATURE_COUNT,
    POSITION,
    RAY_DIRECTION,
    iterate_pair_features,
)

EXTENT_FEATURE_DIM = PAIR_FEATURE_COUNT + 6
ANCHOR_COUNT = 128  # the sources that each source is compared with
COLOR_BANDWIDTH = 0.015  # squared sRGB distance
LOCAL_BANDWIDTH = 0.08  # squared distance, in surface radii
MIN_EXPONENT = -30
PRIOR_ANCHOR_COUNT = 0.5  # shrinks the statistics of a rare color toward 0
GRAZING_N_DOT_V = 0.6


class SurfaceAffinity(nn.Module):
    def __init__(self, token_dim: int) -> None:
        super().__init__()
        self.shape_encoder = zero_last_layer(make_mlp(LOCAL_SHAPE.stop - LOCAL_SHAPE.start, token_dim, token_dim))
        self.extent_encoder = zero_last_layer(make_mlp(EXTENT_FEATURE_DIM, token_dim, token_dim))
        # The weight of a pair feature is a sum of these two.
        self.target_head = zero_last_layer(make_mlp(token_dim + EXTENT_FEATURE_DIM, token_dim, PAIR_FEATURE_COUNT))
        self.source_head = zero_last_layer(make_mlp(2 * token_dim, token_dim, PAIR_FEATURE_COUNT))


def describe_color_extents(features: Tensor, colors: Tensor, confidence: Tensor) -> Tensor:
    """[B, M, EXTENT_FEATURE_DIM] how each source's color is spread over what the views show.

    A belt keeps to one height and reaches the outline, so it continues behind; a visor is enclosed, so it does not.
    features: [B, M, POINT_FEATURE_DIM]; colors: [B, M, 3] sRGB; confidence: [B, M].
    """
    subset = slice(None, None, max(1, features.shape[1] // ANCHOR_COUNT))
    anchors = features[:, subset]
    weights = normalize(confidence[:, None, subset], p=1, dim=2)
    similarity = apply_gaussian_kernel(colors, colors[:, subset], COLOR_BANDWIDTH)
    nearness = apply_gaussian_kernel(features[..., POSITION], anchors[..., POSITION], LOCAL_BANDWIDTH)
    prior = PRIOR_ANCHOR_COUNT / ANCHOR_COUNT

    # The mean of each pair feature over the anchors of a similar color, minus that over all anchors.
    similar_weights = similarity * weights
    fractions = similar_weights.sum(2, keepdim=True)
    contrast = (similar_weights - fractions * weights) / (fractions + prior)
    columns = [2 * (feature * contrast).sum(2) for feature in iterate_pair_features(features, anchors)]

    # The fraction of similar colors among the nearby anchors, and among those near the outline.
    n_dot_v = -(features[..., NORMAL] * features[..., RAY_DIRECTION]).sum(-1)
    is_grazing = (n_dot_v[:, None, subset] < GRAZING_N_DOT_V).float()
    for selection in (nearness * weights, nearness * weights * is_grazing, weights * is_grazing):
        columns.append(
            2 * ((similarity * selection).sum(2) + prior * fractions[..., 0]) / (selection.sum(2) + prior) - 1
        )
    columns += [
        3 * n_dot_v - 2,
        10 * (contrast * n_dot_v[:, None, subset]).sum(2),
        (fractions[..., 0] + prior).log() + 1,
    ]
    return torch.stack(columns, -1)


def apply_gaussian_kernel(a: Tensor, b: Tensor, bandwidth: float) -> Tensor:
    """[B, N, M] between a [B, N, C] and b [B, M, C]. bandwidth: the squared distance at which it falls to 1 / e."""
    return torch.cdist(a, b).square_().div_(-bandwidth).clamp_(min=MIN_EXPONENT).exp_()
