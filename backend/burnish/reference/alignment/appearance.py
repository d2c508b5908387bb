"""Scores how well the interior of a silhouette matches the image, to distinguish views with the same contour."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.compute.parallel import parallel_map
from burnish.geometry.gbuffer import GBuffer, render_gbuffer
from burnish.geometry.surface import Surface
from burnish.imaging import (
    blur_image,
    compute_gradient_magnitude,
    compute_luminance,
    erode_image,
    resize_image,
    to_srgb,
)
from burnish.models.dinov2 import compute_foreground_features
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.foreground import Foreground
from burnish.shading.brdf import evaluate_irradiance_basis
from burnish.shading.shadow_maps import ShadowMaps


@dataclass(frozen=True)
class AppearanceConfig:
    image_size: int = 256  # pixels
    patch_count: int = 220  # DINOv2 patches per image
    erosion_radius: int = 2  # pixels excluded along the contour
    log_offset: float = 0.02  # added to linear color before the logarithm
    max_image_gradient: float = 0.8  # of log color, per pixel
    max_geometry_gradient: float = 0.4  # of normals and weighted depth, per pixel
    depth_weight: float = 12  # relative to the normals
    edge_blur_sigma: float = 1.2  # pixels
    ridge: float = 1e-3  # regularizes the shading regression

    # The clay render.
    clay_light_direction: tuple[float, float, float] = (-0.4, -0.6, -0.7)  # in camera space: right, down, forward
    clay_albedo: float = 0.4
    clay_occlusion_exponent: float = 1.5
    clay_ambient_weight: float = 0.35
    clay_direct_weight: float = 0.65


DEFAULT_CONFIG = AppearanceConfig()


def render_clay(gbuffer: GBuffer, ambient_visibility: Tensor, config: AppearanceConfig = DEFAULT_CONFIG) -> Tensor:
    """[H, W, 3] sRGB: the untextured surface, lit from the camera's upper left."""
    light_direction = gbuffer.camera.rotation.T @ gbuffer.normals.new_tensor(config.clay_light_direction)
    n_dot_l = (gbuffer.normals @ light_direction).clamp(min=0)
    lighting = config.clay_ambient_weight + config.clay_direct_weight * n_dot_l
    radiance = config.clay_albedo * ambient_visibility**config.clay_occlusion_exponent * lighting
    return to_srgb(gbuffer.scatter_to_image(radiance))[..., None].expand(-1, -1, 3)


class AppearanceMatcher:
    """Compares the foreground with the view of each of B cameras. Every score is at most 1."""

    def __init__(
        self,
        surface: Surface,
        shadow_maps: ShadowMaps,
        foreground: Foreground,
        cameras: OrbitCamera,
        config: AppearanceConfig = DEFAULT_CONFIG,
    ) -> None:
        self.config = config
        color, self._alpha, scale_factor = foreground.resize_to(config.image_size)
        self._srgb = to_srgb(color)
        image_edges = _detect_edges((color + config.log_offset).log(), config.max_image_gradient, config)

        def score_camera(index: int) -> tuple[Tensor, tuple[GBuffer, Tensor]]:
            gbuffer = render_gbuffer(surface, cameras[index].crop_and_scale(0, scale_factor), *self._alpha.shape)
            ambient_visibility = shadow_maps.compute_ambient_visibility(gbuffer.positions, gbuffer.normals)
            weights = gbuffer.gather_pixels(erode_image(gbuffer.mask * self._alpha, config.erosion_radius)) + 1e-4

            basis = torch.cat([evaluate_irradiance_basis(gbuffer.normals), ambient_visibility[:, None]], 1)
            luminance = gbuffer.gather_pixels(compute_luminance(self._srgb))[:, None]
            shading_score = _compute_explained_variance(basis, luminance, weights, config.ridge)

            depth = config.depth_weight * gbuffer.gather_pixels(gbuffer.depth)[:, None]
            geometry = gbuffer.scatter_to_image(torch.cat([gbuffer.normals, depth], -1))
            geometry_edges = _detect_edges(geometry, config.max_geometry_gradient, config)
            edge_score = _compute_correlation(
                gbuffer.gather_pixels(geometry_edges), gbuffer.gather_pixels(image_edges), weights
            )
            return torch.stack([shading_score, edge_score]), (gbuffer, ambient_visibility)

        results = parallel_map(score_camera, range(len(cameras.scale)), surface.device)
        scores, self._views = zip(*results, strict=True)
        self.shading_scores, self.edge_scores = torch.stack(scores).nan_to_num().T  # [B] each

    def compute_feature_scores(self, camera_indices: Tensor) -> Tensor:
        """[C] DINOv2 similarity for camera_indices [C]. One camera costs more than the other scores of all B."""
        views = [self._views[index] for index in camera_indices.tolist()]
        renders = [render_clay(gbuffer, ambient_visibility, self.config) for gbuffer, ambient_visibility in views]
        masks = torch.stack([self._alpha, *(gbuffer.mask for gbuffer, _ in views)])
        features = compute_foreground_features(torch.stack([self._srgb, *renders]), masks, self.config.patch_count)
        weights = resize_image(self._alpha[..., None], *features.shape[1:3])[..., 0]
        similarity = torch.cosine_similarity(features[:1], features[1:], dim=-1)
        return ((similarity * weights).sum((1, 2)) / weights.sum()).nan_to_num()


def _detect_edges(image: Tensor, max_gradient: float, config: AppearanceConfig) -> Tensor:
    """[H, W, 1] the clamped and blurred gradient magnitude of an image [H, W, C]."""
    return blur_image(compute_gradient_magnitude(image).clamp(max=max_gradient)[..., None], config.edge_blur_sigma)


def _center_and_weight(values: Tensor, weights: Tensor) -> Tensor:
    """Values [P, C] minus their weighted mean, scaled so that inner products are weighted covariances."""
    weights = weights / weights.sum()
    return (values - weights @ values) * weights.sqrt()[:, None]


def _compute_correlation(a: Tensor, b: Tensor, weights: Tensor) -> Tensor:
    a = _center_and_weight(a, weights)
    b = _center_and_weight(b, weights)
    return (a * b).sum() / ((a.square().sum() + 1e-3) * (b.square().sum() + 1e-4)).sqrt()


def _compute_explained_variance(basis: Tensor, values: Tensor, weights: Tensor, ridge: float) -> Tensor:
    """The fraction of the variance of values [P, 1] that a ridge regression on the basis [P, K] explains."""
    basis = _center_and_weight(basis, weights)
    values = _center_and_weight(values, weights)
    covariance = basis.T @ values
    gram = basis.T @ basis + ridge * torch.eye(basis.shape[1], device=basis.device)
    return (torch.linalg.solve(gram, covariance) * covariance).sum() / (values.square().sum() + 1e-4)
