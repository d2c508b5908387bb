"""Precomputes what no environment map changes: a model's Gaussians, materials and visibility."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.compute.segment_ops import compute_voxel_keys, find_representatives, relabel_consecutive, segment_mean
from burnish.errors import InputError
from burnish.geometry.nearest_neighbors import NearestNeighborGrid
from burnish.geometry.surface import Surface
from burnish.job import Progress
from burnish.renderers.physical.indirect_light import DITHER_OFFSET, DITHER_RANGE, DITHER_STEP, IndirectLight
from burnish.renderers.physical.material_sampler import (
    PBR_BASE_COLOR,
    PBR_COLUMN_COUNT,
    PBR_METALLIC,
    PBR_ROUGHNESS,
    MaterialSample,
    MaterialSampler,
)
from burnish.renderers.physical.ray_casting import cast_rays, count_unoccluded_rays
from burnish.renderers.physical.tessellation import Micropolygons, merge_small_micropolygons, tessellate_triangles
from burnish.renderers.physical.voxels import Voxels, get_ray_directions
from burnish.scene import Model
from burnish.shading.brdf import DIELECTRIC_REFLECTANCE
from burnish.splatting.gaussians import Gaussians

MAX_VOXEL_COUNT = 160_000


@dataclass(frozen=True)
class PrecomputeConfig:
    gaussian_scale: float = 0.5  # standard deviation, in edge lengths of the micropolygon
    gaussian_opacity: float = 1.5
    min_alpha: float = 0.004  # of a micropolygon that gets a Gaussian
    tessellation_overhead: float = 1.15  # micropolygons per spacing squared of surface area
    # Small micropolygons are merged if their count exceeds merge_ratio * area / spacing ** 2 + merge_margin.
    merge_ratio: float = 1.5
    merge_margin: int = 200_000
    micropolygons_per_voxel: float = 2.8  # along a side
    # For a voxel's outside and inside. A side is lit with more unoccluded rays than this; a few may pass a crack.
    unoccluded_ray_thresholds: tuple[int, int] = (0, 2)
    max_squared_lit_distances: tuple[float, float] = (6.0, 2.5)  # voxels squared, to a lit side, to get Gaussians
    min_f0: float = 0.02
    dielectric_albedo_scale: float = 1.5  # a dielectric's mean specular albedo, as a multiple of its F0
    max_cutout_quad_count: int = 40_000
    min_cutout_spacing: float = 0.004  # in radii of the model
    min_opaque_fraction: float = 0.999  # of an alpha-mapped triangle's quads, for it to occlude as a whole


DEFAULT_CONFIG = PrecomputeConfig()


@dataclass(frozen=True)
class Surfels:
    """Surface points with everything that shading needs."""

    attributes: Tensor  # [N, 14] position, geometric normal, shading normal, linear base color, metallic, roughness
    emission: Tensor  # [N, 3], or [0, 3] when nothing is emissive
    voxel_indices: Tensor  # [N, 3] int32
    voxel_weights: Tensor  # [N, 3]

    def __len__(self) -> int:
        return len(self.attributes)


@dataclass(frozen=True)
class PrecomputedScene:
    surface: Surface
    spacing: float  # of the Gaussians
    occluders: tuple[Tensor, Tensor]  # vertices [V, 3] and triangles [T, 3], without the transparent regions
    voxels: Voxels
    indirect_light: IndirectLight
    gaussians: Gaussians  # in the order of their voxels
    surfels: Surfels  # one for each Gaussian


def get_spacing_for_count(surface: Surface, gaussian_count: int, config: PrecomputeConfig = DEFAULT_CONFIG) -> float:
    """The spacing at which one side of the surface has about `gaussian_count` Gaussians."""
    return float(config.tessellation_overhead * surface.areas.sum() / gaussian_count) ** 0.5


def precompute_scene(
    surface: Surface,
    model: Model,
    spacing: float,
    progress: Progress,
    max_voxel_count: int = MAX_VOXEL_COUNT,
    config: PrecomputeConfig = DEFAULT_CONFIG,
) -> PrecomputedScene:
    progress("Placing the Gaussians", 0.0)
    sampler = MaterialSampler(surface, model, spacing)
    micropolygons = _tessellate_visible_surface(surface, sampler, spacing, config)
    triangle_indices = micropolygons.triangle_indices
    if len(triangle_indices) == 0:
        raise InputError(f"{model.meshes[0].name} is transparent all over.")
    positions, smooth_normals = surface.interpolate_points(triangle_indices, micropolygons.barycentrics)
    normals = surface.face_normals[triangle_indices]
    component_ids = surface.component_ids[triangle_indices]
    voxel_size = max(config.micropolygons_per_voxel * spacing, get_spacing_for_count(surface, max_voxel_count, config))
    # Connected components share no voxel, because one may lie just under another.
    voxel_keys = relabel_consecutive(compute_voxel_keys(positions, normals, voxel_size))
    voxel_ids, centers = find_representatives(voxel_keys * len(surface.component_ids) + component_ids, positions)

    progress("Tracing the light's paths", 0.25)
    occluders = _build_occluders(surface, model, sampler, config)
    directions = get_ray_directions(surface.device)
    hit_distances = cast_rays(*occluders, positions[centers], normals[centers], directions).flatten(0, 1)
    # From here on every voxel has two sides: its outside, then its inside.
    side_signs = positions.new_tensor([1, -1]).repeat(len(centers))[:, None]
    side_centers = centers.repeat_interleave(2)
    side_geometry = (positions[side_centers], normals[side_centers] * side_signs, component_ids[side_centers])
    lit_sides, needs_gaussians = _find_lit_sides(*side_geometry, hit_distances, voxel_size, config)

    progress("Reading the materials", 0.65)
    materials = sampler(triangle_indices, micropolygons.barycentrics, smooth_normals)
    packed = [materials.normals, materials.pbr_values, materials.emission]
    means = segment_mean(torch.cat(packed, 1), voxel_ids, len(centers))[lit_sides // 2]
    mean_normals, mean_pbr_values, mean_emission = means.split([3, PBR_COLUMN_COUNT, 3], 1)
    lit_centers = side_centers[lit_sides]
    voxels = Voxels(
        voxel_size,
        positions[lit_centers],
        normals[lit_centers] * side_signs[lit_sides],
        normalize(mean_normals, dim=1) * side_signs[lit_sides],
        get_specular_parameters(mean_pbr_values, config),
        component_ids[lit_centers],
        hit_distances[lit_sides],
    )

    # One Gaussian for each side of a micropolygon that needs it.
    order = voxel_ids.argsort(stable=True)
    side_indices, rows = needs_gaussians.view(-1, 2)[voxel_ids[order]].T.nonzero(as_tuple=True)
    rows = order[rows]
    signs = (1.0 - 2 * side_indices)[:, None]
    positions = positions[rows]
    normals = normals[rows] * signs
    axes = micropolygons.edges[rows] * config.gaussian_scale
    axes[:, 0] *= signs
    materials = MaterialSample(
        materials.normals[rows] * signs, materials.pbr_values[rows], materials.emission[rows], materials.alpha[rows]
    )
    gaussians = Gaussians(positions, axes, config.gaussian_opacity * materials.alpha)
    surfels = make_surfels(voxels, positions, normals, component_ids[rows], materials)
    indirect_light = IndirectLight(voxels, estimate_albedo(mean_pbr_values, config), mean_emission)
    return PrecomputedScene(surface, spacing, occluders, voxels, indirect_light, gaussians, surfels)


def get_specular_parameters(pbr_values: Tensor, config: PrecomputeConfig = DEFAULT_CONFIG) -> Tensor:
    """[N, 2] roughness and F0, from `MaterialSample.pbr_values` [N, 5]."""
    metal_f0 = pbr_values[:, PBR_BASE_COLOR].mean(1)
    f0 = DIELECTRIC_REFLECTANCE + pbr_values[:, PBR_METALLIC] * (metal_f0 - DIELECTRIC_REFLECTANCE)
    return torch.stack([pbr_values[:, PBR_ROUGHNESS], f0.clamp(min=config.min_f0)], 1)


def estimate_albedo(pbr_values: Tensor, config: PrecomputeConfig = DEFAULT_CONFIG) -> Tensor:
    """[N, 3] the fraction of light that is reflected, from `MaterialSample.pbr_values` [N, 5]."""
    base_color = pbr_values[:, PBR_BASE_COLOR]
    metallic = pbr_values[:, PBR_METALLIC, None]
    return base_color + config.dielectric_albedo_scale * DIELECTRIC_REFLECTANCE * (1 - base_color) * (1 - metallic)


def make_surfels(
    voxels: Voxels, positions: Tensor, geometric_normals: Tensor, component_ids: Tensor, materials: MaterialSample
) -> Surfels:
    attributes = torch.cat([positions, geometric_normals, materials.normals, materials.pbr_values], 1)
    emission = materials.emission.contiguous() if materials.emission.any() else attributes.new_zeros(0, 3)
    return Surfels(attributes, emission, *voxels.get_interpolation_weights(positions, geometric_normals, component_ids))


def _tessellate_visible_surface(
    surface: Surface, sampler: MaterialSampler, spacing: float, config: PrecomputeConfig
) -> Micropolygons:
    """The micropolygons that are not transparent."""
    micropolygons = tessellate_triangles(surface, (surface.areas > 0).nonzero()[:, 0], spacing)
    max_count = config.merge_ratio * surface.areas.sum() / spacing**2 + config.merge_margin
    if len(micropolygons.triangle_indices) > max_count:
        micropolygons = merge_small_micropolygons(surface, micropolygons, spacing)
    alpha = sampler.sample_alpha(micropolygons.triangle_indices, micropolygons.barycentrics)
    return micropolygons[(alpha > config.min_alpha).nonzero()[:, 0]]


def _find_lit_sides(
    positions: Tensor,
    normals: Tensor,
    component_ids: Tensor,
    hit_distances: Tensor,
    voxel_size: float,
    config: PrecomputeConfig,
) -> tuple[Tensor, Tensor]:
    """Of [2P] voxel sides: the indices of those that the environment lights, and a mask of those needing Gaussians."""
    ray_counts = normals.new_zeros(len(normals), dtype=torch.int32)
    count_unoccluded_rays(len(normals), normals, hit_distances, get_ray_directions(normals.device), ray_counts)
    ray_counts = ray_counts.view(-1, 2)
    is_lit = (ray_counts > ray_counts.new_tensor(config.unoccluded_ray_thresholds)).flatten()
    # Separate labels, so that the far outside of a thin wall is not matched with its inside.
    labels = 2 * component_ids + torch.arange(len(component_ids), device=component_ids.device) % 2
    lit_grid = NearestNeighborGrid(positions[is_lit], normals[is_lit], labels[is_lit], voxel_size)
    _, squared_distances = lit_grid(positions, normals, labels, 1, max_cell_radius=1)
    limits = squared_distances.new_tensor(config.max_squared_lit_distances).repeat(len(ray_counts))
    return is_lit.nonzero()[:, 0], squared_distances[:, 0] < limits


def _build_occluders(
    surface: Surface, model: Model, sampler: MaterialSampler, config: PrecomputeConfig
) -> tuple[Tensor, Tensor]:
    """Vertices and triangles. A face with an alpha map is replaced by small quads, dithered by its alpha."""
    slot_has_alpha = torch.tensor([material.alpha is not None for material in model.materials], device=surface.device)
    has_alpha = slot_has_alpha[surface.slot_ids]
    if not has_alpha.any():
        return surface.positions, surface.triangles.int()
    quad_area = float(surface.areas[has_alpha].sum() / config.max_cutout_quad_count)
    quads = tessellate_triangles(surface, has_alpha.nonzero()[:, 0], max(config.min_cutout_spacing, quad_area**0.5))
    quad_indices = torch.arange(len(quads.triangle_indices), device=surface.device)
    thresholds = quad_indices * DITHER_STEP % DITHER_RANGE + DITHER_OFFSET
    is_opaque_quad = sampler.sample_alpha(quads.triangle_indices, quads.barycentrics) > thresholds
    opaque_fractions = segment_mean(is_opaque_quad[:, None].float(), quads.triangle_indices, len(has_alpha))[:, 0]
    is_opaque_triangle = opaque_fractions > config.min_opaque_fraction
    quads = quads[(is_opaque_quad & ~is_opaque_triangle[quads.triangle_indices]).nonzero()[:, 0]]
    return _append_quads(surface, ~has_alpha | is_opaque_triangle, quads)


def _append_quads(surface: Surface, triangle_mask: Tensor, quads: Micropolygons) -> tuple[Tensor, Tensor]:
    """Vertices and triangles: those in the [T] mask, and two for each quad."""
    offsets = quads.edges.new_tensor([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]]) @ quads.edges
    centers = surface.interpolate_points(quads.triangle_indices, quads.barycentrics)[0]
    corners = (centers[:, None] + offsets).flatten(0, 1)
    corners = corners / corners.norm(dim=1, keepdim=True).clamp(min=1)  # `cast_rays` needs the unit sphere
    starts = len(surface.positions) + 4 * torch.arange(len(offsets), device=surface.device)
    triangles = (starts[:, None] + starts.new_tensor([0, 1, 2, 0, 2, 3])).view(-1, 3)
    return torch.cat([surface.positions, corners]), torch.cat([surface.triangles[triangle_mask], triangles]).int()
