"""Classifies a reference image as this object, a similar object or a material swatch, and finds its camera."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.errors import InputError
from burnish.imaging import (
    blur_image,
    compute_gradient_magnitude,
    get_bounding_box,
    resize_to_fit,
    to_srgb,
)
from burnish.io.images import decode_image
from burnish.job import Kind, Reference
from burnish.models.dinov2 import compute_patch_features
from burnish.models.probes import load_probes, make_foreground_inputs
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.alignment.aligner import MAX_MATCH_DISTANCE, Aligner, Alignment
from burnish.reference.alignment.warp import render_cropped_gbuffer
from burnish.reference.background_keying import key_uniform_background
from burnish.reference.foreground import (
    Foreground,
    crop_foreground,
    crop_matted_foreground,
    make_untruncated_foreground,
)
from burnish.reference.matting import estimate_matte
from burnish.reference.opacity_mask import make_cutout_foreground
from burnish.reference.pose.displacement import has_displaced_part
from burnish.reference.pose.estimation import Pose, estimate_pose
from burnish.reference.translucency import resolve_translucency

SCENE_PATCH_COUNT = 640  # DINOv2 patches per image, as the probes were trained
MIN_IMAGE_SIZE = 32  # pixels per side
MAX_IMAGE_SIZE = 4096
ROTATION_TOLERANCE = 0.01  # on the entries of R @ R.T - I
RGB = slice(0, 3)
ALPHA = 3


@dataclass(frozen=True)
class ReferenceAnalysisConfig:
    """Sizes, radii and sigmas are in pixels."""

    # Transparency.
    min_alpha: float = 0.02  # below this, a pixel is empty
    min_visible_pixel_count: int = 64
    min_transparent_fraction: float = 0.005  # of the image; above it, the alpha channel is the matte
    border_width: int = 2  # a thin transparent border does not count toward that fraction
    border_divisor: int = 200  # the longer side over this is added to border_width

    # Cropping and exposure.
    crop_detection_size: int = 1024
    crop_margin_fraction: float = 0.25  # of the object's longer side
    untruncated_distance_margin: float = 0.002  # contour distance by which an untruncated reading may be worse
    exposure_stride: int = 4
    hdr_threshold: float = 1.001  # median radiance above which the image is rescaled
    target_radiance: float = 0.5  # the median after rescaling

    # Classification.
    classification_size: int = 640
    blur_sigma: float = 1.5  # for the edge and noise tests
    min_edge_contrast: float = 0.008  # sRGB per pixel; an image that never reaches it has no contour
    noise_crop_size: int = 512
    min_chroma: float = 0.03  # sRGB between the channels
    min_noise: float = 0.002  # mean sRGB difference from the blurred image; 8-bit rounding gives half of it
    keyed_coverage_range: tuple[float, float] = (0.002, 0.9)  # of the image, for an object on a uniform background
    keyed_swatch_threshold: float = 1  # swatch logit that such an image must exceed; 0 for others
    max_near_match_distance: float = 0.02  # contour distance up to which interior edges can confirm a match
    min_edge_score: float = 0.3
    max_rigid_distance: float = 0.005  # contour distance up to which no other pose is tried
    min_pose_score: float = 0.68  # of this object in another pose
    min_near_match_score: float = 0.55  # pose score below which interior edges confirm nothing
    min_edge_gain: float = 0.03  # by which a pose must raise the edge score of an image that matches without it

    # Validation of the camera.
    validation_size: int = 256
    min_covered_pixel_count: int = 16


DEFAULT_CONFIG = ReferenceAnalysisConfig()


@dataclass(frozen=True)
class Swatch:
    color: Tensor  # [H, W, 3] linear
    alpha: Tensor  # [H, W]
    metallic_roughness: Tensor  # [2]
    features: Tensor  # [h, w, C] DINOv2


@dataclass(frozen=True)
class ObjectReference:
    kind: Kind  # "same" or "similar"
    foreground: Foreground
    camera: OrbitCamera
    pose: Pose | None = None  # unless the image matches the mesh as it is; a similar object always has one


def decode_reference(reference: Reference, device: torch.device) -> Tensor:
    """[H, W, 4] linear, not premultiplied."""
    return torch.tensor(decode_image(reference.name, reference.file, MAX_IMAGE_SIZE), device=device)


def analyze_reference(
    reference: Reference,
    rgba: Tensor,
    aligner: Aligner,
    previous_cameras: list[OrbitCamera],
    max_side_length: int,
    cut_out: bool = False,
    config: ReferenceAnalysisConfig = DEFAULT_CONFIG,
) -> Swatch | ObjectReference:
    """rgba: [H, W, 4] from `decode_reference`. previous_cameras: of the earlier references.

    max_side_length: a larger image is downsampled to this after cropping.
    """
    if min(rgba.shape[:2]) < MIN_IMAGE_SIZE:
        raise InputError(
            f"{reference.name} is too small or too narrow to use: it is {rgba.shape[1]} x {rgba.shape[0]} pixels, "
            f"and each side must be at least {MIN_IMAGE_SIZE}."
        )
    if (rgba[..., ALPHA] > config.min_alpha).sum() < config.min_visible_pixel_count:
        raise InputError(f"{reference.name} shows no object: it is transparent all over.")
    cut_out = (
        cut_out and reference.kind in ("auto", "same") and bool(rgba[..., ALPHA].min() < 0.5 * rgba[..., ALPHA].max())
    )
    if reference.kind != "swatch" and not cut_out:
        rgba = _crop_background(rgba, config)
    if max(rgba.shape[:2]) > max_side_length:
        rgba = downsample_rgba(rgba, max_side_length)
    alpha = rgba[..., ALPHA] / rgba[..., ALPHA].max()
    color = _normalize_exposure(rgba[..., RGB], alpha, config)

    has_alpha_matte = reference.kind != "swatch" and _has_alpha_matte(alpha, config)
    content: Foreground | Swatch
    if cut_out:
        content = make_cutout_foreground(color, alpha, aligner)
    elif has_alpha_matte:
        content = _crop_alpha_foreground(*resolve_translucency(color, alpha, aligner), aligner, config)
    else:
        content = _analyze_opaque_image(reference, color, alpha, aligner, config)
    if isinstance(content, Swatch):
        return content

    alignment = aligner.align_camera(content, previous_cameras, parse_view_hint(reference, alpha))
    gbuffer, _, _ = render_cropped_gbuffer(
        aligner.surface, alignment.camera, content.alpha.shape, config.validation_size
    )
    if len(gbuffer.pixel_indices) < config.min_covered_pixel_count:
        raise InputError(f"{reference.name} could not be matched with the mesh from any side.")
    # An estimated matte has errors of its own, which no pose would remove.
    is_rigid_match = alignment.contour_distance < config.max_rigid_distance or (
        not has_alpha_matte
        and _is_loose_match(alignment, config)
        and not has_displaced_part(aligner.surface, content, alignment.camera)
    )
    if cut_out or (reference.kind != "similar" and is_rigid_match):
        return ObjectReference("same", content, alignment.camera)
    return _classify_by_pose(reference, content, alignment, aligner, config)


def _classify_by_pose(
    reference: Reference,
    foreground: Foreground,
    alignment: Alignment,
    aligner: Aligner,
    config: ReferenceAnalysisConfig,
) -> ObjectReference:
    """For a foreground that the rigid `alignment` matches loosely or not at all."""
    is_close = alignment.contour_distance < MAX_MATCH_DISTANCE
    is_side_known = reference.view is not None or (is_close and alignment.edge_score > config.min_edge_score)
    pose = estimate_pose(aligner, foreground, alignment.camera, is_side_known=is_side_known)
    if reference.kind != "similar":
        is_better = (
            not is_close
            or pose.edge_score > alignment.edge_score + config.min_edge_gain
            or has_displaced_part(aligner.surface, foreground, alignment.camera)
        )
        if pose.score > config.min_pose_score and is_better:
            return ObjectReference("same", foreground, pose.rest_camera, pose)
        is_confirmed = _is_loose_match(alignment, config) and pose.score > config.min_near_match_score
        if is_close or is_confirmed or reference.kind == "same":
            return ObjectReference("same", foreground, alignment.camera)
    return ObjectReference("similar", foreground, pose.rest_camera, pose)


def parse_view_hint(reference: Reference, like: Tensor) -> Tensor | None:
    """`reference.view` as an `OrbitCamera.rotation` [3, 3], with the dtype and device of `like`."""
    if reference.view is None:
        return None
    view = like.new_tensor(reference.view) if [len(row) for row in reference.view] == [3] * 3 else like.new_zeros(3, 3)
    orthogonality_error = (view @ view.T - torch.eye(3, device=like.device)).abs().max()
    if not (orthogonality_error < ROTATION_TOLERANCE and view.cpu().det() > 0):
        raise InputError(f"The view of {reference.name} must be a rotation matrix, not {reference.view}.")
    return (view * view.new_tensor([1, -1, -1])).T


def _has_alpha_matte(alpha: Tensor, config: ReferenceAnalysisConfig) -> bool:
    border = config.border_width + max(alpha.shape) // config.border_divisor
    return bool((alpha[border:-border, border:-border] < 0.5).float().mean() > config.min_transparent_fraction)


def _analyze_opaque_image(
    reference: Reference, color: Tensor, alpha: Tensor, aligner: Aligner, config: ReferenceAnalysisConfig
) -> Foreground | Swatch:
    """Classify an image whose alpha is not a matte, and estimate a matte unless it is a swatch."""
    srgb = to_srgb(resize_to_fit(color, config.classification_size))
    has_edges = compute_gradient_magnitude(blur_image(srgb, config.blur_sigma)).max() >= config.min_edge_contrast
    is_swatch = reference.kind == "swatch" or (
        reference.kind == "auto" and not has_edges and _has_chroma_or_noise(color, config)
    )
    if not (has_edges or is_swatch):
        raise InputError(f"{reference.name} shows no object: it is blank, so set its kind to swatch to use its color.")

    features = compute_patch_features(srgb[None], SCENE_PATCH_COUNT)[0]
    probes = load_probes(color.device)
    swatch_logit, metallic_logit, roughness_logit = probes.swatch(features.mean((0, 1)))
    min_coverage, max_coverage = config.keyed_coverage_range
    is_keyed = any(min_coverage < matte.mean() < max_coverage for matte in key_uniform_background(srgb)[1:])
    swatch_threshold = config.keyed_swatch_threshold if is_keyed else 0
    if is_swatch or (reference.kind == "auto" and not reference.view and swatch_logit > swatch_threshold):
        return Swatch(color, alpha, torch.stack([(metallic_logit > 0).float(), roughness_logit.sigmoid()]), features)

    matte = estimate_matte(color, probes.foreground(make_foreground_inputs(features))[..., 0].sigmoid(), aligner)
    if matte is None and reference.kind == "auto":
        raise InputError(f"{reference.name} shows no object that stands out from its background.")
    candidates = [] if matte is None else [crop_matted_foreground(color, matte)]
    if reference.kind != "auto":  # the object may fill the image, as a poster does
        candidates.append(make_untruncated_foreground(color, alpha))
    return candidates[0] if len(candidates) == 1 else min(candidates, key=aligner.estimate_contour_distance)


def downsample_rgba(rgba: Tensor, max_side_length: int) -> Tensor:
    """Filter with premultiplied alpha, so that the color of transparent pixels does not bleed into the edge."""
    color, alpha = rgba.split([3, 1], -1)
    premultiplied, alpha = resize_to_fit(torch.cat([color * alpha, alpha], -1), max_side_length).split([3, 1], -1)
    return torch.cat([premultiplied / alpha.clamp(min=1e-4), alpha], -1)


def _has_chroma_or_noise(color: Tensor, config: ReferenceAnalysisConfig) -> bool:
    """Distinguishes uniform paint or plastic [H, W, 3] linear from an empty render: a smooth white, gray or black."""
    srgb = to_srgb(color[: config.noise_crop_size, : config.noise_crop_size])  # resampling would smooth the noise
    chroma = (srgb.amax(-1) - srgb.amin(-1)).mean()
    return bool(
        chroma > config.min_chroma or (srgb - blur_image(srgb, config.blur_sigma)).abs().mean() > config.min_noise
    )


def _crop_background(rgba: Tensor, config: ReferenceAnalysisConfig) -> Tensor:
    """Crop the transparent or uniform background around a small object."""
    resized = resize_to_fit(rgba, config.crop_detection_size)
    alpha = resized[..., ALPHA]
    mattes = [alpha] if alpha.min() < config.min_alpha else key_uniform_background(to_srgb(resized[..., RGB]))
    if not mattes or not (mask := mattes[0] > config.min_alpha).any():
        return rgba
    low, high = get_bounding_box(mask) * len(rgba) / len(resized)
    margin = config.crop_margin_fraction * (high - low).max() + MIN_IMAGE_SIZE
    left, top = (low - margin).clamp(min=0).long().tolist()
    right, bottom = (high + margin).long().tolist()
    return rgba[top:bottom, left:right]


def _crop_alpha_foreground(
    color: Tensor, alpha: Tensor, aligner: Aligner, config: ReferenceAnalysisConfig
) -> Foreground:
    """An object that touches several image edges is either truncated or tightly cropped; return the better match."""
    foreground = crop_foreground(color, alpha)
    if sum(foreground.is_truncated) < 2:
        return foreground
    untruncated = make_untruncated_foreground(color, alpha)
    untruncated_distance = aligner.estimate_contour_distance(untruncated)
    truncated_distance = aligner.estimate_contour_distance(foreground)
    return untruncated if untruncated_distance < truncated_distance + config.untruncated_distance_margin else foreground


def _is_loose_match(alignment: Alignment, config: ReferenceAnalysisConfig) -> bool:
    """Whether the contour matches, or nearly matches and the interior edges match too."""
    return alignment.contour_distance < MAX_MATCH_DISTANCE or (
        alignment.contour_distance < config.max_near_match_distance and alignment.edge_score > config.min_edge_score
    )


def _normalize_exposure(color: Tensor, alpha: Tensor, config: ReferenceAnalysisConfig) -> Tensor:
    """Scale an HDR image's radiance into [0, 1]; other images are in range already."""
    stride = config.exposure_stride
    radiances = color[::stride, ::stride][alpha[::stride, ::stride] > 0.5].amax(-1)
    median = float(radiances.median()) if len(radiances) else 0
    return (color * config.target_radiance / median if median > config.hdr_threshold else color).clamp(0, 1)
