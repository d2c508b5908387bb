"""Builds the material network's input for one reference.

Vectors are in the reference's upright frame: X to its right, Y away from it, Z up.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from burnish.compute.segment_ops import relabel_consecutive, resample_systematic
from burnish.geometry.gbuffer import GBuffer, render_gbuffer
from burnish.geometry.sampling import ComponentStatistics
from burnish.geometry.surface import Surface
from burnish.imaging import (
    compute_gradient_magnitude,
    compute_luminance,
    make_pixel_centers,
    resize_image,
    to_log_chromaticity,
)
from burnish.intrinsics.delight import DelightingResult
from burnish.intrinsics.pooling import MultiScalePooling, encode_log_color, get_log_albedo
from burnish.intrinsics.segmentation import MAX_REGION_COUNT
from burnish.models.inputs import FEATURE_GRID_SIZE, PLANE_SIZE, SIDE_VIEW_ANGLES, MaterialNetworkInput
from burnish.rasterization.camera import OrbitCamera, make_square_cameras, rotation_from_angles
from burnish.shading.shadow_maps import ShadowMaps

# The constants define the network's input: stored weights were trained with these values.
SIDE_VIEW_SAMPLE_COUNT = 16  # pixels per side view
SIDE_VIEW_SIZE = 64
SIDE_VIEW_PERSPECTIVE = 0.3
FALLBACK_VIEW_MARGIN = 2048  # pixels
AZIMUTH_DOWN_WEIGHT = 0.2  # of the camera's down axis, which decides the azimuth of a vertical view

# Shifts and scales that bring the features to about zero mean and unit variance.
LOG_COLOR_SHIFT = 2
LOG_SPECULAR_SHIFT = 3
CONTRAST_SCALE = 2  # for chromaticity, relative intensity and standard deviation
DETAIL_SCALE = 8
CURVATURE_DIVISOR = 2
LOG_AREA_DIVISOR = 3
BRIGHT_THRESHOLD = 0.7  # linear
BRIGHT_SCALE = 4
EXTENT_OFFSET = 0.004  # surface radii
LOG_EXTENT_DIVISOR = 2

RED_BLUE = slice(0, 3, 2)  # the two independent channels of log chromaticity


@dataclass(frozen=True)
class SideView:
    gbuffer: GBuffer
    sample_indices: Tensor  # [SIDE_VIEW_SAMPLE_COUNT] into its pixels


def render_side_views(surface: Surface, camera: OrbitCamera) -> list[SideView]:
    """The views around the reference's camera whose shading the illumination network predicts."""
    azimuth_offsets, elevations = torch.tensor(SIDE_VIEW_ANGLES, device=surface.device).deg2rad().T
    rotations = rotation_from_angles(_compute_azimuth(camera) + azimuth_offsets, elevations)
    cameras = make_square_cameras(rotations, SIDE_VIEW_SIZE, SIDE_VIEW_PERSPECTIVE)
    gbuffers = [
        render_gbuffer(surface, cameras[index], SIDE_VIEW_SIZE, SIDE_VIEW_SIZE)
        for index in range(len(SIDE_VIEW_ANGLES))
    ]
    fallback = max(gbuffers, key=lambda gbuffer: len(gbuffer.pixel_indices))
    if len(fallback.pixel_indices) == 0:  # a wire thinner than a pixel
        size = 2 * int(camera.center.abs().max()) + FALLBACK_VIEW_MARGIN
        fallback = render_gbuffer(surface, camera, size, size)
    gbuffers = [gbuffer if len(gbuffer.pixel_indices) else fallback for gbuffer in gbuffers]  # a plane, edge-on
    return [
        SideView(gbuffer, resample_systematic(torch.ones_like(gbuffer.n_dot_v), SIDE_VIEW_SAMPLE_COUNT))
        for gbuffer in gbuffers
    ]


