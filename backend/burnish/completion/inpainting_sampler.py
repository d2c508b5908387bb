"""Evaluates the inpainting at any point, from the samples that store it."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from burnish.completion.region_growth import Regions
from burnish.compute.kernel import Kernel, device_function, f32, split_into_chunks, u32
from burnish.compute.vector_math import EPSILON, ONE, ZERO, Vector, add_scaled, dot_product, load_vector, store_vector
from burnish.geometry.nearest_neighbors import NearestNeighborGrid
from burnish.geometry.sampling import SurfaceSamples
from burnish.geometry.surface import Surface
from burnish.imaging.resampling import get_bilinear_taps, interpolate_vector
from burnish.intrinsics.material_view import COLOR_OFFSET, SCALARS_OFFSET

CHUNK_SIZE = 512
NEIGHBOR_COUNT = 4  # three are interpolated, and the farthest sets the zero of their weights
FARTHEST_NEIGHBOR = NEIGHBOR_COUNT - 1
DISTANCE_SOFTENING = f32(0.3)  # added to a squared distance before it is inverted
NEIGHBOR_REUSE_DISTANCE = 0.2  # sample spacings
BORDER_WIDTH = f32(0.015)  # the difference in score over which one region fades into the next

AFFINE_SIZE = 4  # coefficients of a function of position
# Column offsets in a flattened 2 x 4 affine map.
X_LINEAR = 0
X_TRANSLATION = 3
Y_LINEAR = 4
Y_TRANSLATION = 7


@dataclass(frozen=True)
class InpaintingSampler:
    """S is the number of samples."""

    surface: Surface
    neighbor_grid: NearestNeighborGrid
    regions: Regions
    group_ids: Tensor  # [S] of similar labels
    patch_maps: Tensor  # [S, 2, 4] from `PatchSynthesizer`
    detail: Tensor  # [H, W, 6]
    detail_group_ids: Tensor  # [H', W'] a sample takes detail only from pixels of its own group

    def add_materials(self, materials: Tensor, weights: Tensor, points: SurfaceSamples) -> None:
        """Add the inpainted materials at `points`, times weights [N], to materials [N, 6] in place."""
        indices = weights.nonzero()[:, 0]
        queries = points[indices]
        neighbors, squared_distances = self.neighbor_grid(
            queries.positions,
            queries.normals,
            self.surface.component_ids.index_select(0, queries.triangle_indices),
            NEIGHBOR_COUNT,
            reuse_distance=NEIGHBOR_REUSE_DISTANCE,
        )
        accumulate_inpainting(
            *split_into_chunks(indices, CHUNK_SIZE),
            indices,
            queries.positions,
            neighbors,
            squared_distances,
            self.regions.materials,
            self.regions.labels,
            self.regions.score_functions.flatten(1),
            self.group_ids,
            self.patch_maps.flatten(1),
            self.detail.flatten(0, 1),
            self.detail.shape[1],
            self.detail_group_ids,
            weights,
            materials,
        )


@device_function
def _compute_neighbor_weights(squared_distances: np.ndarray, query: int) -> Vector:
    """The farthest neighbor's weight is subtracted from the others, so the result is continuous as neighbors change."""
    a, b, c = load_vector(squared_distances, query, 0)
    min_weight = ONE / (squared_distances[query, FARTHEST_NEIGHBOR] + DISTANCE_SOFTENING) - f32(1e-9)
    a = ONE / (a + DISTANCE_SOFTENING) - min_weight
    b = ONE / (b + DISTANCE_SOFTENING) - min_weight
    c = ONE / (c + DISTANCE_SOFTENING) - min_weight
    a, b, c = max(a, EPSILON), max(b, EPSILON), max(c, EPSILON)
    return add_scaled((ZERO, ZERO, ZERO), (a, b, c), ONE / (a + b + c))


@device_function
def _interpolate_score(
    functions: np.ndarray, weights: Vector, samples: tuple[int, int, int], label: int, position: Vector
) -> float:
    score = ZERO
    for rank in range(FARTHEST_NEIGHBOR):
        gradient = load_vector(functions, samples[rank], u32(AFFINE_SIZE * label))
        constant = functions[samples[rank], u32(AFFINE_SIZE * label + AFFINE_SIZE - 1)]
        score = score + weights[rank] * (dot_product(gradient, position) + constant)
    return score


