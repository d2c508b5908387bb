"""Small textured meshes, reference images of them, and metrics of a result."""

import io

import numpy as np
import torch
import trimesh
from PIL import Image

from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.surface import build_surface
from burnish.job import Assignment, Mesh, Reference, Request, Result, Slot, TextureSet
from burnish.rasterization.camera import make_square_cameras, rotation_from_angles
from burnish.texturing.pipeline import get_default_pipeline
from burnish.thumbnails import render

CPU = torch.device("cpu")
COLORS = [(190, 60, 45), (60, 110, 180), (215, 190, 120), (70, 140, 80)]
BOXES = [  # size and center of a body, a head, a nose and one arm, so that the mesh has no symmetry
    ((1.0, 0.6, 1.1), (0, 0, 0)),
    ((0.55, 0.5, 0.45), (-0.1, -0.1, 0.78)),
    ((0.2, 0.4, 0.15), (-0.1, -0.55, 0.75)),
    ((0.6, 0.25, 0.25), (0.8, 0.1, 0.25)),
]


def make_box_mesh(boxes=BOXES):
    """Box k maps to column k of the texture, and each of its faces to one of six rows."""
    positions, triangles, uvs = [], [], []
    for index, (size, center) in enumerate(boxes):
        box = trimesh.creation.box()
        axes = np.abs(box.face_normals).argmax(1)
        rows = 2 * axes + (box.face_normals.sum(1) > 0)
        projected = np.stack([np.delete(corners, axis, 1) for corners, axis in zip(box.triangles, axes, strict=True)])
        uvs.append((projected * 0.85 + 0.5 + np.stack([np.full(12, index), rows], 1)[:, None]) / [4, 6])
        triangles.append(box.faces + 8 * index)
        positions.append(box.vertices * size + center)
    triangles = np.concatenate(triangles)
    return Mesh("figure", np.concatenate(positions), triangles, np.zeros(len(triangles), int), uvs=np.concatenate(uvs))


def make_texture_set(colors=COLORS, size=512):
    base_color = np.array(colors, np.uint8).repeat(size // 4, 0)[None].repeat(size, 0)
    return TextureSet(base_color, np.zeros((size, size), np.uint8), np.full((size, size), 190, np.uint8))


def make_result(mesh, maps):
    return Result([maps], [Assignment(np.zeros(len(mesh.triangles), np.int32))], [])


def make_reference(pixels, kind="auto"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return Reference("image.png", file.getvalue(), kind)


def render_reference(mesh, maps, azimuth, elevation):
    return make_reference(render.render_thumbnail([mesh], make_result(mesh, maps), azimuth, elevation, 400))


def decode_pixels(reference):
    return np.array(Image.open(io.BytesIO(reference.file)))


def run_texturing(meshes, references, **settings):
    return get_default_pipeline().generate_textures(
        Request(meshes, [Slot("slot")], references, **{"size": 512, "device": "cpu"} | settings), lambda *_: None
    )


def make_camera(azimuth, elevation, size=200, perspective=0.25):
    return make_square_cameras(
        rotation_from_angles(*torch.tensor([azimuth, elevation]).float().deg2rad()), size, perspective
    )


def render_materials(meshes, result, azimuth, elevation):
    """The G-buffer of a view, and the result's materials [P, 5] in it."""
    surface = build_surface(meshes, [Slot("slot")], CPU)
    gbuffer = render_gbuffer(surface, make_camera(azimuth, elevation), 200, 200)
    return gbuffer, render.sample_result_materials(surface, gbuffer, result)


def compute_base_color_error(mesh, result, maps, azimuth, elevation):
    """Mean sRGB error, from 0 to 1."""
    _, actual = render_materials([mesh], result, azimuth, elevation)
    _, expected = render_materials([mesh], make_result(mesh, maps), azimuth, elevation)
    return float((actual - expected)[:, :3].abs().mean())


def replace_fields(struct, **fields):
    return type(struct)(**{name: getattr(struct, name) for name in struct.__struct_fields__} | fields)
