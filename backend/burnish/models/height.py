"""The material network's height branch: a small U-Net that predicts a height map at the image's own resolution."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

from burnish.models import dinov2

# The input planes, as `intrinsics.height_estimation.build_height_input` lays them out.
PLANE_COUNT = 9
LOG_ALBEDO = slice(0, 3)
LOG_LUMINANCE = slice(3, 4)  # of the image; the log of the estimated diffuse shading follows
LOG_PLANES = slice(0, 5)
SHADING_GRADIENT = slice(5, 7)  # how a slope along x and along y changes the shading
N_DOT_V = 7
CONFIDENCE = 8

ENCODER_INPUT_DIM = 12
SEMANTIC_DIM = 12
SEMANTIC_DROPOUT = 0.25
LEVEL_DIMS = (16, 32, 48)  # fine, middle, coarse
STRIDE = 4  # of the coarse level; an image's width and height must be multiples of it


def _make_conv(input_dim: int, output_dim: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(input_dim, output_dim, 2 + stride, stride, 1), nn.SiLU())


class HeightNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        fine_dim, middle_dim, coarse_dim = LEVEL_DIMS
        self.semantic_projection = nn.Sequential(
            nn.Dropout(SEMANTIC_DROPOUT), nn.Linear(dinov2.FEATURE_DIM, SEMANTIC_DIM)
        )
        self.fine_encoder = _make_conv(ENCODER_INPUT_DIM, fine_dim)
        self.middle_encoder = _make_conv(fine_dim, middle_dim, 2)
        self.downsample = _make_conv(middle_dim, coarse_dim, 2)
        self.bottleneck = nn.Sequential(
            _make_conv(coarse_dim + SEMANTIC_DIM, coarse_dim), _make_conv(coarse_dim, coarse_dim)
        )
        # Each coarser level scales and shifts the next finer one (FiLM).
        self.middle_modulation = nn.Conv2d(coarse_dim, 2 * middle_dim, 1)
        self.fine_modulation = nn.Conv2d(middle_dim, 2 * fine_dim, 1)
        self.middle_decoder = _make_conv(middle_dim, middle_dim)
        self.fine_decoder = _make_conv(fine_dim, fine_dim)
        self.height_heads = nn.ModuleList(nn.Conv2d(dim, 1, 1, bias=False) for dim in LEVEL_DIMS)
        # Height per unit of albedo detail, in two frequency bands: dark lines and dark areas lie deeper.
        self.band_gain_head = nn.Conv2d(middle_dim, 2, 1)
        for parameter in (*self.height_heads.parameters(), *self.band_gain_head.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, planes: Tensor, patch_features: Tensor, image_coords: Tensor) -> Tensor:
        """[B, H, W] heights in pixels, from `planes` [B, H, W, PLANE_COUNT].

        patch_features: [B, h, w, C] DINOv2; image_coords: [B, H, W, 2] of the pixels in those, from -1 to 1.
        """
        encoder_input, detail = _build_encoder_input(planes.permute(0, 3, 1, 2))
        fine = self.fine_encoder(encoder_input)
        middle = self.middle_encoder(fine)
        semantics = self.semantic_projection(patch_features / 2).permute(0, 3, 1, 2)
        semantics = grid_sample(semantics, image_coords[:, 2::STRIDE, 2::STRIDE], "bilinear", "border", False)
        coarse = self.downsample(middle)
        coarse = coarse + self.bottleneck(torch.cat([coarse, semantics], 1))
        scale, shift = _upsample_2x(self.middle_modulation(coarse)).chunk(2, 1)
        middle = self.middle_decoder(middle * (1 + scale) + shift)
        scale, shift = _upsample_2x(self.fine_modulation(middle)).chunk(2, 1)
        fine = self.fine_decoder(fine * (1 + scale) + shift)
        fine_height, middle_height, coarse_height = (
            head(level) for head, level in zip(self.height_heads, (fine, middle, coarse), strict=True)
        )
        albedo_detail = detail[:, LOG_ALBEDO].mean(1, keepdim=True)
        low_band = avg_pool2d(albedo_detail, 3, 1, 1)
        bands = torch.cat([albedo_detail - low_band, low_band], 1)
        fine_height = fine_height + (bands * _upsample_2x(self.band_gain_head(middle))).sum(1, keepdim=True)
        return (fine_height + _upsample_2x(2 * middle_height + _upsample_2x(4 * coarse_height)))[:, 0]


def _build_encoder_input(planes: Tensor) -> tuple[Tensor, Tensor]:
    """[B, ENCODER_INPUT_DIM, H, W], and the high-pass detail [B, 5, H, W] of the log planes."""
    log_planes = planes[:, LOG_PLANES]
    shading_gradient = planes[:, SHADING_GRADIENT]
    n_dot_v = planes[:, N_DOT_V : N_DOT_V + 1]
    confidence = planes[:, CONFIDENCE : CONFIDENCE + 1]
    sums = avg_pool2d(avg_pool2d(torch.cat([log_planes * confidence, confidence], 1), STRIDE), 3, 1, 1)
    sums = _upsample_2x(_upsample_2x(sums))
    local_mean = sums[:, :-1] / (sums[:, -1:] + 1e-4)
    detail = (2 * (log_planes - local_mean) * confidence).asinh()
    intensity = local_mean[:, LOG_ALBEDO].mean(1, keepdim=True) / 2 + 1
    channels = [
        detail,
        shading_gradient * confidence,
        2 * shading_gradient * detail[:, LOG_LUMINANCE],
        intensity * confidence,
        n_dot_v,
        confidence,
    ]
    return torch.cat(channels, 1).contiguous(memory_format=torch.channels_last), detail


def _upsample_2x(planes: Tensor) -> Tensor:
    return interpolate(planes, scale_factor=2, mode="bilinear")
