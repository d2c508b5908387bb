"""Difference keying for an object on a uniform or gradient background, as in product photographs and drawings."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.imaging import (
    apply_smoothstep,
    blur_image,
    dilate_image,
    erode_image,
    make_pixel_centers,
    resize_image,
    sample_nearest,
)
from burnish.reference.masks import fill_holes, label_components


@dataclass(frozen=True)
class KeyingConfig:
    """Differences are the largest over the sRGB channels; widths and radii are in pixels."""

    border_width: int = 2  # of the frame that the background is estimated from
    noise_quantile: float = 0.7  # of the border's differences from the background color
    max_noise: float = 0.04  # above this, the background is not uniform
    blur_sigma: float = 0.6
    min_difference: float = 0.035  # of a foreground pixel, without noise
    noise_weight: float = 2.5  # multiple of the noise added to min_difference
    edge_radius: int = 2  # of the band with partial coverage
    edge_coverage_range: tuple[float, float] = (0.1, 0.9)  # smoothstep edges on the relative difference
    component_dilation_radius: int = 2  # joins nearby components
    component_alpha_threshold: float = 0.3
    min_component_fraction: float = 0.02  # of the largest component's area

    # A gradient background.
    min_gradient_noise: float = 0.006  # around one color; below this, no gradient is fitted
    max_gradient_noise: float = 0.012  # around the gradient
    gradient_noise_ratio: float = 0.6  # the largest ratio of the second noise to the first
    gradient_grid_size: int = 96  # samples per side
    gradient_degree: int = 4
    gradient_ridge: float = 0.01  # multiplied by a term's squared degree
    gradient_tolerances: tuple[float, ...] = (0.2, 0.1, 0.05, *[0.025] * 9)  # of Tukey's weights, per iteration
    gradient_border_iteration_count: int = 4


DEFAULT_CONFIG = KeyingConfig()


@dataclass(frozen=True)
class Background:
    srgb: Tensor  # [H, W, 3] extended behind the object
    noise: float  # a quantile of the border's differences from it


def key_uniform_background(srgb: Tensor, config: KeyingConfig = DEFAULT_CONFIG) -> list[Tensor]:
    """The two mattes of `key_background`, or none if the border is neither uniform nor a smooth gradient."""
    background = estimate_background(srgb, config)
    return [] if background is None else key_background(srgb, background, config)


def estimate_background(srgb: Tensor, config: KeyingConfig = DEFAULT_CONFIG) -> Background | None:
    """Fit one color or a gradient to the border of an image [H, W, 3]; None if neither fits."""
    border = _gather_border(srgb, config)
    color = border.median(0).values
    noise = float((border - color).abs().amax(-1).quantile(config.noise_quantile))
    if noise > config.min_gradient_noise:
        gradient = _fit_gradient(srgb, config)
        if gradient.noise < min(config.max_gradient_noise, config.gradient_noise_ratio * noise):
            return gradient
    return Background(color.expand_as(srgb), noise) if noise <= config.max_noise else None


def key_background(srgb: Tensor, background: Background, config: KeyingConfig = DEFAULT_CONFIG) -> list[Tensor]:
    """Two mattes [H, W]. Enclosed areas of the background color are holes in the first, and filled in the second."""
    difference = (srgb - background.srgb).abs().amax(-1)
    threshold = config.min_difference + config.noise_weight * background.noise
    keyed = blur_image(difference[..., None], config.blur_sigma)[..., 0] > threshold
    # An edge pixel's coverage is its difference from the background, relative to that of the adjacent object pixels.
    relative_difference = difference / dilate_image(difference, config.edge_radius).clamp(min=1e-3)
    coverage = apply_smoothstep(relative_difference, *config.edge_coverage_range)
    masks = (keyed, fill_holes(keyed))
    return [torch.maximum(erode_image(mask.float(), config.edge_radius), coverage * mask) for mask in masks]


def _gather_border(image: Tensor, config: KeyingConfig) -> Tensor:
    """[N, C] the outermost pixels of an image [H, W, C]."""
    width = config.border_width
    strips = (image[:width], image[-width:], image[:, :width], image[:, -width:])
    return torch.cat([strip.flatten(0, 1) for strip in strips])


def _fit_gradient(srgb: Tensor, config: KeyingConfig) -> Background:
    """A robust polynomial fit to the border, which then extends to the interior pixels that agree with it."""
    size = config.gradient_grid_size
    coords = make_pixel_centers((size, size), srgb.device) / size * 2 - 1
    exponents = [(x, y) for x in range(config.gradient_degree + 1) for y in range(config.gradient_degree + 1 - x)]
    basis = torch.stack([coords[..., 0] ** x * coords[..., 1] ** y for x, y in exponents], -1).flatten(0, 1)
    ridge = config.gradient_ridge * torch.diag(srgb.new_tensor([(x + y) ** 2 for x, y in exponents]))
    colors = sample_nearest(srgb, (coords + 1) / 2 * coords.new_tensor(srgb.shape[1::-1])).flatten(0, 1)
    is_border = coords.abs().amax(-1).flatten() > 1 - 2 / size
    weights = is_border.float()
    for iteration, tolerance in enumerate(config.gradient_tolerances):
        weighted = basis.T * weights
        matrix = weighted @ basis + ridge + 1e-6 * torch.eye(len(exponents), device=srgb.device)
        fitted = basis @ torch.linalg.solve(matrix, weighted @ colors)
        weights = (1 - ((fitted - colors).abs().amax(-1) / tolerance).square()).relu().square()
        if iteration < config.gradient_border_iteration_count:
            weights = weights * is_border
    gradient = resize_image(fitted.view(size, size, 3), *srgb.shape[:2])
    differences = (_gather_border(srgb, config) - _gather_border(gradient, config)).abs().amax(-1)
    return Background(gradient, float(differences.quantile(config.noise_quantile)))


def remove_small_components(alpha: Tensor, config: KeyingConfig = DEFAULT_CONFIG) -> Tensor:
    """Clear the components of a matte [H, W] that are tiny relative to the largest: dust, signatures, captions."""
    mask = dilate_image(alpha, config.component_dilation_radius) > config.component_alpha_threshold
    labels = label_components(mask)
    areas = labels.flatten().bincount(alpha.flatten())
    return alpha * (areas >= config.min_component_fraction * areas.max())[labels]
