"""The confidence that each pixel of an aligned image shows the surface under it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.geometry.gbuffer import GBuffer
from burnish.imaging import (
    apply_smoothstep,
    blur_image,
    blur_weighted,
    compute_gradient_magnitude,
    compute_luminance,
    dilate_image,
    erode_image,
    to_srgb,
)
from burnish.intrinsics.lighting.estimation import Shading
from burnish.reference.alignment.warp import AlignedImage


@dataclass(frozen=True)
class ConfidenceConfig:
    """A range is the two edges of a smoothstep. Widths, radii and sigmas are in pixels."""

    background_depth: float = 3.0  # surface radii
    occlusion_threshold: float = 7  # pixels; on the second difference of depth

    # The outline stroke of a drawing.
    max_outline_width: int = 9
    outline_padding: int = 2  # added to the outline's width when it is searched for
    min_interior_pixel_count: int = 200
    max_flat_gradient: float = 0.003  # median sRGB change per pixel in the interior of a drawing
    interior_sigma: float = 8
    dark_ratio: float = 0.3  # of the nearby interior's luminance
    first_ring_dark_fraction: float = 0.7  # of a one-pixel ring that starts an outline
    next_ring_dark_fraction: float = 0.3  # of a ring that widens it
    stroke_min_alpha: float = 0.9
    stroke_quantile: float = 0.02  # of the luminance; estimates the stroke's own
    stroke_luminance_scale: float = 1.5
    stroke_luminance_margin: float = 0.008

    # The fringe that a matte leaves of its background. Distances are in sRGB.
    max_fringe_width: int = 6
    fringe_sigma: float = 3  # of the blur that extends the interior's colors over the fringe
    min_fringe_distance: float = 0.15  # from every shade of the interior's color
    min_fringe_blend: float = 0.3  # from the interior's color toward the fringe's
    first_ring_fringe_fraction: float = 0.6  # of the outermost one-pixel ring
    next_ring_fringe_fraction: float = 0.3
    max_fringe_color_distance: float = 0.2  # on a thin component, of a pixel that is all fringe
    fringe_confidence: float = 1e-3  # the fraction of `min_confidence` that such a pixel keeps

    # Confidence.
    error_margin_scale: float = 1.3  # margin around occlusion edges per pixel of alignment error
    max_margin: int = 5
    silhouette_width: int = 2
    alpha_range: tuple[float, float] = (0.5, 0.9)
    edge_sigma: float = 1.0
    margin_sigma_divisor: int = 5  # the margin over this is added to edge_sigma
    edge_range: tuple[float, float] = (0.45, 0.95)
    min_confidence: float = 0.004
    min_confidence_alpha_range: tuple[float, float] = (0.3, 1.0)
    n_dot_v_range: tuple[float, float] = (0.1, 0.42)
    n_dot_v_weight: float = 0.98
    grazing_confidence: float = 0.02  # 1 - n_dot_v_weight

    # Rim light.
    rim_specular_range: tuple[float, float] = (0.08, 0.16)  # luminance
    rim_n_dot_v_range: tuple[float, float] = (0.7, 0.5)
    rim_radius: int = 2


DEFAULT_CONFIG = ConfidenceConfig()


def detect_occlusion_edges(aligned: AlignedImage, config: ConfidenceConfig = DEFAULT_CONFIG) -> Tensor:
    """[H, W] 1 on both sides of a depth discontinuity, including the silhouette."""
    gbuffer = aligned.gbuffer
    depth = torch.where(gbuffer.mask, gbuffer.depth, config.background_depth) * gbuffer.camera.scale
    depth = torch.nn.functional.pad(depth[None], (1, 1, 1, 1), mode="replicate")[0]
    vertical = (depth[2:, 1:-1] + depth[:-2, 1:-1] - 2 * depth[1:-1, 1:-1]).abs()
    horizontal = (depth[1:-1, 2:] + depth[1:-1, :-2] - 2 * depth[1:-1, 1:-1]).abs()
    return (torch.maximum(vertical, horizontal) > config.occlusion_threshold).float()


def estimate_outline_width(aligned: AlignedImage, config: ConfidenceConfig = DEFAULT_CONFIG) -> int:
    """The width in pixels of the dark stroke around a drawn object; 0 for a photograph."""
    mask = (aligned.gbuffer.mask & (aligned.alpha > 0.5)).float()
    interior = erode_image(mask, config.max_outline_width)
    if interior.sum() < config.min_interior_pixel_count:
        return 0
    # A photographed object may have a dark edge too, but not flat colors inside it.
    if compute_gradient_magnitude(to_srgb(aligned.color))[interior > 0].median() > config.max_flat_gradient:
        return 0
    luminance = compute_luminance(aligned.color)
    interior_luminance = blur_weighted(luminance[..., None], interior, config.interior_sigma)[..., 0]
    search_area = dilate_image(interior, config.max_outline_width + config.outline_padding)
    dark = (luminance < config.dark_ratio * interior_luminance).float() * search_area
    width = 0
    for ring_index in range(config.max_outline_width):
        eroded = erode_image(mask, 1)
        ring = (mask - eroded) * search_area
        mask = eroded
        min_fraction = config.next_ring_dark_fraction if width else config.first_ring_dark_fraction
        if (dark * ring).sum() > min_fraction * ring.sum():
            width = ring_index + 1
    return width


def detect_matte_fringe(aligned: AlignedImage, config: ConfidenceConfig = DEFAULT_CONFIG) -> tuple[Tensor, Tensor]:
    """Masks [H, W] of the band in which a halo of one color surrounds the object, and of that color within it.

    Both are zero if there is no halo.
    """
    mask = (aligned.alpha > 0.5).float()
    interior = erode_image(mask, config.max_fringe_width)
    is_tested = (dilate_image(interior, config.max_fringe_width) > 0) & (interior == 0)
    srgb = to_srgb(aligned.color)
    colors = srgb[is_tested]
    inner_colors = blur_weighted(srgb, interior, config.fringe_sigma)[is_tested]
    # Shading only darkens the interior's color.
    shades = ((colors * inner_colors).sum(1) / inner_colors.square().sum(1).clamp(min=1e-6)).clamp(max=1)
    is_distinct = (colors - shades[:, None] * inner_colors).norm(dim=1) > config.min_fringe_distance

    inside = erode_image(mask, 1)
    is_ring = inside[is_tested] == 0
    if not is_distinct[is_ring].float().mean() > config.first_ring_fringe_fraction:
        return torch.zeros_like(mask), torch.zeros_like(mask)
    fringe_color = colors[is_ring].median(0).values
    directions = fringe_color - inner_colors
    blends = ((colors - inner_colors) * directions).sum(1) / directions.square().sum(1).clamp(min=1e-6)
    is_fringe = is_distinct & (blends > config.min_fringe_blend)
    for _ in range(config.max_fringe_width - 1):
        eroded = erode_image(inside, 1)
        if not is_fringe[(inside > eroded)[is_tested]].float().mean() > config.next_ring_fringe_fraction:
            break
        inside = eroded
    band = 1 - inside
    return band, band * ((srgb - fringe_color).norm(dim=-1) < config.max_fringe_color_distance)


def compute_pixel_confidence(
    aligned: AlignedImage, outline_width: int, config: ConfidenceConfig = DEFAULT_CONFIG
) -> Tensor:
    """[P] from 0 to 1: low at grazing angles, at occlusion edges, on strokes and fringes, and in the background."""
    gbuffer = aligned.gbuffer
    edges = detect_occlusion_edges(aligned, config)
    margin = min(config.max_margin, int(config.error_margin_scale * aligned.alignment_error))
    # The silhouette has been warped into place; only interior edges may be far off.
    silhouette_margin = min(margin, 1)
    interior_margin = 0 if outline_width else margin
    interior_edges = edges * erode_image(gbuffer.mask.float(), config.silhouette_width)
    uncertainty = torch.maximum(dilate_image(edges, silhouette_margin), dilate_image(interior_edges, interior_margin))
    background = 1 - apply_smoothstep(aligned.alpha, *config.alpha_range)
    fringe_band, fringe = detect_matte_fringe(aligned, config)
    uncertainty = torch.maximum(
        uncertainty, dilate_image(torch.maximum(background, fringe_band), 1 + silhouette_margin)
    )
    if outline_width:
        luminance = compute_luminance(aligned.color)
        stroke_luminance = luminance[aligned.alpha > config.stroke_min_alpha].quantile(config.stroke_quantile)
        is_stroke = luminance < config.stroke_luminance_scale * stroke_luminance + config.stroke_luminance_margin
        radius = outline_width + 2 * margin + config.outline_padding
        is_near_edge = dilate_image(torch.maximum(edges, 1 - aligned.alpha), radius) > 0.5
        uncertainty = torch.maximum(uncertainty, dilate_image((is_stroke & is_near_edge).float(), 1))
    sigma = config.edge_sigma + interior_margin / config.margin_sigma_divisor
    edge_confidence = apply_smoothstep(blur_image(1 - uncertainty[..., None], sigma)[..., 0], *config.edge_range)
    # A thin component is all edge, and its own pixels are still the best estimate of its color.
    floor = config.min_confidence * apply_smoothstep(aligned.alpha, *config.min_confidence_alpha_range)
    floor = floor * (1 - dilate_image(fringe, 1) * (1 - config.fringe_confidence))
    frontality = apply_smoothstep(gbuffer.n_dot_v, *config.n_dot_v_range)
    angle_confidence = config.grazing_confidence + config.n_dot_v_weight * frontality
    return gbuffer.gather_pixels(torch.maximum(edge_confidence, floor)) * angle_confidence


def detect_rim_light(gbuffer: GBuffer, shading: Shading, config: ConfidenceConfig = DEFAULT_CONFIG) -> Tensor:
    """[P] 1 where the grazing reflection of a back light is bright enough to hide the albedo."""
    specular = apply_smoothstep(compute_luminance(shading.dielectric_specular), *config.rim_specular_range)
    rim_light = specular * apply_smoothstep(gbuffer.n_dot_v, *config.rim_n_dot_v_range)
    return gbuffer.gather_pixels(dilate_image(gbuffer.scatter_to_image(rim_light), config.rim_radius))
