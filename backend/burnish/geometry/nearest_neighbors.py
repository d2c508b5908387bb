"""k-nearest-neighbor search among surface samples, on a uniform grid."""

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import Kernel, device_function, f32, float_to_bits, split_into_chunks, u32
from burnish.compute.vector_math import HALF, ONE, ZERO, Vector, add_scaled, dot_product, load_vector

CHUNK_SIZE = 256  # consecutive queries per CPU thread
MAX_RESOLUTION = 160  # cells along each axis
# These three are in sample spacings.
MIN_CELL_SIZE = 1.3
NORMAL_SCALE = 2  # the distance that a unit difference between normals counts as
GROUP_PENALTY = 2.5  # the distance that a different group counts as

POSITION, NORMAL, GROUP = 0, 3, 6  # the first column of each attribute of a packed sample
# A candidate is a sort key: the bits of its cost, then its row.
Candidates = tuple[int, int, int, int]  # the best four so far, ascending
NO_CANDIDATE = int(f32(1e9).view(np.int32)) << 32
ROW_MASK = 0xFFFFFFFF


class NearestNeighborGrid:
    """The distance metric penalizes a sample whose normal or group differs from the query's."""

    def __init__(self, positions: Tensor, normals: Tensor, groups: Tensor, spacing: float) -> None:
        self.spacing = spacing
        self.resolution = min(MAX_RESOLUTION, max(1, int(2 / (MIN_CELL_SIZE * spacing))))
        x, y, z = ((positions + 1) * self.resolution / 2).long().clamp(0, self.resolution - 1).unbind(1)
        cell_indices, self.order = ((x * self.resolution + y) * self.resolution + z).sort(stable=True)
        counts = cell_indices.new_zeros(self.resolution**3 + 1, dtype=torch.int32)
        self.cell_starts = counts.index_add_(0, cell_indices + 1, counts.new_ones(len(cell_indices))).cumsum_(0)
        self.samples = torch.cat([positions, normals * NORMAL_SCALE * spacing, groups[:, None].float()], 1)[self.order]

    def __call__(
        self,
        positions: Tensor,
        normals: Tensor,
        groups: Tensor,
        neighbor_count: int,
        *,
        max_cell_radius: int = 512,
        reuse_distance: float = 0,
    ) -> tuple[Tensor, Tensor]:
        """Indices [N, neighbor_count], nearest first, and their squared distances in spacings. At most 4 neighbors.

        The search stops at `max_cell_radius`, a power of two; a missing neighbor has a huge distance.
        A query within `reuse_distance` spacings of the last one searched may only re-rank that one's neighbors.
        """
        indices = positions.new_empty(len(positions), neighbor_count, dtype=torch.int64)
        squared_distances = positions.new_empty(indices.shape)
        chunks = split_into_chunks(indices, CHUNK_SIZE)
        grid = (self.samples, self.order, self.cell_starts, self.resolution)
        settings = (max_cell_radius, self.spacing, float(reuse_distance))
        search_grid(*chunks, positions, normals, groups, *grid, *settings, indices, squared_distances)
        return indices, squared_distances


@device_function
def _get_cell(coordinate: float, resolution: int) -> int:
    return min(resolution - 1, max(0, int((coordinate + ONE) * HALF * f32(resolution))))


@device_function
def _get_squared_distance(a: Vector, b: Vector) -> float:
    difference = add_scaled(a, b, -ONE)
    return dot_product(difference, difference)


@device_function
def _insert_candidate(
    best: Candidates, samples: np.ndarray, row: int, position: Vector, normal: Vector, group: float, penalty: float
) -> Candidates:
    position_cost = _get_squared_distance(position, load_vector(samples, row, POSITION))
    cost = position_cost + _get_squared_distance(normal, load_vector(samples, row, NORMAL))
    key = float_to_bits(cost + (penalty if samples[row, GROUP] != group else ZERO)) << 32 | np.int64(row)
    a, b, c, d = best
    return min(a, key), min(b, max(a, key)), min(c, max(b, key)), min(d, max(c, key))


@Kernel
def search_grid(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    positions: np.ndarray,  # [N, 3]
    normals: np.ndarray,  # [N, 3]
    groups: np.ndarray,  # [N]
    samples: np.ndarray,  # [M, 7] position, scaled normal and group, sorted by cell
    order: np.ndarray,  # [M] the original index of each row of `samples`
    cell_starts: np.ndarray,  # [resolution ** 3 + 1]
    resolution: int,
    max_cell_radius: int,
    spacing: float,
    reuse_distance: float,
    indices: np.ndarray,  # [N, K] output
    squared_distances: np.ndarray,  # [N, K] output
) -> None:
    penalty = f32((GROUP_PENALTY * spacing) ** 2)
    distance_scale = f32(spacing**-2)
    for start in range(thread_index * chunk_size, positions.shape[0], thread_count * chunk_size):
        cached_position, cached_normal, cached_group = (ZERO, ZERO, ZERO), (ZERO, ZERO, ZERO), -ONE
        cached = (NO_CANDIDATE, NO_CANDIDATE, NO_CANDIDATE, NO_CANDIDATE)
        for query in range(u32(start), u32(min(start + chunk_size, positions.shape[0]))):
            position = load_vector(positions, query, 0)
            group = f32(groups[query])
            normal = add_scaled((ZERO, ZERO, ZERO), load_vector(normals, query, 0), f32(NORMAL_SCALE * spacing))
            best = (NO_CANDIDATE, NO_CANDIDATE, NO_CANDIDATE, NO_CANDIDATE)
            drift = _get_squared_distance(position, cached_position) + _get_squared_distance(normal, cached_normal)
            if (
                drift * distance_scale < f32(reuse_distance * reuse_distance)
                and group == cached_group
                and cached[3] != NO_CANDIDATE
            ):
                for key in cached:
                    best = _insert_candidate(best, samples, u32(key & ROW_MASK), position, normal, group, penalty)
            else:
                cell_x = _get_cell(position[0], resolution)
                cell_y = _get_cell(position[1], resolution)
                cell_z = _get_cell(position[2], resolution)
                radius = 1
                while best[0] == NO_CANDIDATE and radius <= max_cell_radius:
                    start_z, end_z = max(0, cell_z - radius), min(resolution, cell_z + radius + 1)
                    for x in range(max(0, cell_x - radius), min(resolution, cell_x + radius + 1)):
                        for y in range(max(0, cell_y - radius), min(resolution, cell_y + radius + 1)):
                            offset = (x * resolution + y) * resolution
                            start_row = u32(cell_starts[u32(offset + start_z)])
                            end_row = u32(cell_starts[u32(offset + end_z)])
                            for row in range(start_row, end_row):
                                best = _insert_candidate(best, samples, row, position, normal, group, penalty)
                    radius *= 2
                cached_position, cached_normal, cached_group = position, normal, group
                cached = best
            a, b, c, d = best
            for rank in range(indices.shape[1]):
                indices[query, rank] = order[a & ROW_MASK]
                squared_distances[query, rank] = np.int32(a >> 32).view(f32) * distance_scale
                a, b, c = b, c, d
