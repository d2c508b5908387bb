"""Finds the groups of connected components in a matte that are each a whole view of the mesh."""

from dataclasses import dataclass, replace

import cv2
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import normalize

from burnish.geometry.gbuffer import render_gbuffer
from burnish.imaging import compute_gradient_magnitude, dilate_image, get_bounding_box, to_srgb
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.alignment.aligner import MAX_MATCH_DISTANCE, Aligner
from burnish.reference.foreground import Foreground, make_untruncated_foreground
from burnish.reference.masks import compute_iou, erode_mask, fill_holes, label_components, select_components


@dataclass(frozen=True)
class SheetLayoutConfig:
    """Distances are contour distances, as in `Alignment`."""

    # Grouping, from the widest gap that joins two components to the erosion that separates touching ones.
    gap_fractions: tuple[float, ...] = (0.12, 0.06, 0.03, 0.012)  # of the image's longer side
    erosion_radii: tuple[int, ...] = (0, 2)  # pixels
    min_area_fraction: float = 0.06  # of the largest group's area
    min_size: int = 40  # pixels along a group's longer side
    max_group_count: int = 16  # more are a pattern
    max_estimate_count: int = 36
    min_hole_fraction: float = 0.05  # of a group's area; above it, the group is also matched with its holes filled

    # A group is replaced by its subgroups if they match better.
    close_distance: float = 0.0045  # no subgroup improves on it
    split_margin: float = 0.004  # with several subgroups
    trim_margin: float = 0.0005  # with one

    # Selection of the views.
    max_chip_gradient: float = 0.004  # mean sRGB change per pixel inside a color chip
    max_chip_fraction: float = 0.25  # its longer side over the shorter side of the image
    min_panel_iou: float = 0.95  # of a framed close-up with a rectangle
    max_scale_ratio: float = 1.3  # between views that are drawn to one scale
    rescaled_margin: float = 0.002  # by which a view at another scale may match worse than the others
    max_distance: float = 0.04  # of a view in another pose, or of a similar object
    max_distance_ratio: float = 3  # of such a view, to the best one
    max_height_ratio: float = 1.2
    min_color_similarity: float = 0.6  # Bhattacharyya coefficient
    histogram_bin_count: int = 4  # per sRGB channel
    min_view_fraction: float = 0.3  # of the matte's area, in all views together

    # Repeated figures that do not match the mesh.
    min_repeated_fraction: float = 0.6  # of the area of the group that they form
    min_height_fraction: float = 0.4  # of its height, for each figure
    silhouette_stride: int = 5  # through the mesh's silhouettes
    max_divided_fraction: float = 0.1  # of the silhouettes that are in several pieces


DEFAULT_CONFIG = SheetLayoutConfig()


@dataclass(frozen=True)
class Group:
    mask: Tensor  # [H, W] bool
    foreground: Foreground
    distance: float
    camera: OrbitCamera  # in the mask's pixels


