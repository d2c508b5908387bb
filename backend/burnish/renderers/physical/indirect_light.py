"""Indirect light, solved as radiosity between a few thousand surface patches."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from burnish.compute.kernel import Kernel, device_function, f32, u32
from burnish.compute.segment_ops import get_cube_face, segment_mean, segment_sum
from burnish.compute.vector_math import ONE, ZERO, Vector, add_scaled, dot_product, load_vector
from burnish.renderers.physical.ray_casting import NO_HIT, decode_hit_distance
from burnish.renderers.physical.voxels import RAY_DIRECTION_COUNT, Voxels, get_ray_directions

CUBE_FACE_COUNT = 6
# A low-discrepancy sequence strictly inside (0, 1): index * DITHER_STEP % DITHER_RANGE + DITHER_OFFSET.
DITHER_STEP = 0.618034
DITHER_RANGE = 0.98
DITHER_OFFSET = 0.01


@dataclass(frozen=True)
class IndirectLightConfig:
    rays_per_voxel: int = 24  # sampled from its occluded rays
    bounce_count: int = 4
    voxels_per_patch: int = 4  # along a side
    min_grid_size: int = 2  # cells per side
    max_grid_size: int = 48
    samples_per_patch: int = 4  # voxels that represent it
    ray_stride: int = 2  # between the rays of those voxels that link the patches


DEFAULT_CONFIG = IndirectLightConfig()


class IndirectLight:
    """Q counts the patches, R the rays per voxel and D the ray directions. The last patch is for unlit surface."""

    def __init__(
        self, voxels: Voxels, albedo: Tensor, emission: Tensor, config: IndirectLightConfig = DEFAULT_CONFIG
    ) -> None:
        """albedo and emission: [P, 3]."""
        self.config = config
        device = albedo.device
        directions = get_ray_directions(device)
        patch_size = config.voxels_per_patch * voxels.voxel_size
        self.grid_size = min(config.max_grid_size, max(config.min_grid_size, int(2 / patch_size)))
        voxel_keys = self._get_cell_keys(voxels.positions) * CUBE_FACE_COUNT + get_cube_face(voxels.geometric_normals)
        patch_keys, patch_ids = voxel_keys.unique(return_inverse=True)
        patch_count = len(patch_keys) + 1
        self.albedo = segment_mean(albedo, patch_ids, patch_count)
        self.emission = segment_mean(emission, patch_ids, patch_count)
        self.cell_indices, self.hit_patches = self._build_hit_tables(voxels, patch_keys, patch_ids)

        ray_shape = (len(voxels), config.rays_per_voxel)
        self.ray_direction_indices = torch.zeros(ray_shape, dtype=torch.uint8, device=device)  # [P, R]
        self.ray_patches = torch.zeros(ray_shape, dtype=torch.int32, device=device)  # [P, R] the patch that is hit
        self.occlusion = albedo.new_zeros(len(voxels))  # [P] cosine-weighted fraction of the rays
        rays = (voxels.positions, voxels.geometric_normals, voxels.hit_distances, directions)
        outputs = (self.ray_direction_indices, self.ray_patches, self.occlusion)
        sample_occluded_rays(len(voxels), *rays, self.cell_indices, self.hit_patches, *outputs)

        sample_indices = _sample_patch_voxels(patch_ids, config.samples_per_patch)
        is_unoccluded = voxels.hit_distances[sample_indices] == NO_HIT
        weights = voxels.geometric_normals[sample_indices] @ directions.T * is_unoccluded * (2 / RAY_DIRECTION_COUNT)
        self.transfer = torch.cat([weights.relu().mean(1), (-weights).relu().mean(1)], 1).T.contiguous()  # [2D, Q - 1]
        self.source_patches = self.ray_patches[sample_indices][..., :: config.ray_stride].flatten(1).long()
        sample_weights = self.occlusion[sample_indices, None] / self.source_patches.shape[1]
        links_per_sample = self.source_patches.shape[1] // config.samples_per_patch
        self.source_weights = sample_weights.expand(-1, -1, links_per_sample).flatten(1)

    def compute_radiance(self, environment_radiance: Tensor) -> Tensor:
        """[Q, 3] outgoing. environment_radiance: [2D, 3] from each ray direction, then from each opposite one."""
        albedo = self.albedo[:-1]
        outgoing = torch.zeros_like(self.albedo)
        first_bounce = (environment_radiance.T.contiguous() @ self.transfer).T * albedo + self.emission[:-1]
        outgoing[:-1] = first_bounce
        for _ in range(self.config.bounce_count - 1):
            incoming = embedding_bag(self.source_patches, outgoing, per_sample_weights=self.source_weights, mode="sum")
            outgoing[:-1] = first_bounce + albedo * incoming
        return outgoing

    def _get_cell_keys(self, positions: Tensor) -> Tensor:
        x, y, z = ((positions + 1) * (self.grid_size / 2)).int().clamp_(0, self.grid_size - 1).unbind(-1)
        return (x * self.grid_size + y) * self.grid_size + z

    def _build_hit_tables(self, voxels: Voxels, patch_keys: Tensor, patch_ids: Tensor) -> tuple[Tensor, Tensor]:
        """The tables of `find_hit_patch`. In its last cell, a ray hits the patch with the most area facing it."""
        device = patch_keys.device
        unlit_patch = len(patch_keys)
        cell_keys, cell_ids = (patch_keys // CUBE_FACE_COUNT).unique(return_inverse=True)
        cell_patches = torch.full((len(cell_keys) + 1, CUBE_FACE_COUNT), unlit_patch, device=device)
        cell_patches[cell_ids, patch_keys % CUBE_FACE_COUNT] = torch.arange(unlit_patch, device=device)
        area_vectors = segment_sum(voxels.geometric_normals, patch_ids, unlit_patch + 1)
        directions = torch.cat([get_ray_directions(device), -get_ray_directions(device)])
        inward_vectors = -normalize(area_vectors, dim=1) * area_vectors.norm(dim=1, keepdim=True).sqrt()
        best_scores, best_faces = (inward_vectors[cell_patches] @ directions.T).max(1)
        hit_patches = torch.where(best_scores > 0, cell_patches.gather(1, best_faces), unlit_patch).int()
        cell_indices = torch.full((self.grid_size**3,), len(cell_keys), device=device)
        cell_indices[cell_keys] = torch.arange(len(cell_keys), device=device)
        return cell_indices.int().view(self.grid_size, self.grid_size, self.grid_size), hit_patches


def _sample_patch_voxels(patch_ids: Tensor, sample_count: int) -> Tensor:
    """[Q - 1, sample_count] voxel indices, evenly spaced within each patch. patch_ids: [P]."""
    sorted_voxels = patch_ids.argsort(stable=True)
    sizes = patch_ids.bincount()
    ranks = (sizes[:, None] * (torch.arange(sample_count, device=patch_ids.device) + 0.5) / sample_count).long()
    return sorted_voxels[(sizes.cumsum(0) - sizes)[:, None] + ranks]


@device_function
def find_hit_patch(
    cell_indices: np.ndarray,
    hit_patches: np.ndarray,
    origin: Vector,
    geometric_normal: Vector,
    direction: Vector,
    direction_index: int,
    encoded_distance: int,
) -> int:
    """The patch that an occluded ray hits. The ray follows `direction` or its opposite, on the normal's side."""
    is_backward = dot_product(direction, geometric_normal) < 0
    x, y, z = add_scaled(
        origin,
        direction,
        -decode_hit_distance(f32(encoded_distance)) if is_backward else decode_hit_distance(f32(encoded_distance)),
    )
    half_size = f32(cell_indices.shape[0] / 2)
    max_index = cell_indices.shape[0] - 1
    cell = cell_indices[
        u32(min(max(int((x + ONE) * half_size), 0), max_index)),
        u32(min(max(int((y + ONE) * half_size), 0), max_index)),
        u32(min(max(int((z + ONE) * half_size), 0), max_index)),
    ]
    return hit_patches[u32(cell), u32(direction_index + RAY_DIRECTION_COUNT * is_backward)]


