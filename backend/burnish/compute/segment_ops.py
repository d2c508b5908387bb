"""Reductions over labeled segments of rows, and the clustering and voxelization that produce such labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from burnish.compute.kernel import Kernel, atomic_add, u32


@dataclass(frozen=True)
class ClusteringConfig:
    sample_count: int = 2500  # rows that k-means runs on
    seed_quantile: float = 0.97  # of the distance to the nearest center; below 1, so that outliers seed no cluster
    iteration_count: int = 4  # Lloyd iterations after each new center


DEFAULT_CONFIG = ClusteringConfig()


def segment_sum(values: Tensor, labels: Tensor, segment_count: int) -> Tensor:
    """[segment_count, ...] sums of `values` [N, ...] by `labels` [N]."""
    return values.new_zeros(segment_count, *values.shape[1:]).index_add_(0, labels, values)


def segment_mean(values: Tensor, labels: Tensor, segment_count: int, weights: Tensor | None = None) -> Tensor:
    """[segment_count, C] weighted means of `values` [N, C]; zero for an empty segment."""
    weights = torch.ones_like(values[:, 0]) if weights is None else weights + 1e-6
    if values.requires_grad or values.dtype != torch.float32:
        sums = segment_sum(torch.cat([values * weights[:, None], weights[:, None]], 1), labels, segment_count)
    else:
        sums = values.new_zeros(segment_count, values.shape[1] + 1)
        accumulate_segments(len(values) if values.is_cuda else 1, values, weights.float(), labels, sums)
    weighted_sums = sums[:, :-1]
    total_weights = sums[:, -1:]
    return weighted_sums / total_weights.clamp(min=1e-12)


@Kernel
def accumulate_segments(
    thread_index: int,
    thread_count: int,
    values: np.ndarray,  # [N, C]
    weights: np.ndarray,  # [N]
    labels: np.ndarray,  # [N]
    sums: np.ndarray,  # [segment count, C + 1] output; the last column sums the weights
) -> None:
    for row in range(thread_index, values.shape[0], thread_count):
        for column in range(values.shape[1]):
            atomic_add(sums, (u32(labels[row]), column), values[row, column] * weights[row])
        atomic_add(sums, (u32(labels[row]), values.shape[1]), weights[row])


def broadcast_segment_mean(values: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    """[N, C] each row replaced by the mean of its segment."""
    return segment_mean(values, labels, int(labels.max()) + 1, weights).index_select(0, labels)


def resample_systematic(weights: Tensor, count: int) -> Tensor:
    """[count] indices with frequencies proportional to `weights` [N]. Deterministic."""
    cumulative_weights = weights.cumsum(0)
    quantiles = (torch.arange(count, device=weights.device) + 0.5) / count
    return torch.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1]).clamp(max=len(weights) - 1)


def find_cluster_centers(
    features: Tensor,
    weights: Tensor,
    max_cluster_count: int,
    min_distance: float,
    config: ClusteringConfig = DEFAULT_CONFIG,
) -> Tensor:
    """[K, C] centers of `features` [N, C]: k-means, then merging of the centers closer than `min_distance`."""
    samples = features[resample_systematic(weights, config.sample_count)]
    centers = samples.mean(0, keepdim=True)
    for _ in range(max_cluster_count):
        squared_distances = compute_distance_scores(samples, centers).amin(1) + samples.square().sum(1)
        seed_index = squared_distances.kthvalue(int(config.seed_quantile * len(samples)) + 1).indices
        centers = torch.cat([centers, samples[seed_index][None]])
        for _ in range(config.iteration_count):
            used_labels, labels = find_unique_labels(compute_distance_scores(samples, centers).min(1).indices)
            centers = segment_mean(samples, labels, len(used_labels))
    while len(centers) > 1:
        distances = torch.cdist(centers, centers).fill_diagonal_(torch.inf)
        if distances.min() >= min_distance and len(centers) <= max_cluster_count:
            break
        target_label, source_label = divmod(int(distances.argmin()), len(centers))
        used_labels, labels = find_unique_labels(labels.masked_fill(labels == source_label, target_label))
        centers = segment_mean(samples, labels, len(used_labels))
    return centers


def relabel_consecutive(labels: Tensor) -> Tensor:
    """The same segments, labeled from 0 with no gaps."""
    return find_unique_labels(labels)[1]


def find_unique_labels(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Like `unique` with its inverse, but sorts only one label per run: pixels and triangles come in long runs."""
    run_labels, run_indices = labels.unique_consecutive(return_inverse=True)
    unique_labels, inverse = run_labels.unique(return_inverse=True)
    return unique_labels, inverse.index_select(0, run_indices.flatten()).view_as(labels)


def compute_distance_scores(queries: Tensor, targets: Tensor) -> Tensor:
    """[N, M] squared distances from `queries` [N, C] to `targets` [M, C], minus each query's squared norm."""
    return torch.addmm(targets.square().sum(1), queries, targets.T, alpha=-2)


def get_cube_face(normals: Tensor) -> Tensor:
    """[N] from 0 to 5: the cube map face that each of `normals` [N, 3] points at."""
    axis = normals.abs().max(1, keepdim=True).indices
    return (2 * axis + (normals.gather(1, axis) > 0))[:, 0]


def compute_voxel_keys(positions: Tensor, normals: Tensor, voxel_size: float) -> Tensor:
    """[N] equal for points in the unit sphere that share a voxel and a cube face.

    Keys are ordered by brick of 8 x 8 x 8 voxels, then by face, then by voxel, so close keys are close in space.
    """
    voxels = ((positions + 1.01) / voxel_size).long()
    brick_indices = ((voxels >> 3) * voxels.new_tensor([1 << 26, 1 << 13, 1])).sum(1)
    offsets_in_brick = ((voxels & 7) * voxels.new_tensor([64, 8, 1])).sum(1)
    return (brick_indices * 6 + get_cube_face(normals)) * 512 + offsets_in_brick


def find_representatives(keys: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The segment [N] of each key, and the index [G] of the member nearest to each segment's centroid."""
    unique_keys, labels = find_unique_labels(keys)
    distances = (positions - segment_mean(positions, labels, len(unique_keys))[labels]).norm(dim=1)
    sort_keys = (distances * 2**24).long() << 32 | torch.arange(len(keys), device=keys.device)
    min_sort_keys = torch.zeros_like(unique_keys).scatter_reduce_(0, labels, sort_keys, "amin", include_self=False)
    return labels, min_sort_keys & 2**32 - 1
