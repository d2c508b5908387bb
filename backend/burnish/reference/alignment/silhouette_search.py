"""Finds coarse cameras by matching the foreground against precomputed silhouettes of the mesh."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from burnish.errors import InputError
from burnish.imaging import make_pixel_centers
from burnish.rasterization.camera import OrbitCamera, axis_angle_to_matrix, make_square_cameras, rotation_from_angles
from burnish.rasterization.rasterizer import FAR_DEPTH, rasterize_triangles
from burnish.reference.foreground import Foreground

PRIOR_PERSPECTIVE = 0.27
VIEW_HINT_TOLERANCE = math.radians(25)  # the expected error of a rotation that the user gives


@dataclass(frozen=True)
class SilhouetteSearchConfig:
    image_size: int = 96  # pixels
    min_pixel_count: int = 12  # of a usable silhouette
    angular_step_degrees: int = 12
    max_elevation_degrees: int = 84
    roll_degrees: tuple[int, ...] = (0, -4, 4, -9, 9, -15, 15, *range(22, 339, 8), 90, 180, 270)
    truncation_fractions: tuple[float, ...] = (0.0, 0.12, 0.28, 0.45)  # of the object, at a truncating image edge
    min_separation_degrees: float = 22  # between distinct rotations

    descriptor_size: int = 24  # cells per side
    descriptor_extent: float = 2.6  # standard deviations from the centroid
    covariance_regularization: float = 0.01  # fraction of the trace added to the diagonal
    anisotropy_weight: float = 0.25  # relative to the descriptor distance
    truncation_weight: float = 0.03
    cost_offset: float = 0.01  # added before the logarithm
    pose_prior_weight: float = 0.6  # relative to the log cost
    front_weight: float = 0.1

    # The pose prior. Heights are the sine of the elevation.
    tilt_scale: float = 0.6  # radians
    max_tilt_cost: float = 1.5
    below_horizon_scale: float = 0.35  # the depth below the horizon at which that cost saturates
    preferred_height: float = 0.2
    height_weight: float = 1.5


DEFAULT_CONFIG = SilhouetteSearchConfig()


def compute_rotation_angles(rotations: Tensor, other: Tensor) -> Tensor:
    """[B] in radians, from rotations [B, 3, 3] to `other` [3, 3]."""
    return (((rotations * other).sum((1, 2)) - 1) / 2).clamp(-1, 1).acos()


def compute_frontality(rotations: Tensor) -> Tensor:
    """[B] the cosine between each camera's forward axis and that of the front view."""
    return rotations[:, 2, 1]


def compute_pose_prior_cost(rotations: Tensor, config: SilhouetteSearchConfig = DEFAULT_CONFIG) -> Tensor:
    """[B] from 0 to about 2. Most references are upright, and taken horizontally or from slightly above."""
    height = -rotations[:, 2, 2]
    tilt = torch.atan2(rotations[:, 0, 2], -rotations[:, 1, 2]).abs() * (1 - height**2).clamp(min=0).sqrt()
    return (
        (tilt / config.tilt_scale).square().clamp(max=config.max_tilt_cost)
        + (-height / config.below_horizon_scale).clamp(0, 1)
        + config.height_weight * (height - config.preferred_height).square()
    )


