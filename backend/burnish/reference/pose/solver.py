"""Gauss-Newton steps that move points of the surface to targets in an image, as rigidly as possible."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.compute.segment_ops import segment_sum
from burnish.rasterization.camera import OrbitCamera, axis_angle_to_matrix
from burnish.reference.pose.deformation_graph import Deformation, DeformationGraph, SkinWeights

PARAMETER_COUNT = 7  # per node: a translation, a rotation vector and a log scale, all about the origin


@dataclass(frozen=True)
class SolverConfig:
    """Lengths are in surface radii."""

    bending_length: float = 0.08  # converts the rotation between adjacent nodes to a length
    scaling_length: float = 0.2  # the same for their log scale ratio
    strain_scale: float = 0.002  # above it, an edge's cost grows linearly, so that bending gathers at joints
    damping: float = 2e-4  # on the motion of each node

    # Bounds that keep a fit finite when it diverges, as on an image of small objects that are far apart.
    max_coordinate: float = 2
    max_log_scale: float = 2


DEFAULT_CONFIG = SolverConfig()


@dataclass(frozen=True)
class ImageConstraints:
    """Each of N points is to project to its target. The residual is `directions` times the difference."""

    skin: SkinWeights
    positions: Tensor  # [N, 3] deformed
    targets: Tensor  # [N, 2] pixels
    directions: Tensor  # [N, R, 2] scaled by the square root of their weights


def compute_strains(graph: DeformationGraph, deformation: Deformation, config: SolverConfig = DEFAULT_CONFIG) -> Tensor:
    """[E, 7] the difference between the transforms of each edge's nodes, as lengths."""
    first, second = graph.edges.T
    half_edges = (graph.rest_positions[second] - graph.rest_positions[first]) / 2
    matrices = deformation.matrices
    gaps = deformation.positions[first] - deformation.positions[second]
    gaps = gaps + ((matrices[first] + matrices[second]) @ half_edges[..., None])[..., 0]
    relative = deformation.rotations[first] @ deformation.rotations[second].mT
    rotation_vectors = (relative - relative.mT)[:, [2, 0, 1], [1, 2, 0]] / 2
    log_ratios = (deformation.log_scales[first] - deformation.log_scales[second])[:, None]
    return torch.cat([gaps, config.bending_length * rotation_vectors, config.scaling_length * log_ratios], 1)


def update_deformation(
    graph: DeformationGraph,
    deformation: Deformation,
    camera: OrbitCamera,
    constraints: list[ImageConstraints],
    stiffness: float,
    config: SolverConfig = DEFAULT_CONFIG,
) -> Deformation:
    """One step. stiffness: the weight of an edge, relative to the constraints."""
    positions = deformation.positions
    node_count = len(positions)
    identity = torch.eye(PARAMETER_COUNT, device=positions.device)
    hessian = positions.new_zeros(node_count**2, PARAMETER_COUNT**2)
    gradient = positions.new_zeros(node_count, PARAMETER_COUNT)

    def add_terms(skin: SkinWeights, jacobians: Tensor, residuals: Tensor) -> None:
        """jacobians: [N, R, 7] of residuals [N, R], with respect to the blended parameters."""
        pairs = (skin.nodes[:, :, None] * node_count + skin.nodes[:, None]).flatten()
        pair_weights = (skin.weights[:, :, None] * skin.weights[:, None]).flatten(1)
        blocks = pair_weights[..., None] * (jacobians.mT @ jacobians).flatten(1)[:, None]
        hessian.index_add_(0, pairs, blocks.flatten(0, 1))
        terms = skin.weights[..., None] * (residuals[:, None] @ jacobians)
        gradient.add_(segment_sum(terms.flatten(0, 1), skin.nodes.flatten(), node_count))

    for constraint in constraints:
        projected = camera.project(constraint.positions)
        offsets = (projected[:, :2] - camera.center) / camera.scale
        projection = camera.rotation[:2] - camera.perspective * offsets[..., None] * camera.rotation[2]  # [N, 2, 3]
        projection = projection * (1 - camera.perspective * projected[:, 2, None, None])
        differences = (projected[:, :2] - constraint.targets) / camera.scale
        jacobians = constraint.directions @ projection @ _compute_point_jacobians(constraint.positions)
        add_terms(constraint.skin, jacobians, (constraint.directions * differences[:, None]).sum(-1))

    lengths = positions.new_tensor([config.bending_length] * 3 + [config.scaling_length])
    strains = compute_strains(graph, deformation, config)
    scales = (stiffness / (1 + strains.norm(dim=1, keepdim=True) / config.strain_scale)).sqrt()
    angular_jacobians = (lengths[:, None] * identity[3:]).expand(len(strains), -1, -1)
    jacobians = torch.cat([_compute_point_jacobians(positions[graph.edges].mean(1)), angular_jacobians], 1)
    signs = positions.new_tensor([1, -1]).expand(len(strains), 2)
    add_terms(SkinWeights(graph.edges, signs), jacobians * scales[..., None], strains * scales)

    node_jacobians = _compute_point_jacobians(positions)
    jacobians = config.damping**0.5 * torch.cat([node_jacobians, identity[3:].expand(node_count, -1, -1)], 1)
    nodes = torch.arange(node_count, device=positions.device)[:, None]
    add_terms(SkinWeights(nodes, torch.ones_like(positions[:, :1])), jacobians, torch.zeros_like(gradient))

    matrix = hessian.view(node_count, node_count, PARAMETER_COUNT, -1).transpose(1, 2).reshape(gradient.numel(), -1)
    factor, _ = torch.linalg.cholesky_ex(matrix.cpu().double())
    step = -torch.cholesky_solve(gradient.view(-1, 1).cpu().double(), factor).float().nan_to_num(0, 0, 0)
    step = step.to(positions.device).view_as(gradient)
    return Deformation(
        (positions + (node_jacobians @ step[..., None])[..., 0]).clamp(-config.max_coordinate, config.max_coordinate),
        axis_angle_to_matrix(step[:, 3:6]) @ deformation.rotations,
        (deformation.log_scales + step[:, 6]).clamp(-config.max_log_scale, config.max_log_scale),
    )


def _compute_point_jacobians(points: Tensor) -> Tensor:
    """[N, 3, 7] of `points` [N, 3] with respect to a node's parameters."""
    identity = torch.eye(3, device=points.device).expand(len(points), 3, 3)
    return torch.cat([identity, torch.linalg.cross(identity, points[:, None]).mT, points[..., None]], 2)
