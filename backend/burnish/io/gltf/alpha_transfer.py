"""glTF stores opacity in the base color's alpha, so the old alpha must be transferred to a new base color."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from burnish.io.gltf.material_reader import Sampler, wrap_coordinates

SUBPIXEL_BITS = 4


@dataclass
class AlphaTransfer:
    """Resamples an old texture's alpha into one new texture. With no UVs, both textures use the same mapping."""

    alpha: np.ndarray  # [H, W] uint8
    sampler: Sampler
    old_uvs: list[np.ndarray] = field(default_factory=list)  # [T, 3, 2] each
    new_uvs: list[np.ndarray] = field(default_factory=list)  # the same triangles, within the unit square

    def compute_scale(self, size: int) -> float:
        """The linear ratio of new texels to old texels, for a new texture of `size`."""
        if not self.old_uvs:
            return size / self.alpha.size**0.5
        old_area, new_area = (_compute_area(np.concatenate(uvs)) for uvs in (self.old_uvs, self.new_uvs))
        return size * (new_area / max(old_area * self.alpha.size, 1e-30)) ** 0.5

    def resample_alpha(self, size: int) -> np.ndarray:
        """[S, S] uint8, padded."""
        if not self.old_uvs:
            interpolation = cv2.INTER_NEAREST_EXACT if self.sampler.is_nearest else cv2.INTER_LINEAR
            return cv2.resize(self.alpha, (size, size), interpolation=interpolation)
        old_uvs = np.concatenate(self.old_uvs)
        new_coords = _to_pixels(np.concatenate(self.new_uvs), (size, size))
        face_indices = np.full((size, size), -1, np.int32)
        fixed_point_triangles = np.rint(new_coords.clip(0, size - 1) * 2**SUBPIXEL_BITS).astype(np.int32, order="C")
        for face_index, triangle in enumerate(fixed_point_triangles):
            cv2.fillConvexPoly(face_indices, triangle, face_index, shift=SUBPIXEL_BITS)

        corners = np.concatenate([new_coords, np.ones_like(new_coords[..., :1])], -1)  # [T, 3, 3]
        affine = (np.linalg.pinv(corners) @ _to_pixels(old_uvs, self.alpha.shape)).astype(np.float32)  # [T, 3, 2]
        y, x = np.nonzero(face_indices >= 0)
        pixels = np.stack([x, y, np.ones_like(x)], 1, dtype=np.float32)
        columns, rows = np.einsum("na,nab->bn", pixels, affine[face_indices[y, x]])
        height, width = self.alpha.shape
        wrap_u, wrap_v = self.sampler.wraps
        source_coords = [wrap_coordinates(rows, height, wrap_v), wrap_coordinates(columns, width, wrap_u)]
        values = map_coordinates(self.alpha, source_coords, order=0 if self.sampler.is_nearest else 1, mode="grid-wrap")

        # Labels enumerate the covered texels from 1 in row-major order, which is the order of `values`.
        _, nearest_labels = cv2.distanceTransformWithLabels(
            (face_indices < 0).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        return values[nearest_labels - 1]


def _compute_area(uvs: np.ndarray) -> float:
    """The total area of the [T, 3, 2] triangles."""
    return float(np.abs(np.linalg.det(uvs[:, 1:] - uvs[:, :1])).sum()) / 2


def _to_pixels(uvs: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """[..., 2] column and row, with pixel centers at integer coordinates."""
    return (uvs * [1, -1] + [0, 1]) * [shape[1], shape[0]] - 0.5
