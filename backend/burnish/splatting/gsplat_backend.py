"""Rasterizes 2D Gaussians with gsplat."""

import importlib

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.rasterization.camera import PinholeCamera
from burnish.splat_constants import SLOPE_BIAS
from burnish.splatting.gaussians import SETTINGS_2D, Gaussians, SplatSettings


class GsplatRasterizer:
    """gsplat takes OpenCV cameras, has fixed cutoffs, and does no back-face culling, so that is done here."""

    def __init__(self, gaussians: Gaussians, camera: PinholeCamera, settings: SplatSettings = SETTINGS_2D) -> None:
        self.camera = camera
        self.settings = settings
        axes = gaussians.axes
        normals = normalize(torch.linalg.cross(axes[:, 0], axes[:, 1]), dim=1, eps=1e-30)
        is_front_facing = (normals * camera.get_view_vectors(gaussians.means)).sum(1) > 0
        forward = camera.world_to_camera[2, :3]
        depth_gradients = normalize(forward - normals * (normals @ forward)[:, None], dim=1)
        means = gaussians.means - SLOPE_BIAS * axes.norm(dim=2).amax(1, keepdim=True) * depth_gradients
        self.visible_indices = is_front_facing.nonzero()[:, 0]
        self.means = means[self.visible_indices]
        self.opacities = gaussians.opacities[self.visible_indices]
        self.covariances = axes[self.visible_indices].mT @ axes[self.visible_indices]

    def composite(self, values: Tensor) -> Tensor:
        camera = self.camera
        if not len(self.means):  # gsplat divides by the count, which crashes the process
            return values.new_zeros(camera.height, camera.width, 4)
        intrinsics = [
            [camera.focal_length, 0, camera.width / 2],
            [0, camera.focal_length, camera.height / 2],
            [0, 0, 1],
        ]
        colors, alpha, _ = importlib.import_module("gsplat").rasterization(
            means=self.means,
            quats=None,
            scales=None,
            covars=self.covariances,
            opacities=self.opacities,
            colors=values[self.visible_indices, :3],
            viewmats=torch.cat([camera.world_to_camera, self.means.new_tensor([[0, 0, 0, 1]])])[None],
            Ks=self.means.new_tensor([intrinsics]),
            width=camera.width,
            height=camera.height,
            near_plane=camera.near,
            eps2d=self.settings.low_pass_variance,
            rasterize_mode="antialiased",
            camera_model="ortho" if camera.orthographic else "pinhole",
        )
        return torch.cat([colors[0], alpha[0]], -1)