class ViewFinder:
    """Descends through the hierarchy of groups until one matches the mesh better than its subgroups do."""

    def __init__(self, color: Tensor, aligner: Aligner, config: SheetLayoutConfig = DEFAULT_CONFIG) -> None:
        """color: [H, W, 3] linear."""
        self.color = color
        self.aligner = aligner
        self.config = config
        self._groups: dict[tuple[int, ...], Group] = {}  # by bounding box and area

    def find_views(self, mask: Tensor) -> list[Group]:
        """The views in mask [H, W], without captions, color chips and close-ups. One view may be the whole mask."""
        views = _select_views(self._find_groups(mask, 0), self.config)
        return views if _get_area(views) >= self.config.min_view_fraction * mask.sum() else []

    def match_group(self, mask: Tensor) -> Group:
        """The better match of mask [H, W] with and without its holes, which may be white paint on white."""
        filled = fill_holes(mask)
        has_holes = filled.sum() > (1 + self.config.min_hole_fraction) * mask.sum()
        group = self.match_mask(mask)
        if has_holes and group.distance > self.config.close_distance:
            return min(group, replace(self.match_mask(filled), mask=mask), key=lambda group: group.distance)
        return group

    def match_mask(self, mask: Tensor) -> Group:
        left, top, right, bottom = get_bounding_box(mask).flatten().long().tolist()
        key = (left, top, right, bottom, int(mask.sum()))
        if key not in self._groups:
            window = slice(top, bottom), slice(left, right)
            foreground = make_untruncated_foreground(self.color[window], mask[window].float())
            camera, distance = self.aligner.estimate_camera(foreground)
            # The foreground is padded around the window.
            offset = get_bounding_box(foreground.alpha > 0.5)[0] - camera.center.new_tensor([left, top])
            self._groups[key] = Group(mask, foreground, distance, camera.crop_and_scale(offset, 1))
        return self._groups[key]

    def is_repeated_figure(self, whole: Group, parts: list[Group]) -> bool:
        """Whether `whole` is several large figures of one height and one palette, though the mesh is in one piece.

        This identifies the views of an object in another pose, whose contours match no better than the whole.
        """
        if whole.distance < MAX_MATCH_DISTANCE:
            return False
        config = self.config
        figures = _select_views(parts, config)
        if len(figures) < 2 or _get_area(figures) < config.min_repeated_fraction * _get_area([whole]):
            return False
        if min(_get_size(figure.mask)[1] for figure in figures) < config.min_height_fraction * _get_size(whole.mask)[1]:
            return False
        silhouettes = self.aligner.atlas.masks[:: config.silhouette_stride] > 0
        label_images = (label_components(dilate_image(mask, 1)) for mask in silhouettes)
        is_divided = [len(_find_large_labels(labels, config.min_area_fraction)) > 1 for labels in label_images]
        return sum(is_divided) < config.max_divided_fraction * len(is_divided)

    def remove_captions(self, view: Group) -> Tensor:
        """[H, W] the view's mask without the small components that lie outside the mesh's silhouette."""
        labels = label_components(view.mask)
        is_large = torch.isin(labels, labels.new_tensor(_find_large_labels(labels, self.config.min_area_fraction)))
        silhouette = render_gbuffer(self.aligner.surface, view.camera, *view.mask.shape).mask
        return select_components(view.mask, silhouette | is_large, 1)

    def _find_groups(self, mask: Tensor, level: int) -> list[Group]:
        config = self.config
        group = self.match_group(mask)
        if group.distance < config.close_distance:
            return [group]
        masks, level = _split_mask(mask, level, config)
        if len(self._groups) + len(masks) > config.max_estimate_count:
            return [group]
        subgroups = [subgroup for submask in masks for subgroup in self._find_groups(submask, level)]
        best_distance = min((subgroup.distance for subgroup in subgroups), default=torch.inf)
        if best_distance < MAX_MATCH_DISTANCE:
            margin = config.split_margin if len(subgroups) > 1 else config.trim_margin
        else:  # without a match, only gaps count: erosion may have cut off a limb
            margin = config.split_margin if level <= len(config.gap_fractions) else torch.inf
        is_better = best_distance + margin < group.distance
        return subgroups if is_better or self.is_repeated_figure(group, subgroups) else [group]


def count_large_components(mask: Tensor, min_area_fraction: float, config: SheetLayoutConfig = DEFAULT_CONFIG) -> int:
    """The number of parts of mask [H, W] above `min_area_fraction` of the largest. Touching parts count separately."""
    label_images = (label_components(erode_mask(mask, radius)) for radius in config.erosion_radii)
    return max(len(_find_large_labels(labels, min_area_fraction)) for labels in label_images)


def _find_large_labels(labels: Tensor, min_area_fraction: float) -> list[int]:
    areas = labels.flatten().bincount(minlength=2)[1:]
    return ((areas > min_area_fraction * areas.max()).nonzero()[:, 0] + 1).tolist()


def _split_mask(mask: Tensor, first_level: int, config: SheetLayoutConfig) -> tuple[list[Tensor], int]:
    """The large subgroups at the first level that divides mask [H, W], and the level after it."""
    gap_count = len(config.gap_fractions)
    distances = cv2.distanceTransform((~mask).byte().cpu().numpy(), cv2.DIST_L2, cv2.DIST_MASK_5)
    gaps = torch.tensor(distances, device=mask.device)
    for level in range(first_level, gap_count + len(config.erosion_radii)):
        if level < gap_count:
            labels = label_components(2 * gaps <= config.gap_fractions[level] * max(mask.shape)) * mask
        else:
            labels = _label_eroded_components(mask, config.erosion_radii[level - gap_count], config)
        large_labels = _find_large_labels(labels, config.min_area_fraction)
        if len(large_labels) > config.max_group_count:
            break
        masks = [labels == label for label in large_labels]
        if masks and not torch.equal(masks[0], mask):
            return [mask for mask in masks if _get_size(mask).max() >= config.min_size], level + 1
    return [], first_level


