"""Selects the extra views that improve surface coverage, and synthesizes them with the LVSM."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from burnish.completion.view_selection import compute_view_cosines, compute_view_coverage, select_views
from burnish.engines.lumitex.geometry_conditioning import GeometryConditioner, to_signed_range
from burnish.engines.lumitex.lvsm import Lvsm
from burnish.engines.lumitex.token_packing import VIEW_COUNT
from burnish.geometry.sampling import SurfaceSamples

MIN_COVERAGE_GAIN = 0.002  # the fraction of the textured surface that a view must add


def select_completion_views(
    conditioner: GeometryConditioner, samples: SurfaceSamples, reference_coverage: Tensor
) -> list[int]:
    """Up to 18 view indices, by decreasing gain. reference_coverage: [N] how well the references cover each sample."""
    cosines = compute_view_cosines(conditioner.surface, samples, conditioner.view_directions)
    texture_mask = conditioner.surface.texture_mask[samples.triangle_indices]
    generated_coverage = compute_view_coverage(cosines[:, :VIEW_COUNT]).amax(1)
    uncovered = (1 - generated_coverage) * (1 - reference_coverage) * texture_mask
    selected, gains = select_views(cosines[:, VIEW_COUNT:], uncovered)
    return (selected[gains > MIN_COVERAGE_GAIN * texture_mask.sum()] + VIEW_COUNT).tolist()


def complete_views(
    network: Lvsm, conditioner: GeometryConditioner, generated_views: list[Tensor], view_indices: list[int]
) -> Iterator[tuple[int, Tensor]]:
    """Yields each view's index and image [S', S', 3 * modes] in [0, 1]: the six generated views, then `view_indices`.

    generated_views: uint8 [6, S, S, 3] for each mode.
    """
    device = conditioner.surface.device
    generated_size = generated_views[0].shape[1]
    render_size = 2 * generated_size
    size = 3 * generated_size // 2
    source_images = [
        to_signed_range(np.array([Image.fromarray(view).resize((size, size)) for view in views.cpu().numpy()]), device)
        for views in generated_views
    ]
    yield from enumerate(torch.cat(source_images, -1) / 2 + 0.5)
    if view_indices:
        source_geometry = torch.stack(
            [conditioner.make_lvsm_conditioning(view_index, render_size, size) for view_index in range(VIEW_COUNT)]
        )
        mode_weights = [
            network.compute_fast_weights(torch.cat([source_geometry, images], -1)) for images in source_images
        ]
        for view_index in view_indices:
            target = pad(conditioner.make_lvsm_conditioning(view_index, render_size, size), (0, 3))  # zero color
            yield view_index, torch.cat([network(target, fast_weights) for fast_weights in mode_weights], -1)