class SilhouetteAtlas:
    """The mesh's silhouettes from B directions that cover the sphere."""

    def __init__(self, positions: Tensor, triangles: Tensor, config: SilhouetteSearchConfig = DEFAULT_CONFIG) -> None:
        self.config = config
        size = config.image_size
        step = config.angular_step_degrees
        angles = [
            (index * 360 / count, elevation)
            for elevation in range(-config.max_elevation_degrees, config.max_elevation_degrees + 1, step)
            for count in [4 * math.ceil(90 / step * math.cos(math.radians(elevation)))]
            for index in range(count)
        ]
        azimuths, elevations = positions.new_tensor(angles).deg2rad().T
        cameras = make_square_cameras(rotation_from_angles(azimuths, elevations), size, PRIOR_PERSPECTIVE)
        _, depth = rasterize_triangles(cameras.project(positions), triangles, size, size, depth_only=True)
        masks = (depth < FAR_DEPTH).float()
        is_usable = masks.sum((1, 2)) >= config.min_pixel_count
        if not is_usable.any():
            raise InputError("The mesh is too thin, or its pieces are too far apart, to be matched with an image.")
        self.cameras = cameras[is_usable]  # [B]
        self.masks = masks[is_usable]  # [B, image_size, image_size]
        self._descriptor_cache: dict[tuple[float, ...], tuple[Tensor, Tensor, Tensor]] = {}

    def _get_descriptors(self, truncation: tuple[float, ...]) -> tuple[Tensor, Tensor, Tensor]:
        """The centroid, covariance and descriptor of each silhouette after `_truncate_masks`."""
        if truncation not in self._descriptor_cache:
            masks = _truncate_masks(self.masks, truncation)
            centroids, covariances = _compute_moments(masks, self.config)
            descriptors = _compute_descriptors(masks, centroids, _compute_matrix_sqrt(covariances), self.config)
            self._descriptor_cache[truncation] = centroids, covariances, descriptors
        return self._descriptor_cache[truncation]

    def search_cameras(self, foreground: Foreground, max_count: int, view_hint: Tensor | None = None) -> OrbitCamera:
        """Up to `max_count` distinct cameras in the foreground's pixels, best first.

        view_hint: [3, 3] a rotation that the results stay near.
        """
        config = self.config
        _, alpha, scale_factor = foreground.resize_to(config.image_size)
        rolls = alpha.new_tensor(config.roll_degrees).deg2rad()
        roll_rotations = axis_angle_to_matrix(rolls[:, None] * rolls.new_tensor([0, 0, 1]))  # [R, 3, 3]
        image_rotations = roll_rotations[:, :2, :2]
        query_centroid, query_covariance = _compute_moments(alpha[None], config)
        query_axes = _compute_matrix_sqrt(query_covariance) @ image_rotations
        queries = _compute_descriptors(alpha.expand(len(rolls), -1, -1), query_centroid, query_axes, config)  # [R, C]
        query_anisotropy = _compute_anisotropy(image_rotations.mT @ query_covariance @ image_rotations)
        rotations = (roll_rotations[:, None] @ self.cameras.rotation).flatten(0, 1)  # [R * B, 3, 3]

        costs = []
        scales = []
        centers = []
        fractions = config.truncation_fractions
        if sum(foreground.is_truncated) > 2:
            fractions = fractions[::2]
        edge_fractions = [fractions if is_truncated else (0.0,) for is_truncated in foreground.is_truncated]
        for truncation in itertools.product(*edge_fractions):
            centroids, covariances, descriptors = self._get_descriptors(truncation)
            squared_norms = queries.square().sum(1)[:, None] + descriptors.square().sum(1)
            costs.append(
                torch.cdist(queries, descriptors).square() / squared_norms
                + config.anisotropy_weight * torch.cdist(query_anisotropy, _compute_anisotropy(covariances)).square()
                + config.truncation_weight * sum(truncation)
            )
            scale = (_compute_trace(query_covariance) / _compute_trace(covariances)).sqrt().expand(len(rolls), -1)
            scales.append(scale * self.cameras.scale)
            centers.append(query_centroid + scale[..., None] * ((self.cameras.center - centroids) @ image_rotations.mT))

        min_costs, best_truncation = torch.stack(costs).flatten(1).min(0)
        all_indices = torch.arange(len(min_costs), device=min_costs.device)
        cameras = OrbitCamera(
            rotations,
            torch.full_like(min_costs, PRIOR_PERSPECTIVE),
            torch.stack(scales).flatten(1)[best_truncation, all_indices],
            torch.stack(centers).flatten(1, 2)[best_truncation, all_indices],
        )
        total_costs = (
            (min_costs + config.cost_offset).log()
            + config.pose_prior_weight * compute_pose_prior_cost(rotations, config)
            - config.front_weight * compute_frontality(rotations)
        )
        if view_hint is not None:
            angles = compute_rotation_angles(rotations, view_hint)
            total_costs = total_costs.masked_fill(angles > angles.min().clamp(min=VIEW_HINT_TOLERANCE), math.inf)
        indices = select_distinct_rotations(rotations, total_costs, max_count, config)
        return cameras[indices].crop_and_scale(0, 1 / scale_factor)


