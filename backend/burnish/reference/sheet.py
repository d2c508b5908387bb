"""Splits a turnaround sheet into its views, and analyzes each as if it were a file."""

from dataclasses import dataclass
from statistics import median

import msgspec
import torch
from torch import Tensor
from torch.nn.functional import pad

from burnish.imaging import blur_image, dilate_image, get_bounding_box, resize_image, to_linear, to_srgb
from burnish.job import Progress, Reference
from burnish.limits import MAX_REFERENCE_COUNT
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.alignment.aligner import MAX_MATCH_DISTANCE, Aligner
from burnish.reference.analysis import (
    ALPHA,
    MIN_IMAGE_SIZE,
    RGB,
    ObjectReference,
    Swatch,
    analyze_reference,
    downsample_rgba,
    parse_view_hint,
)
from burnish.reference.background_keying import Background, estimate_background, key_background
from burnish.reference.guide_lines import remove_guide_lines, trim_frame
from burnish.reference.masks import erode_mask, fill_holes, select_components
from burnish.reference.shadow_keying import key_shadows
from burnish.reference.sheet_layout import Group, ViewFinder, count_large_components
from burnish.reference.translucency import make_translucency_candidates


@dataclass(frozen=True)
class SheetConfig:
    """Radii and sigmas are in pixels at the working size. Distances are contour distances, as in `Alignment`."""

    working_size: int = 1024
    min_side_length: int = 48  # of a sheet, at the working size
    min_transparent_fraction: float = 0.05  # of the image; above it, the alpha channel is the matte
    max_coverage: float = 0.8  # of the image; a fuller one is a swatch or a close-up
    max_background_noise: float = 0.018  # sRGB; a noisier background is a photograph's
    min_area_fraction: float = 0.2  # of the largest component, which the second largest must exceed
    min_line_alpha: float = 0.1

    # Pale areas that the key misses, which would leave a white object in pieces.
    pale_sigma: float = 1.5
    min_pale_difference: float = 0.012  # sRGB, without noise
    pale_noise_weight: float = 2
    pale_radius: int = 3  # thinner areas are compression artifacts

    close_distance: float = 0.0065  # views this close end the search, and an image this close is not split
    split_margin: float = 0.003  # by which the views must match better than the whole image does
    hint_margin: float = 0.002  # views that match a view hint within this are equal, and the first takes it

    own_radius: int = 2  # around a view's mask, for its antialiased edge
    other_radius: int = 3  # around what is erased beside a view
    margin_fraction: float = 0.12  # of a view's longer side


DEFAULT_CONFIG = SheetConfig()


@dataclass(frozen=True)
class _Sheet:
    rgba: Tensor  # [H, W, 4] linear, not premultiplied
    resized: Tensor  # [h, w, 4] at the working size
    background: Background | None  # at the working size; None if the alpha channel is the matte
    content_mask: Tensor  # [h, w] all that is not background, shadows included


def analyze_reference_views(
    reference: Reference,
    rgba: Tensor,
    aligner: Aligner,
    previous_cameras: list[OrbitCamera],
    max_side_length: int,
    progress: Progress,
    cut_out: bool = False,
    max_view_count: int = MAX_REFERENCE_COUNT,
) -> list[Swatch | ObjectReference]:
    """As `analyze_reference`, with one result for each view of a sheet. Any other image has one result."""
    images = split_sheet(reference, rgba, aligner, cut_out)[:max_view_count]
    views: list[ObjectReference] = []
    for index, image in enumerate(images):
        progress("Aligning the reference", index / len(images))
        view_reference = msgspec.structs.replace(reference, view=None) if index else reference
        cameras = previous_cameras + [view.camera for view in views]
        view = analyze_reference(view_reference, image, aligner, cameras, max_side_length, cut_out)
        if isinstance(view, ObjectReference):
            views.append(view)
    if not views:
        return [analyze_reference(reference, rgba, aligner, previous_cameras, max_side_length, cut_out)]
    # A sheet shows one object, so beside views of this one, the others are close-ups or sketches.
    return [view for view in views if view.kind == "same"] or [*views]


