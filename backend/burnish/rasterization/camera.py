"""Cameras, from orthographic to wide angle, and their rotations. Camera space is right, down and forward."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


class Camera(ABC):
    @property
    @abstractmethod
    def position(self) -> Tensor:
        """[4] homogeneous, of a single camera. With w = 0 it is orthographic, and xyz points toward the camera."""

    def get_view_vectors(self, points: Tensor) -> Tensor:
        """[N, 3] from `points` [N, 3] toward the camera, not normalized."""
        position = self.position
        return position[:3] - position[3] * points

    def get_view_directions(self, points: Tensor) -> Tensor:
        """[N, 3] unit vectors from `points` [N, 3] toward the camera."""
        return torch.nn.functional.normalize(self.get_view_vectors(points), dim=-1)


@dataclass(frozen=True)
class OrbitCamera(Camera):
    """Looks at the origin, for a surface inside the unit sphere. Leading dimensions, written B, form a batch."""

    rotation: Tensor  # [B, 3, 3] rows: right, down and forward, in the surface's frame
    perspective: Tensor  # [B] the inverse of the distance to the origin; 0 is orthographic
    scale: Tensor  # [B] pixels per unit at the origin
    center: Tensor  # [B, 2] column and row of the origin

    def __getitem__(self, index: Tensor | int | slice | None) -> Self:
        return type(self)(self.rotation[index], self.perspective[index], self.scale[index], self.center[index])

    @property
    def position(self) -> Tensor:
        return torch.cat([-self.rotation[2], self.perspective.reshape(1)])

    def project(self, points: Tensor) -> Tensor:
        """`points` [B, N, 3] or [N, 3] to column, row and depth [B, N, 3], the input of `rasterize_triangles`."""
        local = self.rotation @ points.mT  # the layout [3, N] is several times faster than [N, 3]
        local = local / (1 + self.perspective[..., None, None] * local[..., 2:, :])
        pixel_coords = torch.addcmul(self.center[..., None], local[..., :2, :], self.scale[..., None, None])
        return torch.stack([*pixel_coords.unbind(-2), local[..., 2, :]], -1)

    def unproject(self, screen_points: Tensor) -> Tensor:
        """The inverse of `project`."""
        xy = (screen_points[..., :2] - self.center[..., None, :]) / self.scale[..., None, None]
        depth = screen_points[..., 2:]
        local = torch.cat([xy, depth], -1) / (1 - self.perspective[..., None, None] * depth)
        return local @ self.rotation

    def crop_and_scale(self, top_left: Tensor | float, scale_factor: float) -> Self:
        """The camera of the image that is cropped at pixel `top_left` and then scaled by `scale_factor`."""
        return replace(self, scale=self.scale * scale_factor, center=(self.center - top_left) * scale_factor)


@dataclass(frozen=True)
class PinholeCamera(Camera):
    """A camera with any pose, whose principal point is the center of the image."""

    world_to_camera: Tensor  # [3, 4]
    focal_length: float  # pixels per unit: at a depth of 1, or at any depth if orthographic
    height: int
    width: int
    orthographic: bool = False
    near: float = 0.002  # the depth of the near clipping plane

    @classmethod
    def from_rotation(cls, rotation: Tensor, size: int) -> Self:
        """The equivalent of an orthographic camera of `make_square_cameras`, for one `rotation` [3, 3]."""
        return cls(torch.cat([rotation, rotation.new_tensor([[0], [0], [2]])], 1), size / 2, size, size, True)

    @property
    def position(self) -> Tensor:
        rotation = self.world_to_camera[:, :3]
        translation = self.world_to_camera[:, 3]
        position = translation.new_full((4,), float(not self.orthographic))
        position[:3] = -rotation[2] if self.orthographic else -translation @ rotation
        return position


def rotation_from_angles(azimuth: Tensor, elevation: Tensor) -> Tensor:
    """[B, 3, 3] rotations without roll, from radians [B]. Azimuth 0 views the -Y side, and pi / 2 the +X side."""
    right = torch.stack([azimuth.cos(), azimuth.sin(), torch.zeros_like(azimuth)], -1)
    forward = torch.stack([-azimuth.sin() * elevation.cos(), azimuth.cos() * elevation.cos(), -elevation.sin()], -1)
    return torch.stack([right, torch.linalg.cross(forward, right), forward], -2)


def make_square_cameras(rotation: Tensor, size: int, perspective: float = 0) -> OrbitCamera:
    """Cameras that fit the unit sphere into an image of `size` x `size` pixels."""
    ones = rotation.new_ones(rotation.shape[:-2])
    scale = size / 2 * (1 - perspective**2) ** 0.5
    return OrbitCamera(rotation, ones * perspective, ones * scale, torch.stack([ones, ones], -1) * size / 2)


def make_look_rotation(forward: Tensor) -> Tensor:
    """[B, 3, 3] rotations without roll, whose forward axes are the unit vectors `forward` [B, 3]."""
    return rotation_from_angles(torch.atan2(-forward[..., 0], forward[..., 1]), -forward[..., 2].clamp(-1, 1).asin())


def axis_angle_to_matrix(axis_angle: Tensor) -> Tensor:
    """[B, 3, 3] from `axis_angle` [B, 3], by Rodrigues' formula."""
    identity = torch.eye(3, device=axis_angle.device)
    angle = axis_angle.norm(dim=-1)[..., None, None]
    skew = torch.linalg.cross(identity.expand(*axis_angle.shape, 3), axis_angle[..., None, :])
    return identity + torch.sinc(angle / torch.pi) * skew + torch.sinc(angle / torch.pi / 2) ** 2 / 2 * skew @ skew