@device_function
def _sharpen_weights(
    weights: Vector, samples: tuple[int, int, int], labels: np.ndarray, functions: np.ndarray, position: Vector
) -> Vector:
    """Keep the weights of the samples whose label has the highest interpolated score, which makes a border crisp."""
    i, j, k = samples
    label_i, label_j, label_k = u32(labels[i]), u32(labels[j]), u32(labels[k])
    if label_i == label_j and label_j == label_k:
        return weights
    a = _interpolate_score(functions, weights, samples, label_i, position)
    b = _interpolate_score(functions, weights, samples, label_j, position)
    c = _interpolate_score(functions, weights, samples, label_k, position)
    threshold = max(a, b, c) - BORDER_WIDTH
    a = weights[0] * max(a - threshold, ZERO)
    b = weights[1] * max(b - threshold, ZERO)
    c = weights[2] * max(c - threshold, ZERO)
    return add_scaled((ZERO, ZERO, ZERO), (a, b, c), ONE / (a + b + c))


@Kernel
def accumulate_inpainting(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    indices: np.ndarray,  # [Q] of the queries among the N points
    positions: np.ndarray,  # [Q, 3]
    neighbors: np.ndarray,  # [Q, NEIGHBOR_COUNT] sample indices
    squared_distances: np.ndarray,  # [Q, NEIGHBOR_COUNT]
    base: np.ndarray,  # [S, 6]
    labels: np.ndarray,  # [S]
    score_functions: np.ndarray,  # [S, L * AFFINE_SIZE]
    group_ids: np.ndarray,  # [S]
    patch_maps: np.ndarray,  # [S, 8]
    detail: np.ndarray,  # [H * W, 6]
    width: int,
    detail_group_ids: np.ndarray,  # [H', W']
    weights: np.ndarray,  # [N]
    materials: np.ndarray,  # [N, 6]
) -> None:
    height = detail.shape[0] // width
    last_row = f32(detail_group_ids.shape[0] - 1)
    last_column = f32(detail_group_ids.shape[1] - 1)
    group_scale = f32(detail_group_ids.shape[1] / width)
    for chunk_start in range(thread_index * chunk_size, indices.shape[0], thread_count * chunk_size):
        for query in range(u32(chunk_start), u32(min(chunk_start + chunk_size, indices.shape[0]))):
            index = u32(indices[query])
            position = load_vector(positions, query, 0)
            samples = u32(neighbors[query, 0]), u32(neighbors[query, 1]), u32(neighbors[query, 2])
            neighbor_weights = _compute_neighbor_weights(squared_distances, query)
            neighbor_weights = _sharpen_weights(neighbor_weights, samples, labels, score_functions, position)
            color = load_vector(materials, index, COLOR_OFFSET)
            scalars = load_vector(materials, index, SCALARS_OFFSET)
            # Detail is blended by the squared weights.
            detail_scale = weights[index] / dot_product(neighbor_weights, neighbor_weights)
            pending_weight = pending_x = pending_y = ZERO
            for rank in range(NEIGHBOR_COUNT):
                x, y = -ONE, -ONE
                weight = ZERO
                if rank < FARTHEST_NEIGHBOR:
                    sample = samples[rank]
                    weight = neighbor_weights[rank]
                    color = add_scaled(color, load_vector(base, sample, COLOR_OFFSET), weight * weights[index])
                    scalars = add_scaled(scalars, load_vector(base, sample, SCALARS_OFFSET), weight * weights[index])
                    x = dot_product(load_vector(patch_maps, sample, X_LINEAR), position)
                    x += patch_maps[sample, X_TRANSLATION]
                    y = dot_product(load_vector(patch_maps, sample, Y_LINEAR), position)
                    y += patch_maps[sample, Y_TRANSLATION]
                    row = u32(min(max(y * group_scale, ZERO), last_row))
                    column = u32(min(max(x * group_scale, ZERO), last_column))
                    if detail_group_ids[row, column] != group_ids[sample]:
                        weight = ZERO
                # Neighbors in one patch map to the same coordinates, which are read once.
                if pending_weight > ZERO and (rank == FARTHEST_NEIGHBOR or x != pending_x or y != pending_y):
                    taps = get_bilinear_taps(pending_x, pending_y, height, width, 0)
                    color = add_scaled(color, interpolate_vector(detail, taps, COLOR_OFFSET), pending_weight)
                    scalars = add_scaled(scalars, interpolate_vector(detail, taps, SCALARS_OFFSET), pending_weight)
                    pending_weight = ZERO
                pending_weight = pending_weight + weight * weight * detail_scale
                pending_x, pending_y = x, y
            store_vector(materials, index, COLOR_OFFSET, color)
            store_vector(materials, index, SCALARS_OFFSET, scalars)
