"""Registers a surface's reflection to the surface itself, as rigidly as possible. All tensors are on the CPU.

The deformation has one rigid transform for each node of a graph on the surface. At first, only the nodes that already
fit are matched, and the others follow them. The matched region then grows along the surface, so a limb is moved onto
its counterpart from the trunk outward, whatever else lies closer in space.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import solveh_banded
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra, reverse_cuthill_mckee
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

from burnish.completion.mirror_planes import (
    SampleMatcher,
    find_part_planes,
    make_reflections,
    score_errors,
    transform_points,
)
from burnish.compute.segment_ops import find_representatives, segment_mean, segment_sum
from burnish.geometry.sampling import SurfaceSamples
from burnish.geometry.topology import find_unique_rows, label_components
from burnish.rasterization.camera import axis_angle_to_matrix

NODE_DOF_COUNT = 6  # a rotation vector and a translation


@dataclass(frozen=True)
class RegistrationConfig:
    """Lengths are in surface radii. Weights are relative to that of one matched point."""

    # The graph.
    sample_stride: int = 4  # over the matcher's samples
    neighbor_count: int = 8
    nodes_per_surface: int = 120  # the surface's area divided by that of a voxel's face
    min_node_point_count: int = 5

    # Growth. A node's score is the mean of `score_errors` at `node_score_scale`.
    node_score_scale: float = 0.015
    seed_score: float = 0.8
    seed_quantile: float = 0.85  # of the scores, where that is lower
    growth_score: float = 0.72  # the neighbors of a matched node above it are matched too
    max_growth_iteration_count: int = 14
    max_stalled_iteration_count: int = 3

    # The energy.
    robust_scale: float = 0.04  # while the region grows
    final_robust_scales: tuple[float, ...] = (0.04, 0.04, 0.015)  # one for each iteration that matches all nodes
    reverse_scale_ratio: float = 2  # for the matches from the surface to its reflection
    robust_exponent: float = 1.5
    max_cell_radius: int = 4
    stiffness: float = 0.06  # for each link between the points of two nodes
    bending_length: float = 0.4  # node sizes; converts the angle between two nodes to a distance
    joint_scale: float = 0.015  # above this residual an edge's cost grows linearly, so that bending collects at joints
    rotation_damping: float = 1e-4
    translation_damping: float = 0.003
    smoothing_iteration_count: int = 2


DEFAULT_CONFIG = RegistrationConfig()


class DeformationGraph:
    """N points of a surface, clustered into K nodes that E edges connect along the surface."""

    def __init__(
        self, samples: SurfaceSamples, sample_spacing: float, config: RegistrationConfig = DEFAULT_CONFIG
    ) -> None:
        self.points = samples[torch.arange(0, len(samples), config.sample_stride)]
        self.spacing = sample_spacing * config.sample_stride**0.5
        point_count = len(self.points)
        positions = self.points.positions
        self.node_size = self.spacing * (point_count / config.nodes_per_surface) ** 0.5
        # The normals keep apart two limbs that face each other.
        features = self._make_features(self.points)
        self._tree = KDTree(features)
        distances, neighbors = self._tree.query(features, config.neighbor_count + 1)
        self.neighbors = torch.as_tensor(neighbors)  # [N, neighbor_count + 1], from the point itself outward
        links = np.column_stack([np.arange(point_count).repeat(config.neighbor_count), neighbors[:, 1:].ravel()])

        # A node starts from a connected piece of surface within a voxel, and gets the geodesically nearest points.
        voxels = find_unique_rows(((positions + 1) / self.node_size).long().cpu().numpy())[1]
        pieces = torch.as_tensor(label_components(point_count, links[voxels[links[:, 0]] == voxels[links[:, 1]]]))
        sizes = pieces.bincount()
        seeds = find_representatives(pieces, positions)[1][sizes >= sizes.max().clamp(max=config.min_node_point_count)]
        seed_indices = seeds.cpu().numpy()
        graph = csr_array((distances[:, 1:].ravel() + 1e-6, links.T.astype(np.int32)), (point_count, point_count))
        sources = dijkstra(graph, False, seed_indices, return_predecessors=True, min_only=True)[2]
        sources[sources < 0] = seed_indices[KDTree(features[seed_indices]).query(features[sources < 0])[1]]
        node_ids = np.unique(sources, return_inverse=True)[1]
        self.node_count = int(node_ids.max()) + 1
        adjacency = csr_array((np.ones(len(links)), node_ids[links].T), (self.node_count, self.node_count))
        node_ids = reverse_cuthill_mckee(adjacency + adjacency.T, True).argsort()[node_ids]  # makes the Hessian banded
        self.node_ids = torch.as_tensor(node_ids)  # [N]
        self.centers = segment_mean(positions, self.node_ids, self.node_count)  # [K, 3]

        crossing_links = torch.as_tensor(links[node_ids[links[:, 0]] != node_ids[links[:, 1]]])
        first, second = self.node_ids[crossing_links].sort(1).values.T
        keys, edge_ids, self.link_counts = (first * self.node_count + second).unique(True, True, True)
        self.edges = torch.stack([keys // self.node_count, keys % self.node_count], 1)  # [E, 2] ascending in each row
        self.edge_positions = segment_mean(positions[crossing_links].mean(1), edge_ids, len(keys))  # [E, 3]

    def find_nearest_points(self, queries: SurfaceSamples) -> Tensor:
        return torch.as_tensor(self._tree.query(self._make_features(queries))[1])

    def smooth_point_values(self, values: Tensor, iteration_count: int) -> Tensor:
        """`values` [N, ...] diffused along the surface."""
        for _ in range(iteration_count):
            values = values.index_select(0, self.neighbors.flatten()).unflatten(0, self.neighbors.shape).mean(1)
        return values

    def sum_over_neighborhoods(self, values: Tensor) -> Tensor:
        """[K] the sum of `values` [K] over each node and its neighbors."""
        return values.float().index_add(0, self.edges.flatten(), values.float()[self.edges.flip(1).flatten()])

    def _make_features(self, points: SurfaceSamples) -> np.ndarray:
        return torch.cat([points.positions, self.spacing * points.normals], 1).cpu().numpy()


def register_reflection(
    graph: DeformationGraph, matcher: SampleMatcher, plane: Tensor, config: RegistrationConfig = DEFAULT_CONFIG
) -> Tensor:
    """[N, 3, 4] the transform of each of the graph's points to its counterpart, starting from `plane` [4]."""
    transforms = make_reflections(plane).repeat(graph.node_count, 1, 1)
    is_part = torch.zeros(graph.node_count, dtype=torch.bool)
    for mask, part_plane in find_part_planes(matcher, plane):
        is_inside = _average_over_nodes(graph, mask[:: config.sample_stride].float()) > 0.5
        transforms[is_inside] = make_reflections(part_plane)
        is_part |= is_inside

    mapped = transform_points(transforms[graph.node_ids], graph.points)
    scores = _score_nodes(graph, matcher(mapped.positions, mapped.normals).errors, config)
    scores = graph.sum_over_neighborhoods(scores) / graph.sum_over_neighborhoods(torch.ones_like(scores))
    is_seed = scores >= scores.quantile(config.seed_quantile).clamp(max=config.seed_score)
    is_matched = is_part | (is_seed & (graph.sum_over_neighborhoods(is_part) == 0))
    stalled_count = 0
    for _ in range(config.max_growth_iteration_count):
        transforms, scores = _step_transforms(graph, matcher, transforms, is_matched, config.robust_scale, config)
        is_added = ~is_matched & (graph.sum_over_neighborhoods(is_matched & (scores > config.growth_score)) > 0)
        is_matched |= is_added
        stalled_count = 0 if is_added.any() else stalled_count + 1
        if is_matched.all() or stalled_count == config.max_stalled_iteration_count:
            break
    for scale in config.final_robust_scales:
        transforms, _ = _step_transforms(graph, matcher, transforms, torch.ones_like(is_matched), scale, config)
    return graph.smooth_point_values(transforms[graph.node_ids], config.smoothing_iteration_count)


