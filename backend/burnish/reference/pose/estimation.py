"""Estimates the pose of a reference that no rigid view matches, and how well each part of the mesh matches in it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.compute.segment_ops import segment_sum
from burnish.geometry.sampling import SurfaceSamples, compute_component_statistics
from burnish.geometry.surface import Surface
from burnish.imaging import apply_smoothstep
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.alignment.aligner import Aligner
from burnish.reference.alignment.appearance import AppearanceMatcher
from burnish.reference.foreground import Foreground
from burnish.reference.pose.deformation_graph import DeformationGraph
from burnish.reference.pose.fitting import PoseFitter
from burnish.reference.pose.patch_matching import ClayPatches, PatchFeatures
from burnish.reference.pose.solver import compute_strains
from burnish.reference.pose.view_search import search_view


@dataclass(frozen=True)
class PoseEstimationConfig:
    """Lengths are in surface radii."""

    patch_radius: float = 0.7  # patch sizes; a patch is compared with the image's patches within this
    patch_distance_weight: float = 0.5  # on the distance beyond that radius, against the cosine between features
    contour_spacing: float = 0.008  # the distance along the contour that is due to its sampling
    max_inlier_error: float = 0.006

    # The weights of the score's terms, beside 1 for the feature similarity.
    edge_weight: float = 0.3
    inlier_weight: float = 0.2
    strain_weight: float = 8

    # The confidence of a node.
    node_strain_weight: float = 6
    node_contour_weight: float = 8
    prior_weight: float = 0.2  # of the whole object's mean, in a node's mean of its patches or contour points
    neighbor_blend: float = 0.6  # of the adjacent nodes' mean
    confidence_range: tuple[float, float] = (0.25, 0.36)  # smoothstep edges
    min_extent_ratio: float = 1.5  # of a matched component's largest extent to the mean contour error


DEFAULT_CONFIG = PoseEstimationConfig()


@dataclass(frozen=True)
class Pose:
    """Cameras are in the foreground's pixels."""

    surface: Surface  # deformed; it has the triangles of the rest surface
    camera: OrbitCamera  # of `surface`
    rest_camera: OrbitCamera  # shows the rest surface from the same side
    image_patches: PatchFeatures
    clay: ClayPatches  # of `surface`
    score: float  # about 0.9 for the same object, and 0.5 for another of its kind
    edge_score: float  # as in `Alignment`
    graph: DeformationGraph
    node_confidence: Tensor  # [K]
    is_resolved: Tensor  # [T] bool; false on components that are smaller than the error of the fit

    def compute_confidence(self, points: SurfaceSamples) -> Tensor:
        """[N] from 0 to 1: whether the part around each of `points`, on the rest surface, matches the image."""
        skin = self.graph.compute_skin_weights(points.positions, self.graph.config.interpolation_count)
        return (self.node_confidence[skin.nodes] * skin.weights).sum(1) * self.is_resolved[points.triangle_indices]


def estimate_pose(
    aligner: Aligner,
    foreground: Foreground,
    aligned_camera: OrbitCamera,
    *,
    is_side_known: bool,
    config: PoseEstimationConfig = DEFAULT_CONFIG,
) -> Pose:
    """aligned_camera: the best rigid match. is_side_known: whether it is known to show the right side."""
    surface = aligner.surface
    view = search_view(surface, aligner.shadow_maps, foreground, aligned_camera, is_side_known=is_side_known)
    fitter = PoseFitter(surface, foreground, view)
    fitter.fit_patches()
    fitter.fit_edges()
    posed, camera = fitter.make_posed_surface()
    graph = fitter.graph

    clay = fitter.render_patches(posed, camera)
    image = fitter.image_patches
    distances = torch.cdist(camera.project(clay.get_positions(posed))[:, :2], image.pixel_coords) / image.patch_size
    penalties = config.patch_distance_weight * (distances - config.patch_radius).clamp(min=0)
    similarities = (clay.patches.features @ image.features.T - penalties).amax(1).clamp(min=0)
    contour = fitter.match_contour()
    offsets = (view.camera.project(contour.positions)[:, :2] - contour.targets) / view.camera.scale
    errors = torch.maximum(contour.distances - config.contour_spacing, (offsets * contour.normals).sum(1).abs())
    strains = compute_strains(graph, fitter.deformation).norm(dim=1)
    edge_score = float(AppearanceMatcher(posed, Aligner(posed).shadow_maps, foreground, camera[None]).edge_scores)
    score = (
        clay.patches.coverage @ similarities / clay.patches.coverage.sum()
        + config.edge_weight * edge_score
        + config.inlier_weight * (errors < config.max_inlier_error).float().mean()
        - config.strain_weight * strains.mean()
    )

    node_scores = (
        _average_at_nodes(graph, similarities, clay.get_positions(surface), config)
        - config.node_contour_weight * _average_at_nodes(graph, errors, contour.rest_points, config)
        - config.node_strain_weight * _average_over_edges(graph, strains[:, None].expand(-1, 2))
    )
    neighbor_scores = _average_over_edges(graph, node_scores[graph.edges.flip(1)])
    node_confidence = apply_smoothstep(
        node_scores.lerp(neighbor_scores, config.neighbor_blend), *config.confidence_range
    )
    extents = compute_component_statistics(surface).extents[surface.component_ids, 0]
    is_resolved = extents > config.min_extent_ratio * errors.mean()
    rest_camera = _extract_rigid_camera(fitter)
    return Pose(posed, camera, rest_camera, image, clay, float(score), edge_score, graph, node_confidence, is_resolved)


def _average_at_nodes(graph: DeformationGraph, values: Tensor, points: Tensor, config: PoseEstimationConfig) -> Tensor:
    """[K] the mean of `values` [N] at the rest `points` [N, 3] that each node moves."""
    skin = graph.compute_skin_weights(points)
    terms = skin.weights[..., None] * torch.stack([values, torch.ones_like(values)], 1)[:, None]
    sums, weights = segment_sum(terms.flatten(0, 1), skin.nodes.flatten(), len(graph.rest_positions)).T
    return (sums + config.prior_weight * values.mean()) / (weights + config.prior_weight)


def _average_over_edges(graph: DeformationGraph, values: Tensor) -> Tensor:
    """[K] each node's mean of `values` [E, 2], which has one value for either end of an edge."""
    nodes = graph.edges.flatten()
    node_count = len(graph.rest_positions)
    return segment_sum(values.flatten(), nodes, node_count) / nodes.bincount(minlength=node_count).clamp(min=1)


def _extract_rigid_camera(fitter: PoseFitter) -> OrbitCamera:
    """The fitter's camera, composed with the transform of the node whose rotation is the most typical."""
    deformation = fitter.deformation
    camera = fitter.view.camera
    rotations = deformation.rotations.flatten(1)
    node = torch.cdist(rotations, rotations).sum(1).argmin()
    origin = deformation.positions[node] - deformation.matrices[node] @ fitter.graph.rest_positions[node]
    scale = camera.scale * deformation.log_scales.median().exp()
    center = camera.project(origin[None])[0, :2]
    return OrbitCamera(camera.rotation @ deformation.rotations[node], camera.perspective, scale, center)
