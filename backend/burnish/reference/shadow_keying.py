"""Keys out an opaque drop shadow or contact shadow together with the uniform background that it falls on."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.imaging import blur_image, compute_gradient_magnitude, dilate_image, inpaint_push_pull
from burnish.reference.background_keying import Background, key_background
from burnish.reference.masks import erode_mask, select_components


@dataclass(frozen=True)
class ShadowKeyingConfig:
    """Colors are sRGB; radii and sigmas are in pixels."""

    area_range: tuple[float, float] = (0.01, 0.85)  # of a shadow, as a fraction of the keyed area
    denoising_sigma: float = 0.8
    edge_sigma: float = 2
    max_edge_responses: tuple[float, ...] = (0.008, 0.03)  # between the two blurs, in a wide or a narrow penumbra
    edge_radius: int = 2  # closes gaps in the edges
    min_seed_pixel_count: int = 40

    # A shadow's colors lie on a line that starts at the background color.
    line_tolerance: float = 0.025
    relative_line_tolerance: float = 0.1  # per unit of difference from the background

    # A hard shadow.
    min_neutral_cosine: float = 0.93  # between its difference from the background and the gray axis
    plateau_tolerance: float = 0.014
    max_plateau_gradient: float = 0.008  # per pixel
    min_plateau_frequency: float = 0.2  # relative to the most common flat color
    penumbra_radius: int = 14
    plateau_sample_count: int = 512

    extrapolation_noise: float = 0.008  # added to the background's noise, since the shadow at the object is estimated
    interior_radius: int = 9  # further from the shadow and the background, a pixel is opaque


DEFAULT_CONFIG = ShadowKeyingConfig()


def key_shadows(
    srgb: Tensor, background: Background, matte: Tensor, config: ShadowKeyingConfig = DEFAULT_CONFIG
) -> list[Tensor]:
    """Mattes [H, W] without a soft or a hard shadow, if `matte` from `key_background` may include one.

    A smooth part of the object can pass for a shadow, so the caller must compare them with the mesh.
    """
    is_keyed = matte > 0
    denoised = blur_image(srgb, config.denoising_sigma)
    response = (denoised - blur_image(srgb, config.edge_sigma)).abs().amax(-1)
    offsets = denoised - background.srgb
    shadows = [_detect_hard_shadow(offsets, is_keyed, config)]
    for max_response in config.max_edge_responses:
        is_smooth = ~dilate_image(response > max_response + background.noise / 2, config.edge_radius)
        shadows.append(_detect_soft_shadow(offsets, is_keyed, is_smooth, config))
    min_area, max_area = (fraction * is_keyed.sum() for fraction in config.area_range)
    mattes = []
    for is_shadow in shadows:
        if min_area < is_shadow.sum() < max_area:
            is_known = is_shadow | ~is_keyed
            # The background beside a shadow must not dilute the shadow's extrapolation to the object.
            is_source = is_shadow | erode_mask(~is_keyed, config.edge_radius)
            extrapolated = torch.where(is_known[..., None], srgb, inpaint_push_pull(srgb, is_source.float()))
            shadowed = replace(background, srgb=extrapolated, noise=background.noise + config.extrapolation_noise)
            interior = erode_mask(~is_known, config.interior_radius)
            mattes.append(torch.maximum(key_background(srgb, shadowed)[0], interior.float()) * matte)
    return mattes


def _detect_soft_shadow(offsets: Tensor, is_keyed: Tensor, is_smooth: Tensor, config: ShadowKeyingConfig) -> Tensor:
    """[H, W] the keyed pixels that no edge separates from the background. offsets: [H, W, 3] from its color."""
    is_reached = select_components(is_smooth, ~is_keyed, config.min_seed_pixel_count) & is_keyed
    is_seed = is_reached & dilate_image(~is_keyed, config.penumbra_radius)
    if is_seed.sum() < config.min_seed_pixel_count:
        return torch.zeros_like(is_keyed)
    direction = normalize(offsets[is_seed], dim=-1).median(0).values
    return dilate_image(is_reached, config.edge_radius) & is_keyed & _is_on_line(offsets, direction, config)


def _detect_hard_shadow(offsets: Tensor, is_keyed: Tensor, config: ShadowKeyingConfig) -> Tensor:
    """[H, W] the areas of the flat color with the lowest contrast along the keyed contour, and their penumbra."""
    is_near_background = dilate_image(~is_keyed, config.penumbra_radius)
    is_flat = is_keyed & (compute_gradient_magnitude(offsets) < config.max_plateau_gradient)
    is_neutral = normalize(offsets, dim=-1).sum(-1).abs() > config.min_neutral_cosine * 3**0.5
    is_seed = is_flat & is_near_background & is_neutral
    seeds = offsets[is_seed]
    if len(seeds) < config.min_seed_pixel_count:
        return torch.zeros_like(is_keyed)
    seeds = seeds[:: len(seeds) // config.plateau_sample_count + 1]
    counts = (torch.cdist(seeds, seeds) < config.plateau_tolerance).sum(1)
    common = seeds[counts >= config.min_plateau_frequency * counts.max()]
    nearest = common[common.norm(dim=1).argmin()]
    plateau = seeds[(seeds - nearest).norm(dim=1) < 2 * config.plateau_tolerance].median(0).values
    has_color = (offsets - plateau).abs().amax(-1) < config.plateau_tolerance
    is_plateau = select_components(has_color, is_seed, config.min_seed_pixel_count)
    is_between = _is_on_line(offsets, plateau, config) & (offsets.norm(dim=-1) < plateau.norm() + config.line_tolerance)
    is_penumbra = is_between & is_near_background & dilate_image(is_plateau, config.penumbra_radius)
    return (is_plateau | is_penumbra) & is_keyed


def _is_on_line(offsets: Tensor, direction: Tensor, config: ShadowKeyingConfig) -> Tensor:
    """[H, W] whether offsets [H, W, 3] are near a positive multiple of direction [3]."""
    direction = normalize(direction, dim=0)
    lengths = (offsets @ direction).relu()
    distances = (offsets - lengths[..., None] * direction).norm(dim=-1)
    return distances < config.line_tolerance + config.relative_line_tolerance * lengths
