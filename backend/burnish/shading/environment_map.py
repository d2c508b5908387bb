"""Prefilters an environment map: its few key lights are extracted, and the rest is convolved for each roughness."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.imaging import compute_luminance, sample_image
from burnish.io.environment_maps import read_environment_image
from burnish.scene import Sky
from burnish.shading.brdf import evaluate_ggx_lobe

KEY_LIGHT_RADIUS = 0.12  # radians
RAY_SPACING = 0.075  # radians, between adjacent rays of a voxel
# Roughness, and height of the image that is convolved for it. The last level is for diffuse surfaces.
PREFILTER_LEVELS = (
    (0, 1024), (0.08, 256), (0.15, 128), (0.22, 96), (0.3, 64), (0.4, 48), (0.5, 32), (0.65, 32), (0.8, 24), (1, 24),
    (1, 32),
)  # fmt: skip
MIRROR_LEVEL_COUNT = 2  # the first levels keep the key lights, so that a mirror reflects their true shapes
MIN_EXPONENT = -30  # of the spherical Gaussian that spans RAY_SPACING

# First columns in `EnvironmentMap.key_lights`.
KEY_LIGHT_DIRECTION = 0
KEY_LIGHT_IRRADIANCE = 3
KEY_LIGHT_ANGULAR_RADIUS = 6
KEY_LIGHT_COLUMN_COUNT = 7
# Columns of `EnvironmentMap.level_table`.
LEVEL_OFFSET = 0
LEVEL_SIZE = 1


@dataclass(frozen=True)
class PrefilterConfig:
    min_height: int = 32  # pixels, of the equirectangular image that is filtered
    max_height: int = 1024
    max_level_size: int = 1025  # texels per side of an octahedral level
    blurred_height: int = 64  # pixels, of `EnvironmentMap.blurred_image`
    max_image_height: int = 512  # pixels, of `EnvironmentMap.image`
    max_key_light_count: int = 3
    attempts_per_key_light: int = 2
    min_key_light_fraction: float = 0.04  # of the total power
    key_light_threshold: float = 12  # a key light's minimum luminance, as a multiple of the mean
    candidate_count: int = 48  # directions that are tested in each attempt
    candidate_quantiles: tuple[float, float] = (0.01, 0.99)  # of the remaining power, between which they are spaced
    ring_radius: float = 1.5  # outer radius of the ring that gives the background level, in KEY_LIGHT_RADIUS
    min_angular_radius: float = 0.004  # radians


DEFAULT_CONFIG = PrefilterConfig()


@dataclass(frozen=True)
class EnvironmentMap:
    """Directions are in the map's own frame. K counts the key lights: small, strong sources such as the sun."""

    key_lights: Tensor  # [K, 7] direction, irradiance, angular radius
    atlas: Tensor  # [A, 3] each level as an octahedral image, with texel centers on its edges
    level_table: Tensor  # [len(PREFILTER_LEVELS), 2] int32: each level's offset in `atlas`, and its side length
    blurred_image: Tensor  # [H, W, 3] without the key lights, blurred by RAY_SPACING
    image: Tensor  # [H, W, 3] unfiltered, at most `max_image_height` rows


def load_environment_map(environment_source: Sky, device: torch.device) -> EnvironmentMap:
    return prefilter_environment_map(torch.tensor(read_environment_image(environment_source), device=device))


