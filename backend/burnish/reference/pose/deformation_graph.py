"""An embedded deformation graph: nodes spread along the surface, each with a similarity transform."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

from burnish.geometry.sampling import sample_surface
from burnish.geometry.surface import Surface


@dataclass(frozen=True)
class DeformationGraphConfig:
    sample_count: int = 4000  # approximate, after one sample per voxel is kept
    oversampling: int = 5
    neighbor_count: int = 8  # per sample
    min_gap_cosine: float = 0.45  # two samples whose normals both point at the other lie across a gap
    gap_length_scale: float = 6  # multiplies the length of an edge across a gap
    node_count: int = 140
    influence_count: int = 4  # nodes per point
    interpolation_count: int = 3  # samples per vertex


DEFAULT_CONFIG = DeformationGraphConfig()


@dataclass(frozen=True)
class Deformation:
    """The transform of each of K nodes."""

    positions: Tensor  # [K, 3]
    rotations: Tensor  # [K, 3, 3]
    log_scales: Tensor  # [K]

    @property
    def matrices(self) -> Tensor:
        """[K, 3, 3] the linear part."""
        return self.rotations * self.log_scales.exp()[:, None, None]


@dataclass(frozen=True)
class SkinWeights:
    """The nodes that move each of N points."""

    nodes: Tensor  # [N, I]
    weights: Tensor  # [N, I] rows sum to 1


class DeformationGraph:
    """Distances are geodesic, so a limb moves independently of the body beside it. Loose parts follow the nearest."""

    def __init__(self, surface: Surface, config: DeformationGraphConfig = DEFAULT_CONFIG) -> None:
        self.config = config
        samples, _ = sample_surface(surface, config.oversampling * config.sample_count)
        positions, normals = samples.positions.cpu().numpy(), samples.normals.cpu().numpy()
        voxel_size = float(surface.areas.sum() / config.sample_count) ** 0.5
        _, indices = np.unique(np.floor(positions / voxel_size) @ [1, 2**16, 2**32], return_index=True)
        positions, normals = positions[indices], normals[indices]
        self._tree = KDTree(positions)
        adjacency = _connect_samples(self._tree, normals, config)
        node_indices, geodesics = _select_nodes(adjacency, min(config.node_count, len(positions)))

        # The weights fall to zero at the nearest node that has no influence.
        distances, nodes = torch.as_tensor(geodesics.T).float().topk(config.influence_count + 1, largest=False)
        weights = normalize((1 - distances[:, :-1] / distances[:, -1:]).square() + 1e-6, p=1, dim=1)
        self._sample_weights = SkinWeights(nodes[:, :-1].to(surface.device), weights.to(surface.device))
        self.rest_positions = surface.positions.new_tensor(positions[node_indices])  # [K, 3]
        # Nodes are adjacent if they are the nearest node and the second or third nearest of a sample.
        pairs = torch.cat([nodes[:, [0, 1]], nodes[:, [0, 2]]]).sort(1).values
        self.edges = pairs.unique(dim=0).to(surface.device)  # [E, 2]

    def make_identity(self) -> Deformation:
        positions = self.rest_positions
        rotations = torch.eye(3, device=positions.device).expand(len(positions), 3, 3)
        return Deformation(positions, rotations, positions.new_zeros(len(positions)))

    def compute_skin_weights(self, rest_points: Tensor, neighbor_count: int = 1) -> SkinWeights:
        """For `rest_points` [N, 3], interpolated between the `neighbor_count` nearest samples."""
        distances, indices = self._tree.query(rest_points.cpu().numpy(), list(range(1, neighbor_count + 1)))
        indices = torch.as_tensor(indices, device=rest_points.device)
        blend_weights = normalize(1 / (rest_points.new_tensor(distances) + 1e-4), p=1, dim=1)
        weights = self._sample_weights.weights[indices] * blend_weights[..., None]
        return SkinWeights(self._sample_weights.nodes[indices].flatten(1), weights.flatten(1))

    def deform_points(self, deformation: Deformation, rest_points: Tensor, skin: SkinWeights) -> Tensor:
        """[N, 3] by linear blend skinning."""
        matrices = deformation.matrices
        translations = deformation.positions - (matrices @ self.rest_positions[..., None])[..., 0]
        transforms = _blend_nodes(torch.cat([matrices, translations[..., None]], 2), skin)  # [N, 3, 4]
        return (transforms[..., :3] * rest_points[:, None]).sum(-1) + transforms[..., 3]

    def deform_surface(self, deformation: Deformation, surface: Surface) -> Surface:
        """The result may extend beyond the unit sphere."""
        skin = self.compute_skin_weights(surface.positions, self.config.interpolation_count)
        rotations = _blend_nodes(deformation.rotations, skin)[surface.triangles]  # [T, 3, 3, 3]
        return replace(
            surface,
            positions=self.deform_points(deformation, surface.positions, skin),
            normals=normalize((rotations * surface.normals[:, :, None]).sum(-1), dim=-1),
            face_normals=normalize((rotations.sum(1) * surface.face_normals[:, None]).sum(-1), dim=-1),
        )


def _blend_nodes(values: Tensor, skin: SkinWeights) -> Tensor:
    """[N, ...] the weighted sums of `values` [K, ...]."""
    sums = torch.nn.functional.embedding_bag(skin.nodes, values.flatten(1), per_sample_weights=skin.weights, mode="sum")
    return sums.unflatten(1, values.shape[1:])


def _connect_samples(tree: KDTree, normals: np.ndarray, config: DeformationGraphConfig) -> csr_array:
    """[N, N] the edge lengths of a connected graph over the points of `tree`."""
    positions = tree.data
    lengths, neighbors = tree.query(positions, list(range(2, min(config.neighbor_count + 1, tree.n) + 1)))
    directions = (positions[neighbors] - positions[:, None]) / lengths[..., None]
    cosines = np.minimum((directions * normals[:, None]).sum(-1), -(directions * normals[neighbors]).sum(-1))
    lengths = lengths * np.where(cosines > config.min_gap_cosine, config.gap_length_scale, 1)
    rows = np.arange(tree.n).repeat(neighbors.shape[1])
    adjacency = coo_array((lengths.ravel(), (rows, neighbors.ravel())), (tree.n, tree.n)).tocsr()

    # Link the smallest component to the nearest sample outside it, until one component is left.
    component_count, labels = connected_components(adjacency, directed=False)
    for _ in range(component_count - 1):
        values, counts = np.unique(labels, return_counts=True)
        is_inside = labels == values[counts.argmin()]
        inside, outside = is_inside.nonzero()[0], (~is_inside).nonzero()[0]
        distances, nearest = KDTree(positions[inside]).query(positions[outside])
        best = distances.argmin()
        adjacency += coo_array(([distances[best]], ([inside[nearest[best]]], [outside[best]])), adjacency.shape)
        labels[inside] = labels[outside[best]]
    return adjacency.maximum(adjacency.T)


def _select_nodes(adjacency: csr_array, node_count: int) -> tuple[list[int], np.ndarray]:
    """Farthest point sampling. Returns the sample indices, and the geodesic distances [K, N] from them."""
    indices: list[int] = []
    distances = []
    min_distances = np.full(adjacency.shape[0], np.inf)
    for _ in range(node_count):
        indices.append(int(min_distances.argmax()))
        distances.append(dijkstra(adjacency, indices=indices[-1]))
        min_distances = np.minimum(min_distances, distances[-1])
    return indices, np.stack(distances)
