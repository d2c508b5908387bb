"""Removes the double outlines of views that disagree: registers them, then takes each area's detail from one view."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from burnish.geometry.gbuffer import GBuffer
from burnish.geometry.sampling import SurfaceSamples
from burnish.imaging import (
    apply_smoothstep,
    blur_image,
    blur_weighted,
    compute_gradient_magnitude,
    compute_luminance,
    inpaint_push_pull,
    make_pixel_centers,
    resize_image,
    sample_image,
    to_uint8,
)
from burnish.intrinsics.material_view import BASE_COLOR, MaterialView
from burnish.intrinsics.view_sampler import MultiViewSampler
from burnish.reference.alignment.warp import AlignedImage


@dataclass(frozen=True)
class RegistrationConfig:
    """Lengths are in pixels of the G-buffer. A range is the two edges of a smoothstep."""

    min_overlap_pixel_count: int = 400
    min_image_size: int = 64  # for the optical flow
    overlap_range: tuple[float, float] = (0.02, 0.3)  # on the lower of two views' confidences

    # Optical flow.
    highpass_sigma: float = 14
    highpass_gain: float = 2
    max_displacement: float = 32
    max_round_trip_error: float = 3
    error_sigma: float = 8
    error_ratio_range: tuple[float, float] = (0.9, 0.6)  # of the error with the flow to that without it
    full_weight_gradient: float = 0.02  # of the high-pass luminance, per pixel
    flow_sigma: float = 12
    flow_prior_weight: float = 0.01  # of zero displacement
    falloff_sigma: float = 30  # the displacement extends this far beyond the overlap
    falloff_weight: float = 0.3
    min_displacement: float = 0.5  # a view with no larger one is not resampled

    # Selection of one view for the detail.
    score_sigma: float = 8
    score_ratio_range: tuple[float, float] = (0.7, 1.0)  # of a view's score to the highest
    min_confidence_factor: float = 0.08  # for the other views
    blend_sigma: float = 16  # wider features are still blended


DEFAULT_CONFIG = RegistrationConfig()


def register_views(
    views: list[MaterialView], images: list[AlignedImage], config: RegistrationConfig = DEFAULT_CONFIG
) -> tuple[list[MaterialView], list[AlignedImage]]:
    """Warp each view and its image's `color` to meet the features of the earlier views. The first stays as it is."""
    registered, registered_images = views[:1], images[:1]
    for view, image in zip(views[1:], images[1:], strict=True):
        gbuffer = view.gbuffer
        target, confidence = _reproject_views(registered, gbuffer)
        overlap = apply_smoothstep(confidence.minimum(gbuffer.scatter_to_image(view.confidence)), *config.overlap_range)
        if overlap.sum() > config.min_overlap_pixel_count and min(overlap.shape) >= config.min_image_size:
            source = resize_image(view.maps[..., BASE_COLOR], *overlap.shape)
            flow = _estimate_flow(target[..., BASE_COLOR], source, overlap, config)
            if flow.abs().max() > config.min_displacement:
                view = _warp_view(view, flow)
                image = replace(image, color=_warp_image(image.color, flow))
        registered.append(view)
        registered_images.append(image)
    return registered, registered_images


def select_detail_views(views: list[MaterialView], config: RegistrationConfig = DEFAULT_CONFIG) -> list[MaterialView]:
    """Where views overlap, only the most frontal keeps its confidence. Its maps take on the blend's low frequencies."""
    if len(views) < 2:
        return views
    score_views = [replace(view, maps=_compute_score_map(view, config)) for view in views]
    samplers = [MultiViewSampler([view], view.maps.device) for view in score_views]
    blend_sampler = MultiViewSampler(views, views[0].maps.device)
    selected = []
    for index, view in enumerate(views):
        gbuffer = view.gbuffer
        points = _get_surface_samples(gbuffer)
        samples = [sampler.sample_views(points) for sampler in samplers]
        scores = torch.stack([sample.materials[:, 0] * sample.confidence for sample in samples]) + 1e-9
        factors = apply_smoothstep(scores[index] / scores.amax(0), *config.score_ratio_range)

        blend = blend_sampler.sample_views(points)
        differences = blend.materials - gbuffer.gather_pixels(resize_image(view.maps, *gbuffer.mask.shape))
        weights = gbuffer.scatter_to_image(view.confidence * (1 - blend.remaining_weight))
        shifts = blur_weighted(gbuffer.scatter_to_image(differences[:, BASE_COLOR]), weights, config.blend_sigma)
        maps = view.maps.clone()
        maps[..., BASE_COLOR].add_(resize_image(shifts, *maps.shape[:2])).clamp_(0, 1)
        confidence = view.confidence * factors.clamp(min=config.min_confidence_factor)
        selected.append(replace(view, maps=maps, confidence=confidence))
    return selected