def prefilter_environment_map(image: Tensor, config: PrefilterConfig = DEFAULT_CONFIG) -> EnvironmentMap:
    """image: [H, W, 3] equirectangular, linear radiance."""
    full_height = min(config.max_height, max(len(image), config.min_height))
    image = _resample_by_area(image, full_height)
    key_lights, residual = _extract_key_lights(image, config)
    residual = _resample_by_area(residual, min(full_height, PREFILTER_LEVELS[MIRROR_LEVEL_COUNT][1]))
    levels = [_resample_by_area(image, min(full_height, height)) for _, height in PREFILTER_LEVELS[:MIRROR_LEVEL_COUNT]]
    for roughness, height in PREFILTER_LEVELS[MIRROR_LEVEL_COUNT:]:
        levels.append(_convolve_sphere(_resample_by_area(residual, height), roughness))
    octahedral_levels = []
    for level in levels:
        directions = _get_octahedral_directions(min(config.max_level_size, 2 * len(level) + 1), image.device)
        octahedral_levels.append(sample_equirectangular(level, directions))
    sizes = torch.tensor([len(level) for level in octahedral_levels], device=image.device)
    return EnvironmentMap(
        key_lights,
        atlas=torch.cat([level.flatten(0, 1) for level in octahedral_levels]),
        level_table=torch.stack([sizes.square().cumsum(0) - sizes.square(), sizes], 1).int(),
        blurred_image=_convolve_sphere(_resample_by_area(residual, config.blurred_height), None),
        image=_resample_by_area(image, min(full_height, config.max_image_height)),
    )


def sample_equirectangular(image: Tensor, directions: Tensor) -> Tensor:
    """[..., 3] from an equirectangular image, with the mapping of Blender's Environment Texture."""
    height, width = image.shape[:2]
    x, y, z = directions.unbind(-1)
    columns = (0.5 - torch.atan2(y, x) / (2 * torch.pi)) * width
    rows = z.clamp(-1, 1).acos() / torch.pi * height
    wrapped = torch.cat([image[:, -1:], image, image[:, :1]], 1)
    return sample_image(wrapped, torch.stack([columns + 1, rows], -1))


