"""Source samples from an image of a flat material."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.completion.exemplars import Exemplar, SourceSamples, estimate_texture_orientations
from burnish.compute.segment_ops import resample_systematic
from burnish.geometry.sampling import SurfaceSamples
from burnish.imaging import blur_weighted, erode_image, make_pixel_centers, resize_image, resize_to_fit, to_srgb
from burnish.intrinsics.height_estimation import estimate_swatch_heights
from burnish.intrinsics.pooling import encode_log_color
from burnish.models.height import HeightNetwork
from burnish.reference.analysis import Swatch


@dataclass(frozen=True)
class SwatchConfig:
    working_size: int = 512  # pixels
    world_size: float = 1.3  # of the image's shorter side, in surface radii
    opaque_fraction: float = 0.95  # of the largest alpha
    lighting_iteration_count: int = 3  # a single blur underestimates the lighting at the image's edges
    lighting_sigma_divisor: int = 5  # the shorter side over the sigma
    erosion_radius: int = 2  # pixels along transparent areas that are not copied
    min_sampling_weight: float = 0.5  # added to a uniform random weight


DEFAULT_CONFIG = SwatchConfig()


def make_swatch_exemplar(network: HeightNetwork, swatch: Swatch, config: SwatchConfig = DEFAULT_CONFIG) -> Exemplar:
    """A flat sample has only low-frequency lighting, which is divided out."""
    rgba = resize_to_fit(torch.cat([swatch.color, swatch.alpha[..., None]], -1), config.working_size)
    alpha = rgba[..., 3]
    mask = (alpha > config.opaque_fraction * alpha.max()).float()
    log_color = encode_log_color(rgba[..., :3])
    mean_log_color = _compute_masked_mean(log_color, mask)
    log_lighting = torch.zeros_like(log_color)
    sigma = min(mask.shape) / config.lighting_sigma_divisor
    for _ in range(config.lighting_iteration_count):
        log_lighting += blur_weighted(log_color - mean_log_color - log_lighting, mask, sigma)
    albedo = swatch.color / resize_image(log_lighting, *swatch.alpha.shape).exp()

    srgb = to_srgb(albedo)
    heights = estimate_swatch_heights(network, albedo, swatch.features) * config.world_size / min(swatch.alpha.shape)
    mean_srgb = _compute_masked_mean(resize_image(srgb, *mask.shape), mask)
    return Exemplar(
        base=torch.cat([mean_srgb, swatch.metallic_roughness, mean_srgb.new_zeros(1)]).expand(*mask.shape, -1),
        material_labels=torch.zeros_like(mask).long(),
        region_labels=erode_image(mask, config.erosion_radius).long() - 1,
        detail=torch.cat([srgb - mean_srgb, 0 * heights, 0 * heights, heights], -1) * swatch.alpha[..., None],
        border_softness=mask.new_zeros(1, 1),
    )


def has_horizontal_orientation(exemplar: Exemplar) -> bool:
    """Whether the lines in the image are closer to horizontal than to vertical."""
    x, y = estimate_texture_orientations(exemplar)[0, :, 0].abs()
    return bool(x > y)


def sample_swatch_sources(
    exemplar: Exemplar, points: SurfaceSamples, config: SwatchConfig = DEFAULT_CONFIG
) -> SourceSamples:
    """Assign each of `points` a random pixel of the swatch."""
    device = exemplar.region_labels.device
    generator = torch.Generator().manual_seed(0)
    pixel_coords = make_pixel_centers(exemplar.region_labels.shape, device).flatten(0, 1)
    noise = torch.rand(len(pixel_coords), generator=generator, device="cpu").to(device)
    weights = (exemplar.region_labels.flatten() >= 0) * (config.min_sampling_weight + noise)
    indices = resample_systematic(weights + 1e-9, len(points))
    source_coords = pixel_coords[indices[torch.randperm(len(points), generator=generator, device="cpu")]]

    rotation = [[1, 0], [0, 1]] if has_horizontal_orientation(exemplar) else [[0, 1], [-1, 0]]  # never a reflection
    jacobian = exemplar.detail.new_tensor(rotation) * min(exemplar.region_labels.shape) / config.world_size
    confidence = torch.ones_like(source_coords[:, 0])
    return SourceSamples(exemplar, points, source_coords, jacobian.expand(len(points), 2, 2), confidence)


def _compute_masked_mean(image: Tensor, mask: Tensor) -> Tensor:
    """[C] for an image [H, W, C] and a mask [H, W]."""
    return (image * mask[..., None]).sum((0, 1)) / mask.sum().clamp(min=1)
