"""Refines cameras by iterative closest point (ICP) between the mesh's silhouette and the foreground's contour.

A drawing may be wider or narrower than the mesh. A log aspect ratio, `stretch`, is fitted with the camera and then
discarded, so that this difference does not bias the rotation.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from burnish.rasterization.camera import OrbitCamera, axis_angle_to_matrix
from burnish.rasterization.rasterizer import FAR_DEPTH, rasterize_triangles
from burnish.reference.alignment.contour import (
    NEIGHBORHOOD_CENTER,
    gather_neighborhoods,
    match_contours,
    trace_contours,
)
from burnish.reference.alignment.silhouette_search import PRIOR_PERSPECTIVE
from burnish.reference.foreground import Foreground

# Columns of the Jacobian and of a parameter update.
ROTATION = slice(0, 3)
PERSPECTIVE = 3
LOG_SCALE = 4
STRETCH = 5
CENTER = slice(6, 8)


@dataclass(frozen=True)
class IcpConfig:
    """Distances are fractions of the image size."""

    alpha_threshold: float = 0.45  # of the foreground's contour
    points_per_pixel: int = 2  # contour points per pixel of the image size
    max_point_count: int = 640
    normal_weight: float = 0.02  # see `match_contours`
    robust_quantile: float = 0.7  # of the match distances; sets the scale of the Cauchy weights
    robust_scale: float = 1.5  # multiple of that quantile
    max_depth_step: float = 0.3  # surface radii; a larger step near a contour pixel belongs to another surface

    rotation_damping: float = 4e-5
    perspective_damping: float = 2e-5
    scale_damping: float = 1e-5
    center_damping: float = 1e-5
    perspective_prior_weight: float = 5e-7
    stretch_prior_weight: float = 1.5e-3
    max_update: float = 0.2  # of any parameter, per iteration
    max_perspective: float = 0.7
    max_stretch: float = 0.12

    tangential_tolerance: float = 0.02  # matched points on one contour are up to a sample spacing apart
    max_distance: float = 0.05
    stretch_penalty: float = 0.04  # distance added per unit of stretch


DEFAULT_CONFIG = IcpConfig()


def refine_cameras(
    positions: Tensor,
    triangles: Tensor,
    foreground: Foreground,
    cameras: OrbitCamera,
    image_size: int,
    iteration_count: int,
    config: IcpConfig = DEFAULT_CONFIG,
) -> tuple[OrbitCamera, Tensor]:
    """The refined cameras [B], and the remaining mean contour distances [B] as a fraction of `image_size`."""
    _, alpha, scale_factor = foreground.resize_to(image_size)
    point_count = min(config.points_per_pixel * image_size, config.max_point_count)
    target = trace_contours(alpha[None] > config.alpha_threshold, point_count)
    cameras = cameras.crop_and_scale(0, scale_factor)
    stretch = torch.zeros_like(cameras.scale)
    for iteration in range(iteration_count + 1):
        axis_scales = torch.stack([stretch, -stretch], -1).exp()[:, None]  # [B, 1, 2]
        stretched = replace(cameras, rotation=cameras.rotation * pad(axis_scales, (0, 1), value=1).mT)
        _, depth = rasterize_triangles(stretched.project(positions), triangles, *alpha.shape, depth_only=True)
        masks = depth < FAR_DEPTH
        source = trace_contours(masks, point_count)
        source_indices, target_points, normals = match_contours(source, target, config.normal_weight * image_size)
        points = source.points.take_along_dim(source_indices[..., None], 1)
        offsets = target_points - points
        residuals = (offsets * normals).sum(-1)
        distances = offsets.norm(dim=-1)
        if iteration < iteration_count:
            robust_scale = 1 + config.robust_scale * distances.quantile(config.robust_quantile, dim=1, keepdim=True)
            weights = 1 / (1 + (distances / robust_scale).square())
            unstretched = (points - cameras.center[:, None]) / axis_scales + cameras.center[:, None]
            point_depths = _sample_contour_depth(depth, source.pixel_indices, config).gather(1, source_indices)
            screen_points = torch.cat([unstretched, point_depths[..., None]], -1)
            cameras, stretch = _update_cameras(
                cameras,
                stretch,
                screen_points,
                normals * axis_scales,
                residuals / image_size,
                weights,
                image_size,
                config,
            )
    errors = torch.maximum(residuals.abs(), distances - config.tangential_tolerance * image_size) / image_size
    mean_distances = errors.clamp(max=config.max_distance).mean(1) + config.stretch_penalty * stretch.abs()
    is_empty = ~masks.flatten(1).any(1)
    return cameras.crop_and_scale(0, 1 / scale_factor), mean_distances.masked_fill(is_empty, config.max_distance)


def _sample_contour_depth(depth: Tensor, pixel_indices: Tensor, config: IcpConfig) -> Tensor:
    """[B, N] the farthest value of depth [B, H, W] around each of the contour's pixel_indices [B, N].

    On a round shape, a pixel's own depth depends on its distance from the true silhouette, which would be mistaken for
    perspective.
    """
    neighborhoods = gather_neighborhoods(depth, pixel_indices)
    center = neighborhoods[..., NEIGHBORHOOD_CENTER, None]
    center = center * (center < FAR_DEPTH)
    return torch.where((neighborhoods - center).abs() < config.max_depth_step, neighborhoods, center).amax(-1)


def _update_cameras(
    cameras: OrbitCamera,
    stretch: Tensor,
    screen_points: Tensor,
    normals: Tensor,
    residuals: Tensor,
    weights: Tensor,
    image_size: int,
    config: IcpConfig,
) -> tuple[OrbitCamera, Tensor]:
    """One damped Gauss-Newton step that moves screen_points [B, N, 3] along normals [B, N, 2] by residuals [B, N].

    The residuals are fractions of `image_size`.
    """
    camera_points = cameras.unproject(screen_points) @ cameras.rotation.mT
    perspective = cameras.perspective[:, None]
    w = 1 + perspective * camera_points[..., 2]
    d_width, d_height = ((screen_points[..., :2] - cameras.center[:, None]) * normals).unbind(-1)
    d_scale = d_width + d_height
    d_point = torch.cat([normals * cameras.scale[:, None, None], -(perspective * d_scale)[..., None]], -1)
    d_rotation = torch.linalg.cross(camera_points, d_point / w[..., None])
    d_intrinsics = torch.stack([-d_scale * camera_points[..., 2] / w, d_scale, d_width - d_height], -1)
    jacobian = torch.cat([d_rotation, d_intrinsics, normals * image_size], -1) / image_size  # [B, N, 8]

    weighted_transpose = jacobian.mT * (weights / weights.sum(1, keepdim=True))[:, None]
    intrinsics_damping = [config.perspective_damping, config.scale_damping, config.stretch_prior_weight]
    damping = screen_points.new_tensor([config.rotation_damping] * 3 + intrinsics_damping + [config.center_damping] * 2)
    rhs = weighted_transpose @ residuals[..., None]
    rhs[:, PERSPECTIVE, 0] += config.perspective_prior_weight * (PRIOR_PERSPECTIVE - cameras.perspective)
    rhs[:, STRETCH, 0] -= config.stretch_prior_weight * stretch
    solution, _ = torch.linalg.solve_ex(weighted_transpose @ jacobian + torch.diag(damping), rhs)
    update = solution[..., 0].nan_to_num().clamp(-config.max_update, config.max_update)

    updated = OrbitCamera(
        axis_angle_to_matrix(update[:, ROTATION]) @ cameras.rotation,
        (cameras.perspective + update[:, PERSPECTIVE]).clamp(0, config.max_perspective),
        cameras.scale * update[:, LOG_SCALE].exp(),
        cameras.center + update[:, CENTER] * image_size,
    )
    return updated, (stretch + update[:, STRETCH]).clamp(-config.max_stretch, config.max_stretch)
