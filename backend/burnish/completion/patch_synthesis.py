"""Image quilting on a surface: covers it with patches of an exemplar's detail, from large to small.

Each patch is the random candidate that best matches the patches that it overlaps.
"""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from burnish.completion.exemplars import Exemplar
from burnish.compute.kernel import device_function, f32
from burnish.compute.segment_ops import broadcast_segment_mean, get_cube_face, relabel_consecutive
from burnish.compute.vector_math import ONE, ZERO, Vector, add_scaled, dot_product, load_vector
from burnish.geometry.sampling import SurfaceSamples
from burnish.imaging import blur_image, resize_image, sample_nearest
from burnish.intrinsics.material_view import BASE_COLOR

# Compiled into `_place_patches`. Per pass: patch radius, minimum inlier ratio, maximum patch count.
PASSES = ((0.5, 0.8, 60), (0.26, 0.7, 140), (0.14, 0.35, 300))
CANDIDATE_COUNT = 64  # per patch
VALIDATION_SAMPLE_COUNT = 96  # points on which a candidate is scored
MIN_PATCH_POINT_COUNT = 4
MIN_NORMAL_COSINE = 0.72  # between a patch's center and its points
EXCLUSION_RADIUS = 0.6  # fraction of the patch radius within which no other patch of the pass is centered
JITTER_RANGE = 10  # exemplar pixels
INLIER_WEIGHT = 4  # in a candidate's cost, relative to the mean color error
REUSE_WEIGHT = 0.15
MAX_REUSE_COUNT = 4
REUSE_CELL_SIZE = 24  # exemplar pixels
TRANSLATION = 3  # the column of a 2 x 4 affine map


@dataclass(frozen=True)
class PatchSynthesisConfig:
    guide_blur_sigma: float = 1.5  # pixels; applied to the detail that candidates are compared on
    initial_cell_size: float = 0.14  # surface radii


DEFAULT_CONFIG = PatchSynthesisConfig()


class PatchSynthesizer:
    def __init__(
        self,
        exemplar: Exemplar,
        points: SurfaceSamples,
        axes: Tensor,
        group_ids: Tensor,
        target_mask: Tensor,
        candidate_sources: Tensor,
        source_coords: Tensor,
        source_jacobians: Tensor,
        config: PatchSynthesisConfig = DEFAULT_CONFIG,
    ) -> None:
        """axes: [N, 2, 3] texture tangents. group_ids: [N]; a patch stays within one group. target_mask: [N] bool.

        candidate_sources: [N, O] indices into source_coords [M, 2] and source_jacobians [M, 2, 2].
        """
        positions = points.positions
        region_labels = pad(exemplar.region_labels[1:-1, 1:-1], (1, 1, 1, 1), value=-1)
        guide = blur_image(
            resize_image(exemplar.detail[..., BASE_COLOR], *region_labels.shape), config.guide_blur_sigma
        )
        detail_size = source_coords.new_tensor(exemplar.detail.shape[1::-1])
        self._detail_scale = detail_size / source_coords.new_tensor(region_labels.shape[::-1])

        # Until a placed patch covers it, a point shares a random patch with the points of its cell and cube face.
        voxels = (positions / config.initial_cell_size).floor().long()
        cells = torch.cat([voxels, get_cube_face(points.normals)[:, None]], 1)
        cell_keys = ((cells + 32) * cells.new_tensor([64**3, 64**2, 64, 1])).sum(1)
        cell_ids = relabel_consecutive(group_ids * 64**4 + cell_keys)
        point_indices = torch.arange(len(cell_ids), device=cell_ids.device)
        representatives = torch.zeros_like(cell_ids).scatter_reduce_(0, cell_ids, point_indices, "amax")[cell_ids]
        is_valid = sample_nearest(region_labels, source_coords)[candidate_sources] >= 0
        sources = candidate_sources.gather(1, is_valid.float().argmax(1, keepdim=True))[representatives, 0]
        self._maps = _make_affine_maps(
            source_jacobians[sources] @ axes[representatives],
            broadcast_segment_mean(positions, cell_ids),
            source_coords[sources],
        )

        # Placement is hundreds of small sequential steps, to which a GPU would only add latency.
        tensors = (
            region_labels,
            guide,
            positions,
            points.normals,
            axes,
            group_ids,
            target_mask,
            candidate_sources,
            source_coords,
            source_jacobians,
        )
        self._arrays: Any = [tensor.contiguous().cpu().numpy() for tensor in tensors]

    def synthesize_patches(self, seed: int) -> Tensor:
        """[N, 2, 4] for each point, the affine map from nearby positions to pixels of the exemplar's detail."""
        maps = self._maps.cpu().clone()
        _place_patches(*self._arrays, np.random.default_rng(seed), maps.numpy())  # type: ignore[call-arg]
        return maps.to(self._detail_scale.device) * self._detail_scale[:, None]


