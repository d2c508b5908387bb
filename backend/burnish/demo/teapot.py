"""The demo's object: a painted teapot with brass fittings and a wooden handle, made from curves.

Each patch is a grid of rings and segments that fills one rectangle of the UV square.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from burnish.demo import textures
from burnish.io.coordinates import normalize_vectors
from burnish.job import Mesh, TextureSet

# (radius, height) from the bottom up.
BODY = [(0.5, 0.08), (0.78, 0.24), (0.97, 0.55), (0.99, 0.85), (0.83, 1.16), (0.62, 1.32), (0.46, 1.38)]
LID = [(0.47, 1.42), (0.42, 1.5), (0.3, 1.57), (0.15, 1.61), (0, 1.62)]
KNOB = [(0.11, 1.6), (0.055, 1.65), (0.06, 1.7), (0.115, 1.76), (0.1, 1.84), (0.05, 1.875), (0, 1.88)]
RIM = [(0.46, 1.35), (0.52, 1.365), (0.535, 1.4), (0.51, 1.435), (0.44, 1.44)]
FOOT = [(0, 0), (0.3, 0), (0.5, 0), (0.58, 0.005), (0.6, 0.04), (0.56, 0.08), (0.54, 0.13)]
# (x, height, radius) along a tube.
SPOUT = [(0.8, 0.52, 0.24), (1.15, 0.62, 0.18), (1.33, 0.9, 0.125), (1.43, 1.2, 0.095), (1.64, 1.4, 0.075)]
HANDLE = [(-0.76, 1.1, 0.08), (-1.15, 1.3, 0.07), (-1.55, 1.1, 0.08), (-1.42, 0.62, 0.07), (-0.86, 0.42, 0.07)]
RING_COUNT = 40  # along a patch
SEGMENT_COUNT = 64  # around it
UV_MARGIN = 0.008  # around each UV rectangle


@dataclass(frozen=True)
class Patch:
    points: np.ndarray  # [RING_COUNT, SEGMENT_COUNT + 1, 3]; the last column repeats the first
    rectangle: tuple[float, float, float, float]  # left, bottom, right, top
    make_texture: Callable[[np.ndarray, np.ndarray], np.ndarray]  # see textures.py


def make_teapot(size: int) -> tuple[Mesh, TextureSet]:
    patches = [
        Patch(_revolve_profile(BODY), (0, 0.5, 1, 1), textures.make_body_texture),
        Patch(_revolve_profile(LID), (0, 0.32, 0.6, 0.5), textures.make_lid_texture),
        Patch(_revolve_profile(KNOB), (0, 0.2, 0.2, 0.32), textures.make_brass_texture),
        Patch(_revolve_profile(RIM), (0.2, 0.2, 0.6, 0.32), textures.make_brass_texture),
        Patch(_revolve_profile(FOOT), (0, 0, 0.6, 0.2), textures.make_brass_texture),
        Patch(_sweep_tube(SPOUT), (0.6, 0, 0.85, 0.5), textures.make_spout_texture),
        Patch(_sweep_tube(HANDLE), (0.85, 0, 1, 0.5), textures.make_handle_texture),
    ]
    return _build_mesh(patches), _build_texture_set(patches, size)


def _sample_spline(knots: np.ndarray) -> np.ndarray:
    """[RING_COUNT, N] points, about evenly spaced, on a spline through the [K, N] knots."""
    distance = np.append(0, np.linalg.norm(np.diff(knots, axis=0), axis=1).cumsum())
    return CubicSpline(distance, knots)(np.linspace(0, distance[-1], RING_COUNT))


def _revolve_profile(profile: list[tuple[float, float]]) -> np.ndarray:
    radius, height = _sample_spline(np.array(profile)).T[..., None]
    angle = np.linspace(0, 2 * np.pi, SEGMENT_COUNT + 1)
    return np.stack(np.broadcast_arrays(radius * np.cos(angle), radius * np.sin(angle), height), -1)


def _sweep_tube(path: list[tuple[float, float, float]]) -> np.ndarray:
    x, z, radius = _sample_spline(np.array(path)).T
    centers = np.stack([x, 0 * x, z], 1)
    binormal = np.array([0, 1, 0])
    normals = np.cross(binormal, normalize_vectors(np.gradient(centers, axis=0)))
    angle = np.linspace(0, 2 * np.pi, SEGMENT_COUNT + 1)[:, None]
    radius[-2:] *= 0.75, 0  # the end turns inward and closes
    centers[-3:] = centers[[-2, -2, -5]]
    return centers[:, None] + radius[:, None, None] * (normals[:, None] * np.cos(angle) + binormal * np.sin(angle))


def _build_mesh(patches: list[Patch]) -> Mesh:
    points = np.stack([patch.points for patch in patches])  # [patches, RING_COUNT, SEGMENT_COUNT + 1, 3]
    rings = points[:, :, :-1]
    tangents = (np.roll(rings, -1, 2) - np.roll(rings, 1, 2))[:, :, np.arange(SEGMENT_COUNT + 1) % SEGMENT_COUNT]
    # A ring has no tangent where it shrinks to a point.
    tangents[:, 0] = tangents[:, 1]
    tangents[:, -1] = tangents[:, -2]
    normals = normalize_vectors(np.cross(tangents, np.gradient(points, axis=1)))

    grid = np.stack(np.meshgrid(np.linspace(0, 1, SEGMENT_COUNT + 1), np.linspace(0, 1, RING_COUNT)), -1)
    uv_min, uv_max = np.array([patch.rectangle for patch in patches]).reshape(-1, 2, 1, 1, 2).swapaxes(0, 1)
    uvs = uv_min + UV_MARGIN + grid * (uv_max - uv_min - 2 * UV_MARGIN)

    index = np.arange(points.size // 3).reshape(points.shape[:3])
    a, b, c, d = index[:, :-1, :-1], index[:, :-1, 1:], index[:, 1:, 1:], index[:, 1:, :-1]
    triangles = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    return Mesh(
        name="teapot",
        positions=points.reshape(-1, 3).astype(np.float32) / 10,  # meters
        triangles=triangles,
        slots=np.zeros(len(triangles), np.int32),
        normals=normals.reshape(-1, 3).astype(np.float32)[triangles],
        uvs=uvs.reshape(-1, 2).astype(np.float32)[triangles],
    )


def _build_texture_set(patches: list[Patch], size: int) -> TextureSet:
    texels = np.zeros((size, size, 5))
    for patch in patches:
        left, bottom, right, top = patch.rectangle
        columns = slice(round(left * size), round(right * size))
        rows = slice(round(bottom * size), round(top * size))
        u, v = np.meshgrid((np.arange(size)[columns] + 0.5) / size, (np.arange(size)[rows] + 0.5) / size)
        patch_u = (u - left - UV_MARGIN) / (right - left - 2 * UV_MARGIN)
        patch_v = (v - bottom - UV_MARGIN) / (top - bottom - 2 * UV_MARGIN)
        texels[rows, columns] = patch.make_texture(patch_u, patch_v)
    maps = np.rint(texels[::-1].clip(0, 255)).astype(np.uint8)
    base_color, metallic, roughness = maps[..., :3], maps[..., 3], maps[..., 4]
    return TextureSet(base_color.copy(), metallic.copy(), roughness.copy())