def split_sheet(
    reference: Reference, rgba: Tensor, aligner: Aligner, cut_out: bool = False, config: SheetConfig = DEFAULT_CONFIG
) -> list[Tensor]:
    """An image [H', W', 4] of each view in rgba [H, W, 4], or none if it is not a sheet.

    They are in the order of alignment. The first is the one that `reference.view` describes.
    """
    if reference.kind == "swatch" or (original := _load_sheet(trim_frame(rgba), config)) is None:
        return []
    unruled = remove_guide_lines(original.rgba, original.content_mask)
    sheet = original if unruled is None else _load_sheet(unruled, config) or original
    # With its guide lines removed, a single figure counts as a sheet.
    min_count = 2 if sheet is original else 1
    masks = _make_masks(sheet, config)
    candidates = [mask for mask in masks if count_large_components(mask, config.min_area_fraction) >= min_count]
    if not candidates:
        return []

    # The image may be one object in several pieces, an object with rails that passed for lines, or a poster.
    finder = ViewFinder(sheet.resized[..., RGB], aligner)
    if sheet is original:
        wholes = [finder.match_group(mask) for mask in (masks[0], *candidates)]
    else:
        wholes = [finder.match_mask(original.content_mask)]
    if cut_out or reference.kind == "same":
        wholes.append(finder.match_mask(torch.ones_like(original.content_mask)))
    whole_distance = min(whole.distance for whole in wholes)
    if whole_distance < config.close_distance:
        return []

    views = _find_best_views(finder, candidates, config)
    max_distance = min(whole_distance - config.split_margin, MAX_MATCH_DISTANCE if len(views) == 1 else torch.inf)
    is_better = bool(views) and median(view.distance for view in views) < max_distance
    if not is_better and (whole_distance < MAX_MATCH_DISTANCE or not finder.is_repeated_figure(wholes[0], views)):
        return []
    views = _order_views(views, reference, aligner, config)
    return [_crop_view(sheet, finder.remove_captions(view), config) for view in views]


def _find_best_views(finder: ViewFinder, masks: list[Tensor], config: SheetConfig) -> list[Group]:
    """Those of the first mask that has the most views that match the mesh, or else the most views."""
    candidates = []
    for mask in masks:
        candidates.append(views := finder.find_views(mask))
        if len(views) > 1 and max(view.distance for view in views) < config.close_distance:
            break
    return max(candidates, key=lambda views: (sum(view.distance < MAX_MATCH_DISTANCE for view in views), len(views)))


def _load_sheet(rgba: Tensor, config: SheetConfig) -> _Sheet | None:
    """None unless the image has a transparent, uniform or gradient background."""
    downsampling = max(1, max(rgba.shape[:2]) / config.working_size)
    if min(rgba.shape[:2]) < config.min_side_length * downsampling:
        return None
    resized = downsample_rgba(rgba, config.working_size) if downsampling > 1 else rgba
    background = None
    if (resized[..., ALPHA] < config.min_line_alpha).float().mean() > config.min_transparent_fraction:
        content_mask = resized[..., ALPHA] > config.min_line_alpha
    else:
        srgb = to_srgb(resized[..., RGB])
        background = estimate_background(srgb)
        if background is None or background.noise > config.max_background_noise:
            return None
        content_mask = key_background(srgb, background)[0] > 0.5
    is_valid = 0 < content_mask.float().mean() < config.max_coverage
    return _Sheet(rgba, resized, background, content_mask) if is_valid else None


