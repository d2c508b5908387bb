"""The commands' options, and their help."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from burnish.batch.api import CPUS_PER_WORKER
from burnish.cli import commands
from burnish.cli.engine_options import add_engine_options
from burnish.engines.registry import ENGINES
from burnish.job import DEFAULT_ENGINE, DEFAULT_SIZE, MAX_SIZE, MIN_SIZE, Kind
from burnish.model_registry import get_model_specs
from burnish.renderers.registry import RENDERERS
from burnish.scene import DEFAULT_AZIMUTH, DEFAULT_ELEVATION, DEFAULT_FRAME_SIZE, DEFAULT_RENDERER, PASSES, FrameFormat

DEVICE_HELP = "cpu, cuda, mps or any torch device (default: an NVIDIA GPU that passes the self-test, else cpu)"
OVERWRITE_HELP = "also replace files that are not unedited earlier results of the same asset, except inputs"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("burnish", description="PBR textures for a mesh, from a reference image.")
    parser.add_argument("--version", action="version", version=f"burnish {version('burnish')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, run_command, add_options, summary in [
        ("generate", commands.run_generate, _add_generate_options, "texture a mesh from reference images"),
        ("batch", commands.run_batch, _add_batch_options, "texture a directory of meshes and their images"),
        ("relight", commands.run_relight, _add_relight_options, "render an asset as relit Gaussians under an HDRI"),
        ("demo", commands.run_demo, _add_demo_options, "texture a built-in object, and render it before and after"),
        ("train", commands.run_train, _add_train_options, "train the networks on a directory of PBR assets"),
        (
            "download",
            commands.run_download,
            _add_download_options,
            "fetch a paper's pretrained weights, after showing size and license",
        ),
        (
            "doctor",
            commands.run_doctor,
            _add_doctor_options,
            "report the device, the models and what is in each checkpoint",
        ),
        ("serve", commands.run_serve, _add_serve_options, "run the backend; the Blender add-on starts this"),
    ]:
        command = subparsers.add_parser(name, help=summary)
        command.set_defaults(run_command=run_command)
        add_options(command)
    return parser


def _add_generate_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("mesh", metavar="MESH", type=Path, help="a GLB, glTF, OBJ, PLY or STL file")
    add("images", metavar="IMAGE", type=Path, nargs="+", help="a reference: PNG, JPEG, HEIC, PSD, EXR and others")
    add("-o", "--output", metavar="OUT", type=Path, required=True, help="a .glb file, or a directory for the maps")
    add("--overwrite", action="store_true", help=OVERWRITE_HELP)
    _add_texturing_options(command)


def _add_batch_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "directory",
        metavar="DIRECTORY",
        type=Path,
        help="meshes with images named after them, or a subdirectory for each",
    )
    add("-o", "--output", metavar="DIRECTORY", type=Path, required=True, help="for the GLBs; the same command resumes")
    add("--overwrite", action="store_true", help=OVERWRITE_HELP)
    _add_texturing_options(command)
    add = command.add_argument_group("on a Ray cluster").add_argument
    add("--cluster", metavar="ADDRESS", help="its head's HOST:PORT, or auto for the one that this machine is in")
    add("--cpus", type=int, help=f"CPUs for each worker (default: {CPUS_PER_WORKER})")


def _add_relight_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("asset", metavar="ASSET", type=Path, help="a GLB, glTF, OBJ, PLY or STL file")
    lighting = command.add_mutually_exclusive_group(required=True)
    lighting.add_argument("--hdri", metavar="FILE", type=Path, help="an .hdr or .exr environment map")
    lighting.add_argument("--views", metavar="VIEWS.json", type=Path, help="a list of cameras, each with its HDRI")
    add("-o", "--output", metavar="DIRECTORY", type=Path, required=True, help="for 000.png, 001.png and so on")
    add("--overwrite", action="store_true", help=OVERWRITE_HELP)
    add("--image", type=Path, action="append", default=[], help="take the appearance from this reference")
    add("--seed", type=int, default=0, help="varies what no image shows (default: %(default)s)")
    add("--passes", action="store_true", help=f"also write {', '.join(PASSES)}")
    add("--format", choices=get_args(FrameFormat), default="png", help="sRGB or linear (default: %(default)s)")
    add("--ply", action="store_true", help="also write the Gaussians, lit as in the first frame, to gaussians.ply")
    add("--device", default="auto", help=DEVICE_HELP)
    add("--renderer", choices=list(RENDERERS.specs), default=DEFAULT_RENDERER, help="default: %(default)s")
    add("--checkpoint", metavar="DIRECTORY", type=Path, help="the renderer's weights (default: the downloaded ones)")
    add = command.add_argument_group("with --hdri").add_argument
    add("--size", type=int, help=f"side of each frame in pixels (default: {DEFAULT_FRAME_SIZE})")
    add("--azimuth", metavar="DEGREES", type=float, help=f"0 faces the front (default: {DEFAULT_AZIMUTH})")
    add("--elevation", metavar="DEGREES", type=float, help=f"of the camera (default: {DEFAULT_ELEVATION})")
    add("--rotation", metavar="DEGREES", type=float, help="of the HDRI (default: 0)")
    add("--strength", type=float, help="of the HDRI (default: 1)")
    add("--turntable", metavar="FRAMES", type=int, help="rotate the asset once in this many frames")


def _add_demo_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("-o", "--output", metavar="DIRECTORY", type=Path, default=Path("burnish-demo"), help="default: %(default)s")
    add("--overwrite", action="store_true", help=OVERWRITE_HELP)


def _add_train_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("assets", metavar="ASSETS", type=Path, help="a directory of GLB or glTF files with their materials")
    add(
        "-o",
        "--output",
        metavar="DIRECTORY",
        type=Path,
        required=True,
        help="for the weights; the same command resumes",
    )
    add(
        "--materials",
        metavar="DIRECTORY",
        type=Path,
        help="tiling materials for procedural shapes, a subdirectory for each",
    )
    add(
        "--hdris",
        metavar="DIRECTORY",
        type=Path,
        help=".hdr or .exr environment maps; without them, lamps give the light",
    )
    add("--renders", metavar="DIRECTORY", type=Path, help="Cycles images to mix in, from tools/render_examples.py")
    add(
        "--pictures",
        type=int,
        help="how many images to render, at 2 MB each (default: 20 for each asset, and at least 1000)",
    )
    add("--epochs", type=float, default=6, help="passes over them (default: %(default)s)")
    add("--seed", type=int, default=0, help="for the images and the training (default: %(default)s)")
    add("--from-scratch", action="store_true", help="start from random weights, not from the bundled weights")
    add("--without-context", action="store_true", help="leave the illumination context out, to measure what it adds")
    add("--minutes", type=float, help="stop after about this long, ready to resume")
    add("--device", choices=["auto", "cpu"], default="auto", help="auto takes what accelerate was given")


def _add_download_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("name", choices=list(get_model_specs()))
    command.add_argument("--yes", action="store_true", help="accept without being asked")
    command.add_argument("--encoder-only", action="store_true", help="just the DINOv2, for a checkpoint that you have")


def _add_doctor_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--checkpoint", metavar="DIRECTORY", type=Path, action="append", default=[], help="inspect this one too")
    add("--device", default="auto", help=DEVICE_HELP)
    add("--self-test", action="store_true", help="test the GPU again, instead of reporting the cached result")


def _add_serve_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", default="auto", help="where to load the models before the first job")


def _add_texturing_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    sizes = f"{MIN_SIZE} to {MAX_SIZE}"
    add("--size", type=int, default=DEFAULT_SIZE, help=f"side of each map in pixels, {sizes} (default: %(default)s)")
    add(
        "--kind",
        choices=get_args(Kind),
        action="append",
        help="what an image shows: this object, a similar one or a material; once, or once per image (default: auto)",
    )
    add("--cut-out", action="store_true", help="make the mesh transparent where an image of it is")
    add("--seed", type=int, default=0, help="another seed varies what no image shows (default: %(default)s)")
    add("--device", default="auto", help=DEVICE_HELP)
    add(
        "--engine",
        choices=list(ENGINES.specs),
        default=DEFAULT_ENGINE,
        help="what generates the textures (default: %(default)s)",
    )
    add("--checkpoint", metavar="DIRECTORY", type=Path, help="the engine's weights; for instant, from `burnish train`")
    add_engine_options(command)