def select_distinct_rotations(
    rotations: Tensor, costs: Tensor, max_count: int, config: SilhouetteSearchConfig = DEFAULT_CONFIG
) -> Tensor:
    """Indices of the rotations [B, 3, 3] with the lowest costs [B], by non-maximum suppression."""
    max_cosine = math.cos(math.radians(config.min_separation_degrees))
    flattened = rotations.flatten(1)
    indices: list[Tensor] = []
    while len(indices) < max_count and costs.min() < math.inf:
        indices.append(costs.argmin())
        costs = costs.masked_fill((flattened @ flattened[indices[-1]] - 1) / 2 > max_cosine, math.inf)
    return torch.stack(indices)


def _truncate_masks(masks: Tensor, fractions: tuple[float, ...]) -> Tensor:
    """Clear `fractions` of the extent of each square mask [B, S, S], from the left, top, right and bottom."""
    size = masks.shape[1]
    coords = torch.arange(size, device=masks.device)
    for axis, (start, end) in ((1, fractions[::2]), (2, fractions[1::2])):
        projection = masks.amax(axis)
        low = projection.argmax(1, keepdim=True)
        high = size - projection.flip(1).argmax(1, keepdim=True)
        masks = masks * ((coords >= low + start * (high - low)) & (coords < high - end * (high - low))).unsqueeze(axis)
    return masks


def _compute_moments(masks: Tensor, config: SilhouetteSearchConfig) -> tuple[Tensor, Tensor]:
    """Centroids [B, 2] and covariances [B, 2, 2], regularized so that thin shapes are not singular."""
    coords = make_pixel_centers(masks.shape[1:], masks.device).flatten(0, 1)
    weights = functional.normalize(masks.flatten(1) + 1e-9, p=1, dim=1)
    centroids = weights @ coords
    second_moments = (weights @ (coords[:, :, None] * coords[:, None]).flatten(1)).view(-1, 2, 2)
    covariances = second_moments - centroids[..., None] * centroids[:, None]
    regularization = config.covariance_regularization * (_compute_trace(covariances)[:, None, None] + 1)
    return centroids, covariances + regularization * torch.eye(2, device=masks.device)


def _compute_trace(matrices: Tensor) -> Tensor:
    return matrices[:, 0, 0] + matrices[:, 1, 1]


def _compute_matrix_sqrt(covariances: Tensor) -> Tensor:
    """Symmetric square roots of [B, 2, 2]."""
    sqrt_determinant = (covariances[:, 0, 0] * covariances[:, 1, 1] - covariances[:, 0, 1] ** 2).sqrt()[:, None, None]
    numerator = covariances + sqrt_determinant * torch.eye(2, device=covariances.device)
    return numerator / (_compute_trace(covariances)[:, None, None] + 2 * sqrt_determinant).sqrt()


def _compute_anisotropy(covariances: Tensor) -> Tensor:
    """[B, 2] the elongation and its direction, independent of scale."""
    roots = _compute_matrix_sqrt(covariances)
    return torch.stack([roots[:, 0, 0] - roots[:, 1, 1], 2 * roots[:, 0, 1]], -1) / _compute_trace(roots)[:, None] * 2


def _compute_descriptors(masks: Tensor, centroids: Tensor, axes: Tensor, config: SilhouetteSearchConfig) -> Tensor:
    """[B, descriptor_size ** 2] each mask, centered, whitened by the inverse of its axes [B, 2, 2], and blurred."""
    grid_shape = (2 * config.descriptor_size,) * 2
    offsets = (make_pixel_centers(grid_shape, masks.device) / config.descriptor_size - 1) * config.descriptor_extent
    coords = offsets.flatten(0, 1) @ axes.mT + centroids[:, None]
    grid = (coords * 2 / coords.new_tensor([masks.shape[2], masks.shape[1]]) - 1).unflatten(1, grid_shape)
    samples = functional.grid_sample(masks[:, None], grid, align_corners=False)
    return functional.avg_pool2d(samples, kernel_size=4, stride=2, padding=1).flatten(1)
