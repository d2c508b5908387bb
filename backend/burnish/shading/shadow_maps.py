"""Visibility of directional lights, from one orthographic depth map per light."""

import torch
from torch import Tensor

from burnish.compute.devices import get_chunk_size
from burnish.rasterization.camera import make_look_rotation, make_square_cameras
from burnish.rasterization.rasterizer import rasterize_triangles

DEPTH_BIAS = 0.7  # texels
CHUNK_SIZE = 2**19  # points times lights, small enough to stay in cache


class ShadowMaps:
    def __init__(self, positions: Tensor, triangles: Tensor, light_directions: Tensor, size: int) -> None:
        """light_directions: [D, 3] unit vectors toward the lights. size: texels per side of a depth map."""
        self.light_directions = light_directions
        self.size = size
        cameras = make_square_cameras(make_look_rotation(-light_directions), size)
        self.axes = cameras.rotation.permute(1, 2, 0).contiguous()  # [3, 3, D] right, down, forward
        _, depth = rasterize_triangles(cameras.project(positions), triangles, size, size, depth_only=True)
        self.depth = depth.flatten()
        self.offsets = torch.arange(len(light_directions), dtype=torch.int32, device=depth.device) * size * size

    def compute_visibility(self, positions: Tensor, normals: Tensor) -> Tensor:
        """[P, D] 1 where the light is unoccluded, else 0."""
        texel_size = 2 / self.size
        visibility = positions.new_empty(len(positions), len(self.light_directions))
        chunk_size = get_chunk_size(CHUNK_SIZE // len(self.light_directions), positions.device)
        offset_positions = positions + texel_size * normals
        for points, output in zip(offset_positions.split(chunk_size), visibility.split(chunk_size), strict=True):
            column, row = (
                (points @ axis).add_(1).div_(texel_size).clamp_(0, self.size - 1).int() for axis in self.axes[:2]
            )
            occluder_depth = self.depth.index_select(0, row.mul_(self.size).add_(column).add_(self.offsets).flatten())
            torch.lt(points @ self.axes[2], occluder_depth.view_as(output).add_(DEPTH_BIAS * texel_size), out=output)
        return visibility

    def compute_ambient_visibility(self, positions: Tensor, normals: Tensor) -> Tensor:
        """[P] the cosine-weighted fraction of the lights that is unoccluded."""
        n_dot_l = (normals @ self.light_directions.T).clamp(min=0)
        return (n_dot_l * self.compute_visibility(positions, normals)).sum(-1) / n_dot_l.sum(-1).clamp(min=1e-6)
