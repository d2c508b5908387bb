"""Separates the semi-transparent areas of a cut-out into glass, which is part of the object, and drop shadows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.imaging import apply_smoothstep, dilate_image, erode_image, inpaint_push_pull, to_linear, to_srgb
from burnish.models.dinov2 import BACKGROUND_GRAY
from burnish.reference.alignment.aligner import Aligner
from burnish.reference.foreground import crop_foreground
from burnish.reference.masks import erode_mask


@dataclass(frozen=True)
class TranslucencyConfig:
    """Radii are in pixels, and color differences are the largest over the sRGB channels."""

    min_alpha: float = 0.02  # below this, a pixel is empty
    opaque_alpha: float = 0.97
    edge_radius: int = 2  # thinner semi-transparent areas are antialiased edges
    min_translucent_fraction: float = 0.004  # of the visible pixels

    max_glass_alpha: float = 0.9
    glass_erosion_radius: int = 5
    glass_dilation_radius: int = 6

    shadow_color_tolerance: float = 0.06
    max_black_level: float = 0.15  # sRGB; a darker semi-transparent area is always a shadow
    soft_alpha_ratio: float = 0.4  # alpha at the outer edge of a soft shadow, over its 90th percentile
    shadow_alpha_range: tuple[float, float] = (0.0, 0.1)  # smoothstep edges on the alpha that exceeds a shadow's
    distance_margin: float = 0.0007  # contour distance by which a later candidate must be better


DEFAULT_CONFIG = TranslucencyConfig()


def resolve_translucency(
    color: Tensor, alpha: Tensor, aligner: Aligner, config: TranslucencyConfig = DEFAULT_CONFIG
) -> tuple[Tensor, Tensor]:
    """Linear color [H, W, 3] and alpha [H, W], with glass opaque and no shadow. The mesh's silhouettes select them."""
    candidates = make_translucency_candidates(color, alpha, config)
    if len(candidates) == 1:
        return candidates[0]
    costs = [
        aligner.estimate_contour_distance(crop_foreground(*candidate)) + config.distance_margin * index
        for index, candidate in enumerate(candidates)
    ]
    return candidates[costs.index(min(costs))]


def make_translucency_candidates(
    color: Tensor, alpha: Tensor, config: TranslucencyConfig = DEFAULT_CONFIG
) -> list[tuple[Tensor, Tensor]]:
    """Color and alpha for each plausible extent of the shadow, the most probable first."""
    is_visible = alpha > config.min_alpha
    is_translucent = erode_mask(is_visible & (alpha < config.opaque_alpha), config.edge_radius)
    if is_translucent.sum() <= config.min_translucent_fraction * is_visible.sum():
        return [(color, alpha)]

    # A shadow is one color with varying alpha, and borders on the empty background.
    srgb = to_srgb(color)
    is_outer = is_translucent & ~erode_mask(is_visible, config.edge_radius + 1)
    shadow_srgb = srgb[is_outer if is_outer.any() else is_translucent].median(0).values
    # Premultiplied 8-bit storage quantizes the color more coarsely at a low alpha.
    tolerance = config.shadow_color_tolerance + 2 / 255 / alpha.clamp(min=config.min_alpha)
    is_black = is_translucent & (srgb.amax(-1) < config.max_black_level)
    is_uniform = is_black | (is_translucent & ((srgb - shadow_srgb).abs().amax(-1) < tolerance))
    is_soft = alpha[is_outer].median() < config.soft_alpha_ratio * alpha[is_translucent].quantile(0.9)
    shadow_masks = [is_uniform, is_translucent, is_black] if is_soft else [is_black, is_uniform, is_translucent]

    distinct_masks: list[Tensor] = []
    for mask in shadow_masks:
        if all((mask ^ other).sum() > config.min_translucent_fraction * is_visible.sum() for other in distinct_masks):
            distinct_masks.append(mask)
    candidates = [_composite_glass(*_remove_shadow(color, alpha, mask, config), config) for mask in distinct_masks]
    return [candidate for candidate in candidates if (candidate[1] > 0.5).any()] or [(color, alpha)]


def _remove_shadow(
    color: Tensor, alpha: Tensor, is_shadow: Tensor, config: TranslucencyConfig
) -> tuple[Tensor, Tensor]:
    """Invert the over operator. The shadow is extrapolated from `is_shadow` [H, W] to the object's antialiased edge."""
    if not is_shadow.any():
        return color, alpha
    shadow = inpaint_push_pull(torch.cat([color, alpha[..., None]], -1), is_shadow.float())
    shadow_alpha = shadow[..., -1] * dilate_image(is_shadow, 2 * config.edge_radius + 2)
    object_alpha = ((alpha - shadow_alpha) / (1 - shadow_alpha)).clamp(0, 1)
    object_alpha *= torch.where(shadow_alpha > 0, apply_smoothstep(object_alpha, *config.shadow_alpha_range), 1)
    premultiplied = color * alpha[..., None] - shadow[..., :-1] * (shadow_alpha * (1 - object_alpha))[..., None]
    return (premultiplied / object_alpha[..., None].clamp(min=config.min_alpha)).clamp(0, 1), object_alpha


def _composite_glass(color: Tensor, alpha: Tensor, config: TranslucencyConfig) -> tuple[Tensor, Tensor]:
    """Treat large semi-transparent areas as glass: opaque in the returned alpha, and composited over gray."""
    is_partial = (alpha > config.min_alpha) & (alpha < config.max_glass_alpha)
    eroded = erode_image(is_partial.float(), config.glass_erosion_radius)
    glass = dilate_image(eroded, config.glass_dilation_radius) * is_partial
    gray = to_linear(torch.full_like(color[:1, :1], BACKGROUND_GRAY))
    return torch.lerp(color, gray, (glass * (1 - alpha))[..., None]), torch.maximum(alpha, glass)
