"""Time both pretrained models at full size, with seeded weights, and record their peak VRAM.

    python benchmarks/released.py DIRECTORY [--only lumitex|relittrellis] [--rehearse]

DIRECTORY gets 27 GB of checkpoints, which later runs reuse. It needs an NVIDIA GPU. --rehearse tests the script on a
CPU instead, with one block of each kind and small views; its measurements are meaningless.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from seeded_checkpoints import write_lumitex_checkpoint, write_relittrellis_checkpoint

import burnish
from burnish.compute.devices import choose_device, inference_context
from burnish.demo.run import run_demo
from burnish.engines.lumitex import checkpoint, sampler
from burnish.io import read_asset
from burnish.io.model_reader import read_model
from burnish.job import Reference, ignore_progress
from burnish.pretrained import gpu_memory
from burnish.relighting.frame_renderer import FrameRenderer, build_model_surface, make_camera
from burnish.relighting.offline_render import Turntable, make_turntable_views
from burnish.relighting.renderer_factory import make_renderer
from burnish.relighting.spacing import compute_spacing_for_views
from burnish.scene import RelitTrellis, View, make_lighting
from burnish.shading.environment_map import prefilter_environment_map
from burnish.splatting.dispatch import rasterize_gaussians

DEVICE = choose_device("auto")
IS_CUDA = DEVICE.type == "cuda"
CUDA_CONTEXT_GB = 0.75  # of VRAM that torch's allocator cannot use
VRAM_LIMIT_GB = 12
FRAME_SIZE = 512  # pixels


def measure_call(
    label: str, function: Callable[[], object], repeat_count: int = 1, vram_limit_gb: float | None = None
) -> object:
    """Print a table row with the mean time and the peak VRAM of `function`, and return its last result."""
    if IS_CUDA:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        total_bytes = torch.cuda.get_device_properties(DEVICE).total_memory
        limit_bytes = (vram_limit_gb - CUDA_CONTEXT_GB) * gpu_memory.GIGABYTE if vram_limit_gb else total_bytes
        torch.cuda.set_per_process_memory_fraction(min(1.0, limit_bytes / total_bytes))
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        result = function()
        torch.get_device_module(DEVICE).synchronize()
    seconds = (time.perf_counter() - start_time) / repeat_count
    peak_bytes = torch.cuda.max_memory_reserved() if IS_CUDA else 0
    duration = f"{seconds:.1f} s" if repeat_count == 1 else f"{1000 * seconds:.1f} ms, {1 / seconds:.0f} per second"
    print(f"| {label} | {duration} | {peak_bytes / gpu_memory.GIGABYTE:.1f} GB |", flush=True)
    return result


def benchmark_lumitex(checkpoint_directory: Path, demo_directory: Path) -> None:
    generate = functools.partial(burnish.generate, demo_directory / "bare.glb", demo_directory / "reference.png")

    def measure_engine(label: str, engine: burnish.LumiTex | str, vram_limit_gb: float | None = None) -> None:
        function = functools.partial(generate, engine=engine, checkpoint=checkpoint_directory)
        limit = f", limited to {vram_limit_gb} GB" if vram_limit_gb else ""
        measure_call(f"`lumitex`, {label}{limit}", function, vram_limit_gb=vram_limit_gb)

    metallic_roughness_lora = checkpoint_directory / "pytorch_lora_weights_mr.safetensors"
    metallic_roughness_lora.unlink(missing_ok=True)
    measure_call("`instant`, the baseline", generate)
    measure_engine("fast, first run", burnish.LumiTex(preset="fast"))
    measure_engine("exact", "lumitex")
    measure_engine("exact", burnish.LumiTex(memory=VRAM_LIMIT_GB), VRAM_LIMIT_GB)
    measure_engine("fast", burnish.LumiTex(preset="fast"))
    metallic_roughness_lora.hardlink_to(checkpoint_directory / "mr.safetensors")
    engine = burnish.LumiTex(preset="fast", sharing=1, memory=VRAM_LIMIT_GB)
    measure_engine("fast, with metallic-roughness and sharing", engine, VRAM_LIMIT_GB)


def measure_frames(label: str, render_view: Callable[[View], object], views: list[View]) -> None:
    view_iterator = iter(views)
    measure_call(label, lambda: render_view(next(view_iterator)), len(views))


@inference_context()
def benchmark_relittrellis(checkpoint_directory: Path, demo_directory: Path, frame_count: int) -> None:
    model = read_model(read_asset(demo_directory / "teapot.glb"))
    surface = build_model_surface(model, DEVICE)
    environment = prefilter_environment_map(torch.rand(512, 1024, 3, device=DEVICE))
    views = make_turntable_views(surface, View(np.eye(4).tolist(), 40, FRAME_SIZE, ""), Turntable(30, 15, frame_count))
    scenarios = {
        "the camera moves": [replace(view, hdri_rotation_degrees=0) for view in views],
        "the HDRI turns": [replace(views[0], hdri_rotation_degrees=index + 1) for index in range(frame_count)],
        "both": views,
    }
    spacing = compute_spacing_for_views(surface, views)
    reference = Reference("reference", (demo_directory / "reference.png").read_bytes())
    for name, settings in ("physical", None), ("relittrellis", RelitTrellis([reference], str(checkpoint_directory))):
        build_renderer = functools.partial(make_renderer, settings, surface, model, ignore_progress, spacing)
        renderer = measure_call(f"`{name}`, until the first frame", build_renderer)
        frame_renderer = FrameRenderer(renderer)
        frame_renderer.render_view(views[-1], environment)
        for scenario, scenario_views in scenarios.items():
            measure_frames(
                f"`{name}`, a {FRAME_SIZE} px frame: {scenario}",
                lambda view: frame_renderer.render_view(view, environment),  # noqa: B023
                scenario_views,
            )

    def render_without_culling(view: View) -> None:
        camera = make_camera(view, surface)
        lighting = make_lighting(view.hdri_rotation_degrees, 1)
        gaussians = renderer.get_gaussians(camera.position)
        indices = torch.arange(len(gaussians), device=DEVICE)
        rasterizer = rasterize_gaussians(gaussians, camera)
        rasterizer.composite(renderer.compute_radiance(environment, lighting, camera.position, indices))

    gaussian_count = len(renderer.get_gaussians(make_camera(views[0], surface).position))
    measure_frames(f"The same with all {gaussian_count:,} Gaussians shaded", render_without_culling, views)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", choices=["lumitex", "relittrellis"])
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    if args.rehearse:
        gpu_memory.MIN_GPU_PARAMETER_COUNT = 10**12
        checkpoint.MAX_RESOLUTION = 32
        sampler.STEP_COUNTS = {"exact": 2, "fast": 1}
    elif not IS_CUDA:
        parser.error("this needs an NVIDIA GPU; --rehearse runs without one")
    root = args.directory / ("rehearsal" if args.rehearse else "full")
    block_fraction = 0.01 if args.rehearse else 1
    run_demo(root / "demo", ignore_progress)
    print(f"| {torch.cuda.get_device_name() if IS_CUDA else 'CPU'} | Time | Peak VRAM |\n|---|---|---|")
    if args.only != "lumitex":
        if not (root / "NeAR/pipeline.yaml").exists():
            write_relittrellis_checkpoint(root / "NeAR", block_fraction)
        benchmark_relittrellis(root / "NeAR", root / "demo", 2 if args.rehearse else 60)
    if args.only != "relittrellis":
        if not (root / "FLUX-MV-Shaded/transformer/config.json").exists():
            write_lumitex_checkpoint(root / "FLUX-MV-Shaded", block_fraction)
        benchmark_lumitex(root / "FLUX-MV-Shaded", root / "demo")


if __name__ == "__main__":
    main()
