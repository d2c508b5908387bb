"""The view network's pair features in mixed-precision training."""

import torch
from torch.nn.functional import normalize

from burnish.models.point_features import NORMAL, POINT_FEATURE_DIM, RAY_DIRECTION, iterate_pair_features


def test_bfloat16_autocast_preserves_pair_features():
    points = torch.rand(1, 200, POINT_FEATURE_DIM, generator=torch.Generator().manual_seed(0)) - 0.5
    for columns in (NORMAL, RAY_DIRECTION):
        points[..., columns] = normalize(points[..., columns], dim=-1)
    expected = torch.stack(list(iterate_pair_features(points, points)))
    with torch.autocast("cpu", torch.bfloat16):
        actual = torch.stack([feature.float() for feature in iterate_pair_features(points, points)])
    torch.testing.assert_close(actual, expected, atol=0.03, rtol=0)
