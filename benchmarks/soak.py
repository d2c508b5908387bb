"""Run many jobs in a row through one backend process, and monitor its memory.

python benchmarks/soak.py [MESH IMAGE] [--jobs 200] [--size 512] [--device auto]
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from burnish.client import Client, serve_command
from burnish.demo.teapot import make_teapot
from burnish.io import read_asset
from burnish.io.images import encode_png
from burnish.job import Assignment, Reference, Request, Result, Slot
from burnish.thumbnails.render import render_thumbnail

MEGABYTE = 2**20
RELEASE_DELAY_SECONDS = 0.5  # for the backend to free a job's memory
WARMUP_FRACTION = 0.25  # of the jobs; excluded from the growth rate, since caches fill at first


def get_resident_megabytes(pid: int) -> float:
    """Includes child processes: on Windows, a virtual environment's python.exe only launches the real one."""
    root = psutil.Process(pid)
    return sum(process.memory_info().rss for process in (root, *root.children(recursive=True))) / MEGABYTE


def compute_growth_rate(readings: list[float]) -> float:
    """In MB per job."""
    steady_readings = readings[int(WARMUP_FRACTION * len(readings)) :]
    return statistics.linear_regression(range(len(steady_readings)), steady_readings).slope


def read_request(mesh_path: Path, *image_paths: Path) -> Request:
    asset = read_asset(mesh_path)
    return Request(asset.meshes, asset.slots, [Reference(path.name, path.read_bytes()) for path in image_paths])


def make_teapot_request() -> Request:
    """The demo's teapot, with a render of it as the reference."""
    mesh, texture_set = make_teapot(1024)
    image = render_thumbnail([mesh], Result([texture_set], [Assignment(mesh.slots)], []), 20, 18, 1024)
    return Request([mesh], [Slot("teapot")], [Reference("teapot.png", encode_png(image))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", metavar="FILE", type=Path, nargs="*", help="a mesh and images (default: a teapot)")
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    if args.jobs < 2:
        parser.error(f"--jobs is {args.jobs}; it must be at least 2")
    if len(args.files) == 1:
        parser.error(f"the mesh {args.files[0]} needs at least one image")
    request = read_request(*args.files) if args.files else make_teapot_request()
    request.size = args.size
    request.device = args.device

    readings: list[float] = []
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Client(serve_command(sys.executable), Path(directory, "log"))) as client,
    ):
        connection = client.start()
        print(" job  seconds  backend MB  client MB")
        for seed in range(args.jobs):
            request.seed = seed
            request.meshes[0].name = str(seed)  # invalidates the backend's caches
            start_time = time.perf_counter()
            client.wait(client.submit(request))
            seconds = time.perf_counter() - start_time
            time.sleep(RELEASE_DELAY_SECONDS)
            readings.append(get_resident_megabytes(connection.process.pid))
            client_megabytes = psutil.Process().memory_info().rss / MEGABYTE
            print(f"{len(readings):4} {seconds:8.1f} {readings[-1]:11.0f} {client_megabytes:10.0f}", flush=True)
    growth_rate = compute_growth_rate(readings)
    print(f"Backend: {min(readings):.0f} to {max(readings):.0f} MB, and {growth_rate:+.2f} MB per job after warmup")


if __name__ == "__main__":
    main()
