"""The input of the material network. `intrinsics.network_inputs` builds it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from burnish.models import dinov2

PLANE_SIZE = 112  # pixels
PLANE_COUNT = 16
FEATURE_GRID_SIZE = 20  # DINOv2 patches
SCALE_COUNT = 5  # pooling scales: pixel, region, smooth patch, connected component, object
PIXEL_FEATURE_DIM = 9 * SCALE_COUNT + 20
# In degrees: the azimuth relative to the reference's, and the elevation.
SIDE_VIEW_ANGLES = ((-65, 15), (65, 15), (-140, 10), (140, 10), (0, 70))
# The fields of MaterialNetworkInput that have N rows.
PER_PIXEL_FIELDS = ("image_coords", "geometry", "pixel_features", "colors", "regions", "group_labels", "confidence")

MIN_PIXEL_FEATURE_STD = 0.05  # added to each measured standard deviation
MAX_PIXEL_FEATURE_MAGNITUDE = 5  # standard deviations
PATCH_FEATURE_STD = 2  # of DINOv2 features, approximately
# Standard deviations of the training noise, after normalization.
PIXEL_FEATURE_NOISE = 0.2
PATCH_FEATURE_NOISE = 3.0


class MaterialNetworkInput(NamedTuple):
    """The networks take a batch of these. N counts pixels of the reference, and M those of each of V side views."""

    planes: Tensor  # [PLANE_SIZE, PLANE_SIZE, PLANE_COUNT] the image, its physical estimate and its geometry
    patch_features: Tensor  # [FEATURE_GRID_SIZE, FEATURE_GRID_SIZE, dinov2.FEATURE_DIM]
    image_coords: Tensor  # [N, 2] x and y, from -1 to 1
    geometry: Tensor  # [N, 3, 3] position, normal, view direction
    pixel_features: Tensor  # [N, PIXEL_FEATURE_DIM] response of the pixel and its neighborhood to the estimated light
    colors: Tensor  # [N, SCALE_COUNT, 3] the physical estimate of the log albedo, averaged at each scale
    regions: Tensor  # [N, R] soft membership
    group_labels: Tensor  # [N, 2] smooth patch and connected component
    confidence: Tensor  # [N]
    side_geometry: Tensor  # [V, M, 3, 3]
    side_ambient_visibility: Tensor  # [V, M]

    def select_pixels(self, indices: Tensor | slice) -> "MaterialNetworkInput":
        """Requires a batched input."""
        return self._replace(**{name: getattr(self, name)[:, indices] for name in PER_PIXEL_FIELDS})


class InputNormalizer(nn.Module):
    """Centers and scales the pixel features and the patch features with the statistics of the training set."""

    pixel_feature_statistics: Tensor  # [2, PIXEL_FEATURE_DIM] mean and standard deviation
    patch_feature_mean: Tensor  # [dinov2.FEATURE_DIM]

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("pixel_feature_statistics", torch.tensor([[0.0], [1.0]]).repeat(1, PIXEL_FEATURE_DIM))
        self.register_buffer("patch_feature_mean", torch.zeros(dinov2.FEATURE_DIM))

    def fit_statistics(self, inputs: MaterialNetworkInput) -> None:
        pixel_features = inputs.pixel_features.flatten(0, 1)
        std = pixel_features.std(0) + MIN_PIXEL_FEATURE_STD
        self.pixel_feature_statistics = torch.stack([pixel_features.mean(0), std])
        patch_features = sample_planes(inputs.patch_features.permute(0, 3, 1, 2), inputs.image_coords)
        self.patch_feature_mean = patch_features.mean((0, 1))

    def forward(self, inputs: MaterialNetworkInput) -> MaterialNetworkInput:
        mean, std = self.pixel_feature_statistics
        pixel_features = (inputs.pixel_features - mean) / std
        return inputs._replace(
            pixel_features=pixel_features.clamp(-MAX_PIXEL_FEATURE_MAGNITUDE, MAX_PIXEL_FEATURE_MAGNITUDE),
            patch_features=(inputs.patch_features - self.patch_feature_mean) / PATCH_FEATURE_STD,
        )

    def add_noise(self, inputs: MaterialNetworkInput) -> MaterialNetworkInput:
        """In training mode, add one noise vector per example, so that no example is memorized by its exact values."""
        if not self.training:
            return inputs
        pixel_noise = PIXEL_FEATURE_NOISE * torch.randn_like(inputs.pixel_features[:, :1])
        patch_noise = PATCH_FEATURE_NOISE * torch.randn_like(inputs.patch_features[:, :1, :1])
        return inputs._replace(
            pixel_features=inputs.pixel_features + pixel_noise, patch_features=inputs.patch_features + patch_noise
        )


def average_over_regions(values: Tensor, inputs: MaterialNetworkInput) -> Tensor:
    """`values` [B, N, C] averaged over each pixel's region, weighted by confidence."""
    weights = inputs.regions * (inputs.confidence[..., None] + 1e-4)
    return inputs.regions @ (weights.mT @ values / (weights.sum(1)[..., None] + 1e-6))


def sample_planes(planes: Tensor, image_coords: Tensor) -> Tensor:
    """[B, N, C] bilinear samples of `planes` [B, C, H, W] at `image_coords` [B, N, 2], from -1 to 1."""
    samples = nn.functional.grid_sample(planes, image_coords[:, None], padding_mode="border", align_corners=False)
    return samples[:, :, 0].mT
