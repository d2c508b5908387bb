"""Estimates the matte of an image without alpha. Of several candidates, the mesh's silhouettes select one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.geometry.gbuffer import render_gbuffer
from burnish.imaging import (
    apply_smoothstep,
    blur_image,
    dilate_image,
    erode_image,
    get_bounding_box,
    make_pixel_centers,
    resize_image,
    resize_to_fit,
    to_srgb,
)
from burnish.models.sam import Segmenter
from burnish.reference.alignment.aligner import MAX_MATCH_DISTANCE, Aligner
from burnish.reference.alignment.warp import render_warped_silhouette
from burnish.reference.background_keying import estimate_background, key_background, remove_small_components
from burnish.reference.foreground import crop_foreground
from burnish.reference.masks import compute_iou
from burnish.reference.shadow_keying import key_shadows


@dataclass(frozen=True)
class MattingConfig:
    """Radii and sigmas are in pixels at the working size. A divisor divides the object's longer side."""

    min_working_size: int = 512
    max_working_size: int = 1024

    # Candidate selection. The prior is the foreground probability from DINOv2.
    prior_saturation: float = 0.6  # probability at which the prior mask reaches 1
    coverage_range: tuple[float, float] = (0.001, 0.98)  # fraction of the image that a valid matte covers
    duplicate_iou: float = 0.985  # above this, a candidate repeats an earlier one
    distance_offset: float = 0.003  # added to the contour distance before the logarithm
    prior_weight: float = 1.5
    uncertainty_weight: float = 2  # on the fraction of a matte that is semi-transparent
    keyed_cost_bias: float = -0.2
    shadowless_cost_bias: float = -0.1  # for a keyed matte without its shadow
    silhouette_erosion_divisor: int = 150  # gives the margin for the error of an estimated camera
    prior_cost_bias: float = 0.7  # for the thresholded prior as a candidate
    early_stop_distance: float = 0.0055  # no other candidate improves on a contour this close
    exact_distance: float = 0.0025  # a keyed matte this close includes no shadow
    early_stop_iou: float = 0.65  # with the prior

    # Segmenter prompts.
    likely_threshold: float = 0.5  # on the prior
    possible_threshold: float = 0.12
    same_prompt_iou: float = 0.7  # above this, the two thresholded masks give one prompt
    crop_margin_fraction: float = 0.25  # of the object's longer side
    crop_margin_pixels: int = 8
    logit_range: tuple[float, float] = (-1.5, 1.5)  # smoothstep edges from logits to alpha
    mask_blur_divisor: int = 60  # gives the sigma that ranks pixels by their distance from the mask's edge
    mask_dilation_radius: int = 8
    max_point_count: int = 6  # of either sign
    min_point_score_fraction: float = 0.4  # of the highest score
    positive_spacing_divisor: int = 5
    negative_spacing_divisor: int = 3
    max_negative_density: float = 0.03  # of the blurred mask, at a negative point
    part_round_count: int = 2
    empty_logit: float = -10
    min_part_overlap: float = 0.8  # fraction of a segmented part that lies in the dilated mask
    min_uncovered_density: float = 0.6  # of the blurred uncovered mask, at a point of the next round

    # The interior that is made opaque.
    interior_blur_sigma: float = 1.5
    interior_threshold: float = 0.45
    interior_erosion_radius: int = 2


DEFAULT_CONFIG = MattingConfig()


def estimate_matte(
    color: Tensor, foreground_probability: Tensor, aligner: Aligner, config: MattingConfig = DEFAULT_CONFIG
) -> Tensor | None:
    """Alpha [H, W] for linear color [H, W, 3], or None if the image shows no object.

    foreground_probability: [h, w] for each DINOv2 patch.
    """
    resized = resize_to_fit(color, min(config.max_working_size, max(config.min_working_size, *color.shape[:2])))
    prior = resize_image(foreground_probability[..., None], *resized.shape[:2])[..., 0]
    selector = _MatteSelector(resized, apply_smoothstep(prior, 0, config.prior_saturation), aligner, config)
    if not _add_keyed_candidates(selector, to_srgb(resized), config):
        for candidates, cost_bias in _generate_candidates(selector, prior, config):
            for alpha in candidates:
                selector.add_candidate(alpha, cost_bias)
            if selector.can_stop:
                break
    if selector.best_alpha is None:
        return None
    # Inside the object, intermediate alpha is the segmenter's uncertainty, not partial coverage.
    blurred = blur_image(selector.best_alpha[..., None], config.interior_blur_sigma)[..., 0]
    interior = erode_image((blurred > config.interior_threshold).float(), config.interior_erosion_radius)
    return resize_image(torch.maximum(selector.best_alpha, interior)[..., None], *color.shape[:2])[..., 0]


