"""Describes surface points by shape alone, with no use of parts or UVs: thickness, concavity and spectral embeddings.

The view network was trained on these values, so the constants are part of its architecture.
"""

import numpy as np
import torch
from scipy.sparse import coo_array, diags_array
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

from burnish.geometry.surface_graph import SurfaceGraph, build_surface_graph

POINT_COUNT = 4096

# Columns of a descriptor.
MEDIAL_POINT = slice(0, 3)  # the center of the largest ball inside the shape that touches the point
GEODESIC_EMBEDDING = slice(3, 15)  # distances in it grow with the distance along the surface
PART_EMBEDDING = slice(15, 35)  # a unit vector that is nearly constant between concave creases
LOCAL_SHAPE = slice(35, 44)  # scalars of about unit variance, equal on mirrored limbs in any pose
LOG_THICKNESS = 35
DESCRIPTOR_DIM = 44

SPACING_NEIGHBOR_COUNT = 10
SPACING_NEIGHBOR_DISTANCE = 1.7  # of the last of them, in spacings
# Medial balls, in surface radii.
BALL_TEST_STRIDE = 3  # of the points that may bound a ball
BALL_SOFTENING = 0.025  # smaller bumps do not bound a ball
MAX_BALL_RADIUS = 0.8
MEAN_LOG_RADIUS = -2.3
# Eigenvectors of the graph Laplacian.
GEODESIC_SHIFT = 2e-3
GEODESIC_EXPONENT = -0.75  # on an eigenvalue
PART_SHIFT = 4e-3
PART_EXPONENT = -0.5
MIN_EDGE_WEIGHT = 0.004
EXTRA_EIGENVECTOR_COUNT = 6  # they speed up the convergence of the others
ITERATION_COUNT = 2  # of two solves each


def compute_shape_descriptors(positions: Tensor, normals: Tensor) -> Tensor:
    """[POINT_COUNT, DESCRIPTOR_DIM] for points [POINT_COUNT, 3] that cover the outside of a shape evenly."""
    points = positions.cpu().numpy()
    distances, _ = KDTree(points).query(points[::8], SPACING_NEIGHBOR_COUNT)
    graph = build_surface_graph(
        positions, normals, float(np.median(distances[:, -1])) / SPACING_NEIGHBOR_DISTANCE + 1e-4
    )

    def smooth_values(values: Tensor, iteration_count: int = 1) -> Tensor:
        for _ in range(iteration_count):
            values = (values + values[graph.neighbors].sum(1)) / (1 + graph.neighbors.shape[1])
        return values

    eigenvalues, eigenvectors = _compute_eigenvectors(
        graph, torch.ones_like(graph.smoothness), GEODESIC_EMBEDDING, GEODESIC_SHIFT
    )
    geodesic = eigenvectors * eigenvalues**GEODESIC_EXPONENT
    geodesic /= geodesic.square().sum(1).mean().sqrt()
    part_eigenvalues, parts = _compute_eigenvectors(
        graph, graph.smoothness + MIN_EDGE_WEIGHT, PART_EMBEDDING, PART_SHIFT
    )

    inner_radii, outer_radii = _compute_ball_radii(positions, normals)
    log_thickness = smooth_values(inner_radii.log())
    curvature = graph.curvatures.mean(1)
    crease_density = 1 - graph.smoothness.mean(1)
    local_shape = [
        log_thickness - MEAN_LOG_RADIUS,
        smooth_values(log_thickness, 2) - MEAN_LOG_RADIUS,
        outer_radii.log() + 1,
        3 * curvature,
        3 * smooth_values(curvature, 2),
        3 * crease_density - 1,
        3 * smooth_values(crease_density, 2) - 1,
        2 * geodesic.norm(dim=1) - 2,  # high at the ends of limbs
        (eigenvectors.square().mean(1) + 1e-4).log(),
    ]
    columns = [
        smooth_values(positions - normals * log_thickness.exp()[:, None]),
        geodesic,
        normalize(parts * part_eigenvalues**PART_EXPONENT, dim=1),
        torch.stack(local_shape, 1),
    ]
    return torch.cat(columns, 1)


def _compute_ball_radii(positions: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
    """[N] the radius of the largest empty ball that touches each point from the inside, and [N] from the outside."""
    others = positions[::BALL_TEST_STRIDE]
    depths = torch.addmm((positions * normals).sum(1, keepdim=True), normals, others.T, alpha=-1)
    inverse_radii = depths.div_(torch.cdist(positions, others).square_().add_(BALL_SOFTENING**2))
    inner, outer = (
        1 / (2 * inverse).clamp(min=1 / MAX_BALL_RADIUS) for inverse in (inverse_radii.amax(1), -inverse_radii.amin(1))
    )
    return inner, outer


def _compute_eigenvectors(graph: SurfaceGraph, weights: Tensor, columns: slice, shift: float) -> tuple[Tensor, Tensor]:
    """The smallest eigenvalues [C], plus `shift`, and unit-variance eigenvectors [N, C] of the Laplacian.

    weights: [N, K] of the edges. Inverse subspace iteration, unlike Lanczos, takes the same time on any graph.
    """
    node_count, neighbor_count = weights.shape
    count = columns.stop - columns.start
    edges = np.arange(node_count).repeat(neighbor_count), graph.neighbors.cpu().numpy().ravel()
    adjacency = coo_array((weights.cpu().numpy().ravel().astype(float) / 2, edges), (node_count, node_count))
    adjacency = adjacency + adjacency.T
    laplacian = (diags_array(adjacency.sum(1) + shift) - adjacency).tocsc()
    factors = splu(laplacian, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    basis = np.random.default_rng(0).normal(size=(node_count, count + EXTRA_EIGENVECTOR_COUNT))
    for _ in range(ITERATION_COUNT):
        basis, _ = np.linalg.qr(factors.solve(factors.solve(basis - basis.mean(0))))
    eigenvalues, rotation = np.linalg.eigh(basis.T @ (laplacian @ basis))
    return weights.new_tensor(eigenvalues[:count]), weights.new_tensor(basis @ rotation[:, :count] * node_count**0.5)