def _make_affine_maps(linear: Tensor, origins: Tensor, anchors: Tensor) -> Tensor:
    """[N, 2, 4] maps with the linear parts [N, 2, 3] that take origins [N, 3] to anchors [N, 2]."""
    return torch.cat([linear, anchors[..., None] - linear @ origins[..., None]], -1)


@device_function
def _map_to_pixel(region_labels: np.ndarray, patch_map: np.ndarray, position: Vector) -> tuple[int, int]:
    """The clamped row and column to which patch_map [2, 4] takes `position`."""
    column = dot_product(load_vector(patch_map, 0, 0), position) + patch_map[0, TRANSLATION]
    row = dot_product(load_vector(patch_map, 1, 0), position) + patch_map[1, TRANSLATION]
    return int(min(max(row, 0), region_labels.shape[0] - 1)), int(min(max(column, 0), region_labels.shape[1] - 1))


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _place_patches(
    region_labels: np.ndarray,  # [H, W]
    guide: np.ndarray,  # [H, W, 3]
    positions: np.ndarray,  # [N, 3]
    normals: np.ndarray,  # [N, 3]
    axes: np.ndarray,  # [N, 2, 3]
    group_ids: np.ndarray,  # [N]
    target_mask: np.ndarray,  # [N]
    candidate_sources: np.ndarray,  # [N, O]
    source_coords: np.ndarray,  # [M, 2]
    source_jacobians: np.ndarray,  # [M, 2, 2]
    rng: np.random.Generator,
    maps: np.ndarray,  # [N, 2, 4]
) -> None:
    point_count = len(positions)
    height, width = region_labels.shape
    reuse_counts = np.zeros((height // REUSE_CELL_SIZE + 1, width // REUSE_CELL_SIZE + 1))
    is_covered = np.zeros(point_count, np.bool_)
    covered_colors = np.zeros((point_count, 3))
    priority = np.zeros(point_count)
    members = np.zeros(point_count, np.int64)
    validation_points = np.zeros(VALIDATION_SAMPLE_COUNT, np.int64)
    candidate_maps = np.zeros((CANDIDATE_COUNT, 2, 4), np.float32)
    anchors = np.zeros((CANDIDATE_COUNT, 2), np.int64)
    inlier_ratios = np.zeros(CANDIDATE_COUNT)
    color_errors = np.zeros(CANDIDATE_COUNT)
    for radius, min_inlier_ratio, max_patch_count in PASSES:
        for point in range(point_count):
            priority[point] = rng.random() + 1 if target_mask[point] and not is_covered[point] else 0
        for _ in range(max_patch_count):
            # Collect the points of the next patch.
            center = int(priority.argmax())
            if priority[center] == 0:
                break
            priority[center] = 0
            center_position = load_vector(positions, center, 0)
            center_normal = load_vector(normals, center, 0)
            member_count = 0
            for point in range(point_count):
                offset = add_scaled(load_vector(positions, point, 0), center_position, -ONE)
                is_near = dot_product(offset, offset) < radius**2 and group_ids[point] == group_ids[center]
                if is_near and dot_product(load_vector(normals, point, 0), center_normal) > MIN_NORMAL_COSINE:
                    members[member_count] = point
                    member_count += 1
                    if dot_product(offset, offset) < (EXCLUSION_RADIUS * radius) ** 2:
                        priority[point] = 0
            if member_count < MIN_PATCH_POINT_COUNT:
                continue
            centroid = (ZERO, ZERO, ZERO)
            for sample in range(VALIDATION_SAMPLE_COUNT):
                validation_points[sample] = members[int(rng.random() * member_count)]
                centroid = add_scaled(
                    centroid, load_vector(positions, validation_points[sample], 0), f32(1 / VALIDATION_SAMPLE_COUNT)
                )

            # Score random candidates. An inlier is a point that maps into the region of the candidate's anchor.
            for candidate in range(CANDIDATE_COUNT):
                source = candidate_sources[validation_points[candidate], int(rng.random() * candidate_sources.shape[1])]
                jacobian = source_jacobians[source]
                patch_map = candidate_maps[candidate]
                for image_axis in range(2):
                    for axis in range(3):
                        tangent, bitangent = axes[center, 0, axis], axes[center, 1, axis]
                        patch_map[image_axis, axis] = (
                            jacobian[image_axis, 0] * tangent + jacobian[image_axis, 1] * bitangent
                        )
                    patch_map[image_axis, TRANSLATION] = (
                        source_coords[source, image_axis]
                        + (rng.random() - 0.5) * JITTER_RANGE
                        - dot_product(load_vector(patch_map, image_axis, 0), centroid)
                    )
                anchor = _map_to_pixel(region_labels, patch_map, centroid)
                anchors[candidate, 0], anchors[candidate, 1] = anchor
                inlier_ratios[candidate] = color_errors[candidate] = 0
                for sample in range(VALIDATION_SAMPLE_COUNT):
                    point = validation_points[sample]
                    if sample / VALIDATION_SAMPLE_COUNT - inlier_ratios[candidate] > 1 - min_inlier_ratio:
                        break
                    row, column = _map_to_pixel(region_labels, patch_map, load_vector(positions, point, 0))
                    is_inlier = region_labels[row, column] == region_labels[anchor] >= 0
                    inlier_ratios[candidate] += is_inlier / VALIDATION_SAMPLE_COUNT
                    for channel in range(3 * is_covered[point]):
                        color_errors[candidate] += (guide[row, column, channel] - covered_colors[point, channel]) ** 2

            best = -1
            min_cost = np.inf
            is_valid = inlier_ratios >= min_inlier_ratio
            mean_error = (color_errors * is_valid).sum() / max(1, is_valid.sum()) + 1e-6
            for candidate in range(CANDIDATE_COUNT):
                reuse_cell = anchors[candidate, 0] // REUSE_CELL_SIZE, anchors[candidate, 1] // REUSE_CELL_SIZE
                cost = (
                    color_errors[candidate] / mean_error
                    - INLIER_WEIGHT * inlier_ratios[candidate]
                    + REUSE_WEIGHT * min(MAX_REUSE_COUNT, reuse_counts[reuse_cell])
                )
                if is_valid[candidate] and cost < min_cost:
                    best = candidate
                    min_cost = cost
            if best < 0:
                continue

            # Assign the best candidate to its uncovered inliers.
            anchor_row, anchor_column = anchors[best, 0], anchors[best, 1]
            reuse_counts[anchor_row // REUSE_CELL_SIZE, anchor_column // REUSE_CELL_SIZE] += 1
            for point in members[:member_count]:
                row, column = _map_to_pixel(region_labels, candidate_maps[best], load_vector(positions, point, 0))
                if region_labels[row, column] == region_labels[anchor_row, anchor_column] and not is_covered[point]:
                    is_covered[point] = True
                    priority[point] = 0
                    for channel in range(3):
                        covered_colors[point, channel] = guide[row, column, channel]
                    for entry in range(8):
                        maps[point, entry // 4, entry % 4] = candidate_maps[best, entry // 4, entry % 4]
