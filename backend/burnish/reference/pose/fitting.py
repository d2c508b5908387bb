"""Fits a deformation graph to a reference: first to its DINOv2 patches, then to its contour and interior edges."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from burnish.geometry.surface import Surface
from burnish.rasterization.barycentrics import compute_barycentrics, interpolate_corners
from burnish.rasterization.camera import OrbitCamera
from burnish.rasterization.rasterizer import rasterize_triangles
from burnish.reference.alignment.aligner import Aligner
from burnish.reference.alignment.contour import match_contours, trace_contours
from burnish.reference.foreground import Foreground
from burnish.reference.pose.deformation_graph import DeformationGraph
from burnish.reference.pose.edge_matching import EdgeMatcher
from burnish.reference.pose.patch_matching import (
    ClayPatches,
    PatchFeatures,
    extract_clay_patches,
    extract_image_patches,
    match_patches,
)
from burnish.reference.pose.solver import ImageConstraints, update_deformation
from burnish.reference.pose.view_search import ViewMatch

# From pixel coordinates [N, 2] and a search sigma to the `targets` and `directions` of `ImageConstraints`.
PointMatcher = Callable[[Tensor, float], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class FittingStage:
    """A pair is the value at the first and at the last iteration."""

    iteration_count: int
    stiffness: tuple[float, float]
    point_sigma: tuple[float, float]  # of the search: surface radii for patches, pixels for edges
    point_weight: tuple[float, float]
    contour_scale: tuple[float, float]  # of the robust weights, in surface radii
    contour_weight: tuple[float, float]


@dataclass(frozen=True)
class PoseFittingConfig:
    coarse_stage: FittingStage = FittingStage(8, (25, 4), (0.35, 0.13), (2, 2), (0.1, 0.05), (0.01, 0.5))
    fine_stage: FittingStage = FittingStage(12, (4, 3), (0.14, 0.06), (1, 0.01), (0.06, 0.018), (1, 3))
    edge_stage: FittingStage = FittingStage(6, (3, 3), (5, 2), (0.7, 2), (0.02, 0.012), (3, 3))
    patch_count: int = 170
    patch_variance: float = 0.4  # in squared patch sizes; added to that of a patch's matches
    patch_outlier_scale: float = 1.5  # multiple of `point_sigma`
    image_size: int = 400  # pixels; of the foreground, for its contour
    padding_fraction: float = 0.25  # of `image_size`, on each side that does not truncate the object
    contour_point_count: int = 500
    normal_weight: float = 0.06  # surface radii; see `match_contours`


DEFAULT_CONFIG = PoseFittingConfig()


@dataclass(frozen=True)
class ContourMatches:
    """Each point of the mesh's contour and of the reference's, with the nearest point on the other."""

    rest_points: Tensor  # [N, 3]
    positions: Tensor  # [N, 3] deformed
    targets: Tensor  # [N, 2] pixels
    normals: Tensor  # [N, 2] of the reference's contour
    normal_cosines: Tensor  # [N] between the two contours
    distances: Tensor  # [N] surface radii


class PoseFitter:
    """The camera stays fixed, in the foreground's pixels; the deformation also absorbs its error."""

    def __init__(
        self, surface: Surface, foreground: Foreground, view: ViewMatch, config: PoseFittingConfig = DEFAULT_CONFIG
    ) -> None:
        self.surface = surface
        self.foreground = foreground
        self.view = view
        self.config = config
        self.graph = DeformationGraph(surface)
        self.deformation = self.graph.make_identity()
        self.image_patches = extract_image_patches(foreground.color, foreground.alpha, config.patch_count)
        self._proxy_skin = self.graph.compute_skin_weights(surface.proxy_mesh[0])
        _, alpha, self._scale_factor = foreground.resize_to(config.image_size)
        padding = round(config.padding_fraction * config.image_size)
        left, top, right, bottom = (0 if is_truncated else padding for is_truncated in foreground.is_truncated)
        self._mask = pad(alpha, (left, right, top, bottom)) > 0.5 * alpha.max()
        self._origin = alpha.new_tensor([-left, -top]) / self._scale_factor
        self._contour = trace_contours(self._mask[None], config.contour_point_count)

    def fit_patches(self) -> None:
        """The second stage renders the result of the first, whose features resemble the reference's more."""
        self._fit_clay_patches(self.config.coarse_stage, self.view.clay)
        self._fit_clay_patches(self.config.fine_stage, self.render_patches(*self.make_posed_surface()))

    def fit_edges(self) -> None:
        posed, camera = self.make_posed_surface()
        edges = EdgeMatcher(posed, self.foreground, camera)
        rest_points, _ = self.surface.interpolate_points(edges.triangle_indices, edges.barycentrics)
        self._run_stage(self.config.edge_stage, rest_points, edges.match_points)

    def make_posed_surface(self) -> tuple[Surface, OrbitCamera]:
        """The deformed surface scaled to the unit sphere, and its camera."""
        posed = self.graph.deform_surface(self.deformation, self.surface)
        radius = posed.positions.norm(dim=1).max()
        camera = self.view.camera
        camera = replace(camera, scale=camera.scale * radius, perspective=camera.perspective * radius)
        return replace(posed, positions=posed.positions / radius), camera

    def render_patches(self, posed: Surface, camera: OrbitCamera) -> ClayPatches:
        return extract_clay_patches(posed, Aligner(posed).shadow_maps, camera, self.config.patch_count)

    def match_contour(self) -> ContourMatches:
        config = self.config
        rest_positions, triangles = self.surface.proxy_mesh
        positions = self.graph.deform_points(self.deformation, rest_positions, self._proxy_skin)
        camera = self.view.camera.crop_and_scale(self._origin, self._scale_factor)
        screen_vertices = camera.project(positions)
        index, _ = rasterize_triangles(screen_vertices[None], triangles, *self._mask.shape)
        contour = trace_contours(index >= 0, config.contour_point_count)
        triangle_indices = index.flatten()[contour.pixel_indices[0]].clamp(min=0)
        corners = triangles[triangle_indices]
        identity = torch.arange(len(corners), device=corners.device)
        barycentrics = compute_barycentrics(screen_vertices[corners][..., :2], identity, contour.points[0])
        normal_weight = float(config.normal_weight * camera.scale)
        (indices,), (targets,), (normals,) = match_contours(contour, self._contour, normal_weight)
        return ContourMatches(
            rest_points=interpolate_corners(rest_positions[corners], barycentrics)[indices],
            positions=interpolate_corners(positions[corners], barycentrics)[indices],
            targets=targets / self._scale_factor + self._origin,
            normals=normals,
            normal_cosines=(normals * contour.normals[0, indices]).sum(1),
            distances=(targets - contour.points[0, indices]).norm(dim=1) / camera.scale,
        )

    def _fit_clay_patches(self, stage: FittingStage, clay: ClayPatches) -> None:
        self._run_stage(stage, clay.get_positions(self.surface), functools.partial(self._match_patches, clay.patches))

    def _run_stage(self, stage: FittingStage, rest_points: Tensor, match_points: PointMatcher) -> None:
        graph = self.graph
        camera = self.view.camera
        skin = graph.compute_skin_weights(rest_points)
        ranges = stage.stiffness, stage.point_sigma, stage.point_weight, stage.contour_scale, stage.contour_weight
        for iteration in range(stage.iteration_count):
            stiffness, sigma, point_weight, contour_scale, contour_weight = (
                start * (end / start) ** (iteration / (stage.iteration_count - 1)) for start, end in ranges
            )
            positions = graph.deform_points(self.deformation, rest_points, skin)
            targets, directions = match_points(camera.project(positions)[:, :2], sigma)
            contour = self.match_contour()
            weights = contour.normal_cosines.clamp(min=0) / (1 + (contour.distances / contour_scale).square())
            contour_directions = (contour.normals * (contour_weight * weights).sqrt()[:, None])[:, None]
            contour_skin = graph.compute_skin_weights(contour.rest_points)
            constraints = [
                ImageConstraints(skin, positions, targets, directions * point_weight**0.5),
                ImageConstraints(contour_skin, contour.positions, contour.targets, contour_directions),
            ]
            self.deformation = update_deformation(graph, self.deformation, camera, constraints, stiffness)

    def _match_patches(self, patches: PatchFeatures, pixel_coords: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
        """A `PointMatcher`. A patch is constrained least in the direction in which its matches are spread."""
        config = self.config
        image = self.image_patches
        sigma *= float(self.view.camera.scale)
        plan = match_patches(patches, image, torch.cdist(pixel_coords, image.pixel_coords).square() / (2 * sigma**2))
        probabilities = normalize(plan, p=1, dim=1, eps=1e-30)
        targets = probabilities @ image.pixel_coords
        offsets = (image.pixel_coords - targets[:, None]) / image.patch_size
        covariances = (offsets * probabilities[..., None]).mT @ offsets
        covariances += config.patch_variance * torch.eye(2, device=plan.device)
        distances = (targets - pixel_coords).norm(dim=1) / (config.patch_outlier_scale * sigma)
        weights = torch.minimum(plan.sum(1), patches.coverage) / (1 + distances.square())
        directions = torch.linalg.cholesky(covariances.cpu()).inverse().to(plan.device)
        return targets, directions * weights.sqrt()[:, None, None]
