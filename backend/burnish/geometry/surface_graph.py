"""A neighbor graph over surface samples. It needs no connectivity, so loose parts that touch are linked too."""

from dataclasses import dataclass

import torch
from scipy.spatial import KDTree
from torch import Tensor


@dataclass(frozen=True)
class SurfaceGraphConfig:
    """Lengths are in sample spacings."""

    neighbor_count: int = 9
    normal_scale: float = 0.8  # the distance that a unit difference between normals counts as
    convex_weight: float = 0.2  # of a convex crease, relative to a concave one
    step_weight: float = 1.5  # of the offset between two samples' tangent planes
    crease_scale: float = 0.12  # the cost at which an edge's smoothness falls to 1 / e


DEFAULT_CONFIG = SurfaceGraphConfig()


@dataclass(frozen=True)
class SurfaceGraph:
    neighbors: Tensor  # [N, K] nearest first, without the sample itself
    smoothness: Tensor  # [N, K] 1 along smooth surface, falling to 0 across a crease or a step
    curvatures: Tensor  # [N, K] the change of the normal along the edge; negative where concave


def build_surface_graph(
    positions: Tensor, normals: Tensor, spacing: float, config: SurfaceGraphConfig = DEFAULT_CONFIG
) -> SurfaceGraph:
    """positions, normals: [N, 3], with N above `config.neighbor_count`. spacing: the typical distance between them."""
    keys = torch.cat([positions / spacing, config.normal_scale * normals], 1).cpu().numpy()
    _, indices = KDTree(keys, balanced_tree=False).query(
        keys, config.neighbor_count + 1, workers=torch.get_num_threads()
    )
    neighbors = torch.as_tensor(indices[:, 1:], device=positions.device)
    offsets = (positions[neighbors] - positions[:, None]) / spacing
    normal_changes = normals[neighbors] - normals[:, None]
    curvatures = (normal_changes * offsets).sum(-1) / offsets.norm(dim=-1).clamp(min=1e-3)
    steps = (offsets * (normals[:, None] + normal_changes / 2)).sum(-1)
    crease_costs = normal_changes.square().sum(-1) * torch.where(curvatures < 0, 1, config.convex_weight)
    costs = (crease_costs + config.step_weight * steps.square()) / config.crease_scale
    return SurfaceGraph(neighbors, (-costs.clamp(max=20)).exp(), curvatures)
