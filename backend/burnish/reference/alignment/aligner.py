"""Estimates the camera of a foreground: silhouette search, contour refinement, then appearance scoring."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.geometry.surface import Surface, make_fibonacci_sphere
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.alignment.appearance import AppearanceMatcher
from burnish.reference.alignment.icp import DEFAULT_CONFIG as DEFAULT_ICP_CONFIG
from burnish.reference.alignment.icp import IcpConfig, refine_cameras
from burnish.reference.alignment.round_mesh import (
    Roundness,
    compute_target_bonus,
    detect_roundness,
    make_target_cameras,
    select_target_azimuth,
)
from burnish.reference.alignment.silhouette_search import (
    VIEW_HINT_TOLERANCE,
    SilhouetteAtlas,
    compute_frontality,
    compute_pose_prior_cost,
    compute_rotation_angles,
    select_distinct_rotations,
)
from burnish.reference.foreground import Foreground
from burnish.shading.shadow_maps import ShadowMaps

MAX_MATCH_DISTANCE = 0.012  # a contour this close is probably the object's own

# Weights of the appearance scores, against the log contour distance.
SHADING_WEIGHT = 1.5
EDGE_WEIGHT = 3.0
FEATURE_WEIGHT = 6.0

# For `describe_view_direction`.
MIN_VERTICAL_COSINE = 0.85  # of a top or bottom view
MIN_SIDE_COSINE = 0.38  # between the horizontal view direction and a named side


@dataclass(frozen=True)
class AlignmentConfig:
    """A pass is the image size in pixels and the iteration count of `refine_cameras`."""

    estimate_camera_count: int = 8  # for `estimate_contour_distance`
    estimate_pass: tuple[int, int] = (128, 5)
    coarse_camera_count: int = 32
    coarse_pass: tuple[int, int] = (128, 7)
    fine_camera_count: int = 8
    fine_pass: tuple[int, int] = (256, 8)
    final_pass: tuple[int, int] = (512, 8)
    light_count: int = 24  # for ambient visibility
    shadow_map_size: int = 160  # texels
    distance_offset: float = 0.0012  # contour distances below this are quantization error
    pose_prior_weight: float = 0.5
    front_weight: float = 0.2
    novelty_weight: float = 0.35  # on the cosine to the nearest previous camera
    max_cost_margin: float = 0.8  # feature scores are slow to compute, and seldom outweigh a larger cost difference
    matched_feature_camera_count: int = 3  # cameras scored by features when the best contour matches

    # The second search on a round mesh.
    round_pass: tuple[int, int] = (256, 2)
    round_camera_count: int = 2  # scored by appearance, beside the first search's result
    round_rotation_damping: float = 4e-3  # keeps the azimuth from drifting
    round_distance_offset: float = 0.002


DEFAULT_CONFIG = AlignmentConfig()


@dataclass(frozen=True)
class Alignment:
    camera: OrbitCamera  # in the foreground's pixels
    contour_distance: float  # mean, as a fraction of the foreground's longer side
    edge_score: float  # correlation of the interior edges, up to 1


class Aligner:
    def __init__(self, surface: Surface, config: AlignmentConfig = DEFAULT_CONFIG) -> None:
        self.surface = surface
        self.config = config

    @functools.cached_property
    def atlas(self) -> SilhouetteAtlas:
        return SilhouetteAtlas(*self.surface.coarse_proxy_mesh)

    @functools.cached_property
    def shadow_maps(self) -> ShadowMaps:
        light_directions = make_fibonacci_sphere(self.config.light_count, self.surface.device)
        return ShadowMaps(*self.surface.proxy_mesh, light_directions, self.config.shadow_map_size)

    @functools.cached_property
    def roundness(self) -> Roundness | None:
        return detect_roundness(self.surface)

    def estimate_contour_distance(self, foreground: Foreground) -> float:
        """A fast estimate of the distance from the foreground's contour to the nearest silhouette of the mesh."""
        return self.estimate_camera(foreground)[1]

    def estimate_camera(self, foreground: Foreground, view_hint: Tensor | None = None) -> tuple[OrbitCamera, float]:
        """A fast estimate of the camera with the nearest silhouette, and its contour distance."""
        config = self.config
        cameras = self.atlas.search_cameras(foreground, config.estimate_camera_count, view_hint)
        cameras, distances = refine_cameras(*self.surface.coarse_proxy_mesh, foreground, cameras, *config.estimate_pass)
        return cameras[distances.argmin()], float(distances.min())

    def find_candidate_cameras(
        self, foreground: Foreground, view_hint: Tensor | None = None
    ) -> tuple[OrbitCamera, Tensor]:
        """The cameras whose contours match best, and their contour distances [B]."""
        config = self.config
        cameras = self.atlas.search_cameras(foreground, config.coarse_camera_count, view_hint)
        cameras, distances = refine_cameras(*self.surface.coarse_proxy_mesh, foreground, cameras, *config.coarse_pass)
        costs = self._compute_contour_costs(cameras, distances)
        cameras = cameras[select_distinct_rotations(cameras.rotation, costs, config.fine_camera_count)]
        return refine_cameras(*self.surface.proxy_mesh, foreground, cameras, *config.fine_pass)

    def align_camera(
        self, foreground: Foreground, previous_cameras: list[OrbitCamera], view_hint: Tensor | None = None
    ) -> Alignment:
        """Of views that match equally, prefer the front, or a side that `previous_cameras` do not cover.

        view_hint: [3, 3] the approximate rotation, if the user has given one.
        """
        config = self.config
        cameras, distances = self.find_candidate_cameras(foreground, view_hint)
        matcher = AppearanceMatcher(self.surface, self.shadow_maps, foreground, cameras)
        costs = self._compute_contour_costs(cameras, distances)
        costs = costs - SHADING_WEIGHT * matcher.shading_scores - EDGE_WEIGHT * matcher.edge_scores
        if view_hint is not None:
            costs += (compute_rotation_angles(cameras.rotation, view_hint) / VIEW_HINT_TOLERANCE).square()
        elif previous_cameras:
            cosines = [cameras.rotation[:, 2] @ previous.rotation[2] for previous in previous_cameras]
            overlap = torch.stack(cosines).amax(0)
            # The second term cancels the preference for the front.
            costs += config.novelty_weight * overlap + config.front_weight * compute_frontality(cameras.rotation)

        competitive_costs = costs.masked_fill(costs > costs.min() + config.max_cost_margin, torch.inf)
        is_match = distances[costs.argmin()] < MAX_MATCH_DISTANCE
        max_count = config.matched_feature_camera_count if is_match else len(costs)
        indices = select_distinct_rotations(cameras.rotation, competitive_costs, max_count)
        if len(indices) > 1:
            best = int(indices[(costs[indices] - FEATURE_WEIGHT * matcher.compute_feature_scores(indices)).argmin()])
        else:
            best = int(indices[0])
        camera, edge_score, icp_config = cameras[best], matcher.edge_scores[best], DEFAULT_ICP_CONFIG
        log_distances = (distances + config.round_distance_offset).log()
        is_ambiguous = (log_distances < log_distances[best] + config.max_cost_margin).sum() > 1
        if is_ambiguous and self.roundness is not None:
            target_azimuth = select_target_azimuth(previous_cameras, view_hint)
            camera, edge_score, icp_config = self._orbit_to_target(foreground, camera, self.roundness, target_azimuth)
        cameras, distances = refine_cameras(
            self.surface.positions, self.surface.triangles, foreground, camera[None], *config.final_pass, icp_config
        )
        return Alignment(cameras[0], float(distances), float(edge_score))

    def _orbit_to_target(
        self, foreground: Foreground, camera: OrbitCamera, roundness: Roundness, target_azimuth: float
    ) -> tuple[OrbitCamera, Tensor, IcpConfig]:
        """Replace `camera` by one near `target_azimuth`, unless the image matches it clearly better.

        Also returns the edge score, and the configuration for further refinement.
        """
        config = self.config
        damped_config = IcpConfig(rotation_damping=config.round_rotation_damping)
        cameras = make_target_cameras(camera, roundness, target_azimuth)
        bonuses = compute_target_bonus(cameras.rotation, cameras.rotation[1])
        cameras, distances = refine_cameras(
            *self.surface.proxy_mesh, foreground, cameras, *config.round_pass, damped_config
        )
        costs = (distances + config.round_distance_offset).log() - bonuses
        indices = torch.cat([costs.new_zeros(1).long(), 1 + costs[1:].argsort()[: config.round_camera_count]])
        matcher = AppearanceMatcher(self.surface, self.shadow_maps, foreground, cameras[indices])
        best = (costs[indices] - SHADING_WEIGHT * matcher.shading_scores - EDGE_WEIGHT * matcher.edge_scores).argmin()
        icp_config = damped_config if best > 0 else DEFAULT_ICP_CONFIG
        return cameras[indices[best]], matcher.edge_scores[best], icp_config

    def _compute_contour_costs(self, cameras: OrbitCamera, distances: Tensor) -> Tensor:
        pose_costs = self.config.pose_prior_weight * compute_pose_prior_cost(cameras.rotation)
        prior_costs = pose_costs - self.config.front_weight * compute_frontality(cameras.rotation)
        return (distances + self.config.distance_offset).log() + prior_costs


def describe_view_direction(camera: OrbitCamera) -> str:
    """For example "front left", with the names of Blender's views."""
    x, y, z = (-camera.rotation[2]).tolist()
    if abs(z) > MIN_VERTICAL_COSINE:
        return "top" if z > 0 else "bottom"
    threshold = MIN_SIDE_COSINE * (x * x + y * y) ** 0.5
    sides = {"front": -y, "back": y, "left": -x, "right": x}
    return " ".join(name for name, component in sides.items() if component > threshold)
