"""Exemplars, and source samples: surface points of known material, each with exemplar pixels to copy detail from."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.compute.segment_ops import (
    broadcast_segment_mean,
    relabel_consecutive,
    resample_systematic,
    segment_mean,
    segment_sum,
)
from burnish.geometry.gbuffer import GBuffer
from burnish.geometry.sampling import ComponentStatistics, SurfaceSamples
from burnish.geometry.surface import Surface
from burnish.imaging import (
    apply_smoothstep,
    blur_within_groups,
    compute_luminance,
    dilate_image,
    erode_image,
    make_pixel_centers,
    resize_image,
)
from burnish.intrinsics.detail_masks import detect_outlier_detail
from burnish.intrinsics.material_view import BASE_COLOR, MATERIAL_CHANNEL_COUNT, MaterialView
from burnish.rasterization.camera import OrbitCamera

SOURCE_SAMPLE_COUNT = 850  # per reference
FINITE_DIFFERENCE_STEP = 0.01  # surface radii


@dataclass(frozen=True)
class ExemplarConfig:
    """Sigmas and radii are in pixels."""

    min_elongation: float = 1.7  # ratio of a component's two largest extents, above which texture follows its axis
    max_axis_cosine: float = 0.8  # between an axis and the normal; above it, the second axis is used

    label_sigma: float = 5
    mixture_sigma: float = 30
    min_mixture_fraction: float = 0.22  # of nearby pixels whose region differs from their label
    min_mixture_n_dot_v: float = 0.7
    min_mixture_area_fraction: float = 0.06  # of the view's pixels
    base_sigma: float = 32
    min_confidence: float = 0.3  # of copyable detail
    outlier_radius: int = 4
    unique_radius: int = 7
    max_detail_ratio: float = 4  # to the geometric mean of its label's detail; stronger detail is clipped
    min_detail_magnitude: float = 0.001  # sRGB
    residual_lighting_sigma: float = 14
    max_residual_lighting: float = 0.03  # the soft limit on what is removed from the detail
    residual_lighting_scale: float = 0.04  # the amplitude at which the limit sets in

    border_step: int = 4  # between the two pixels that measure a border's contrast
    max_border_imbalance: float = 0.3  # their distance from halfway between the labels, as a fraction of the difference
    border_prior_count: float = 15  # pixel pairs with full contrast
    soft_contrast_range: tuple[float, float] = (0.55, 0.3)  # smoothstep edges, as fractions of the labels' difference

    component_balance_exponent: float = 0.25  # on a component's pixel count, which divides its sampling weight


DEFAULT_CONFIG = ExemplarConfig()


@dataclass(frozen=True)
class Exemplar:
    """An image of materials, split into a low-frequency base and high-frequency detail."""

    base: Tensor  # [H, W, 6]
    material_labels: Tensor  # [H, W]
    region_labels: Tensor  # [H, W] of the areas with continuous, typical detail; -1 elsewhere
    detail: Tensor  # [H', W', 6]
    # [L, L] 1 for two labels that fade into each other, as under residual lighting; 0 where their border is crisp.
    border_softness: Tensor


@dataclass(frozen=True)
class SourceSamples:
    exemplar: Exemplar
    points: SurfaceSamples
    pixel_coords: Tensor  # [N, 2] in the exemplar
    jacobians: Tensor  # [N, 2, 2] columns: exemplar pixels per unit along each texture axis
    confidence: Tensor  # [N]
    view_directions: Tensor | None = None  # [N, 3] toward the camera, if an image shows these points themselves


def compute_texture_axes(
    surface: Surface,
    component_statistics: ComponentStatistics,
    points: SurfaceSamples,
    *,
    is_horizontal: bool = False,
    config: ExemplarConfig = DEFAULT_CONFIG,
) -> Tensor:
    """[N, 2, 3] tangents along and across the texture's orientation.

    The orientation follows an elongated component. On others it is vertical, unless `is_horizontal`.
    """
    component_ids = surface.component_ids[points.triangle_indices]
    normals = points.normals
    extents = component_statistics.extents
    is_elongated = (extents[component_ids, 0] > config.min_elongation * extents[component_ids, 1])[:, None]
    primary = torch.where(is_elongated, component_statistics.axes[component_ids, 0], normals.new_tensor([0, 0, 1]))
    secondary = torch.where(is_elongated, component_statistics.axes[component_ids, 1], normals.new_tensor([0, 1, 0]))
    direction = torch.where(
        (primary * normals).sum(-1, keepdim=True).abs() < config.max_axis_cosine, primary, secondary
    )
    bitangents = normalize(torch.linalg.cross(direction, normals), dim=-1)
    tangents = torch.linalg.cross(normals, bitangents)
    rotated = torch.stack([bitangents, -tangents], 1)
    return torch.where(is_elongated[..., None] | (not is_horizontal), torch.stack([tangents, bitangents], 1), rotated)


def compute_image_jacobians(camera: OrbitCamera, points: SurfaceSamples, axes: Tensor) -> Tensor:
    """[N, 2, 2] columns: the displacement in pixels per unit along each of the axes [N, 2, 3]."""
    displaced = camera.project((points.positions[:, None] + FINITE_DIFFERENCE_STEP * axes).flatten(0, 1)).view(-1, 2, 3)
    return 1 / FINITE_DIFFERENCE_STEP * (displaced - camera.project(points.positions)[:, None])[..., :2].mT


def estimate_texture_orientations(exemplar: Exemplar) -> Tensor:
    """[L, 2, 2] per material, from the structure tensor. Columns: unit image vectors along and across its lines."""
    luminance = compute_luminance(resize_image(exemplar.detail[..., BASE_COLOR], *exemplar.region_labels.shape))
    dy, dx = torch.gradient(luminance)
    double_angles = (
        torch.stack([dy.square() - dx.square(), -2 * dy * dx], -1) * (exemplar.region_labels >= 0)[..., None]
    )
    label_count = int(exemplar.material_labels.max()) + 1
    x, y = segment_sum(double_angles.flatten(0, 1), exemplar.material_labels.flatten(), label_count).T
    angles = torch.atan2(y, x) / 2
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)


def extract_exemplar(view: MaterialView, patch_ids: Tensor, config: ExemplarConfig = DEFAULT_CONFIG) -> Exemplar:
    """patch_ids: [P], equal for pixels of one smooth patch."""
    gbuffer = view.gbuffer
    confidence = _get_repeatable_confidence(view)
    pixel_coords = gbuffer.gather_pixels(make_pixel_centers(gbuffer.mask.shape, confidence.device))
    materials = gbuffer.gather_pixels(resize_image(view.maps, *gbuffer.mask.shape))

    # Small patterns are detail, so a pixel's label is the region of its surroundings.
    labels = blur_within_groups(view.regions, patch_ids, pixel_coords, confidence, config.label_sigma).argmax(1)
    # Where regions are finely mixed, as in a mosaic, the mixture is a material with its own label.
    mismatch = (labels != view.regions.argmax(1))[:, None].float()
    mismatch_fraction = blur_within_groups(mismatch, patch_ids, pixel_coords, confidence, config.mixture_sigma)[:, 0]
    # At a grazing angle, even wide bands look finely mixed.
    is_mixture = (mismatch_fraction > config.min_mixture_fraction) & (gbuffer.n_dot_v > config.min_mixture_n_dot_v)
    # A small area of that kind is a face or a buckle, and is not copied.
    is_intricate = is_mixture & (is_mixture.float().mean() < config.min_mixture_area_fraction)
    is_mixture &= ~is_intricate
    label_count = view.regions.shape[1] + 1
    labels = labels.masked_fill(is_mixture, label_count - 1)
    region_ids = relabel_consecutive(patch_ids * label_count + labels)
    typical_weights = confidence * (1.02 - mismatch[:, 0] * ~is_mixture)
    base = blur_within_groups(materials, region_ids, pixel_coords, typical_weights, config.base_sigma)
    residuals = materials - base

    # Detail far stronger than is typical for its material is unique, and is not copied.
    outliers = detect_outlier_detail(gbuffer, residuals[:, BASE_COLOR], labels, confidence)
    confident_mask = gbuffer.scatter_to_image((confidence > config.min_confidence).float())
    # What surrounds a unique feature belongs to it, as a nose does to the eyes.
    unique_mask = gbuffer.scatter_to_image(((view.non_repeatable_mask > 0.5) | is_intricate).float())
    excluded = torch.maximum(
        dilate_image(outliers, config.outlier_radius), dilate_image(unique_mask, config.unique_radius)
    )
    valid_mask = confident_mask * (1 - excluded)
    region_labels = torch.where(valid_mask > 0, gbuffer.scatter_to_image(region_ids), -1)
    is_interior = erode_image(region_labels, 1) == dilate_image(region_labels, 1)

    # Faint low frequencies are mostly residual lighting, which would make the copied patches visible.
    low_pass = blur_within_groups(residuals, region_ids, pixel_coords, confidence, config.residual_lighting_sigma)
    residual_lighting = config.max_residual_lighting * (low_pass / config.residual_lighting_scale).tanh()
    map_shape = view.maps.shape[:2]
    detail = view.maps - resize_image(gbuffer.scatter_to_image(base + residual_lighting), *map_shape)
    detail.mul_(resize_image(valid_mask[..., None], *map_shape))
    magnitudes = (residuals - low_pass)[:, BASE_COLOR].abs().mean(1, keepdim=True) + config.min_detail_magnitude
    typical_magnitudes = broadcast_segment_mean(magnitudes.log(), labels, confidence).exp()
    limits = gbuffer.scatter_to_image(config.max_detail_ratio * typical_magnitudes)
    peaks = detail[..., BASE_COLOR].abs().amax(-1, keepdim=True)
    detail[..., BASE_COLOR] *= (resize_image(limits, *map_shape) / (peaks + 1e-6)).clamp_(max=1)
    return Exemplar(
        gbuffer.scatter_to_image(base),
        gbuffer.scatter_to_image(labels),
        torch.where(is_interior, region_labels, -1),
        detail,
        _measure_border_softness(gbuffer, materials[:, BASE_COLOR], labels, confidence, config),
    )


def sample_view_sources(
    surface: Surface,
    component_statistics: ComponentStatistics,
    view: MaterialView,
    view_count: int = 1,
    config: ExemplarConfig = DEFAULT_CONFIG,
) -> SourceSamples:
    """view_count: the total number of views. More than two divide the samples of two among them."""
    gbuffer = view.gbuffer
    confidence = _get_repeatable_confidence(view)
    # The fractional powers keep thin and edge-on components represented.
    component_ids = surface.component_ids[gbuffer.triangle_indices]
    weights = confidence.sqrt() / component_ids.bincount()[component_ids] ** config.component_balance_exponent
    indices = resample_systematic(weights + 1e-9, 2 * SOURCE_SAMPLE_COUNT // max(2, view_count))
    outward_normals = gbuffer.normals * gbuffer.facing_sign
    points = SurfaceSamples(gbuffer.triangle_indices[indices], gbuffer.positions[indices], outward_normals[indices])
    axes = compute_texture_axes(surface, component_statistics, points, config=config)
    return SourceSamples(
        exemplar=extract_exemplar(view, surface.patch_ids[gbuffer.triangle_indices], config),
        points=points,
        pixel_coords=gbuffer.camera.project(points.positions)[:, :2],
        jacobians=compute_image_jacobians(gbuffer.camera, points, axes),
        confidence=confidence[indices].sqrt(),
        view_directions=gbuffer.camera.get_view_directions(points.positions),
    )


def stack_exemplars(exemplars: list[Exemplar]) -> tuple[Exemplar, list[int]]:
    """The exemplars concatenated vertically, with disjoint labels; and the first row of each."""
    if len(exemplars) == 1:
        return exemplars[0], [0]
    width = max(exemplar.region_labels.shape[1] for exemplar in exemplars)
    detail_scale = max(exemplar.detail.shape[1] / exemplar.region_labels.shape[1] for exemplar in exemplars)
    *row_offsets, height = itertools.accumulate((len(exemplar.region_labels) for exemplar in exemplars), initial=0)
    base = exemplars[0].base.new_zeros(height, width, MATERIAL_CHANNEL_COUNT)
    region_labels = exemplars[0].region_labels.new_full((height, width), -1)
    material_labels = torch.zeros_like(region_labels)
    detail = base.new_zeros(round(height * detail_scale), round(width * detail_scale), MATERIAL_CHANNEL_COUNT)
    material_offset = region_offset = 0
    for exemplar, top in zip(exemplars, row_offsets, strict=True):
        bottom = top + len(exemplar.region_labels)
        right = exemplar.region_labels.shape[1]
        window = slice(top, bottom), slice(right)
        base[window] = exemplar.base
        material_labels[window] = exemplar.material_labels + material_offset
        region_labels[window] = torch.where(exemplar.region_labels < 0, -1, exemplar.region_labels + region_offset)
        detail_window = detail[round(top * detail_scale) : round(bottom * detail_scale), : round(right * detail_scale)]
        detail_window[:] = resize_image(exemplar.detail, *detail_window.shape[:2])
        material_offset += len(exemplar.border_softness)
        region_offset += int(exemplar.region_labels.max()) + 1
    border_softness = torch.block_diag(*(exemplar.border_softness for exemplar in exemplars))
    return Exemplar(base, material_labels, region_labels, detail, border_softness), row_offsets


def _measure_border_softness(
    gbuffer: GBuffer, colors: Tensor, labels: Tensor, confidence: Tensor, config: ExemplarConfig
) -> Tensor:
    """[L, L] from the change of colors [P, 3] across the borders between labels [P]."""
    label_count = int(labels.max()) + 1
    means = segment_mean(colors, labels, label_count, confidence)
    step = config.border_step
    images = [gbuffer.scatter_to_image(values) for values in (colors, labels, confidence)]
    sums = colors.new_zeros(label_count**2, 2)
    for axis in (0, 1):
        length = max(0, gbuffer.mask.shape[axis] - step)
        (color_a, label_a, weight_a), (color_b, label_b, weight_b) = (
            [image.narrow(axis, start, length) for image in images] for start in (0, gbuffer.mask.shape[axis] - length)
        )
        pixels = (label_a != label_b).nonzero(as_tuple=True)
        # A pair that has the color of only one label shows a misplaced border, not a soft one.
        mean_a, mean_b = means[label_a[pixels]], means[label_b[pixels]]
        offsets = (color_a[pixels] + color_b[pixels] - mean_a - mean_b) / 2
        imbalance = (offsets * (mean_a - mean_b)).sum(1).abs() / ((mean_a - mean_b).square().sum(1) + 1e-6)
        weights = weight_a[pixels] * weight_b[pixels] * (imbalance < config.max_border_imbalance)
        contrasts = (color_a[pixels] - color_b[pixels]).norm(dim=1)
        pair_ids = label_a[pixels] * label_count + label_b[pixels]
        sums.index_add_(0, pair_ids, torch.stack([weights * contrasts, weights], 1))
    contrast_sums, counts = (matrix + matrix.T for matrix in sums.T.unflatten(1, (label_count, label_count)))
    prior = config.border_prior_count
    relative_contrasts = (contrast_sums / (torch.cdist(means, means) + 1e-3) + prior) / (counts + prior)
    return apply_smoothstep(relative_contrasts, *config.soft_contrast_range)


def _get_repeatable_confidence(view: MaterialView) -> Tensor:
    """[P] the confidence, reduced to almost 0 on what must not be copied."""
    return view.confidence * (1.001 - view.non_repeatable_mask)