class _MatteSelector:
    """Keeps the candidate matte with the lowest cost."""

    def __init__(self, color: Tensor, prior_mask: Tensor, aligner: Aligner, config: MattingConfig) -> None:
        self.color = color
        self.prior_mask = prior_mask
        self.aligner = aligner
        self.config = config
        self.scored_masks: list[Tensor] = []
        self.best_alpha: Tensor | None = None
        self.best_distance = self.best_cost = torch.inf
        self.can_stop = False

    def add_candidate(self, alpha: Tensor, cost_bias: float) -> None:
        config = self.config
        alpha = remove_small_components(alpha)
        mask = (alpha > 0.5).float()
        min_coverage, max_coverage = config.coverage_range
        if not min_coverage < mask.mean() < max_coverage:
            return
        if any(compute_iou(mask, other) > config.duplicate_iou for other in self.scored_masks):
            return
        self.scored_masks.append(mask)
        distance = self.aligner.estimate_contour_distance(crop_foreground(self.color, alpha))
        uncertainty = 1 - compute_iou(mask, alpha)
        prior_iou = compute_iou(mask, self.prior_mask)
        cost = (
            math.log(distance + config.distance_offset)
            - config.prior_weight * prior_iou
            + config.uncertainty_weight * uncertainty
            + cost_bias
        )
        if cost < self.best_cost:
            self.best_alpha = alpha
            self.best_distance = distance
            self.best_cost = cost
            self.can_stop = distance < config.early_stop_distance and prior_iou > config.early_stop_iou


