"""Predicts materials with the material network, and applies the prediction to the full-resolution image."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.compute.devices import get_chunk_size
from burnish.compute.segment_ops import broadcast_segment_mean, find_representatives, resample_systematic, segment_sum
from burnish.geometry.sampling import ComponentStatistics
from burnish.geometry.surface import Surface
from burnish.imaging import apply_smoothstep, inpaint_push_pull, make_pixel_centers, resize_image, to_srgb
from burnish.intrinsics.confidence import detect_rim_light
from burnish.intrinsics.delight import DelightingResult
from burnish.intrinsics.detail_masks import compute_non_repeatable_masks, compute_text_mask
from burnish.intrinsics.height_estimation import estimate_view_heights
from burnish.intrinsics.material_view import MaterialView
from burnish.intrinsics.network_inputs import build_network_input, render_side_views
from burnish.intrinsics.pooling import (
    MultiScalePooling,
    decode_log_color,
    encode_log_color,
    get_log_albedo,
    smooth_log_albedo,
)
from burnish.intrinsics.postprocessing import PixelBatch, postprocess_prediction
from burnish.models.inputs import MaterialNetworkInput
from burnish.models.material import TOKEN_COUNT, MaterialNetwork, MaterialPrediction
from burnish.models.networks import Networks
from burnish.reference.alignment.warp import AlignedImage
from burnish.shading.shadow_maps import ShadowMaps

CHUNK_SIZE = 4096  # pixels per chunk on a CPU, to stay in cache

# Value ranges of the fields of a cell key.
INTENSITY_BIN_COUNT = 16
APPEARANCE_KEY_COUNT = 256
MAX_COLUMN_COUNT = 4096


@dataclass(frozen=True)
class MaterialPredictionConfig:
    cell_size: int = 3  # pixels per side; the network predicts one pixel per cell and appearance
    intensity_bin_width: float = 0.6  # mean log albedo
    glass_logit_range: tuple[float, float] = (-0.7, -0.3)  # smoothstep edges
    glass_confidence_range: tuple[float, float] = (0.1, 0.3)  # smoothstep edges on the component's mean confidence
    glass_material: tuple[float, ...] = (0.78, 0.8, 0.8, 0.0, 0.05, 0.0)
    rim_light_suppression: float = 0.98  # the fraction of the confidence that a rim light removes
    min_albedo: float = 0.01  # of black paint
    shoulder_start: float = 0.7  # albedo above which values are compressed
    shoulder_width: float = 0.27  # the largest albedo is shoulder_start + shoulder_width


DEFAULT_CONFIG = MaterialPredictionConfig()


def predict_materials(
    networks: Networks,
    surface: Surface,
    component_statistics: ComponentStatistics,
    shadow_maps: ShadowMaps,
    aligned: AlignedImage,
    delighting: DelightingResult,
    config: MaterialPredictionConfig = DEFAULT_CONFIG,
) -> MaterialView:
    gbuffer = delighting.gbuffer
    confidence = delighting.confidence
    base_log_albedo = smooth_log_albedo(delighting)
    patch_ids = surface.patch_ids[gbuffer.triangle_indices]
    component_ids = surface.component_ids[gbuffer.triangle_indices]
    pixel_coords = gbuffer.gather_pixels(make_pixel_centers(gbuffer.mask.shape, confidence.device))

    # Predict one pixel per cell.
    cell_ids, indices = _group_into_cells(pixel_coords, patch_ids, delighting.regions, base_log_albedo, config)
    cell_confidence = segment_sum(confidence, cell_ids, len(indices)) / config.cell_size**2
    side_views = render_side_views(surface, gbuffer.camera)
    inputs = build_network_input(
        surface, component_statistics, shadow_maps, delighting, base_log_albedo, side_views, indices
    )
    prediction = _run_network(networks.material, inputs._replace(confidence=cell_confidence))
    batch = PixelBatch(
        MultiScalePooling(delighting.regions[indices], patch_ids[indices], component_ids[indices], cell_confidence),
        pixel_coords[indices],
        to_srgb(delighting.color[indices]),
        base_log_albedo[indices],
        gbuffer.n_dot_v[indices, None],
    )
    log_albedo, detail_weight, metallic, roughness = postprocess_prediction(prediction, batch)

    # Broadcast the cells' values to their pixels.
    cell_values = [
        log_albedo - detail_weight * batch.base_log_albedo,
        detail_weight,
        metallic,
        roughness,
        prediction.glass_logit[:, None],
        prediction.text_logit[:, None],
    ]
    pixel_values = torch.cat(cell_values, 1)[cell_ids]
    offset, detail_weight, metallic, roughness, glass_logit, text_logit = pixel_values.split([3, 1, 1, 1, 1, 1], 1)
    log_albedo = offset + detail_weight * get_log_albedo(delighting)
    glass = apply_smoothstep(glass_logit, *config.glass_logit_range)
    # The prediction for a barely visible component is unreliable.
    component_confidence = broadcast_segment_mean(confidence[:, None], component_ids)
    glass *= apply_smoothstep(component_confidence, *config.glass_confidence_range)
    if delighting.is_drawing:  # it has no lighting to remove
        log_albedo = encode_log_color(delighting.color)
        detail_weight = torch.ones_like(detail_weight)
        glass = torch.zeros_like(glass)

    # Each pixel's correction is an affine map of log color, which is upsampled to the full-resolution image.
    offset = log_albedo - detail_weight * encode_log_color(delighting.color)
    corrections = gbuffer.scatter_to_image(torch.cat([offset, detail_weight, metallic, roughness, glass], 1))
    corrections = resize_image(inpaint_push_pull(corrections, gbuffer.mask.float()), *aligned.high_res_color.shape[:2])
    offset_map, gain_map, metallic_roughness_map, glass_map = corrections.split([3, 1, 2, 1], -1)
    base_color = to_srgb(
        _compress_gamut(decode_log_color(offset_map + gain_map * encode_log_color(aligned.high_res_color)), config)
    )
    text_mask = compute_text_mask(gbuffer, text_logit[:, 0]) * (1 - glass[:, 0])
    heights = estimate_view_heights(networks.height, delighting, aligned.high_res_color, text_mask)
    glass_material = base_color.new_tensor(config.glass_material)
    maps = torch.lerp(torch.cat([base_color, metallic_roughness_map, heights], -1), glass_material, glass_map)

    confidence = confidence * (1 - config.rim_light_suppression * detect_rim_light(gbuffer, delighting.shading))
    materials = gbuffer.gather_pixels(resize_image(maps, *gbuffer.mask.shape))
    non_repeatable_mask, label_mask = compute_non_repeatable_masks(gbuffer, text_mask, materials, patch_ids, confidence)
    regions = delighting.regions
    return MaterialView(gbuffer, maps, confidence, text_mask, non_repeatable_mask, regions, label_mask=label_mask)


def _group_into_cells(
    pixel_coords: Tensor, patch_ids: Tensor, regions: Tensor, base_log_albedo: Tensor, config: MaterialPredictionConfig
) -> tuple[Tensor, Tensor]:
    """Cell ids [P], equal for adjacent pixels of similar appearance; and each cell's representative pixel [N]."""
    column, row = (pixel_coords / config.cell_size).long().T
    intensity_bins = (base_log_albedo.mean(1) / config.intensity_bin_width).long() % INTENSITY_BIN_COUNT
    appearance_keys = regions.argmax(1) * INTENSITY_BIN_COUNT + intensity_bins
    keys = (row * MAX_COLUMN_COUNT + column) * APPEARANCE_KEY_COUNT + appearance_keys
    return find_representatives(keys * (int(patch_ids.max()) + 1) + patch_ids, pixel_coords)


def _run_network(network: MaterialNetwork, inputs: MaterialNetworkInput) -> MaterialPrediction:
    """Run the network on a batch of one."""
    token_indices = resample_systematic(inputs.confidence.sqrt() + 1e-6, TOKEN_COUNT)
    chunk_size = get_chunk_size(CHUNK_SIZE, inputs.confidence.device)
    batch = MaterialNetworkInput(*(tensor[None] for tensor in inputs))
    return MaterialPrediction(*(tensor[0] for tensor in network(batch, token_indices, chunk_size)))


def _compress_gamut(albedo: Tensor, config: MaterialPredictionConfig) -> Tensor:
    """Soft-clip albedo [..., 3] to the range from black paint to white paint, preserving hue and detail."""
    albedo = albedo + config.min_albedo * (-albedo.amax(-1, keepdim=True) / config.min_albedo).exp()
    start = config.shoulder_start
    width = config.shoulder_width
    peak = albedo.amax(-1, keepdim=True).clamp(min=start)
    return albedo * (start + width * ((peak - start) / width).tanh()) / peak