def _make_masks(sheet: _Sheet, config: SheetConfig) -> list[Tensor]:
    """Masks [h, w] of the figures, with and without what may be their shadows. None is empty."""
    color, alpha = sheet.resized[..., RGB], sheet.resized[..., ALPHA]
    if sheet.background is None:
        mattes = [matte for _, matte in make_translucency_candidates(color, alpha / alpha.max())]
    else:
        srgb = to_srgb(color)
        keyed = sheet.content_mask.float()
        offsets = (srgb - sheet.background.srgb) * ~dilate_image(sheet.content_mask, 1)[..., None]
        threshold = config.min_pale_difference + config.pale_noise_weight * sheet.background.noise
        is_pale = blur_image(offsets, config.pale_sigma).abs().amax(-1) > threshold
        is_pale = dilate_image(erode_mask(is_pale, config.pale_radius), config.pale_radius + 2)
        mattes = [torch.maximum(keyed, is_pale.float()), *key_shadows(srgb, sheet.background, keyed)]
    return [matte > 0.5 for matte in mattes if (matte > 0.5).any()]


def _order_views(views: list[Group], reference: Reference, aligner: Aligner, config: SheetConfig) -> list[Group]:
    """In reading order, except that the third view precedes the second, and the view of the hint precedes all.

    Where the mesh looks the same from all sides, the second view to be aligned becomes the back.
    """
    boxes = torch.stack([get_bounding_box(view.mask) for view in views])  # [V, 2, 2]
    centers = boxes.mean(1)
    rows_above = (boxes[None, :, 1, 1] < centers[:, None, 1]).sum(1)
    ordered = [views[index] for index in (rows_above * views[0].mask.shape[1] + centers[:, 0]).argsort().tolist()]
    ordered[1:3] = ordered[1:3][::-1]
    if (view_hint := parse_view_hint(reference, centers)) is not None:
        distances = [aligner.estimate_camera(view.foreground, view_hint)[1] for view in ordered]
        is_closest = [distance <= min(distances) + config.hint_margin for distance in distances]
        ordered.insert(0, ordered.pop(is_closest.index(True)))
    return ordered


def _crop_view(sheet: _Sheet, mask: Tensor, config: SheetConfig) -> Tensor:
    """[H', W', 4] the full-size image around mask [h, w], with all other content replaced by the background."""
    is_own = dilate_image(fill_holes(mask), config.own_radius)
    low, high = get_bounding_box(mask)
    margin = int(config.margin_fraction * (high - low).max()) + 1
    left, top = (low - margin).clamp(min=0).long().tolist()
    right, bottom = (high + margin).long().tolist()
    is_other = ~is_own
    if sheet.background is not None:  # a pale view keys into fragments, which lie within its bounding box
        is_outside = torch.ones_like(mask)
        is_outside[int(low[1]) : int(high[1]), int(low[0]) : int(high[0])] = False
        is_other = dilate_image(select_components(sheet.content_mask & is_other, is_outside, 1), config.other_radius)
        is_other &= ~dilate_image(mask, 1)

    row_scale, column_scale = (sheet.rgba.shape[axis] / mask.shape[axis] for axis in (0, 1))
    rows = slice(round(top * row_scale), round(bottom * row_scale))
    crop = sheet.rgba[rows, round(left * column_scale) : round(right * column_scale)]
    if sheet.background is None:
        background = pad(crop[..., RGB], (0, 1))
    else:
        color = resize_image(to_linear(sheet.background.srgb[top:bottom, left:right]), *crop.shape[:2])
        background = pad(color, (0, 1), value=1)
    weights = resize_image(is_other[top:bottom, left:right, None].float(), *crop.shape[:2])
    # The padding keeps a view at the sheet's edge from counting as truncated, and a thin one from being too narrow.
    padding = max(margin, MIN_IMAGE_SIZE // 2)
    padded = pad(background.permute(2, 0, 1), (padding,) * 4, mode="replicate").permute(1, 2, 0).contiguous()
    padded[padding:-padding, padding:-padding] = torch.lerp(crop, background, weights)
    return padded
