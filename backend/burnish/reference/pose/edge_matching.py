"""Matches the mesh's creases and occlusion edges with the edges inside a reference."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.compute.segment_ops import resample_systematic
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.surface import Surface
from burnish.imaging import blur_image, erode_image, sample_image
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.foreground import Foreground


@dataclass(frozen=True)
class EdgeMatchingConfig:
    """Sigmas and radii are in pixels at `image_size`."""

    image_size: int = 512
    gradient_sigma: float = 0.7
    tensor_sigma: float = 0.8
    log_offset: float = 0.02  # added to linear color before the logarithm
    depth_weight: float = 20  # relative to the normals
    image_gradient_scale: float = 0.12  # the gradient at which an edge has half its full strength
    geometry_gradient_scale: float = 0.15
    image_erosion_radius: int = 2  # excludes the contour
    geometry_erosion_radius: int = 4
    min_strength: float = 0.3  # of a mesh edge
    point_count: int = 600
    full_weight_strength: float = 300  # the total squared strength below which the points' weights shrink
    search_step_count: int = 21
    search_radius: float = 2.5  # in search sigmas
    inverse_temperature: float = 12  # on the response
    variance_scale: float = 4  # of a match, at which its weight halves


DEFAULT_CONFIG = EdgeMatchingConfig()


class EdgeMatcher:
    """Holds N points on the edges of the surface as `camera` shows it. Coordinates are in the foreground's pixels."""

    def __init__(
        self, surface: Surface, foreground: Foreground, camera: OrbitCamera, config: EdgeMatchingConfig = DEFAULT_CONFIG
    ) -> None:
        self.config = config
        color, alpha, self._scale_factor = foreground.resize_to(config.image_size)
        image_edges = _detect_edges((color + config.log_offset).log(), config.image_gradient_scale, config)
        self._image_edges = image_edges * erode_image(alpha, config.image_erosion_radius)[..., None]

        gbuffer = render_gbuffer(surface, camera.crop_and_scale(0, self._scale_factor), *alpha.shape)
        depth = config.depth_weight * gbuffer.gather_pixels(gbuffer.depth)[:, None]
        geometry = gbuffer.scatter_to_image(torch.cat([gbuffer.normals, depth], 1))
        edges = _detect_edges(geometry, config.geometry_gradient_scale, config)
        interior = erode_image(gbuffer.mask.float(), config.geometry_erosion_radius)
        edges = gbuffer.gather_pixels(edges * interior[..., None])
        strengths = (edges.norm(dim=1) - config.min_strength).clamp(min=0).square()
        indices = resample_systematic(strengths + 1e-9, config.point_count)
        self.triangle_indices = gbuffer.triangle_indices[indices]  # [N]
        self.barycentrics = gbuffer.barycentrics[indices]  # [N, 3]
        self._orientations = normalize(edges[indices], dim=1)
        self._weight = (strengths.sum() / config.full_weight_strength).clamp(max=1)

    def match_points(self, pixel_coords: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
        """Search across each edge from `pixel_coords` [N, 2]. Returns targets [N, 2] and weighted normals [N, 1, 2]."""
        config = self.config
        angles = torch.atan2(self._orientations[:, 1], self._orientations[:, 0]) / 2
        normals = torch.stack([angles.cos(), angles.sin()], 1)
        steps = config.search_radius * torch.linspace(-1, 1, config.search_step_count, device=angles.device)
        offsets = sigma * steps
        coords = pixel_coords[:, None] * self._scale_factor + offsets[:, None] * normals[:, None]
        responses = (sample_image(self._image_edges, coords) * self._orientations[:, None]).sum(-1)
        probabilities = (config.inverse_temperature * responses - steps.square() / 2).softmax(1)
        means = probabilities @ offsets
        variances = probabilities @ offsets.square() - means.square()
        weights = self._weight * (probabilities * responses).sum(1).clamp(min=0)
        weights = weights / (1 + variances / config.variance_scale)
        targets = pixel_coords + means[:, None] * normals / self._scale_factor
        return targets, (normals * weights.sqrt()[:, None])[:, None]


def _detect_edges(image: Tensor, gradient_scale: float, config: EdgeMatchingConfig) -> Tensor:
    """[H, W, 2] from the structure tensor: a vector at twice the gradient's angle, with a length below 1."""
    dy, dx = torch.gradient(blur_image(image, config.gradient_sigma), dim=(0, 1))
    products = torch.stack([(dx * dx).sum(-1), (dx * dy).sum(-1), (dy * dy).sum(-1)], -1)
    xx, xy, yy = blur_image(products, config.tensor_sigma).unbind(-1)
    magnitude = (xx + yy).sqrt()
    return torch.stack([xx - yy, 2 * xy], -1) / (magnitude * (magnitude + gradient_scale) + 1e-9)[..., None]
