"""Render a result for visual inspection: the reference, the front, the back, and a close-up of a UV seam.

    python benchmarks/gallery.py RESULT.glb REFERENCE OUT.jpg [--azimuth DEGREES]

Needs the same Python environment as referee.py.
"""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import NamedTuple

import bpy
import numpy as np
from blender_scene import BLENDER_HDRIS, BlenderScene, make_look_at_matrix
from mathutils import Vector
from PIL import Image, ImageOps
from referee import compute_white_balance, sample_view, to_image

IMAGE_SIZE = 1024
BACKGROUND_COLOR = (120, 120, 120)
MIN_SEAM_UV_DISTANCE = 1e-3


class HalfEdge(NamedTuple):
    midpoint: Vector  # in world space
    face_normal: Vector
    uv_sum: Vector  # of its two ends
    length: float


def score_seam(seam: tuple[HalfEdge, HalfEdge]) -> float:
    """Higher for an edge that is long, lies on smooth surface, and does not face down."""
    first, second = seam
    smoothness = (1.05 + first.face_normal.dot(second.face_normal)) ** 4
    return first.length * smoothness * (1.1 + min(0, first.face_normal.z))


def find_seam(scene: BlenderScene) -> tuple[np.ndarray, np.ndarray]:
    """The midpoint and the normal of the unoccluded UV seam with the highest score."""
    edges: dict[tuple[float, ...], list[HalfEdge]] = {}
    for obj in scene.mesh_objects:
        mesh = obj.data
        uvs = mesh.uv_layers[-1].uv
        for face in mesh.polygons:
            normal = (obj.matrix_world.to_3x3() @ face.normal).normalized()
            for loops in zip(face.loop_indices, np.roll(face.loop_indices, 1), strict=True):
                start, end = (obj.matrix_world @ mesh.vertices[mesh.loops[loop].vertex_index].co for loop in loops)
                uv_sum = uvs[loops[0]].vector + uvs[loops[1]].vector
                half_edge = HalfEdge((start + end) / 2, normal, uv_sum, (start - end).length)
                edges.setdefault(half_edge.midpoint.to_tuple(5), []).append(half_edge)
    pairs = [half_edges[:2] for half_edges in edges.values() if len(half_edges) > 1]
    seams = [(first, second) for first, second in pairs if (first.uv_sum - second.uv_sum).length > MIN_SEAM_UV_DISTANCE]
    seams.sort(key=score_seam)
    for first, second in reversed(seams):
        normal = (first.face_normal + second.face_normal).normalized()
        origin = first.midpoint + normal * first.length / 50
        is_occluded, *_ = scene.bpy_scene.ray_cast(bpy.context.evaluated_depsgraph_get(), origin, normal)
        if not is_occluded:
            return np.array(first.midpoint), np.array(normal)
    raise SystemExit("This result has no unoccluded UV seam.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("result", "reference", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--azimuth", type=float, default=25, help="of the front view")
    args = parser.parse_args()
    scene = BlenderScene(args.result)
    hdris = [path for path in BLENDER_HDRIS if path.stem == "forest"]
    views = [
        sample_view(scene, np.random.default_rng(3), args.azimuth + offset, 15, 30, IMAGE_SIZE, hdris)
        for offset in (0, 180)
    ]
    midpoint, normal = find_seam(scene)
    camera_to_world = make_look_at_matrix(midpoint + normal * 0.8 * scene.max_extent, midpoint)
    views.append(dataclasses.replace(views[int(normal[1] > 0)], camera_to_world=camera_to_world))
    images = [ImageOps.pad(Image.open(args.reference).convert("RGBA"), (IMAGE_SIZE, IMAGE_SIZE))]
    for view in views:
        scene.set_view(view)
        images.append(to_image(scene.render_image(5, denoise=True) * compute_white_balance(view)))
    grid = Image.new("RGB", (IMAGE_SIZE * len(images), IMAGE_SIZE), BACKGROUND_COLOR)
    for index, image in enumerate(images):
        grid.paste(image, (index * IMAGE_SIZE, 0), image)
    grid.save(args.output, quality=92)


if __name__ == "__main__":
    main()
