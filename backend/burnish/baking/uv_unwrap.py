"""UV unwrapping with xatlas."""

from dataclasses import dataclass

import numpy as np
import torch
import xatlas
from torch import Tensor

from burnish.compute.cache import SingleEntryCache, compute_fingerprint
from burnish.geometry.surface import Surface

POSITION_SCALE = 100  # xatlas drops triangles below an absolute area


@dataclass(frozen=True)
class UnwrapConfig:
    max_partition_size: int = 5000  # triangles; xatlas slows down sharply on larger connected meshes
    resolution: int = 1024  # texels per side, for packing
    padding: int = 3  # texels at that resolution


DEFAULT_CONFIG = UnwrapConfig()


def unwrap_uvs(
    surface: Surface,
    triangle_indices: Tensor,
    cache: SingleEntryCache[np.ndarray],
    config: UnwrapConfig = DEFAULT_CONFIG,
) -> Tensor:
    """UVs [U, 3, 2] in one tile, for the triangles `triangle_indices` [U]."""
    positions = POSITION_SCALE * surface.positions.cpu().numpy()
    triangles = surface.triangles[triangle_indices].cpu().numpy()
    key = compute_fingerprint(positions, triangles, config)
    uvs = cache.get_or_compute(key, lambda: _generate_atlas(positions, triangles, config))
    return torch.tensor(uvs, device=surface.device)


def _generate_atlas(positions: np.ndarray, triangles: np.ndarray, config: UnwrapConfig) -> np.ndarray:
    partitions = _partition_triangles(np.arange(len(triangles)), positions[triangles].mean(1), config)
    atlas = xatlas.Atlas()
    for partition in partitions:
        vertex_indices, local_triangles = np.unique(triangles[partition], return_inverse=True)
        atlas.add_mesh(positions[vertex_indices], local_triangles.reshape(-1, 3).astype(np.uint32))
    pack_options = xatlas.PackOptions()
    pack_options.resolution = config.resolution
    pack_options.padding = config.padding
    pack_options.blockAlign = True
    atlas.generate(pack_options=pack_options)
    uvs = np.empty((len(triangles), 3, 2), np.float32)
    for index, partition in enumerate(partitions):
        _, atlas_triangles, atlas_uvs = atlas[index]
        uvs[partition] = atlas_uvs[atlas_triangles]
    margin = config.padding / config.resolution
    return margin + uvs * (1 - 2 * margin)


def _partition_triangles(indices: np.ndarray, centroids: np.ndarray, config: UnwrapConfig) -> list[np.ndarray]:
    """Recursive median splits along the longest axis."""
    if len(indices) <= config.max_partition_size:
        return [indices]
    order = centroids[indices, np.ptp(centroids[indices], axis=0).argmax()].argsort()
    halves = np.array_split(indices[order], 2)
    return [partition for half in halves for partition in _partition_triangles(half, centroids, config)]