def _get_surface_samples(gbuffer: GBuffer) -> SurfaceSamples:
    return SurfaceSamples(gbuffer.triangle_indices, gbuffer.positions, gbuffer.normals * gbuffer.facing_sign)


def _reproject_views(views: list[MaterialView], gbuffer: GBuffer) -> tuple[Tensor, Tensor]:
    """The blend of the views [H, W, 6] and its confidence [H, W], at the pixels of `gbuffer`."""
    samples = MultiViewSampler(views, gbuffer.mask.device).sample_views(_get_surface_samples(gbuffer))
    return gbuffer.scatter_to_image(samples.materials), gbuffer.scatter_to_image(samples.confidence)


def _compute_score_map(view: MaterialView, config: RegistrationConfig) -> Tensor:
    """[H, W, 1] how frontal the view is. The blur keeps a bumpy surface from alternating between views."""
    gbuffer = view.gbuffer
    scores = gbuffer.scatter_to_image(gbuffer.n_dot_v.square()[:, None] * view.view_weight)
    return blur_weighted(scores, gbuffer.mask.float(), config.score_sigma)


def _estimate_flow(target: Tensor, source: Tensor, overlap: Tensor, config: RegistrationConfig) -> Tensor:
    """[H, W, 2] a smooth displacement from each pixel of target [H, W, 3] sRGB to its match in `source`."""
    luminances = torch.stack([compute_luminance(target), compute_luminance(source)], -1)
    luminances = inpaint_push_pull(luminances, overlap)
    details = luminances - blur_image(luminances, config.highpass_sigma)
    target_bytes, source_bytes = (
        to_uint8(0.5 + config.highpass_gain * detail).contiguous().cpu().numpy() for detail in details.unbind(-1)
    )
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    initial_flow = np.zeros((*overlap.shape, 2), np.float32)
    forward = overlap.new_tensor(estimator.calc(target_bytes, source_bytes, initial_flow.copy()))
    backward = overlap.new_tensor(estimator.calc(source_bytes, target_bytes, initial_flow))

    coords = make_pixel_centers(overlap.shape, overlap.device) + forward
    is_consistent = (forward + sample_image(backward, coords)).norm(dim=-1) < config.max_round_trip_error
    is_consistent &= forward.norm(dim=-1) < config.max_displacement
    target_detail, source_detail = details.split(1, -1)
    errors = torch.cat([sample_image(source_detail, coords), source_detail], -1).sub(target_detail).square()
    warped_error, error = blur_weighted(errors, overlap, config.error_sigma).unbind(-1)
    improvement = apply_smoothstep(warped_error / (error + 1e-6), *config.error_ratio_range)
    edges = (compute_gradient_magnitude(target_detail) / config.full_weight_gradient).clamp(max=1)
    weights = overlap * is_consistent * edges

    # Features that already agree vote for zero displacement.
    votes = torch.cat([forward * (improvement * weights)[..., None], weights[..., None]], -1)
    sums = blur_image(votes, config.flow_sigma) + config.falloff_weight * blur_image(votes, config.falloff_sigma)
    return sums[..., :2] / (sums[..., 2:] + config.flow_prior_weight)


def _warp_image(image: Tensor, flow: Tensor) -> Tensor:
    """Resample an image [H', W', C] that covers the frame of flow [H, W, 2] at any resolution."""
    height, width, _ = image.shape
    scale = flow.new_tensor([width / flow.shape[1], height / flow.shape[0]])
    coords = make_pixel_centers((height, width), flow.device) + resize_image(flow, height, width) * scale
    return sample_image(image, coords)


def _warp_view(view: MaterialView, flow: Tensor) -> MaterialView:
    """A pixel is only as reliable as the pixel that it is read from."""
    gbuffer = view.gbuffer
    coords = gbuffer.gather_pixels(make_pixel_centers(flow.shape[:2], flow.device) + flow)
    coverage = sample_image(gbuffer.mask[..., None].float(), coords)

    def warp_pixels(values: Tensor) -> Tensor:
        columns = values.reshape(len(values), -1)
        return (sample_image(gbuffer.scatter_to_image(columns), coords) + (1 - coverage) * columns).reshape(
            values.shape
        )

    return replace(
        view,
        maps=_warp_image(view.maps, flow),
        confidence=view.confidence.minimum(warp_pixels(view.confidence) * coverage[:, 0]),
        text_mask=warp_pixels(view.text_mask),
        non_repeatable_mask=warp_pixels(view.non_repeatable_mask),
        label_mask=None if view.label_mask is None else warp_pixels(view.label_mask),
        regions=warp_pixels(view.regions),
    )
