"""Describes to the user how a reference was interpreted."""

import math

from torch import Tensor

from burnish.geometry.surface import Surface
from burnish.job import ReferenceReport
from burnish.reference.alignment.aligner import describe_view_direction
from burnish.reference.alignment.overlay import render_overlay
from burnish.reference.analysis import ObjectReference, Swatch


def make_reference_report(surface: Surface, name: str, results: list[Swatch | ObjectReference]) -> ReferenceReport:
    """results: from `analyze_reference_views`; they have one kind."""
    views = [result for result in results if isinstance(result, ObjectReference)]
    if not views:
        return ReferenceReport(name, "swatch", "a material swatch")
    if views[0].kind == "same":
        *others, last = dict.fromkeys(describe_view_direction(view.camera) for view in views)
        summary = f"this object, seen from the {', '.join(others)}{' and ' if others else ''}{last}"
        summary += ", in another pose" if any(view.pose for view in views) else ""
    else:
        summary = "a similar object" if len(views) == 1 else f"a similar object, in {len(views)} views"
    overlays = [
        render_overlay(view.pose.surface, view.foreground, view.pose.camera)
        if view.pose and view.kind == "same"
        else render_overlay(surface, view.foreground, view.camera)
        for view in views
    ]
    return ReferenceReport(name, views[0].kind, summary, _tile_images(overlays).cpu().numpy())


def _tile_images(images: list[Tensor]) -> Tensor:
    """A grid of images [H, W, 4], each centered in its cell. It is about square, as the add-on's icon is."""
    height, width = (max(image.shape[axis] for image in images) for axis in (0, 1))
    column_count = min(len(images), math.ceil(math.sqrt(len(images) * height / width)))
    grid = images[0].new_zeros(math.ceil(len(images) / column_count) * height, column_count * width, 4)
    for index, image in enumerate(images):
        top = index // column_count * height + (height - image.shape[0]) // 2
        left = index % column_count * width + (width - image.shape[1]) // 2
        grid[top : top + image.shape[0], left : left + image.shape[1]] = image
    return grid
