"""Convolution and pooling on the active voxels of a grid."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from burnish.compute.segment_ops import segment_sum

GRID_RESOLUTION = 64
MAX_GATHERED_ELEMENTS = 2**26  # in one chunk of a convolution


def find_neighbors(voxels: Tensor) -> Tensor:
    """[N, 27] the indices of the 3x3x3 neighborhood of each voxel [N, 3], z fastest; N for an inactive neighbor."""
    index_grid = voxels.new_full((GRID_RESOLUTION + 2,) * 3, len(voxels))
    index_grid[(voxels + 1).unbind(1)] = torch.arange(len(voxels), device=voxels.device)
    offsets = voxels.new_tensor(list(itertools.product(range(3), repeat=3)))
    return index_grid[(voxels[:, None] + offsets).unbind(2)]


class VoxelHierarchy:
    """The voxels, and their parents at half the resolution."""

    def __init__(self, voxels: Tensor) -> None:
        self.coarse_voxels, self.parent_indices = (voxels // 2).unique(dim=0, return_inverse=True)
        self.fine_neighbors = find_neighbors(voxels)
        self.coarse_neighbors = find_neighbors(self.coarse_voxels)
        self._divisors = self.parent_indices.bincount()[:, None] + 1  # one more than the child count, as in training

    def downsample_features(self, features: Tensor) -> Tensor:
        return segment_sum(features, self.parent_indices, len(self.coarse_voxels)) / self._divisors


class SparseConvolution(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.ParameterDict(
            {"weight": torch.empty(out_channels, 3, 3, 3, in_channels), "bias": torch.empty(out_channels)}
        )

    def forward(self, features: Tensor, neighbors: Tensor) -> Tensor:
        """neighbors: [N, 27] from `find_neighbors`."""
        weight = self.conv["weight"].flatten(1)
        bias = self.conv["bias"]
        padded = functional.pad(features.to(weight.dtype), (0, 0, 0, 1))  # row N is zero
        chunks = neighbors.split(MAX_GATHERED_ELEMENTS // weight.shape[1])
        return torch.cat([functional.linear(padded[chunk].flatten(1), weight, bias) for chunk in chunks])
