"""The real server around a fake engine whose results are easy to check. Run as a script.

The engine encodes each texel's world position as its color, so a test can tell whether a texture is aligned.
The name of the first reference selects a failure mode or an optional output.
"""

import errno
import os
import sys
import time

import numpy as np

from burnish.device_status import DeviceStatus
from burnish.errors import InputError
from burnish.job import Assignment, ReferenceReport, Result, TextureSet
from burnish.server.server import run_server

TEXTURE_SIZE = 256
POSITION_RANGE = 8  # positions from -POSITION_RANGE to POSITION_RANGE map to colors from 0 to 255
HALF_INTENSITY_SRGB = 137  # linear 0.5
METALLIC = 200
ROUGHNESS = 100


def rasterize_uv_triangle(uvs, margin):
    """The rows and columns that a [3, 2] triangle covers, and their [N, 3] barycentrics."""
    corners = (uvs - np.floor(uvs.mean(0))) * TEXTURE_SIZE
    matrix = np.column_stack([corners, np.ones(3)])
    if abs(np.linalg.det(matrix)) < 1e-6:
        return np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3))
    low, high = np.clip([corners.min(0), corners.max(0) + 1], 0, TEXTURE_SIZE).astype(int)
    x, y = np.mgrid[low[0] : high[0], low[1] : high[1]].reshape(2, -1)
    barycentrics = np.column_stack([x + 0.5, y + 0.5, np.ones(len(x))]) @ np.linalg.inv(matrix)
    is_inside = (barycentrics > margin).all(1)
    return TEXTURE_SIZE - 1 - y[is_inside], x[is_inside], barycentrics[is_inside]


def is_usable_layout(uvs):
    coverage_counts = np.zeros((10, TEXTURE_SIZE, TEXTURE_SIZE), int)  # by UDIM tile
    for triangle in uvs:
        rows, columns, _ = rasterize_uv_triangle(triangle, 0.01)
        coverage_counts[int(triangle[:, 0].mean()), rows, columns] += 1
    return (coverage_counts > 1).sum() < 0.05 * (coverage_counts > 0).sum()


def make_grid_uvs(triangle_count):
    """UVs with one grid cell per triangle, so they split every polygon."""
    grid_size = int(np.ceil(triangle_count**0.5))
    cells = np.stack(np.divmod(np.arange(triangle_count), grid_size), -1)
    return ((cells[:, None] + [[0.05, 0.05], [0.95, 0.05], [0.05, 0.95]]) / grid_size).astype(np.float32)


def make_texture_set(request, mesh, uvs, triangle_indices):
    shape = (TEXTURE_SIZE, TEXTURE_SIZE)
    color = np.zeros((*shape, 3), np.uint8)
    blend = np.zeros(shape, np.uint8)
    for index in triangle_indices:
        rows, columns, barycentrics = rasterize_uv_triangle(uvs[index], -0.01)
        color[rows, columns] = (barycentrics @ mesh.positions[mesh.triangles[index]] / POSITION_RANGE + 1) * 127.5
        blend[rows, columns] = 255 * (mesh.chosen is not None and mesh.chosen[index])
    texture_set = TextureSet(color, np.full(shape, METALLIC, np.uint8), np.full(shape, ROUGHNESS, np.uint8))
    if request.references[0].name == "bumpy":
        texture_set.normal = np.full((*shape, 3), (100, 128, 250), np.uint8)
    if request.references[0].name == "lit":
        texture_set.light = np.full((8, 8, 3), HALF_INTENSITY_SRGB, np.uint8)
    texture_set.blend = blend
    texture_set.alpha = (color[..., 2] > 127) * np.uint8(255) if request.cut_out else None
    return texture_set


def generate_position_colors(request):
    texture_sets = []
    assignments = []
    for mesh in request.meshes:
        texture_mask = np.ones(len(mesh.triangles), bool) if mesh.painted is None else mesh.painted
        keeps_uvs = not texture_mask.any() or (mesh.uvs is not None and is_usable_layout(mesh.uvs[texture_mask]))
        new_uvs = None if keeps_uvs else make_grid_uvs(len(texture_mask))
        uvs = mesh.uvs if new_uvs is None else new_uvs
        tiles = texture_mask if uvs is None else uvs[..., 0].mean(1).astype(int)
        set_indices = np.full(len(texture_mask), -1, np.int32)
        for tile in np.unique(tiles[texture_mask]):
            triangle_indices = np.flatnonzero(texture_mask & (tiles == tile))
            set_indices[triangle_indices] = len(texture_sets)
            texture_sets.append(make_texture_set(request, mesh, uvs, triangle_indices))
        assignments.append(Assignment(set_indices, new_uvs))
    reports = [
        ReferenceReport(reference.name, "same", f"{len(reference.file)} bytes") for reference in request.references
    ]
    if request.references[0].name == "lit":
        reports[0].overlay = np.full((4, 4, 4), 255, np.uint8)
    return Result(texture_sets, assignments, reports, [f"Seed {request.seed}."])


def run_fake_engine(request, progress):
    match request.references[0].name:
        case "endless":
            while True:
                progress("Painting", 0.5)
                time.sleep(0.005)
        case "verbose":
            for step in range(5000):
                progress(f"Step {step}", step / 5000)
                print("x" * 100)
        case "bad":
            raise InputError("bad shows no object.")
        case "bug":
            raise KeyError("oops")
        case "out of memory":
            raise MemoryError
        case "full":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        case "system exit":
            sys.exit("a library gave up")
        case "surrogate":
            raise InputError("caf\udce9.png does not exist.")
        case "crash":
            os._exit(3)
    return generate_position_colors(request)


def warm_up(device):
    if "--never-warm" in sys.argv:
        time.sleep(3600)
    if "--broken-warm-up" in sys.argv:
        raise ImportError("no kernels")


if __name__ == "__main__":
    run_server(run_fake_engine, [warm_up], get_device_status=lambda name, progress: DeviceStatus())
