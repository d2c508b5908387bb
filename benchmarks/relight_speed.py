"""Time warm relit frames against Cycles at one denoised sample, on the same views, asset by asset.

    python benchmarks/relight_speed.py WORK/relight-0/cases/* [--beside REFEREE_PYTHON] [--device auto]

Each renderer makes a linear 512 px image in memory and writes no file.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

WARM_FRAME_COUNT = 4
DEGREES_PER_FRAME = 10.0
# From a scenario's description to whether the camera moves in it.
SCENARIOS = {"the HDRI turns": False, "the camera moves too": True}


def make_views(case_directory: Path, move_camera: bool) -> list[dict]:
    """The case's first view, then WARM_FRAME_COUNT more, each rotated further about Z."""
    first_view = json.loads((case_directory / "views.json").read_text())[0]
    views = []
    for index in range(WARM_FRAME_COUNT + 1):
        degrees = DEGREES_PER_FRAME * index
        cos = math.cos(math.radians(degrees * move_camera))
        sin = math.sin(math.radians(degrees * move_camera))
        rotation = np.array([[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
        camera_to_world = rotation @ first_view["camera_to_world"]
        views.append(first_view | {"camera_to_world": camera_to_world.tolist(), "hdri_rotation_degrees": degrees})
    return views


def time_cycles(case_directory: Path) -> list[float]:
    """Seconds of the median warm frame, for each of SCENARIOS."""
    import bpy
    from blender_scene import BlenderScene, View

    scene = BlenderScene(case_directory / "asset.glb")
    scene.bpy_scene.cycles.samples = 1
    scene.bpy_scene.cycles.use_denoising = True
    scene.bpy_scene.render.film_transparent = True

    def time_frame(view: dict) -> float:
        scene.set_view(View(**view))
        start_time = time.perf_counter()
        bpy.ops.render.render()
        return time.perf_counter() - start_time

    runs = [[time_frame(view) for view in make_views(case_directory, move)] for move in SCENARIOS.values()]
    return [statistics.median(run[1:]) for run in runs]


def time_burnish(case_directory: Path, device: str) -> list[float]:
    """Seconds of the median warm frame for each of SCENARIOS, then of the first frame, including file loading."""
    import burnish

    def time_frames(views: list[dict]) -> list[float]:
        frame_start_times: list[float] = []
        start_time = time.perf_counter()

        def record_progress(stage: str, fraction: float) -> None:
            if stage in ("Relighting", "Done"):
                frame_start_times.append(time.perf_counter())

        burnish.relight(
            case_directory / "asset.glb",
            views=[burnish.View(**view) for view in views],
            device=device,
            progress=record_progress,
        )
        return [frame_start_times[1] - start_time, *np.diff(frame_start_times[1:])]

    runs = [time_frames(make_views(case_directory, move_camera)) for move_camera in SCENARIOS.values()]
    return [*(statistics.median(run[1:]) for run in runs), runs[-1][0]]


def main() -> None:
    if sys.argv[1] == "--cycles":
        return print(json.dumps(time_cycles(Path(sys.argv[2]))), file=sys.stderr)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--beside", metavar="REFEREE_PYTHON", help="without it, Cycles is not timed")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    time_burnish(args.cases[0], args.device)  # loads the kernels
    rows = []
    for case_directory in args.cases:
        cycles_seconds = [math.nan] * len(SCENARIOS)
        if args.beside:
            command = [args.beside, __file__, "--cycles", case_directory]
            process = subprocess.run(command, capture_output=True, check=True)
            cycles_seconds = json.loads(process.stderr.splitlines()[-1])
        rows.append([*cycles_seconds, *time_burnish(case_directory, args.device)])
        timings = "Cycles {:.3f} {:.3f}  Burnish {:.3f} {:.3f}  first frame {:.2f}".format(*rows[-1])
        print(f"{case_directory.name:28} {timings}")
    *warm_columns, first_frame_seconds = np.array(rows).T
    for index, scenario in enumerate(SCENARIOS):
        cycles_seconds = warm_columns[index]
        burnish_seconds = warm_columns[len(SCENARIOS) + index]
        print(
            f"When {scenario}: Cycles {1000 * cycles_seconds.mean():.0f} ms, "
            f"Burnish {1000 * burnish_seconds.mean():.1f} ms, "
            f"{cycles_seconds.mean() / burnish_seconds.mean():.1f} times faster, "
            f"{(cycles_seconds / burnish_seconds).min():.1f} at worst"
        )
    print(f"First frame: {first_frame_seconds.mean():.2f} s, {first_frame_seconds.max():.2f} s at worst")


if __name__ == "__main__":
    main()
