"""Time Generate through each interface, at several sizes, against Cycles baking three maps of the same size.

    python benchmarks/speed.py ASSET.glb --work WORK --beside REFEREE_PYTHON [--scales usual]

Every row is the median of its runs, with the peak resident memory of the process that does the work.
"""

import argparse
import contextlib
import functools
import itertools
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from msgspec.structs import replace

import burnish
from burnish.client import Client, serve_command
from burnish.io import read_asset
from burnish.job import Reference, Request


class Scale(NamedTuple):
    triangle_count: int
    texture_size: int


SCALES = {
    "small": Scale(4_000, 512),
    "usual": Scale(40_000, 2048),
    "large": Scale(400_000, 6476),
    "huge": Scale(2_000_000, 8192),
}
MAX_REPEATED_TRIANGLE_COUNT = 40_000  # larger scales run once
BLENDER_SCRIPT = Path(__file__).with_name("speed_blender.py")
MEMORY_POLL_INTERVAL_SECONDS = 0.01
MIN_REPORTED_STAGE_SECONDS = 0.05
VIEW_SIZE = 768  # pixels
GIGABYTE = 2**30


@dataclass
class StageRecord:
    name: str
    start_time: float
    peak_bytes: int = 0


class Profiler:
    """Records the duration and the peak memory of `process` for each progress stage of one run."""

    def __init__(self, process: psutil.Process) -> None:
        self.process = process
        self.stages = [StageRecord("", time.perf_counter())]
        self._stopped = threading.Event()
        threading.Thread(target=self._poll_memory, daemon=True).start()

    def _poll_memory(self) -> None:
        while not self._stopped.wait(MEMORY_POLL_INTERVAL_SECONDS):
            with contextlib.suppress(psutil.Error):
                stage = self.stages[-1]
                stage.peak_bytes = max(stage.peak_bytes, self.process.memory_info().rss)

    def record_progress(self, stage: str, fraction: float = 0) -> None:
        if stage != self.stages[-1].name:
            self.stages.append(StageRecord(stage, time.perf_counter()))

    def stop_recording(self) -> tuple[float, int]:
        """Returns the total seconds and the peak bytes."""
        self.record_progress("end")
        self._stopped.set()
        return self.stages[-1].start_time - self.stages[0].start_time, max(stage.peak_bytes for stage in self.stages)

    def format_stages(self) -> Iterator[str]:
        for stage, next_stage in itertools.pairwise(self.stages):
            seconds = next_stage.start_time - stage.start_time
            if seconds > MIN_REPORTED_STAGE_SECONDS:
                yield f"      {stage.name:39} {seconds:6.2f} s {stage.peak_bytes / GIGABYTE:5.1f} GB"


# A job returns its own duration in seconds if only a part of it is to be timed.
Job = Callable[[Profiler], float | None]