def _add_keyed_candidates(selector: _MatteSelector, srgb: Tensor, config: MattingConfig) -> bool:
    """Returns whether one of them matches the mesh closely enough to skip the segmenter."""
    background = estimate_background(srgb)
    if background is None:
        return False
    mattes = key_background(srgb, background)
    for alpha in mattes:
        selector.add_candidate(alpha, config.keyed_cost_bias)
    if selector.best_distance < config.exact_distance:
        return True
    keyed_cost = selector.best_cost
    for alpha in key_shadows(srgb, background, mattes[0]):
        selector.add_candidate(alpha, config.shadowless_cost_bias)
    if selector.best_alpha is None or selector.best_cost == keyed_cost:
        return selector.best_distance <= MAX_MATCH_DISTANCE
    if selector.best_distance <= MAX_MATCH_DISTANCE:
        # A part that has the shadow's tone was removed with it. The mesh's silhouette restores it.
        foreground = crop_foreground(selector.color, selector.best_alpha)
        camera = selector.aligner.estimate_camera(foreground)[0].crop_and_scale(-foreground.origin, 1)
        silhouette = render_gbuffer(selector.aligner.surface, camera, *srgb.shape[:2]).mask.float()
        interior = erode_image(silhouette, max(foreground.alpha.shape) // config.silhouette_erosion_divisor)
        selector.add_candidate(torch.maximum(selector.best_alpha, interior * mattes[0]), config.shadowless_cost_bias)
    return selector.best_distance <= config.early_stop_distance


def _generate_candidates(
    selector: _MatteSelector, prior: Tensor, config: MattingConfig
) -> Iterator[tuple[Tensor, float]]:
    """Mattes [N, H, W] and their cost bias, the cheapest to compute first."""
    likely = remove_small_components((prior > config.likely_threshold).float())
    possible = remove_small_components((prior > config.possible_threshold).float())
    if not possible.any():
        return
    segmenter = Segmenter(to_srgb(selector.color), _compute_crop_box(possible, config))
    for mask in [likely] if compute_iou(likely, possible) > config.same_prompt_iou else [likely, possible]:
        yield from _segment_from_mask(segmenter, mask, config)
    yield likely[None], config.prior_cost_bias
    if selector.best_alpha is not None:
        # The mesh's silhouette has the thin parts and the holes that the first prompts missed.
        foreground = crop_foreground(selector.color, selector.best_alpha)
        camera = selector.aligner.align_camera(foreground, []).camera
        silhouette = render_warped_silhouette(selector.aligner.surface, foreground, camera, prior.shape)
        yield from _segment_from_mask(segmenter, silhouette, config)


def _compute_crop_box(mask: Tensor, config: MattingConfig) -> Tensor:
    """[2, 2] corners around a coarse mask [H, W], with a margin for what it misses."""
    low, high = get_bounding_box(mask > 0.5)
    margin = config.crop_margin_fraction * (high - low).max() + config.crop_margin_pixels
    return torch.stack([low - margin, high + margin]).floor().clamp(min=0).minimum(low.new_tensor(mask.shape[::-1]))


def _segment_from_mask(segmenter: Segmenter, mask: Tensor, config: MattingConfig) -> Iterator[tuple[Tensor, float]]:
    """Mattes from three prompts made of a coarse mask [H, W]: its box, its box with points, and single points."""
    if not mask.any():
        return
    box = get_bounding_box(mask > 0.5)
    pixel_coords = make_pixel_centers(mask.shape, mask.device)
    no_points = pixel_coords[0, :0]
    yield apply_smoothstep(segmenter(box, no_points, no_points)[::2], *config.logit_range), 0

    object_size = float((box[1] - box[0]).max())
    sigma = object_size / config.mask_blur_divisor
    positive_spacing = object_size / config.positive_spacing_divisor
    density = blur_image(mask[..., None], sigma)[..., 0]
    dilated = dilate_image(mask, config.mask_dilation_radius)
    in_box = ((pixel_coords > box[0]) & (pixel_coords < box[1])).all(-1)
    positive_points = _select_points(pixel_coords, density * mask, positive_spacing, config)
    background = in_box * (1 - dilated) * (density < config.max_negative_density)
    negative_points = _select_points(pixel_coords, background, object_size / config.negative_spacing_divisor, config)
    yield apply_smoothstep(segmenter(box, positive_points, negative_points)[::2], *config.logit_range), 0

    # An object of very different parts, such as a lamp, is seldom segmented as one.
    union_logits = torch.full_like(mask, config.empty_logit)
    for _ in range(config.part_round_count):
        for point in positive_points:
            logits = segmenter(None, point[None], no_points)
            parts = (logits[:, ::2, ::2] > 0).float()
            is_inside = (parts * dilated[::2, ::2]).sum((1, 2)) > config.min_part_overlap * parts.sum((1, 2))
            union_logits = torch.cat([union_logits[None], logits[is_inside]]).amax(0)
        uncovered = blur_image((mask * (union_logits < 0))[..., None], sigma)[..., 0]
        scores = (uncovered - config.min_uncovered_density).relu()
        positive_points = _select_points(pixel_coords, scores, positive_spacing, config)
    yield apply_smoothstep(union_logits[None], *config.logit_range), 0


def _select_points(pixel_coords: Tensor, scores: Tensor, min_spacing: float, config: MattingConfig) -> Tensor:
    """[N, 2] the pixels with the highest scores [H, W], by greedy non-maximum suppression on every second pixel."""
    scores = scores[::2, ::2]
    is_candidate = scores > config.min_point_score_fraction * scores.max()
    candidates = pixel_coords[::2, ::2][is_candidate]
    scores = scores[is_candidate]
    points = [candidates[:0]]
    while len(points) <= config.max_point_count and len(scores):
        points.append(candidates[scores.argmax(), None])
        is_distant = (candidates - points[-1]).square().sum(1) > min_spacing**2
        candidates = candidates[is_distant]
        scores = scores[is_distant]
    return torch.cat(points)