def _label_eroded_components(mask: Tensor, radius: int, config: SheetLayoutConfig) -> Tensor:
    """[H, W] each pixel of the mask takes the label of the nearest large component of the eroded mask."""
    labels = label_components(erode_mask(mask, radius))
    large_labels = _find_large_labels(labels, config.min_area_fraction)
    if radius == 0 or len(large_labels) < 2:
        return mask.long() if radius else labels
    is_core = torch.isin(labels, labels.new_tensor(large_labels))
    indices = ndimage.distance_transform_edt(~is_core.cpu().numpy(), return_distances=False, return_indices=True)
    rows, columns = labels.new_tensor(indices)
    return labels[rows, columns] * mask


def _get_area(groups: list[Group]) -> int:
    return sum(int(group.mask.sum()) for group in groups)


def _get_size(mask: Tensor) -> Tensor:
    """[2] the width and height of the bounding box."""
    low, high = get_bounding_box(mask)
    return high - low


def _select_views(groups: list[Group], config: SheetLayoutConfig) -> list[Group]:
    """The largest set of groups that match the mesh at one scale, or that resemble each other in height and color."""
    groups = [group for group in groups if group.distance < config.max_distance and not _is_chip(group, config)]
    histograms = [_compute_color_histogram(group.foreground, config) for group in groups]
    heights = [_get_size(group.mask)[1] for group in groups]

    def is_consistent(index: int, anchor_index: int) -> bool:
        group, anchor = groups[index], groups[anchor_index]
        has_same_height = _is_within_ratio(heights[index], heights[anchor_index], config.max_height_ratio)
        if not has_same_height and (_is_panel(group, config) or _is_panel(anchor, config)):
            return False
        has_same_scale = _is_within_ratio(group.camera.scale, anchor.camera.scale, config.max_scale_ratio)
        if group.distance < MAX_MATCH_DISTANCE and has_same_scale:
            return True
        if (histograms[index] * histograms[anchor_index]).sqrt().sum() < config.min_color_similarity:
            return False
        if has_same_height:
            return group.distance < config.max_distance_ratio * anchor.distance
        return group.distance < min(MAX_MATCH_DISTANCE, anchor.distance + config.rescaled_margin)

    indices = range(len(groups))
    anchors = [index for index in indices if groups[index].distance < MAX_MATCH_DISTANCE] or indices
    candidates = [[groups[index] for index in indices if is_consistent(index, anchor)] for anchor in anchors]
    return max(candidates, key=_score_views, default=[])


def _score_views(views: list[Group]) -> float:
    """Higher for more views, for larger ones, and for closer matches."""
    return sum(max(view.foreground.alpha.shape) / (view.distance + MAX_MATCH_DISTANCE / 2) for view in views)


def _is_within_ratio(a: Tensor, b: Tensor, max_ratio: float) -> bool:
    return bool(a < max_ratio * b and b < max_ratio * a)


def _is_panel(group: Group, config: SheetLayoutConfig) -> bool:
    """Whether the group is a filled rectangle, apart from a ragged edge."""
    rows, columns = (counts > counts.max() / 2 for counts in (group.mask.sum(1), group.mask.sum(0)))
    return compute_iou(group.mask, rows[:, None] & columns) > config.min_panel_iou


def _is_chip(group: Group, config: SheetLayoutConfig) -> bool:
    """Whether the group is a small area of one flat color."""
    foreground = group.foreground
    interior = erode_mask(foreground.alpha > 0.5, 2 * max(config.erosion_radii))
    is_flat = compute_gradient_magnitude(to_srgb(foreground.color))[interior].mean() < config.max_chip_gradient
    return bool(is_flat and _get_size(group.mask).max() < config.max_chip_fraction * min(group.mask.shape))


def _compute_color_histogram(foreground: Foreground, config: SheetLayoutConfig) -> Tensor:
    """[bin_count ** 3] with trilinear weights, summing to 1."""
    srgb = to_srgb(foreground.color[foreground.alpha > 0.5]).clamp(0, 1) * (config.histogram_bin_count - 1)
    centers = torch.arange(config.histogram_bin_count, device=srgb.device)
    red, green, blue = (1 - (srgb.T[..., None] - centers).abs()).relu()
    return normalize(((red[:, :, None] * green[:, None]).flatten(1).T @ blue).flatten(), p=1, dim=0)