class SpeedBenchmark:
    def __init__(self, args: argparse.Namespace, scale_name: str) -> None:
        scale = SCALES[scale_name]
        self.args = args
        self.size = scale.texture_size
        self.mesh_path = args.work / f"{scale.triangle_count}.glb"
        self.output_path = args.work / f"{scale.triangle_count}-out.glb"
        self.cutout_path = args.work / "reference.png"
        self.photo_path = args.work / "photo.jpg"
        self.asset = read_asset(self.mesh_path)
        self.run_count = args.runs if scale.triangle_count <= MAX_REPEATED_TRIANGLE_COUNT else 1
        self.baseline_seconds = 0.0
        self.seeds = itertools.count(1)
        triangle_count = sum(len(mesh.triangles) for mesh in self.asset.meshes)
        print(f"\n{scale_name}: {triangle_count:,} triangles, {self.size:,} px")

    def measure_job(self, label: str, job: Job, *, print_stages: bool = False) -> float:
        """Print a row for `job`, and return its median seconds."""
        durations = []
        peak_bytes = 0
        for _ in range(self.run_count):
            profiler = Profiler(psutil.Process())
            reported_seconds = job(profiler)
            total_seconds, run_peak_bytes = profiler.stop_recording()
            durations.append(reported_seconds or total_seconds)
            peak_bytes = max(peak_bytes, run_peak_bytes)
        seconds = statistics.median(durations)
        speedup = f"{self.baseline_seconds / seconds:6.1f} times as fast" if self.baseline_seconds else ""
        print(f"  {label:43} {seconds:6.2f} s {peak_bytes / GIGABYTE:5.1f} GB {speedup}", flush=True)
        if print_stages:
            for line in profiler.format_stages():
                print(line)
        return seconds

    def measure_cycles(self) -> None:
        def run_bake(profiler: Profiler) -> float:
            return float(run_command(profiler, self.args.beside, BLENDER_SCRIPT, "bake", self.mesh_path, self.size))

        self.baseline_seconds = self.measure_job("Cycles bakes three maps at one sample", run_bake)

    def measure_backend(self) -> None:
        """From request to result, as in the Blender add-on."""
        client = Client(serve_command(sys.executable), self.args.work / "backend.log")
        backend_process = psutil.Process(client.start().process.pid)

        def run_request(profiler: Profiler, image_path: Path, *, use_cache: bool = False, has_uvs: bool = True) -> None:
            profiler.process = backend_process
            seed = next(self.seeds)
            nonce = 0 if use_cache else seed  # a new value invalidates the backend's caches
            meshes = [
                replace(mesh, positions=mesh.positions + 1e-3 * nonce, uvs=mesh.uvs if has_uvs else None)
                for mesh in self.asset.meshes
            ]
            references = [Reference(str(nonce), image_path.read_bytes())]
            client.wait(client.submit(Request(meshes, self.asset.slots, references, self.size, seed, self.args.device)))

        run_cutout_request = functools.partial(run_request, image_path=self.cutout_path)
        for label, job, needs_warmup in [
            ("Backend, warm", run_cutout_request, True),
            ("Backend, again with another seed", functools.partial(run_cutout_request, use_cache=True), True),
            ("Backend, no UVs", functools.partial(run_cutout_request, has_uvs=False), False),
            ("Backend, a casual photograph", functools.partial(run_request, image_path=self.photo_path), True),
        ]:
            if needs_warmup:
                profiler = Profiler(backend_process)
                job(profiler)
                profiler.stop_recording()
            self.measure_job(label, job)
        client.close()

    def measure_python_api(self) -> None:
        """From the input files to a GLB."""
        from burnish.texturing.pipeline import get_default_pipeline, warm_up

        def run_generate(profiler: Profiler) -> None:
            get_default_pipeline().clear_results()
            burnish.generate(
                self.mesh_path,
                self.cutout_path,
                self.output_path,
                size=self.size,
                device=self.args.device,
                progress=profiler.record_progress,
            )

        warm_up()
        self.measure_job("Python, warm", run_generate, print_stages=True)
        get_default_pipeline().clear_results()
        self.measure_job("Bake and inpaint, from six material views", self.time_six_view_bake)

    def time_six_view_bake(self, profiler: Profiler) -> float:
        import torch

        from burnish.baking.texture_maps import bake_maps
        from burnish.baking.uv_layout import plan_uv_layout
        from burnish.baking.view_projection import make_generated_view
        from burnish.completion.material_field import MaterialField
        from burnish.compute.devices import choose_device, inference_context
        from burnish.geometry.gbuffer import render_gbuffer
        from burnish.geometry.sampling import compute_component_statistics
        from burnish.geometry.surface import build_surface
        from burnish.intrinsics.lighting.estimation import build_environment_shadow_maps
        from burnish.models.networks import load_networks
        from burnish.rasterization.camera import make_look_rotation, make_square_cameras

        device = choose_device(self.args.device)
        with inference_context():
            view_network = load_networks(None, device).views
            surface = build_surface(self.asset.meshes, self.asset.slots, device)
            components = compute_component_statistics(surface)
            shadow_maps = build_environment_shadow_maps(surface)
            axes = torch.cat([torch.eye(3, device=device), -torch.eye(3, device=device)])
            gbuffers = [
                render_gbuffer(surface, make_square_cameras(rotation, VIEW_SIZE), VIEW_SIZE, VIEW_SIZE)
                for rotation in make_look_rotation(axes)
            ]
            channel_scales = axes.new_tensor([0.4] * 5 + [1e-3])  # five PBR channels, and height
            images = [
                gbuffer.scatter_to_image(channel_scales * (1 + (30 * gbuffer.positions).sin().repeat(1, 2)))
                for gbuffer in gbuffers
            ]
            start_time = time.perf_counter()
            views = [make_generated_view(gbuffer, image) for gbuffer, image in zip(gbuffers, images, strict=True)]
            field = MaterialField(view_network, surface, components, shadow_maps, views, [], False).synthesize_detail(0)
            layout = plan_uv_layout(surface, shadow_maps, field, self.size, allow_stacked_uvs=True)
            for maps in bake_maps(field, layout, profiler.record_progress):
                maps.to_texture_set()
            return time.perf_counter() - start_time

    def measure_command_line(self) -> None:
        def make_job(*arguments: object) -> Job:
            def run_burnish(profiler: Profiler) -> None:
                run_command(profiler, sys.executable, "-m", "burnish", *arguments)

            return run_burnish

        options = ("-o", self.output_path, f"--size={self.size}", f"--device={self.args.device}")
        self.measure_job("burnish generate, cold", make_job("generate", self.mesh_path, self.cutout_path, *options))
        self.baseline_seconds = 0
        self.measure_job("burnish --help", make_job("--help"))


# The choices of --parts.
MEASUREMENTS = {
    "cycles": SpeedBenchmark.measure_cycles,
    "backend": SpeedBenchmark.measure_backend,
    "python": SpeedBenchmark.measure_python_api,
    "command_line": SpeedBenchmark.measure_command_line,
}


def run_command(profiler: Profiler | None, *arguments: object) -> str:
    """Returns the last line of the command's standard error. Exits if the command fails."""
    command = [str(argument) for argument in arguments]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        if profiler:
            profiler.process = process
        _, error_output = process.communicate()
    if process.returncode:
        sys.exit(error_output)
    return error_output.strip().rpartition("\n")[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("asset", type=Path, help="a .glb with its materials, from which the inputs are made")
    parser.add_argument("--work", type=Path, required=True, help="a directory for the inputs, which are kept")
    parser.add_argument("--beside", metavar="REFEREE_PYTHON", required=True, help="makes the inputs and runs Cycles")
    parser.add_argument("--scales", nargs="+", choices=SCALES, default=list(SCALES))
    parser.add_argument("--parts", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=3, help="at the two smaller scales; the others run once")
    args = parser.parse_args()
    os.environ |= {"GOMP_SPINCOUNT": "500", "THP_MEM_ALLOC_ENABLE": "1"}  # as the `burnish` command sets them
    args.work = args.work.resolve()
    triangle_counts = [SCALES[name].triangle_count for name in args.scales]
    run_command(None, args.beside, BLENDER_SCRIPT, "prepare", args.asset.resolve(), args.work, *triangle_counts)
    for scale_name in args.scales:
        benchmark = SpeedBenchmark(args, scale_name)
        for part in args.parts:
            MEASUREMENTS[part](benchmark)


if __name__ == "__main__":
    main()
