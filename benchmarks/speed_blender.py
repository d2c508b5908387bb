"""The Blender side of speed.py, which runs it in REFEREE_PYTHON: it generates the inputs, and times a Cycles bake."""

import sys
import time
from pathlib import Path

import bpy
from blender_scene import BlenderScene

SEED = 7
MAX_DECIMATED_TRIANGLE_COUNT = 50_000


def prepare_inputs(asset_path: Path, work_directory: Path, triangle_counts: list[int]) -> None:
    """Write the reference images, and the untextured mesh at each of `triangle_counts`."""
    import referee

    if not (work_directory / "mesh.glb").exists():
        referee.make_texture_case(asset_path, work_directory, SEED)
    for triangle_count in triangle_counts:
        if not (path := work_directory / f"{triangle_count}.glb").exists():
            scene = BlenderScene(work_directory / "mesh.glb")
            remesh_object(join_objects(scene), triangle_count)
            scene.mesh_objects = [bpy.context.object]
            scene.export_geometry(path)


def join_objects(scene: BlenderScene) -> bpy.types.Object:
    bpy.ops.object.select_all(action="DESELECT")
    for obj in scene.mesh_objects:
        obj.select_set(True)
    bpy.context.view_layer.objects.active = scene.mesh_objects[0]
    bpy.ops.object.join()
    return bpy.context.object


def remesh_object(obj: bpy.types.Object, triangle_count: int) -> None:
    """Keeps the shape and the UVs. Decimation is slow, so a large count is reached by subdividing afterwards."""
    import bmesh  # exists only once bpy is imported

    def subdivide_mesh(level: int) -> None:
        mesh = bmesh.new()
        mesh.from_mesh(obj.data)
        bmesh.ops.remove_doubles(mesh, verts=mesh.verts, dist=1e-6 * max(obj.dimensions))
        if level:
            bmesh.ops.subdivide_edges(mesh, edges=mesh.edges, cuts=2**level - 1, use_grid_fill=True)
        mesh.to_mesh(obj.data)

    final_level = next(level for level in range(9) if triangle_count <= MAX_DECIMATED_TRIANGLE_COUNT * 4**level)
    decimated_count = triangle_count / 4**final_level
    subdivide_mesh(next(level for level in range(9) if len(obj.data.polygons) * 4**level >= decimated_count))
    obj.modifiers.new("decimate", "DECIMATE").ratio = decimated_count / len(obj.data.polygons)
    bpy.ops.object.modifier_apply(modifier="decimate")
    subdivide_mesh(final_level)


def time_cycles_bake(mesh_path: Path, size: int) -> float:
    """Seconds to bake the base color, metallic and roughness of a default material, at one sample."""
    scene = BlenderScene(mesh_path)
    nodes = scene.replace_materials().node_tree.nodes
    join_objects(scene)
    scene.bpy_scene.cycles.samples = 1
    scene.bpy_scene.cycles.use_denoising = False
    nodes.active = target = nodes.new("ShaderNodeTexImage")
    target.select = True
    start_time = time.perf_counter()
    for bake_type in ("DIFFUSE", "EMIT", "ROUGHNESS"):  # metallic has no pass, so it is baked as emission
        target.image = bpy.data.images.new(bake_type, size, size)
        bpy.ops.object.bake(type=bake_type, pass_filter={"COLOR"})
    return time.perf_counter() - start_time


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["prepare", asset_path, work_directory, *triangle_counts]:
            prepare_inputs(Path(asset_path), Path(work_directory), [int(count) for count in triangle_counts])
        case ["bake", mesh_path, size]:
            print(time_cycles_bake(Path(mesh_path), int(size)), file=sys.stderr)
