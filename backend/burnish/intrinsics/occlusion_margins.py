"""Rejects the pixels between an occlusion edge of the mesh and the same edge in the image.

Where an arm is drawn slightly beside the mesh's arm, those pixels would project the torso onto the arm, or the reverse.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, normalize

from burnish.imaging import apply_smoothstep, blur_image, dilate_image, make_pixel_centers, sample_image, to_srgb
from burnish.intrinsics.material_view import MaterialView
from burnish.reference.alignment.warp import AlignedImage
from burnish.reference.masks import erode_mask


@dataclass(frozen=True)
class OcclusionMarginConfig:
    """Lengths are in pixels of the G-buffer. A contrast is the norm of an sRGB difference across an edge."""

    min_alignment_error: float = 1  # a single image that matches the silhouette more closely is taken as exact
    min_depth_step: float = 10  # in pixels, over 2 pixels
    silhouette_margin: int = 2
    normal_sigma: float = 2
    max_point_count: int = 1500
    min_point_count: int = 20
    search_radius: int = 22  # about 3.5% of the G-buffer's longer side
    contrast_radius: int = 2

    # Contrasts are averaged along the edge, so that texture does not pass for it.
    neighborhood_sigma: float = 22
    normal_scale: float = 0.4  # the difference of unit normals that counts as one sigma
    min_neighbor_weight: float = 6  # pixels of edge; a shorter one is not tested
    offset_tolerance: int = 2  # by which the offset may vary along the edge
    offset_penalty: float = 0.35  # the fraction of the contrast that is discounted at search_radius
    min_contrast: float = 0.08
    min_contrast_ratio: float = 2  # to the contrast at the mesh's edge

    margin: int = 3  # rejected beyond either edge
    margin_sigma: float = 1
    min_confidence_factor: float = 0.001


DEFAULT_CONFIG = OcclusionMarginConfig()


def reject_occlusion_margins(
    views: list[MaterialView], images: list[AlignedImage], config: OcclusionMarginConfig = DEFAULT_CONFIG
) -> list[MaterialView]:
    """Lower each view's confidence where its image's occlusion edges are displaced from the mesh's."""
    if len(images) == 1 and images[0].alignment_error < config.min_alignment_error:
        return views
    return [_reject_view_margins(view, image, config) for view, image in zip(views, images, strict=True)]


def _reject_view_margins(view: MaterialView, aligned: AlignedImage, config: OcclusionMarginConfig) -> MaterialView:
    points, normals, spacing = _sample_occlusion_edges(aligned, config)
    if len(points) < config.min_point_count:
        return view
    offsets = _estimate_edge_offsets(aligned, points, normals, spacing, config)
    is_displaced = offsets != 0
    if not is_displaced.any():
        return view
    fractions = torch.linspace(0, 1, config.search_radius, device=points.device)[:, None, None]
    coords = points[is_displaced] + fractions * (offsets[:, None] * normals)[is_displaced]
    height, width = aligned.alpha.shape
    rejected = torch.zeros_like(aligned.alpha)
    rejected[coords[..., 1].long().clamp(0, height - 1), coords[..., 0].long().clamp(0, width - 1)] = 1
    rejected = blur_image(dilate_image(rejected, config.margin)[..., None], config.margin_sigma)[..., 0]
    factors = apply_smoothstep(view.gbuffer.gather_pixels(rejected), 0.5, 0).clamp(min=config.min_confidence_factor)
    return replace(view, confidence=view.confidence * factors)


def _sample_occlusion_edges(aligned: AlignedImage, config: OcclusionMarginConfig) -> tuple[Tensor, Tensor, int]:
    """Points [N, 2] on the interior depth discontinuities, normals [N, 2] toward the far side, and their spacing."""
    gbuffer = aligned.gbuffer
    depth = gbuffer.depth.where(gbuffer.mask, 0) * gbuffer.camera.scale
    gradient = torch.stack(torch.gradient(depth, dim=(1, 0)), -1)
    is_edge = erode_mask(gbuffer.mask, config.silhouette_margin) & (2 * gradient.norm(dim=-1) > config.min_depth_step)
    # Of the two pixels at a discontinuity, this keeps the near one. A steep but continuous surface has no such pixel.
    is_edge &= blur_image(depth[..., None], 1)[..., 0] - depth > config.min_depth_step / 5
    directions = blur_image(normalize(gradient, dim=-1) * is_edge[..., None], config.normal_sigma)
    spacing = int(is_edge.sum()) // config.max_point_count + 1
    points = make_pixel_centers(depth.shape, depth.device)[is_edge][::spacing]
    return points, normalize(directions[is_edge][::spacing], dim=-1), spacing


def _estimate_edge_offsets(
    aligned: AlignedImage, points: Tensor, normals: Tensor, spacing: int, config: OcclusionMarginConfig
) -> Tensor:
    """[N] the distance along the normal to the image's edge; 0 where the image has an edge at the point itself."""
    radius, step = config.search_radius, config.contrast_radius
    steps = torch.arange(-radius - step, radius + step + 1, device=points.device)
    coords = points[:, None] + steps[:, None] * normals[:, None]
    profiles = to_srgb(sample_image(aligned.color, coords))
    contrasts = (profiles[:, 2 * step :] - profiles[:, : -2 * step]).norm(dim=-1)  # [N, 2 * radius + 1]

    # An image edge at another occlusion edge of the mesh belongs to that one.
    is_edge = torch.zeros_like(aligned.alpha)
    is_edge[points[:, 1].long(), points[:, 0].long()] = 1
    is_edge = dilate_image(is_edge.maximum(1 - aligned.gbuffer.mask.float()), step + config.offset_tolerance)
    is_explained = sample_image(is_edge[..., None], coords[:, step:-step])[..., 0] > 0.5

    features = torch.cat([points / config.neighborhood_sigma, normals / config.normal_scale], 1)
    weights = (-0.5 * torch.cdist(features, features).square()).clamp(min=-20).exp()
    pooled = max_pool1d(contrasts, 2 * config.offset_tolerance + 1, 1, config.offset_tolerance)
    weight_sums = weights.sum(1)
    own_contrasts = weights @ pooled[:, radius] / weight_sums
    offsets = steps[step:-step]
    scores = weights @ ((pooled + contrasts) / 2 * ~is_explained) / weight_sums[:, None]
    best_scores, indices = (scores * (1 - config.offset_penalty * offsets.abs() / radius)).max(1)
    is_displaced = best_scores > (config.min_contrast_ratio * own_contrasts).clamp(min=config.min_contrast)
    return offsets[indices] * (is_displaced & (weight_sums * spacing > config.min_neighbor_weight))