def build_network_input(
    surface: Surface,
    component_statistics: ComponentStatistics,
    shadow_maps: ShadowMaps,
    delighting: DelightingResult,
    base_log_albedo: Tensor,
    side_views: list[SideView],
    indices: Tensor,
) -> MaterialNetworkInput:
    """base_log_albedo: [P, 3] from `smooth_log_albedo`. indices: [N] the pixels to predict."""
    gbuffer = delighting.gbuffer
    shading = delighting.shading
    confidence = delighting.confidence
    patch_ids = surface.patch_ids[gbuffer.triangle_indices]
    component_ids = surface.component_ids[gbuffer.triangle_indices]
    azimuth = _compute_azimuth(gbuffer.camera)
    right, down, forward = rotation_from_angles(azimuth, 0 * azimuth)
    to_upright = torch.stack([right, forward, -down], 1)

    # Image planes.
    log_color = encode_log_color(delighting.color)
    log_albedo = get_log_albedo(delighting)
    normals = gbuffer.normals @ to_upright
    log_shading = torch.stack(
        [
            encode_log_color(compute_luminance(shading.diffuse)),
            encode_log_color(compute_luminance(shading.dielectric_specular)) + LOG_SPECULAR_SHIFT,
            encode_log_color(compute_luminance(shading.metallic_specular)),
        ],
        1,
    )
    planes = [
        log_color + LOG_COLOR_SHIFT,
        log_albedo + LOG_COLOR_SHIFT,
        log_shading,
        normals,
        shading.ambient_visibility[:, None],
        confidence[:, None],
        gbuffer.n_dot_v[:, None],
        torch.ones_like(confidence[:, None]),
    ]

    # Features at each pooling scale.
    intensity = base_log_albedo.mean(1)
    normal_gradient = gbuffer.gather_pixels(compute_gradient_magnitude(gbuffer.scatter_to_image(normals)))
    scalars = [
        intensity.square(),
        (log_albedo.mean(1) - intensity).abs(),
        log_color.mean(1),
        (normal_gradient * gbuffer.camera.scale + 1).log(),
        *shading.metallic_roughness.T,
    ]
    pooling = MultiScalePooling(delighting.regions, patch_ids, component_ids, confidence)
    pooled = pooling(torch.cat([base_log_albedo, torch.stack(scalars, 1)], 1), indices)
    colors, mean_square, detail, image_intensity, curvature, metallic_roughness = pooled.split([3, 1, 1, 1, 1, 2], -1)
    intensities = colors.mean(-1, keepdim=True)
    local_intensities = intensities[:, :-1]
    object_intensity = intensities[:, -1:]
    scale_features = [
        torch.cat([CONTRAST_SCALE * (local_intensities - object_intensity), object_intensity + LOG_COLOR_SHIFT], 1),
        CONTRAST_SCALE * to_log_chromaticity(colors)[..., RED_BLUE],
        CONTRAST_SCALE * (mean_square - intensities.square()).relu().sqrt(),
        DETAIL_SCALE * detail,
        image_intensity - intensities,
        curvature / CURVATURE_DIVISOR,
        metallic_roughness,
    ]

    # Features of the pixel alone.
    chromaticities = [
        CONTRAST_SCALE * to_log_chromaticity(encode_log_color(radiance[indices]))[:, RED_BLUE]
        for radiance in (shading.diffuse, shading.metallic_specular, delighting.color)
    ]
    log_area_fractions = [
        (ids.bincount(confidence + 1e-3)[ids[indices]] / confidence.sum()).log() / LOG_AREA_DIVISOR
        for ids in (patch_ids, component_ids)
    ]
    brightness = [
        (reduce(delighting.color[indices], 1) - BRIGHT_THRESHOLD).relu() * BRIGHT_SCALE
        for reduce in (torch.amin, torch.amax)
    ]
    visibility = [gbuffer.n_dot_v[indices], shading.ambient_visibility[indices], confidence[indices]]
    extents = component_statistics.extents[component_ids[indices]]
    pixel_features = [
        torch.cat(scale_features, -1).flatten(1),
        log_shading[indices],
        *chromaticities,
        torch.stack([*log_area_fractions, *brightness, *visibility], 1),
        (extents + EXTENT_OFFSET).log() / LOG_EXTENT_DIVISOR + 1,
        intensities[:, 0] + LOG_COLOR_SHIFT,
    ]

    def gather_geometry(source: GBuffer, pixels: Tensor) -> Tensor:
        positions = source.positions[pixels]
        vectors = [positions, source.normals[pixels], source.camera.get_view_directions(positions)]
        return torch.stack(vectors, 1) @ to_upright

    pixel_coords = gbuffer.gather_pixels(make_pixel_centers(gbuffer.mask.shape, confidence.device))[indices]
    side_ambient_visibility = [
        shadow_maps.compute_ambient_visibility(
            view.gbuffer.positions[view.sample_indices], view.gbuffer.normals[view.sample_indices]
        )
        for view in side_views
    ]
    return MaterialNetworkInput(
        planes=resize_image(gbuffer.scatter_to_image(torch.cat(planes, 1)), PLANE_SIZE, PLANE_SIZE),
        patch_features=resize_image(delighting.features, FEATURE_GRID_SIZE, FEATURE_GRID_SIZE),
        image_coords=2 * pixel_coords / confidence.new_tensor(gbuffer.mask.shape[::-1]) - 1,
        geometry=gather_geometry(gbuffer, indices),
        pixel_features=torch.cat(pixel_features, 1),
        colors=colors,
        regions=pad(delighting.regions[indices], (0, MAX_REGION_COUNT - delighting.regions.shape[1])),
        group_labels=torch.stack([relabel_consecutive(ids[indices]) for ids in (patch_ids, component_ids)], 1),
        confidence=confidence[indices],
        side_geometry=torch.stack([gather_geometry(view.gbuffer, view.sample_indices) for view in side_views]),
        side_ambient_visibility=torch.stack(side_ambient_visibility),
    )


def _compute_azimuth(camera: OrbitCamera) -> Tensor:
    """The camera's azimuth. For a view from straight above, that of the image's lower edge."""
    _, down, forward = camera.rotation
    direction = forward + AZIMUTH_DOWN_WEIGHT * forward[2] * down
    return torch.atan2(-direction[0], direction[1])