@Kernel
def sample_occluded_rays(
    thread_index: int,
    thread_count: int,
    positions: np.ndarray,  # [P, 3]
    geometric_normals: np.ndarray,  # [P, 3]
    hit_distances: np.ndarray,  # [P, D]
    directions: np.ndarray,  # [D, 3]
    cell_indices: np.ndarray,  # [C, C, C] each cell's row of `hit_patches`
    hit_patches: np.ndarray,  # [occupied cells + 1, 2 * D]
    ray_direction_indices: np.ndarray,  # [P, R] output: occluded rays, sampled systematically by their cosines
    ray_patches: np.ndarray,  # [P, R] output: the patches that they hit
    occlusion: np.ndarray,  # [P] output
) -> None:
    for voxel in range(thread_index, geometric_normals.shape[0], thread_count):
        position = load_vector(positions, voxel, 0)
        normal = load_vector(geometric_normals, voxel, 0)
        total = ZERO
        for index in range(directions.shape[0]):
            cosine = abs(dot_product(normal, load_vector(directions, index, 0)))
            total += cosine * f32(hit_distances[voxel, index] != NO_HIT)
        occlusion[voxel] = total * 2 / directions.shape[0]
        step = total / ray_direction_indices.shape[1]
        ray = 0
        remaining = step * (voxel * DITHER_STEP % DITHER_RANGE + DITHER_OFFSET)
        for index in range(directions.shape[0] if total > 0 else 0):
            cosine = abs(dot_product(normal, load_vector(directions, index, 0)))
            remaining -= cosine * f32(hit_distances[voxel, index] != NO_HIT)
            while remaining < 0 and ray < ray_direction_indices.shape[1]:
                ray_direction_indices[voxel, ray] = index
                direction = load_vector(directions, index, 0)
                ray_patches[voxel, ray] = find_hit_patch(
                    cell_indices, hit_patches, position, normal, direction, index, hit_distances[voxel, index]
                )
                ray += 1
                remaining += step