def get_equirectangular_grid(height: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The direction [H, 2H, 3] and the solid angle [H, 1] of each pixel."""
    polar = (torch.arange(height, device=device)[:, None] + 0.5) * torch.pi / height
    azimuth = torch.pi - (torch.arange(2 * height, device=device) + 0.5) * torch.pi / height
    directions = torch.stack([polar.sin() * azimuth.cos(), polar.sin() * azimuth.sin(), polar.cos() + 0 * azimuth], -1)
    return directions, polar.sin() * (torch.pi / height) ** 2


def _resample_by_area(image: Tensor, height: int) -> Tensor:
    """[height, 2 * height, 3]. It conserves a sun's energy at any subpixel position."""
    for axis, target_size in enumerate((height, 2 * height)):
        source_size = image.shape[axis]
        if source_size % target_size == 0:
            image = image.unflatten(axis, (target_size, -1)).mean(axis + 1)
        else:
            edges = torch.arange(target_size + 1, device=image.device)[:, None] * source_size / target_size
            cumulative_coverage = (edges - torch.arange(source_size, device=image.device)).clamp(0, 1)
            weights = cumulative_coverage.diff(dim=0) * target_size / source_size
            image = torch.tensordot(weights, image, ([1], [axis])).movedim(0, axis)
    return image


def _extract_key_lights(image: Tensor, config: PrefilterConfig) -> tuple[Tensor, Tensor]:
    """The [K, 7] small sources that are strong enough to cast a hard shadow, and the image without them."""
    directions, solid_angles = get_equirectangular_grid(len(image), image.device)
    luminance = compute_luminance(image)
    total_power = (luminance * solid_angles).sum()
    # From here on, only the pixels above the threshold.
    pixel_indices = (luminance.flatten() > config.key_light_threshold * total_power / (4 * torch.pi)).nonzero()[:, 0]
    directions = directions.flatten(0, 1)[pixel_indices]
    luminance = luminance.flatten()[pixel_indices]
    solid_angles = solid_angles[pixel_indices // image.shape[1], 0]
    residual = image.clone(memory_format=torch.contiguous_format).flatten(0, 1)
    key_lights = [image.new_zeros(0, KEY_LIGHT_COLUMN_COUNT)]
    remaining_power = luminance * solid_angles
    ring_solid_angle = (config.ring_radius**2 - 1) * torch.pi * KEY_LIGHT_RADIUS**2
    for _ in range(config.attempts_per_key_light * config.max_key_light_count if len(pixel_indices) else 0):
        center = _find_power_peak(directions, remaining_power, config)
        distances = (directions - center).norm(dim=1)
        is_inside = (distances < KEY_LIGHT_RADIUS) & (remaining_power > 0)
        is_in_ring = (distances >= KEY_LIGHT_RADIUS) & (distances < config.ring_radius * KEY_LIGHT_RADIUS)
        # The peak may be part of a larger source, so only the excess over its surroundings is extracted.
        background = (luminance * solid_angles * is_in_ring).sum() / ring_solid_angle
        extracted_fraction = (1 - background / luminance).relu() * is_inside
        irradiance = (extracted_fraction * solid_angles) @ residual[pixel_indices]
        remaining_power = remaining_power * ~is_inside
        is_strong = compute_luminance(irradiance) > config.min_key_light_fraction * total_power
        if is_strong and len(key_lights) <= config.max_key_light_count:
            power = extracted_fraction * luminance * solid_angles
            radius = (2 * power @ distances.square() / power.sum()).sqrt().clamp(min=config.min_angular_radius)
            key_lights.append(torch.cat([center, irradiance, radius[None]])[None])
            residual[pixel_indices] *= 1 - extracted_fraction[:, None]
    return torch.cat(key_lights), residual.view_as(image)


def _find_power_peak(directions: Tensor, power: Tensor, config: PrefilterConfig) -> Tensor:
    """[3] the centroid around the candidate, among [N, 3] directions, with the most of the [N] power nearby."""
    quantiles = power.sum() * torch.linspace(*config.candidate_quantiles, config.candidate_count, device=power.device)
    candidates = directions[torch.searchsorted(power.cumsum(0), quantiles).clamp(max=len(power) - 1)]
    proximity = ((directions @ candidates.T - 1) * 2 / KEY_LIGHT_RADIUS**2 + 1).relu()
    is_near = proximity[:, (power @ proximity).argmax()] > 0
    return normalize((power * is_near) @ directions, dim=0)


def _convolve_sphere(image: Tensor, roughness: float | None) -> Tensor:
    """A spherical convolution is shift-invariant along each row, so it is a product of the rows' spectra."""
    spectra = torch.fft.rfft(image, dim=1).permute(1, 0, 2)  # [F, H, 3]
    filtered = _get_filter_spectra(len(image), roughness, image.device) @ torch.view_as_real(spectra).flatten(2)
    return torch.fft.irfft(torch.view_as_complex(filtered.unflatten(2, (3, 2))), dim=0).transpose(0, 1).clamp(min=0)


@functools.cache
def _get_filter_spectra(height: int, roughness: float | None, device: torch.device) -> Tensor:
    """[F, H, H] of the lobe at normal incidence; if `roughness` is None, of a Gaussian that spans RAY_SPACING."""
    directions, solid_angles = get_equirectangular_grid(height, device)
    cosine = torch.einsum("ia,jka->ijk", directions[:, 0], directions).clamp(0, 1)
    if roughness is None:
        weight = ((cosine - 1) / RAY_SPACING**2).clamp(min=MIN_EXPONENT).exp()
    elif (roughness, height) == PREFILTER_LEVELS[-1]:
        weight = cosine
    else:
        weight = evaluate_ggx_lobe(cosine, 1.0, (1 + cosine) / 2, roughness**4)
    weight = weight * solid_angles
    return torch.fft.rfft(weight / weight.sum((1, 2), keepdim=True)).real.permute(2, 0, 1).contiguous()


def _get_octahedral_directions(size: int, device: torch.device) -> Tensor:
    """[size, size, 3] the direction of each texel."""
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, size, device=device)] * 2, indexing="ij")
    z = 1 - x.abs() - y.abs()
    fold = (-z).relu()
    return normalize(torch.stack([x - fold * x.sign(), y - fold * y.sign(), z], -1), dim=-1)