def _average_over_nodes(graph: DeformationGraph, values: Tensor) -> Tensor:
    return segment_mean(values[:, None], graph.node_ids, graph.node_count)[:, 0]


def _score_nodes(graph: DeformationGraph, errors: Tensor, config: RegistrationConfig) -> Tensor:
    return _average_over_nodes(graph, score_errors(errors, config.node_score_scale))


def _step_transforms(
    graph: DeformationGraph,
    matcher: SampleMatcher,
    transforms: Tensor,
    is_matched: Tensor,
    scale: float,
    config: RegistrationConfig,
) -> tuple[Tensor, Tensor]:
    """`transforms` [K, 3, 4] after one Gauss-Newton step, and the nodes' scores [K] before it."""
    points = graph.points
    pivots = _transform_positions(transforms, graph.centers)
    mapped = transform_points(transforms.index_select(0, graph.node_ids), points)
    forward = matcher(mapped.positions, mapped.normals, config.max_cell_radius)
    reverse_matcher = SampleMatcher(mapped.positions, mapped.normals, graph.spacing)
    reverse = reverse_matcher(points.positions, points.normals, config.max_cell_radius)

    # Each match moves one mapped point along one direction.
    is_point_matched = is_matched[graph.node_ids]
    forward_weights = is_point_matched * score_errors(forward.errors, scale) ** config.robust_exponent
    reverse_weights = score_errors(reverse.errors, config.reverse_scale_ratio * scale) ** config.robust_exponent
    reverse_weights *= is_point_matched & is_point_matched[reverse.indices]
    weights = torch.cat([forward_weights, reverse_weights])
    point_indices = torch.cat([torch.arange(len(points)), reverse.indices])
    offsets = torch.cat([forward.get_offsets(), -reverse.get_offsets()])
    directions = normalize(offsets + 1e-7 * torch.cat([forward.normals, reverse.normals]), dim=1)
    node_ids = graph.node_ids.index_select(0, point_indices)
    arms = mapped.positions.index_select(0, point_indices) - pivots.index_select(0, node_ids)
    rows = torch.cat([torch.linalg.cross(arms, directions), directions, offsets.norm(dim=1, keepdim=True)], 1)
    products = (rows[:, :-1] * weights[:, None])[:, :, None] * rows[:, None]
    systems = segment_sum(products, node_ids, graph.node_count)  # [K, 6, 7] a block of the Hessian, and the right side

    # Two adjacent nodes agree on the position of their border, and on their rotation.
    edge_transforms = transforms[graph.edges]  # [E, 2, 3, 4]
    borders = _transform_positions(edge_transforms, graph.edge_positions[:, None])
    relative = edge_transforms[:, 1, :, :3] @ edge_transforms[:, 0, :, :3].mT
    bending_length = config.bending_length * graph.node_size
    angles = (relative - relative.mT)[:, [2, 0, 1], [1, 2, 0]] / 2
    residuals = torch.cat([borders[:, 1] - borders[:, 0], bending_length * angles], 1)  # [E, 6]
    jacobians = torch.zeros(*graph.edges.shape, NODE_DOF_COUNT, NODE_DOF_COUNT)
    identity = torch.eye(3)
    jacobians[..., :3, :3] = torch.linalg.cross((borders - pivots[graph.edges])[:, :, None], identity[None, None])
    jacobians[..., :3, 3:] = identity
    jacobians[..., 3:, :3] = bending_length * identity
    jacobians[:, 1] *= -1
    edge_weights = config.stiffness * graph.link_counts * score_errors(residuals.norm(dim=1), config.joint_scale).sqrt()
    weighted = jacobians.mT * edge_weights[:, None, None, None]
    edge_systems = weighted @ torch.cat([jacobians, residuals[:, None, :, None].expand(-1, 2, -1, -1)], -1)
    systems.index_add_(0, graph.edges.flatten(), edge_systems.flatten(0, 1))
    systems[..., :-1] += torch.diag(torch.tensor([config.rotation_damping] * 3 + [config.translation_damping] * 3))

    steps = _solve_block_system(systems, graph.edges, weighted[:, 1] @ jacobians[:, 0])
    linear = axis_angle_to_matrix(steps[:, :3]) @ transforms[..., :3]
    translations = (pivots + steps[:, 3:])[..., None] - linear @ graph.centers[..., None]
    return torch.cat([linear, translations], -1), _score_nodes(graph, forward.errors, config)


