"""Fields for the optional maps of a job: alpha, the light that delighting removed, and a repaint's blend mask."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from burnish.baking.field import COLOR_CHANNELS
from burnish.geometry import topology
from burnish.geometry.gbuffer import GBuffer
from burnish.geometry.sampling import SurfaceSamples
from burnish.geometry.surface import Surface
from burnish.imaging import apply_smoothstep, blur_weighted, resize_image, sample_image, to_linear, to_srgb
from burnish.intrinsics.material_view import MaterialView
from burnish.intrinsics.view_sampler import MultiViewSampler
from burnish.job import LIGHT_MAP_SCALE
from burnish.reference.alignment.warp import AlignedImage

MIN_CONFIDENCE = 1e-3


@dataclass(frozen=True)
class AuxiliaryMapConfig:
    light_blur_sigma: float = 1  # pixels
    light_black_level: float = 0.004  # linear; added to the color and the albedo, so that their ratio is stable
    light_confidence_range: tuple[float, float] = (0.02, 0.8)  # the fade from the median light to the measured one

    max_blend_width: float = 0.06  # in radii of the surface
    max_blend_area_fraction: float = 0.6  # of the selection; it limits the width in a narrow one
    blend_start_divisor: float = 12  # the fade starts at the width divided by this, from the boundary
    boundary_points_per_width: float = 8
    max_points_per_edge: int = 4096


DEFAULT_CONFIG = AuxiliaryMapConfig()


@dataclass
class AuxiliaryField:
    """A `Field` that wraps one function."""

    surface: Surface
    channel_count: int
    evaluate: Callable[[SurfaceSamples], Tensor]
    has_height: bool = False

    def __call__(self, samples: SurfaceSamples) -> Tensor:
        return self.evaluate(samples)

    def get_confidence(self, samples: SurfaceSamples) -> Tensor:
        return self.evaluate(samples)[:, 0] + MIN_CONFIDENCE

    def get_text_mask(self, samples: SurfaceSamples) -> Tensor:
        return torch.zeros_like(samples.triangle_indices, dtype=torch.bool)


def make_alpha_field(surface: Surface, references: list[AlignedImage]) -> AuxiliaryField | None:
    """Opacity masks are projected without a depth test, so that both sides of an alpha card agree."""
    masks = [(image.gbuffer, image.opacity_mask) for image in references if image.opacity_mask is not None]

    def sample_mask(gbuffer: GBuffer, mask: Tensor, samples: SurfaceSamples) -> Tensor:
        pixel_coords = gbuffer.camera.project(samples.positions)[:, :2]
        mask_size = mask.new_tensor(mask.shape[1::-1])
        gbuffer_size = mask.new_tensor(gbuffer.mask.shape[::-1])
        return sample_image(mask, pixel_coords * mask_size / gbuffer_size)

    def evaluate_alpha(samples: SurfaceSamples) -> Tensor:
        return torch.stack([sample_mask(gbuffer, mask, samples) for gbuffer, mask in masks]).amin(0)

    return AuxiliaryField(surface, 1, evaluate_alpha) if masks else None


def make_removed_light_field(
    surface: Surface,
    views: list[MaterialView],
    references: list[AlignedImage],
    config: AuxiliaryMapConfig = DEFAULT_CONFIG,
) -> AuxiliaryField | None:
    """The factor that turns the base color into the reference's color, encoded as in `TextureSet.light`."""
    light_views = []
    median_lights = []
    for view, reference in zip(views, references, strict=True):
        confidence = view.gbuffer.scatter_to_image(view.confidence)
        albedo = to_linear(resize_image(view.maps[..., COLOR_CHANNELS], *view.gbuffer.mask.shape))
        blurred_color = blur_weighted(reference.color, confidence, config.light_blur_sigma)
        blurred_albedo = blur_weighted(albedo, confidence, config.light_blur_sigma)
        light = (blurred_color + config.light_black_level) / (blurred_albedo + config.light_black_level)
        light_views.append(replace(view, maps=light))
        median_lights.append(view.gbuffer.gather_pixels(light).median())
    sampler = MultiViewSampler(light_views, surface.device)

    def evaluate_light(samples: SurfaceSamples) -> Tensor:
        projected = sampler.sample_views(samples)
        weights = apply_smoothstep(projected.confidence, *config.light_confidence_range)[:, None]
        light = torch.lerp(torch.stack(median_lights).mean(), projected.materials[:, COLOR_CHANNELS], weights)
        return to_srgb(light / LIGHT_MAP_SCALE)

    return AuxiliaryField(surface, 3, evaluate_light) if views else None


def make_blend_field(
    surface: Surface, repaint_mask: Tensor, config: AuxiliaryMapConfig = DEFAULT_CONFIG
) -> AuxiliaryField:
    """1 on the triangles of `repaint_mask` [T], fading to 0 toward their boundary with other triangles."""
    triangles = surface.triangles.cpu().numpy()
    is_selected = repaint_mask.cpu().numpy()
    pairs = topology.find_adjacent_triangles(triangles)
    pairs = pairs[is_selected[pairs[:, 0]] != is_selected[pairs[:, 1]]]
    first, second = triangles[pairs].transpose(1, 0, 2)
    is_shared = (first[:, :, None] == second[:, None]).any(2)
    edge_vertices = np.take_along_axis(first, np.argsort(~is_shared, 1)[:, :2], 1)
    endpoints = surface.positions.cpu().numpy()[edge_vertices]  # [E, 2, 3]
    lengths = np.linalg.norm(endpoints[:, 1] - endpoints[:, 0], axis=1)
    max_blend_area = config.max_blend_area_fraction * float(surface.areas[repaint_mask].sum())
    width = min(config.max_blend_width, max_blend_area / (lengths.sum() + 1e-9)) + 1e-6

    counts = np.ceil(config.boundary_points_per_width * lengths / width).clip(2, config.max_points_per_edge).astype(int)
    edges = np.repeat(np.arange(len(endpoints)), counts)
    fractions = (np.arange(len(edges)) - (counts.cumsum() - counts)[edges]) / (counts[edges] - 1)
    boundary_points = endpoints[edges, 0] + fractions[:, None] * (endpoints[edges, 1] - endpoints[edges, 0])
    # The component is a fourth coordinate, which puts the boundaries of other components out of range.
    boundary_tree = KDTree(np.column_stack([boundary_points, surface.component_ids.cpu().numpy()[pairs[edges, 0]]]))

    def evaluate_blend(samples: SurfaceSamples) -> Tensor:
        is_inside = repaint_mask[samples.triangle_indices]
        weights = is_inside.float()
        indices = is_inside.nonzero()[:, 0]
        component_ids = surface.component_ids[samples.triangle_indices[indices]]
        queries = torch.column_stack([samples.positions[indices], component_ids.float()])
        distances, _ = boundary_tree.query(queries.cpu().numpy(), distance_upper_bound=width)
        fade = apply_smoothstep(weights.new_tensor(distances), width / config.blend_start_divisor, width)
        return weights.index_copy_(0, indices, fade)[:, None]

    return AuxiliaryField(surface, 1, evaluate_blend)
