"""Cameras for a mesh that is round about the vertical axis, whose contour does not determine the azimuth."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.geometry.surface import Surface
from burnish.rasterization.camera import OrbitCamera, axis_angle_to_matrix, rotation_from_angles
from burnish.reference.alignment.silhouette_search import compute_rotation_angles


@dataclass(frozen=True)
class RoundMeshConfig:
    """The tangential fraction is 0 for a surface of revolution, 0.26 for a hexagonal prism and 0.42 for a cube."""

    max_tangential_fraction: float = 0.33
    max_ball_tangential_fraction: float = 0.15  # about each of the three axes
    offset_degrees: tuple[int, ...] = (0, -9, 9, -20, 20)  # from the target azimuth, to align facets
    max_bonus: float = 0.55  # subtracted from the cost of a camera at the target azimuth
    bonus_range_degrees: float = 60  # the angle from the target at which the bonus reaches 0
    min_vertical_cosine: float = 0.85  # of a top or bottom view


DEFAULT_CONFIG = RoundMeshConfig()


@dataclass(frozen=True)
class Roundness:
    centroid: Tensor  # [3] on the axis
    is_ball: bool


def detect_roundness(surface: Surface, config: RoundMeshConfig = DEFAULT_CONFIG) -> Roundness | None:
    """None unless most of the surface is a surface of revolution about Z. A handle or a spout may be added."""
    positions, triangles = surface.coarse_proxy_mesh
    corners = positions[triangles]  # [T, 3, 3]
    area_normals = torch.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    centers = corners.mean(1, keepdim=True)
    centroid = normalize(area_normals.norm(dim=1), p=1, dim=0) @ centers[:, 0]
    offsets = (corners + centers) / 2 - centroid  # [T, 3, 3] quadrature points
    fractions = []
    for axis in torch.eye(3, device=surface.device):
        tangents = normalize(torch.linalg.cross(axis.expand_as(offsets), offsets), dim=-1)
        tangential = (tangents * area_normals[:, None]).sum(-1).abs().mean(1).sum()
        fractions.append(float(tangential / torch.linalg.cross(axis[None], area_normals).norm(dim=1).sum()))
    is_ball = max(fractions) < config.max_ball_tangential_fraction
    return Roundness(centroid, is_ball) if fractions[2] < config.max_tangential_fraction else None


def compute_azimuths(rotations: Tensor, config: RoundMeshConfig = DEFAULT_CONFIG) -> Tensor:
    """[B] in radians, as in `rotation_from_angles`, of rotations [B, 3, 3]."""
    right, _, forward = rotations.unbind(1)
    is_vertical = forward[:, 2].abs() > config.min_vertical_cosine
    return torch.where(is_vertical, torch.atan2(right[:, 1], right[:, 0]), torch.atan2(-forward[:, 0], forward[:, 1]))


def select_target_azimuth(previous_cameras: list[OrbitCamera], view_hint: Tensor | None) -> float:
    """That of the hint; else the front; else the side that is farthest from `previous_cameras`."""
    if view_hint is not None:
        return float(compute_azimuths(view_hint[None]))
    if not previous_cameras:
        return 0
    previous = compute_azimuths(torch.stack([camera.rotation for camera in previous_cameras]))
    sides = previous[0] + math.pi / 2 * torch.arange(4, device=previous.device)
    overlap = (sides[:, None] - previous).cos().amax(1)
    return float(sides[overlap.round(decimals=1).argmin()])


def make_target_cameras(
    camera: OrbitCamera, roundness: Roundness, target_azimuth: float, config: RoundMeshConfig = DEFAULT_CONFIG
) -> OrbitCamera:
    """[B] `camera` itself, then copies that orbit the axis to about `target_azimuth`. Those of a ball are level."""
    azimuths = target_azimuth + camera.rotation.new_tensor(config.offset_degrees).deg2rad()
    angles = compute_azimuths(camera.rotation[None], config) - azimuths
    rotations = camera.rotation @ axis_angle_to_matrix(angles[:, None] * angles.new_tensor([0, 0, 1]))
    if roundness.is_ball:
        rotations = rotation_from_angles(azimuths, torch.zeros_like(azimuths))
    rotations = torch.cat([camera.rotation[None], rotations])
    cameras = replace(camera[None][rotations.new_zeros(len(rotations), dtype=torch.long)], rotation=rotations)
    centroid_coords = cameras.project(roundness.centroid[None])[:, 0, :2]
    return replace(cameras, center=cameras.center + centroid_coords[0] - centroid_coords)


def compute_target_bonus(rotations: Tensor, target: Tensor, config: RoundMeshConfig = DEFAULT_CONFIG) -> Tensor:
    """[B] for rotations [B, 3, 3], by their angle from `target` [3, 3]."""
    angles = compute_rotation_angles(rotations, target).rad2deg()
    return config.max_bonus * (1 - (angles / config.bonus_range_degrees).sqrt()).relu()
