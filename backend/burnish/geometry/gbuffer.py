"""The G-buffer: the surface attributes at each pixel of a camera's image."""

import functools
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.geometry.surface import Surface
from burnish.geometry.tangents import compute_corner_tangents, perturb_normals
from burnish.imaging import sample_image
from burnish.rasterization.barycentrics import compute_barycentrics, interpolate_corners
from burnish.rasterization.camera import OrbitCamera
from burnish.rasterization.rasterizer import rasterize_triangles


@dataclass(frozen=True)
class GBuffer:
    """P is the number of covered pixels, in row-major order."""

    camera: OrbitCamera
    mask: Tensor  # [H, W] bool
    depth: Tensor  # [H, W] as `camera.project` returns it
    pixel_indices: Tensor  # [P] row * W + column
    triangle_indices: Tensor  # [P]
    barycentrics: Tensor  # [P, 3]
    positions: Tensor  # [P, 3]
    normals: Tensor  # [P, 3] flipped on back faces
    facing_sign: Tensor  # [P, 1] -1 on back faces, else 1

    @functools.cached_property
    def n_dot_v(self) -> Tensor:
        """[P] the cosine between the normal and the view direction."""
        return (self.normals * self.camera.get_view_directions(self.positions)).sum(-1)

    def scatter_to_image(self, values: Tensor) -> Tensor:
        """`values` [P, ...] as an image [H, W, ...] that is zero in the background."""
        pixels = values.new_zeros(self.mask.numel(), *values.shape[1:]).index_copy_(0, self.pixel_indices, values)
        return pixels.unflatten(0, self.mask.shape)

    def gather_pixels(self, image: Tensor) -> Tensor:
        """The inverse of `scatter_to_image`."""
        return image.flatten(0, 1).index_select(0, self.pixel_indices)

    def crop(self, left: int, top: int, right: int, bottom: int) -> "GBuffer":
        """The rectangle must contain every covered pixel."""
        rows = self.pixel_indices // self.mask.shape[1] - top
        columns = self.pixel_indices % self.mask.shape[1] - left
        mask, depth = (image[top:bottom, left:right].contiguous() for image in (self.mask, self.depth))
        camera = self.camera.crop_and_scale(depth.new_tensor([left, top]), 1)
        return replace(self, camera=camera, mask=mask, depth=depth, pixel_indices=rows * mask.shape[1] + columns)

    def apply_mask(self, mask: Tensor) -> "GBuffer":
        """A G-buffer of only the covered pixels that are also in `mask` [H, W]."""
        is_selected = self.gather_pixels(mask)
        attributes = (
            self.pixel_indices,
            self.triangle_indices,
            self.barycentrics,
            self.positions,
            self.normals,
            self.facing_sign,
        )
        return GBuffer(self.camera, self.mask & mask, self.depth, *(values[is_selected] for values in attributes))


def render_gbuffer(surface: Surface, camera: OrbitCamera, height: int, width: int) -> GBuffer:
    screen_vertices = camera.project(surface.positions)
    (index,), (depth,) = rasterize_triangles(screen_vertices[None], surface.triangles, height, width)
    pixel_indices = (index.flatten() >= 0).nonzero()[:, 0]
    triangle_indices = index.flatten()[pixel_indices].long()
    corners = screen_vertices[surface.triangles[triangle_indices]]
    corner_coords = corners[..., :2]
    corner_depths = corners[..., 2]
    pixel_coords = torch.stack([pixel_indices % width, pixel_indices // width], 1) + 0.5
    identity = torch.arange(len(pixel_coords), device=pixel_coords.device)
    screen_barycentrics = compute_barycentrics(corner_coords, identity, pixel_coords)
    barycentrics = normalize(screen_barycentrics * (1 - camera.perspective * corner_depths), p=1, dim=-1)
    positions, normals = surface.interpolate_points(triangle_indices, barycentrics)
    n_dot_v = (surface.face_normals[triangle_indices] * camera.get_view_directions(positions)).sum(-1, keepdim=True)
    facing_sign = torch.where(n_dot_v < 0, -1.0, 1.0)
    return GBuffer(
        camera=camera,
        mask=index >= 0,
        depth=depth,
        pixel_indices=pixel_indices,
        triangle_indices=triangle_indices,
        barycentrics=barycentrics,
        positions=positions,
        normals=normals * facing_sign,
        facing_sign=facing_sign,
    )


def sample_texture(texture: Tensor, uvs: Tensor) -> Tensor:
    """Values [N, C] of a repeating `texture` [H, W, C] at `uvs` [N, 2]."""
    pixel_coords = torch.stack([uvs[:, 0] % 1 * texture.shape[1], (1 - uvs[:, 1] % 1) * texture.shape[0]], -1)
    return sample_image(texture, pixel_coords)


def sample_normal_and_occlusion_maps(surface: Surface, gbuffer: GBuffer) -> tuple[Tensor, Tensor]:
    """Normals [P, 3] perturbed by the slots' normal maps, and the values [P] of their occlusion maps."""
    normals = gbuffer.normals.clone()
    occlusion = gbuffer.normals.new_ones(len(gbuffer.normals))
    for slot_index, slot in enumerate(surface.slots):
        if slot.normal_map is None and slot.occlusion_map is None:
            continue
        pixels = (surface.slot_ids[gbuffer.triangle_indices] == slot_index).nonzero()[:, 0]
        triangle_indices = gbuffer.triangle_indices[pixels]
        barycentrics = gbuffer.barycentrics[pixels]
        uvs = interpolate_corners(surface.uvs[triangle_indices], barycentrics)
        if slot.occlusion_map is not None:
            occlusion_map = torch.tensor(slot.occlusion_map, device=uvs.device)
            occlusion[pixels] = sample_texture(occlusion_map[..., None] / 255, uvs)[:, 0]
        if slot.normal_map is not None:
            tangent_normals = sample_texture(torch.tensor(slot.normal_map, device=uvs.device) / 127.5 - 1, uvs)
            sign = gbuffer.facing_sign[pixels]
            tangents = compute_corner_tangents(surface, surface.uvs)[triangle_indices]
            normals[pixels] = perturb_normals(tangents, barycentrics, normals[pixels] * sign, tangent_normals) * sign
    return normals, occlusion
