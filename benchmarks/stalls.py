"""Time each feature from click to result in a Blender window that has the extension, and its longest stall.

blender --python benchmarks/stalls.py -- MESH.glb IMAGE [--hdri FILE] [--triangles N] [--runs N]

A stall is the interval between two iterations of Blender's event loop. No viewport is shown, since OpenGL may be
emulated in software. The script does a viewport's CPU work instead: it loads images, and uploads and sorts Gaussians.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from typing import NamedTuple

import bmesh
import bpy
import numpy as np

Feature = Callable[[], Iterator[None]]  # a coroutine that yields to the event loop

BACKEND_WARMUP_SECONDS = 15  # for the backend to finish loading its models
LIGHT_ROTATION_COUNT = 15  # per run
PANEL_NAMES = ("sidebar", "result", "preview", "bake", "export")

addon = next(module for name, module in sys.modules.items() if name.startswith("bl_ext.") and name.endswith(".burnish"))
preview_controller = addon.preview.controller


class Timing(NamedTuple):
    """In seconds."""

    total: float  # from click to result
    wall_stall: float  # the longest stall
    cpu_stall: float


def run_operator(name: str, **properties: object) -> None:
    assert getattr(bpy.ops.burnish, name)("EXEC_DEFAULT", True, **properties) == {"FINISHED"}  # True: with undo


def get_active_object() -> bpy.types.Object:
    return bpy.context.view_layer.objects.active


def load_images() -> None:
    """All at once, as a viewport does before it can draw a material."""
    materials = [slot.material for slot in get_active_object().material_slots if slot.material]
    nodes = (node for material in materials for node in material.node_tree.nodes)
    assert all(node.image.size[0] for node in nodes if node.type == "TEX_IMAGE")


def wait_seconds(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield


def wait_for_jobs() -> Iterator[None]:
    while bpy.ops.burnish.cancel.poll() or bpy.ops.burnish.cancel_export.poll():
        yield


def wait_for_radiance() -> Iterator[None]:
    """Until the next radiance is on the GPU."""
    session = preview_controller.state.session
    serial = session.radiance_serial
    while session.radiance_serial == serial:
        assert preview_controller.state.session, preview_controller.state.error
        yield
    session.renderer.upload_textures()


def wait_for_idle_preview() -> Iterator[None]:
    """A preview shades the back-facing Gaussians once the lighting has stopped changing."""
    while preview_controller.state.session and not preview_controller.state.session.is_current:
        yield
    yield from wait_seconds(0.5)


def make_operator_feature(operator_name: str, **properties: object) -> Feature:
    def run_feature() -> Iterator[None]:
        run_operator(operator_name, **properties)
        yield

    return run_feature


def make_job_feature(operator_name: str, **settings: object) -> Feature:
    def run_feature() -> Iterator[None]:
        for name, value in settings.items():
            setattr(bpy.context.scene.burnish, name, value)
        history_length = len(get_active_object().burnish_history)
        run_operator(operator_name)
        yield from wait_for_jobs()
        assert len(get_active_object().burnish_history) > history_length, f"{operator_name} failed"
        load_images()

    return run_feature


def make_export_feature(preset: str) -> Feature:
    def run_feature() -> Iterator[None]:
        with tempfile.TemporaryDirectory() as directory:
            run_operator("export", directory=directory, preset=preset)
            yield from wait_for_jobs()
            assert os.listdir(directory), f"export with preset {preset} failed"

    return run_feature


def make_slider_feature(**values: float) -> Feature:
    def run_feature() -> Iterator[None]:
        for name, value in values.items():
            setattr(bpy.context.scene.burnish, name, value)
            bpy.ops.ed.undo_push()
            load_images()
            yield

    return run_feature


def switch_results() -> Iterator[None]:
    for index in (0, -1):
        run_operator("switch_result", job=get_active_object().burnish_history[index].job)
        load_images()
        yield


def start_preview() -> Iterator[None]:
    run_operator("preview")
    yield from wait_for_radiance()


def rotate_light() -> Iterator[None]:
    bpy.context.scene.burnish.rotation += 0.3
    yield from wait_for_radiance()


def orbit_camera() -> Iterator[None]:
    geometry = preview_controller.state.session.renderer.geometry
    geometry.sort_back_to_front(np.float32([0, -3, 0, 1]), np.float32([0, 1, 0]))
    yield


class AllPanels(bpy.types.Panel):
    """Lays out every Burnish panel, expanded, and records the wall and CPU seconds that this took."""

    bl_idname = "BENCHMARK_PT_all"
    bl_label = ""
    bl_space_type = "PROPERTIES"
    bl_region_type = "WINDOW"
    draw_seconds: tuple[float, float] | None = None

    def draw(self, context: bpy.types.Context) -> None:
        start_times = read_clocks()
        for name in PANEL_NAMES:
            getattr(bpy.types, f"BURNISH_PT_{name}").draw(self, context)
        AllPanels.draw_seconds = tuple(read_clocks() - start_times)


def read_clocks() -> np.ndarray:
    """[2] wall and CPU seconds."""
    return np.array([time.perf_counter(), time.thread_time()])


def time_feature(feature: Feature) -> Generator[None, None, Timing]:
    start_times = previous_times = read_clocks()
    longest_stalls = np.zeros(2)
    for _ in chain(feature(), [None]):  # the last iteration evaluates the scene
        yield
        current_times = read_clocks()
        longest_stalls = np.maximum(longest_stalls, current_times - previous_times)
        previous_times = current_times
    return Timing(previous_times[0] - start_times[0], *longest_stalls)


def time_panels() -> Generator[None, None, Timing]:
    AllPanels.draw_seconds = None
    area = bpy.context.screen.areas[0]
    area.type = "PROPERTIES"
    while AllPanels.draw_seconds is None:
        yield
    area.type = "CONSOLE"
    yield from wait_seconds(1)
    wall_seconds, cpu_seconds = AllPanels.draw_seconds
    return Timing(wall_seconds, wall_seconds, cpu_seconds)


def edit_mesh(modify: Callable[[bmesh.types.BMesh], None]) -> None:
    mesh = bmesh.new()
    mesh.from_mesh(get_active_object().data)
    modify(mesh)
    mesh.to_mesh(get_active_object().data)
    bpy.context.view_layer.update()
    bpy.ops.ed.undo_push()


def load_mesh(args: argparse.Namespace) -> None:
    """Import `args.mesh` as one object, with the upper half of its faces selected."""

    def subdivide_and_select(mesh: bmesh.types.BMesh) -> None:
        if args.triangles:
            cut_count = math.isqrt(args.triangles // len(mesh.faces)) - 1
            bmesh.ops.subdivide_edges(mesh, edges=mesh.edges, cuts=cut_count, use_grid_fill=True)
            bmesh.ops.poke(mesh, faces=mesh.faces[: (args.triangles - len(mesh.faces)) // 2])
        median_z = statistics.median(vertex.co.z for vertex in mesh.verts)
        for face in mesh.faces:
            face.select = face.verts[0].co.z > median_z

    for datablocks in (bpy.data.objects, bpy.data.meshes, bpy.data.materials, bpy.data.images):
        bpy.data.batch_remove(list(datablocks))
    bpy.ops.import_scene.gltf(filepath=args.mesh)
    bpy.context.view_layer.objects.active = next(obj for obj in bpy.context.scene.objects if obj.type == "MESH")
    if sum(obj.type == "MESH" for obj in bpy.context.scene.objects) > 1:
        bpy.ops.object.join()
    bpy.context.scene.burnish.references.clear()
    bpy.context.scene.burnish.hdri = args.hdri
    edit_mesh(subdivide_and_select)
    load_images()


def convert_to_quads_without_uvs(mesh: bmesh.types.BMesh) -> None:
    bmesh.ops.join_triangles(mesh, faces=mesh.faces, angle_face_threshold=math.pi, angle_shape_threshold=math.pi)
    for layer in reversed(mesh.loops.layers.uv.values()):
        mesh.loops.layers.uv.remove(layer)


def run_benchmark(args: argparse.Namespace) -> Iterator[None]:
    features = [
        ("Open Reference", make_operator_feature("open_reference", filepath=args.image)),
        ("Generate", make_job_feature("generate", seed=0)),
        ("Generate again, with another seed", make_job_feature("generate", seed=1)),
        ("Repaint", make_job_feature("repaint")),
        ("Switch results", switch_results),
        ("Sliders", make_slider_feature(metallic=0.1, roughness=0.1, delighting=0.5)),
        ("Preview, first frame", start_preview),
        *[("Turn the light", rotate_light)] * LIGHT_ROTATION_COUNT,
        ("Orbit", orbit_camera),
        ("Stop Preview", make_operator_feature("preview")),
        ("Bake occlusion", make_job_feature("bake", bake="occlusion")),
        ("Export glTF", make_export_feature("gltf")),
        ("Export Unreal", make_export_feature("unreal")),
        ("Bake lit look", make_job_feature("bake", bake="lit")),
        ("Apply to World", make_operator_feature("apply_light")),
    ]
    timings: dict[str, list[Timing]] = {}
    bpy.utils.register_class(AllPanels)
    for area in bpy.context.screen.areas:
        area.type = "CONSOLE"  # which is not redrawn when the scene changes
    load_mesh(args)
    triangle_count = len(get_active_object().data.loop_triangles)
    yield from wait_for_idle_preview()
    timings["Preview, from a cold backend"] = [(yield from time_feature(start_preview))]
    gaussian_count = len(preview_controller.state.session.job.splats.means)
    run_operator("preview")
    yield from wait_seconds(BACKEND_WARMUP_SECONDS)

    for run_index in range(args.runs):
        load_mesh(args)
        get_active_object().location.x += run_index / 1000  # invalidates the backend's caches
        for label, feature in features:
            yield from wait_for_idle_preview()
            timings.setdefault(label, []).append((yield from time_feature(feature)))
        timings.setdefault("Draw the panels", []).append((yield from time_panels()))
        edit_mesh(convert_to_quads_without_uvs)
        yield from wait_for_idle_preview()
        timing = yield from time_feature(make_job_feature("generate"))
        timings.setdefault("Generate, quads without UVs", []).append(timing)

    scene_description = f"{triangle_count:,} triangles, {gaussian_count:,} Gaussians"
    print(f"Blender {bpy.app.version_string}, {scene_description}, median of {args.runs}")
    print_timings(timings)


def print_timings(timings: dict[str, list[Timing]]) -> None:
    print("| Feature | Click to result | Worst | Longest stall, wall | Longest stall, CPU | Worst |")
    print("|---|---|---|---|---|---|")
    for label, runs in timings.items():
        median = Timing(*np.median(runs, 0))
        worst = Timing(*np.max(runs, 0))
        columns = (median.total, worst.total, median.wall_stall, median.cpu_stall, worst.cpu_stall)
        print(f"| {label} | {' | '.join(map(format_duration, columns))} |", flush=True)


def format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.0f} ms"


def advance_benchmark() -> float | None:
    """The timer callback. It quits Blender when the benchmark ends or fails."""
    with bpy.context.temp_override(window=bpy.context.window_manager.windows[0]):
        try:
            next(benchmark)
            return 0.0
        except StopIteration:
            pass
        except Exception:
            traceback.print_exc()
        bpy.ops.wm.quit_blender()
    return None


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("mesh")
parser.add_argument("image")
parser.add_argument("--hdri", default=bpy.context.preferences.studio_lights["forest.exr"].path)
parser.add_argument("--triangles", type=int, help="subdivide the mesh into about this many")
parser.add_argument("--runs", type=int, default=3)
benchmark = run_benchmark(parser.parse_args(sys.argv[sys.argv.index("--") + 1 :]))
bpy.app.timers.register(advance_benchmark, first_interval=1)
