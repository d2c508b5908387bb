"""Renders the normal and position maps that condition the networks, in the checkpoint's coordinate frame."""

import functools

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from burnish.compute.segment_ops import segment_sum
from burnish.engines.lumitex import cameras
from burnish.geometry import topology
from burnish.geometry.gbuffer import GBuffer, render_gbuffer, sample_texture
from burnish.geometry.surface import WELD_STEP, Surface
from burnish.imaging import to_uint8
from burnish.rasterization.barycentrics import interpolate_corners
from burnish.rasterization.camera import OrbitCamera

OBJECT_EXTENT = 1.8  # the longest side of the bounding box, in an image that is 2 wide
Z_UP_TO_Y_UP = ((1.0, 0, 0), (0, 0, 1), (0, -1, 0))
BACKGROUND_GRAY = 128


class GeometryConditioner:
    def __init__(self, surface: Surface, front_rotation: Tensor) -> None:
        """front_rotation: [3, 3] rotates the side that is to be the front to -Y."""
        self.surface = surface
        self._to_model_frame = front_rotation.new_tensor(Z_UP_TO_Y_UP) @ front_rotation
        self._scale = OBJECT_EXTENT / 2 / float(surface.positions.abs().max())
        self._camera_axes = cameras.make_camera_axes(surface.device)
        self.view_directions = self._camera_axes[:, 2] @ self._to_model_frame  # [48, 3] toward each camera

        grid_positions = np.round(surface.positions.cpu().numpy() / WELD_STEP).astype(np.int64)
        welded_triangles = topology.find_unique_rows(grid_positions)[1][surface.triangles.cpu().numpy()]
        uv_split_triangles = topology.split_by_uv(welded_triangles, surface.uvs.cpu().numpy())[1]
        self._welded_triangles = torch.tensor(welded_triangles, device=surface.device)
        self._smooth_normals = self._compute_smooth_normals(self._welded_triangles)
        self._uv_split_normals = self._compute_smooth_normals(torch.tensor(uv_split_triangles, device=surface.device))

    def render_view(self, view_index: int, size: int) -> GBuffer:
        new_tensor = self._camera_axes.new_tensor
        rotation = (self._camera_axes[view_index] @ self._to_model_frame) * new_tensor([[1], [-1], [-1]])
        camera = OrbitCamera(rotation, new_tensor(0), new_tensor(size / 2 * self._scale), new_tensor([size / 2] * 2))
        return render_gbuffer(self.surface, camera, size, size)

    def render_normal_map(self, gbuffer: GBuffer, use_normal_maps: bool) -> Image.Image:
        """RGB, in the checkpoint's frame. use_normal_maps: whether to apply the slots' tangent-space normal maps."""
        normals = _interpolate_directions(self._smooth_normals, gbuffer.triangle_indices, gbuffer.barycentrics)
        for slot_index, normal_map in self._normal_maps.items() if use_normal_maps else ():
            pixel_indices = (self.surface.slot_ids[gbuffer.triangle_indices] == slot_index).nonzero()[:, 0]
            triangle_indices = gbuffer.triangle_indices[pixel_indices]
            barycentrics = gbuffer.barycentrics[pixel_indices]
            base_normals = normals[pixel_indices]
            tangents = _interpolate_directions(self._tangents, triangle_indices, barycentrics)
            bitangents = normalize(torch.linalg.cross(base_normals, tangents), dim=1)
            uvs = interpolate_corners(self.surface.uvs[triangle_indices], barycentrics)
            tangent_space_normals = sample_texture(normal_map, uvs)
            frames = torch.stack([tangents, bitangents, base_normals], 1)
            normals[pixel_indices] = normalize((tangent_space_normals[..., None] * frames).sum(1), dim=1)
        pixels = gbuffer.scatter_to_image(((normals @ self._to_model_frame.T / 2 + 0.5).clamp(0, 1) * 255).byte())
        return Image.fromarray(pixels.masked_fill_(~gbuffer.mask[..., None], BACKGROUND_GRAY).cpu().numpy())

    def render_geometry_maps(self, gbuffer: GBuffer) -> list[Image.Image]:
        """The RGBA normal map and position map for the LVSM, which takes them as (z, y, -x)."""
        normals = _interpolate_directions(self._uv_split_normals, gbuffer.triangle_indices, gbuffer.barycentrics)
        to_lvsm_frame = self._to_model_frame.flip(0) * normals.new_tensor([[1], [1], [-1]])
        images = []
        for vectors in (normals, gbuffer.positions * self._scale):
            rgb = gbuffer.scatter_to_image(vectors @ to_lvsm_frame.T) / 2 + 0.5
            images.append(Image.fromarray(to_uint8(torch.cat([rgb, gbuffer.mask[..., None]], -1)).cpu().numpy()))
        return images

    def make_lvsm_conditioning(self, view_index: int, render_size: int, size: int) -> Tensor:
        """[S, S, 15] a view's rays, then its geometry maps, which are rendered at `render_size` and resized."""
        images = self.render_geometry_maps(self.render_view(view_index, render_size))
        maps = np.concatenate([composite_on_white(image, size) for image in images], -1)
        rays = cameras.make_ray_map(self._camera_axes[view_index], size)
        return torch.cat([rays, to_signed_range(maps, self.surface.device)], -1)

    @functools.cached_property
    def _normal_maps(self) -> dict[int, Tensor]:
        """By slot index."""
        return {
            slot_index: to_signed_range(slot.normal_map, self.surface.device)
            for slot_index, slot in enumerate(self.surface.slots)
            if slot.normal_map is not None
        }

    def _compute_smooth_normals(self, triangles: Tensor) -> Tensor:
        """[T, 3, 3] angle-weighted over the vertices of `triangles` [T, 3], across hard edges too, as in training."""
        corners = self.surface.positions[self.surface.triangles]
        to_previous, to_next = (normalize(corners.roll(shift, 1) - corners, dim=-1) for shift in (1, -1))
        angles = (to_previous * to_next).sum(-1, keepdim=True).clamp(-1, 1).acos()
        return _average_at_vertices(self.surface.face_normals[:, None] * angles, triangles)

    @functools.cached_property
    def _tangents(self) -> Tensor:
        """[T, 3, 3] along u, averaged as the official code averages them."""
        corners = self.surface.positions[self.surface.triangles]
        edges = corners[:, 1:] - corners[:, :1]
        uv_edges = self.surface.uvs[:, 1:] - self.surface.uvs[:, :1]
        du1, dv1, du2, dv2 = uv_edges.flatten(1).split(1, 1)
        determinants = du1 * dv2 - dv1 * du2
        determinants = determinants.abs().clamp(min=1e-6).copysign(determinants)
        face_tangents = (edges[:, 0] * dv2 - edges[:, 1] * dv1) / determinants
        tangents = _average_at_vertices(face_tangents[:, None].expand(-1, 3, -1), self._welded_triangles)
        normals = self._smooth_normals
        return normalize(tangents - normals * (tangents * normals).sum(-1, keepdim=True), dim=-1)


def composite_on_white(image: Image.Image, size: int) -> np.ndarray:
    """[S, S, 3] uint8, from an RGBA image."""
    resized = image.resize((size, size), Image.Resampling.LANCZOS)
    return np.array(Image.alpha_composite(Image.new("RGBA", resized.size, "white"), resized))[..., :3]


def to_signed_range(pixels: np.ndarray, device: torch.device) -> Tensor:
    """Maps uint8 values to [-1, 1]."""
    return torch.tensor(pixels, device=device) / 255 * 2 - 1


def _interpolate_directions(corner_vectors: Tensor, triangle_indices: Tensor, barycentrics: Tensor) -> Tensor:
    """[P, 3] unit vectors, from `corner_vectors` [T, 3, 3]."""
    return normalize(interpolate_corners(corner_vectors[triangle_indices], barycentrics), dim=1)


def _average_at_vertices(corner_vectors: Tensor, triangles: Tensor) -> Tensor:
    """[T, 3, 3] the normalized sum of the `corner_vectors` [T, 3, 3] at each vertex of `triangles` [T, 3]."""
    sums = segment_sum(corner_vectors.flatten(0, 1), triangles.flatten(), int(triangles.max()) + 1)
    return normalize(sums, dim=1)[triangles]
