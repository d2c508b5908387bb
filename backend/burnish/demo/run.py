"""Renders a textured teapot once, and textures the untextured mesh from that image alone."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from burnish.api.generation import GenerateResult, generate
from burnish.demo.teapot import make_teapot
from burnish.io import read_asset
from burnish.io.atomic_write import ResultDirectory, check_output_directory, write_files
from burnish.io.coordinates import Y_UP_TO_Z_UP
from burnish.io.images import encode_png
from burnish.io.polygons import add_object, add_primitive, create_document
from burnish.job import Assignment, Mesh, Progress, Result, scale_progress
from burnish.thumbnails.image_grid import draw_image_grid
from burnish.thumbnails.render import render_thumbnail

FRONT_AZIMUTH = 20  # degrees
BACK_AZIMUTH = 200
ELEVATION = 18
TEXTURE_SIZE = 1024  # also of the reference image
PANEL_SIZE = 512


def run_demo(output_directory: Path, progress: Progress, overwrite: bool = False) -> GenerateResult:
    """Write teapot.glb and before-and-after.png, and the two inputs so that `burnish generate` can be tried on them."""
    check_output_directory(output_directory)
    directory = ResultDirectory(output_directory, output_directory / "bare.glb", overwrite=overwrite)
    directory.check_names(["bare.glb", "reference.png", "teapot.glb", "before-and-after.png"])
    progress("Painting a teapot", 0.0)
    mesh, maps = make_teapot(TEXTURE_SIZE)
    ground_truth = Result([maps], [Assignment(mesh.slots)], [])
    progress("Rendering the reference", 0.05)
    reference = render_thumbnail([mesh], ground_truth, FRONT_AZIMUTH, ELEVATION, TEXTURE_SIZE)
    files = {"bare.glb": _encode_untextured_glb(mesh), "reference.png": encode_png(reference)}

    with tempfile.TemporaryDirectory() as temporary_directory:
        mesh_path, image_path = write_files(Path(temporary_directory), files)
        output_path = Path(temporary_directory, "teapot.glb")
        result = generate(
            mesh_path, image_path, output_path, size=TEXTURE_SIZE, progress=scale_progress(progress, 0.15, 0.85)
        )
        files[output_path.name] = output_path.read_bytes()
        meshes = read_asset(mesh_path).meshes
    result.references[0].name = str(output_directory / image_path.name)

    progress("Drawing before and after", 0.85)
    panels = {
        "Before": render_thumbnail(meshes, None, FRONT_AZIMUTH, ELEVATION, PANEL_SIZE),
        "Reference": np.asarray(Image.fromarray(reference).resize((PANEL_SIZE, PANEL_SIZE))),
        "After": render_thumbnail(meshes, result, FRONT_AZIMUTH, ELEVATION, PANEL_SIZE),
        "After, from behind": render_thumbnail(meshes, result, BACK_AZIMUTH, ELEVATION, PANEL_SIZE),
    }
    grid = draw_image_grid([(label, Image.fromarray(pixels)) for label, pixels in panels.items()], len(panels))
    result.files = directory.write_results(files | {"before-and-after.png": encode_png(np.asarray(grid))})
    progress("Done", 1.0)
    return result


def _encode_untextured_glb(mesh: Mesh) -> bytes:
    document = create_document()
    positions = mesh.positions @ Y_UP_TO_Z_UP
    normals = np.asarray(mesh.normals) @ Y_UP_TO_Z_UP
    add_object(document, mesh.name, [add_primitive(document, positions, mesh.triangles, normals, mesh.uvs)])
    return document.to_glb()
