"""Turns a render into a training example: degrades it, delights it, and extracts the networks' inputs and targets."""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import pad

from burnish.imaging import make_pixel_centers, to_linear, to_srgb
from burnish.intrinsics.delight import DelightingResult, delight_image
from burnish.intrinsics.height_estimation import build_height_input
from burnish.intrinsics.network_inputs import build_network_input
from burnish.intrinsics.pooling import encode_log_color, get_log_albedo, smooth_log_albedo
from burnish.reference.alignment.warp import AlignedImage
from burnish.training.channels import COLOR, TRUTH_CHANNEL_COUNT, TRUTH_SLOPES, TRUTH_TEXT
from burnish.training.data.augment import apply_jpeg_compression, apply_random_warp, simulate_camera
from burnish.training.data.rendered_samples import RenderedSample
from burnish.training.data.scene import TrainingScene
from burnish.training.sampling import sample_weighted_indices

# The dimensions of a stored example.
STORED_PIXEL_COUNT = 3072
CROP_COUNT = 2
CROP_SIZE = 96  # pixels


def preprocess_sample(
    scene: TrainingScene, sample: RenderedSample, rng: Generator, *, degrade: bool
) -> dict[str, Tensor]:
    """The fields of `MaterialNetworkInput`, and the targets.

    degrade: simulate an unmetered, slightly misaligned JPEG photograph.
    """
    gbuffer = sample.gbuffer
    color = sample.color
    ground_truth = sample.ground_truth
    alignment_error = rng.uniform(0.1, 0.7)  # pixels
    if degrade:
        alignment_error = rng.uniform(0.3, 2.5)
        channels = torch.cat([simulate_camera(color, rng), ground_truth], -1)
        color, ground_truth = apply_random_warp(channels, 0.9 * alignment_error, rng).split(
            [3, TRUTH_CHANNEL_COUNT], -1
        )
        color = apply_jpeg_compression(color, int(rng.integers(55, 98)))
    color = to_linear((to_srgb(color) * 255).round() / 255)
    aligned = AlignedImage(gbuffer, color, gbuffer.mask.float(), color, alignment_error)
    delighting = delight_image(scene.surface, scene.shadow_maps, aligned)

    indices = sample_weighted_indices(delighting.confidence.sqrt(), STORED_PIXEL_COUNT, rng)
    base_log_albedo = smooth_log_albedo(delighting)
    inputs = build_network_input(
        scene.surface, scene.components, scene.shadow_maps, delighting, base_log_albedo, sample.side_views, indices
    )
    return inputs._asdict() | {
        "ground_truth": gbuffer.gather_pixels(ground_truth)[indices, : TRUTH_SLOPES.start],
        "albedo_detail": (get_log_albedo(delighting) - base_log_albedo)[indices],
        "shading": sample.shading[indices],
        "side_shading": sample.side_shading,
        "crops": _sample_crops(delighting, ground_truth, rng),
        "is_degraded": torch.tensor(degrade),
    }


def _sample_crops(delighting: DelightingResult, ground_truth: Tensor, rng: Generator) -> Tensor:
    """[CROP_COUNT, CROP_SIZE, CROP_SIZE, 17] for the height network, centered on confident pixels."""
    gbuffer = delighting.gbuffer
    pixel_coords = make_pixel_centers(gbuffer.mask.shape, ground_truth.device)
    channels = [
        build_height_input(delighting),
        2 * pixel_coords / pixel_coords.new_tensor(pixel_coords.shape[1::-1]) - 1,
        encode_log_color(ground_truth[..., COLOR]),
        ground_truth[..., TRUTH_TEXT:],
    ]
    padded = pad(torch.cat(channels, -1), (0, 0, *[CROP_SIZE // 2] * 4))
    center_indices = sample_weighted_indices(delighting.confidence + 1e-6, CROP_COUNT, rng)
    centers = gbuffer.gather_pixels(pixel_coords)[center_indices].long().tolist()
    return torch.stack([padded[y : y + CROP_SIZE, x : x + CROP_SIZE] for x, y in centers])