def _transform_positions(transforms: Tensor, positions: Tensor) -> Tensor:
    return (transforms[..., :3] * positions[..., None, :]).sum(-1) + transforms[..., 3]


def _solve_block_system(systems: Tensor, edges: Tensor, edge_blocks: Tensor) -> Tensor:
    """[K, 6] for the diagonal blocks with the right sides [K, 6, 7], and the blocks below the diagonal [E, 6, 6]."""
    nodes = torch.arange(len(systems))
    block_rows = torch.cat([nodes, edges[:, 1]])[:, None, None]
    block_columns = torch.cat([nodes, edges[:, 0]])[:, None, None]
    dofs = torch.arange(NODE_DOF_COUNT)
    columns = NODE_DOF_COUNT * block_columns + dofs
    diagonals = NODE_DOF_COUNT * block_rows + dofs[:, None] - columns
    # The entries above the diagonal have negative indices, and land in spare rows that are cut off.
    band_count = int(diagonals.max()) + 1
    bands = torch.zeros(NODE_DOF_COUNT * len(systems), band_count + NODE_DOF_COUNT, dtype=torch.float64).T
    bands[diagonals, columns] = torch.cat([systems[..., :-1], edge_blocks]).double()
    steps = solveh_banded(bands[:band_count].cpu().numpy(), systems[..., -1].flatten().cpu().numpy(), lower=True)
    return torch.as_tensor(steps, dtype=torch.float32).view(-1, NODE_DOF_COUNT)
