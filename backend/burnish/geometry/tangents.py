"""The tangent frames of normal maps, computed as MikkTSpace does."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.compute.segment_ops import broadcast_segment_mean, relabel_consecutive
from burnish.geometry.surface import Surface
from burnish.rasterization.barycentrics import interpolate_corners

WELD_RESOLUTION = 4096  # quantization steps per unit of the UVs and normals that decide which corners share a tangent
HASH_MULTIPLIER = 1_000_003
MIN_NORMAL_Z = 0.05  # in tangent space


def compute_corner_tangents(surface: Surface, uvs: Tensor) -> Tensor:
    """[T, 3, 5] for `uvs` [T, 3, 2]: the tangent, the bitangent's sign, and the winding (-1 on a flipped face).

    The tangent points along u, and the bitangent, sign * cross(normal, tangent), along v.
    """
    corners = surface.positions[surface.triangles]
    edges = corners[:, 1:] - corners[:, :1]
    (du1, dv1), (du2, dv2) = (uvs[:, 1:] - uvs[:, :1])[..., None].permute(1, 2, 0, 3)
    handedness = (du1 * dv2 - dv1 * du2).sign()
    tangents = ((edges[:, 0] * dv2 - edges[:, 1] * dv1) * handedness)[:, None]
    tangents = tangents - surface.normals * (tangents * surface.normals).sum(-1, keepdim=True)
    tangents = normalize(tangents, dim=-1, eps=1e-20)
    to_previous, to_next = (normalize(corners.roll(shift, 1) - corners, dim=-1) for shift in (1, -1))
    corner_angles = (to_previous * to_next).sum(-1).clamp(-1, 1).acos()

    # Corners share a tangent when they share a vertex, a normal, UVs and handedness.
    attributes = torch.cat([uvs, surface.normals, handedness[:, None].expand(-1, 3, 1)], -1)
    keys = surface.triangles
    for column in (attributes * WELD_RESOLUTION).round().long().unbind(-1):
        keys = keys * HASH_MULTIPLIER + column
    labels = relabel_consecutive(keys.flatten())
    tangents = broadcast_segment_mean(tangents.flatten(0, 1), labels, corner_angles.flatten()).view_as(tangents)

    winding = (torch.linalg.cross(edges[:, 0], edges[:, 1]) * surface.face_normals).sum(1, keepdim=True).sign()
    signs = torch.cat([handedness * winding, winding], 1)[:, None].expand(-1, 3, -1)
    return torch.cat([normalize(tangents, dim=-1, eps=1e-20), signs], -1)


def perturb_normals(corner_tangents: Tensor, barycentrics: Tensor, normals: Tensor, tangent_normals: Tensor) -> Tensor:
    """Apply the tangent-space `tangent_normals` [N, 3] to the outward `normals` [N, 3].

    corner_tangents: [N, 3, 5] as `compute_corner_tangents` returns them; barycentrics: [N, 3].
    """
    tangents, bitangent_sign, winding = interpolate_corners(corner_tangents, barycentrics).split([3, 1, 1], 1)
    x, y, z = tangent_normals[:, :1], tangent_normals[:, 1:2], tangent_normals[:, 2:]
    tangential = tangents * x + torch.linalg.cross(normals, tangents) * bitangent_sign * y
    return normalize(tangential * winding + normals * z.clamp(min=MIN_NORMAL_Z), dim=-1)
