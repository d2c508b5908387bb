"""Encodes Gaussians as the PLY that 3D Gaussian Splatting viewers read."""

import io

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from burnish.io.coordinates import normalize_vectors
from burnish.scene import Splats
from burnish.splat_constants import SH_CONSTANT

PROPERTY_NAMES = ["x", "y", "z", "nx", "ny", "nz", "f_dc_0", "f_dc_1", "f_dc_2", "opacity"]
PROPERTY_NAMES += ["scale_0", "scale_1", "scale_2", "rot_0", "rot_1", "rot_2", "rot_3"]
MAX_DISTANCE_IN_RADII = 1000  # from the origin; there, float32 resolves about a tenth of the finest Gaussian
THICKNESS_RATIO = 20  # of a 2D Gaussian's minor axis to the thickness that it is written with
OPACITY_RANGE = (1e-4, 0.99)  # keeps the logit finite


def choose_ply_origin(center: np.ndarray, radius: float) -> np.ndarray:
    """[3] float64: zero, or the center [3] of an asset that float32 positions in world space would blur."""
    return center if np.abs(center).max() > MAX_DISTANCE_IN_RADII * radius else np.zeros(3)


def describe_origin(center: np.ndarray, radius: float) -> list[str]:
    """A warning, unless the PLY's positions are in world space."""
    origin = choose_ply_origin(center, radius)
    if not origin.any():
        return []
    return [f"The asset is too far out for a PLY's float32, so its positions are relative to {origin.tolist()}."]


def encode_splats(splats: Splats, srgb: np.ndarray) -> bytes:
    """srgb: [N, 3] from 0 to 1. Positions are in world space, Z up, less the `origin` in the header's comment."""
    axes = splats.axes.astype(np.float64) * splats.radius
    opacities = splats.opacities[:, None]
    origin = choose_ply_origin(np.array(splats.centre), splats.radius)
    positions = splats.centre - origin + splats.radius * splats.means
    if axes.shape[1] == 3:  # 3D Gaussians, whose axes are orthogonal
        frames = normalize_vectors(axes).transpose(0, 2, 1)
        scales = np.linalg.norm(axes, axis=2).clip(1e-12)
        normals = np.zeros_like(positions)
    else:
        frames, lengths, normals = _orthogonalize_axes(*axes.transpose(1, 0, 2))
        # The format has no opacity above 1, so such a Gaussian grows instead. It has no back faces either, so the two
        # sides of a thin surface are offset.
        scales = np.hstack([lengths * opacities.clip(1) ** 0.5, lengths[:, 1:] / THICKNESS_RATIO])
        positions = positions + normals * lengths[:, 1:] / 2
    opacities = opacities.clip(*OPACITY_RANGE)
    quaternions = Rotation.from_matrix(frames).as_quat(scalar_first=True)
    columns = [
        positions,
        normals,
        (srgb - 0.5) / SH_CONSTANT,
        np.log(opacities / (1 - opacities)),
        np.log(scales),
        quaternions,
    ]
    rows = unstructured_to_structured(np.hstack(columns).astype("<f4"), names=PROPERTY_NAMES)
    file = io.BytesIO()
    comments = ["origin {} {} {}".format(*origin.tolist())] if origin.any() else []
    PlyData([PlyElement.describe(rows, "vertex")], byte_order="<", comments=comments).write(file)
    return file.getvalue()


def _orthogonalize_axes(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Frames [N, 3, 3], lengths [N, 2] and normals [N, 3] of 2D Gaussians with the axes [N, 3]."""
    angle = np.arctan2(2 * (u * v).sum(1), (u * u).sum(1) - (v * v).sum(1))[:, None] / 2
    u, v = u * np.cos(angle) + v * np.sin(angle), v * np.cos(angle) - u * np.sin(angle)  # now orthogonal
    normals = normalize_vectors(np.cross(u, v))
    lengths = np.linalg.norm([u, v], axis=-1).T.clip(1e-12)
    frames = np.stack([normalize_vectors(u), np.cross(normals, normalize_vectors(u)), normals], -1)
    frames[~normals.any(1)] = np.eye(3)
    return frames, lengths, normals
