"""The materials of an image of an object whose shape is unknown."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from burnish.completion.exemplars import Exemplar, extract_exemplar
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.sampling import compute_component_statistics
from burnish.geometry.surface import Surface, build_surface
from burnish.imaging import (
    blur_image,
    blur_within_groups,
    compute_luminance,
    make_pixel_centers,
    resize_image,
    sample_image,
    to_log_chromaticity,
    to_srgb,
)
from burnish.intrinsics.delight import delight_image
from burnish.intrinsics.lighting.estimation import build_environment_shadow_maps
from burnish.intrinsics.material_segmentation import segment_materials
from burnish.intrinsics.material_view import BASE_COLOR, METALLIC, ROUGHNESS
from burnish.intrinsics.prediction import predict_materials
from burnish.job import Mesh, Slot
from burnish.models.networks import Networks
from burnish.rasterization.camera import OrbitCamera, rotation_from_angles
from burnish.reference.alignment.warp import WORKING_SIZE, AlignedImage
from burnish.reference.foreground import Foreground


@dataclass(frozen=True)
class PaletteConfig:
    # The proxy surface for the reference's unknown shape.
    proxy_grid_size: int = 72  # vertices per side
    proxy_sigmas: tuple[float, float] = (6, 20)  # pixels; each blurred alpha adds a height of its sigma
    proxy_alpha_threshold: float = 0.4
    proxy_alignment_error: float = 1.0  # pixels

    # The pixels that stand for a material: neither in shadow nor in a highlight.
    min_confidence: float = 0.3
    typical_quantiles: tuple[float, float] = (0.3, 0.9)  # of the material's luminance
    luminance_sigma: float = 5  # pixels
    max_luminance_deviation: float = 0.8  # log ratio to those pixels' mean, for detail to be copied
    luminance_offset: float = 0.02  # of the mean luminance; added before the logarithm
    chromaticity_offset: float = 0.003  # linear; added before the logarithm

    # The proxy cannot explain reflections, so these rules correct the network's metal.
    max_metal_tint: float = 0.3  # log ratio of green or blue to red; metals are gray, yellow or red
    contrast_quantiles: tuple[float, float] = (0.1, 0.98)
    min_metal_contrast: float = 3.5  # log ratio between those quantiles, beyond what diffuse shading gives
    min_metal_highlight: float = 0.15  # luminance at the upper quantile
    reflection_quantiles: tuple[float, float] = (0.55, 0.9)  # the pixels of such a metal that show its color
    metal_roughness: float = 0.38
    metal_detail_suppression: float = 0.6  # the fraction of a metal's detail that is taken as reflections


DEFAULT_CONFIG = PaletteConfig()


@dataclass(frozen=True)
class Palette:
    exemplar: Exemplar  # its base is constant within each material
    confidence: Tensor  # [H, W]
    scale_factor: float  # from the foreground's pixels to the exemplar's


def extract_palette(networks: Networks, foreground: Foreground, config: PaletteConfig = DEFAULT_CONFIG) -> Palette:
    proxy, aligned = _inflate_silhouette(foreground, config)
    gbuffer = aligned.gbuffer
    shadow_maps = build_environment_shadow_maps(proxy)
    delighting = delight_image(proxy, shadow_maps, aligned)
    view = predict_materials(networks, proxy, compute_component_statistics(proxy), shadow_maps, aligned, delighting)
    confidence = delighting.confidence
    region_ids, region_labels = segment_materials(gbuffer, delighting.color, confidence, view.regions)
    labels = region_labels[region_ids]
    # The regions replace the unknown smooth patches.
    exemplar = extract_exemplar(replace(view, regions=one_hot(region_ids).float()), region_ids)

    predicted = gbuffer.gather_pixels(resize_image(view.maps, *gbuffer.mask.shape))
    luminance = compute_luminance(delighting.color)
    log_luminance = (luminance + config.luminance_offset * luminance.mean() + 1e-6).log()
    materials = []
    typical_levels = []
    for label in range(int(region_labels.max()) + 1):
        is_member = labels == label
        mask = is_member & (confidence >= min(config.min_confidence, float(confidence[is_member].median())))
        levels = log_luminance[mask]
        materials.append(
            _estimate_material(predicted[mask], delighting.color[mask], delighting.albedo[mask], levels, config)
        )
        typical_levels.append(_average_quantile_range(levels, levels, config.typical_quantiles))

    pixel_coords = gbuffer.gather_pixels(make_pixel_centers(gbuffer.mask.shape, labels.device))
    blurred = blur_within_groups(log_luminance[:, None], labels, pixel_coords, confidence, config.luminance_sigma)
    is_typical = (blurred[:, 0] - torch.stack(typical_levels)[labels]).abs() < config.max_luminance_deviation
    base = gbuffer.scatter_to_image(torch.stack(materials)[labels])
    metallic = resize_image(base[..., METALLIC, None], *exemplar.detail.shape[:2])
    exemplar.detail.mul_(1 - config.metal_detail_suppression * metallic)[..., METALLIC] = 0
    exemplar = replace(
        exemplar,
        base=base,
        material_labels=gbuffer.scatter_to_image(labels),
        region_labels=exemplar.region_labels.where(gbuffer.scatter_to_image(is_typical), -1),
        border_softness=base.new_zeros(len(materials), len(materials)),
    )
    return Palette(exemplar, gbuffer.scatter_to_image(confidence), WORKING_SIZE / max(foreground.alpha.shape))


def _average_quantile_range(values: Tensor, keys: Tensor, quantiles: tuple[float, float]) -> Tensor:
    """The mean of the `values` [N, ...] whose `keys` [N] lie between the two `quantiles`."""
    start, end = (int(quantile * len(keys)) for quantile in quantiles)
    return values[keys.argsort()[start : end + 1]].mean(0)


def _estimate_material(
    predicted: Tensor, color: Tensor, albedo: Tensor, log_luminance: Tensor, config: PaletteConfig
) -> Tensor:
    """[6] from one material's pixels: the network's `predicted` [N, 6], and linear `color` and `albedo` [N, 3]."""
    material = _average_quantile_range(predicted, log_luminance, config.typical_quantiles)
    is_predicted_metal = bool(material[METALLIC] > 0.5)
    red, green, blue = to_log_chromaticity((color.mean(0) + config.chromaticity_offset).log())
    shadow, highlight = log_luminance.quantile(color.new_tensor(config.contrast_quantiles))
    is_reflective = highlight - shadow > config.min_metal_contrast and highlight.exp() > config.min_metal_highlight
    is_metal = bool(max(green, blue) - red < config.max_metal_tint and (is_predicted_metal or is_reflective))
    if is_metal and not is_predicted_metal:
        material[BASE_COLOR] = to_srgb(_average_quantile_range(color, log_luminance, config.reflection_quantiles))
        material[ROUGHNESS] = config.metal_roughness
    elif is_predicted_metal and not is_metal:
        material[BASE_COLOR] = to_srgb(
            _average_quantile_range(albedo, log_luminance, config.typical_quantiles).clamp(0, 1)
        )
    material[METALLIC] = float(is_metal)
    return material


def _inflate_silhouette(foreground: Foreground, config: PaletteConfig) -> tuple[Surface, AlignedImage]:
    """A rounded height field with the foreground's silhouette, as a proxy for its unknown shape."""
    _, alpha, _ = foreground.resize_to(WORKING_SIZE)
    height, width = alpha.shape
    fine, coarse = (sigma * blur_image(alpha[..., None], sigma) for sigma in config.proxy_sigmas)
    grid_size = config.proxy_grid_size
    columns, rows = (torch.linspace(0, side, grid_size, device=alpha.device) for side in (width, height))
    x, y = torch.meshgrid(columns, rows, indexing="xy")
    elevation = sample_image(fine + coarse, torch.stack([x, y], -1))[..., 0]
    positions = torch.stack([x, -elevation, -y], -1).flatten(0, 1).cpu().numpy()
    quad_corners = np.arange(grid_size * grid_size).reshape(grid_size, grid_size)[:-1, :-1].reshape(-1, 1, 1)
    triangles = (quad_corners + np.array([[0, grid_size, 1], [1, grid_size, grid_size + 1]])).reshape(-1, 3)
    mesh = Mesh("proxy", positions, triangles, np.zeros(len(triangles), int))
    proxy = build_surface([mesh], [Slot("proxy")], alpha.device)

    zero = alpha.new_zeros(())
    scale = width / (2 * proxy.positions[:, 0].max())
    camera = OrbitCamera(rotation_from_angles(zero, zero), zero, scale, alpha.new_tensor([width, height]) / 2)
    gbuffer = render_gbuffer(proxy, camera, height, width).apply_mask(alpha > config.proxy_alpha_threshold)
    high_res_color = foreground.dilate_colors()
    if len(high_res_color) <= height:
        high_res_color = resize_image(high_res_color, height, width)
    color = resize_image(high_res_color, height, width)
    return proxy, AlignedImage(gbuffer, color, alpha, high_res_color, config.proxy_alignment_error)
