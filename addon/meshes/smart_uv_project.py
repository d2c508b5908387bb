"""Smart UV Project, on a joined copy of the objects' original meshes. Shapes use the letters of arrays.py."""

import bpy
import numpy as np
from bpy.types import Object

from burnish.errors import BackendError, InputError

from ..tasks import TaskCoroutine, TaskProgress, background_blender
from . import arrays
from .edit_mode import suspend_edit_mode

ISLAND_MARGIN = 0.004  # of the texture's width
MAX_IN_PROCESS_CORNERS = 15_000  # more would block the UI, and justify a background Blender process


def unwrap_objects(objects: list[Object]) -> TaskCoroutine[list[np.ndarray]]:
    """UVs [C, 2] for each object, in one square. The objects are read now, since an undo may free them later."""
    corner_ends = np.cumsum([len(obj.data.loops) for obj in objects])
    joined_arrays = _join_meshes(objects)
    error = BackendError(f"Blender could not unwrap {objects[0].name}; give it a UV map first.")

    def project_faces() -> TaskCoroutine[list[np.ndarray]]:
        if corner_ends[-1] <= MAX_IN_PROCESS_CORNERS:
            with suspend_edit_mode():
                uvs = run_smart_project(*joined_arrays)
        else:
            yield TaskProgress("Unwrapping")
            uvs = yield from background_blender.call_function(run_smart_project, *joined_arrays, fallback_error=error)
        return np.split(uvs, corner_ends[:-1])

    return project_faces()


def run_smart_project(positions: np.ndarray, corner_vertices: np.ndarray, face_starts: np.ndarray) -> np.ndarray:
    """[C, 2]. Runs in a temporary scene, so the selection does not change."""
    mesh = bpy.data.meshes.new("Burnish")
    scene = bpy.data.scenes.new("Burnish")
    joined = bpy.data.objects.new("Burnish", mesh)
    try:
        mesh.vertices.add(len(positions))
        mesh.loops.add(len(corner_vertices))
        mesh.polygons.add(len(face_starts))
        mesh.vertices.foreach_set("co", positions.ravel())
        mesh.loops.foreach_set("vertex_index", corner_vertices)
        mesh.polygons.foreach_set("loop_start", face_starts)
        mesh.update(calc_edges=True)
        scene.collection.objects.link(joined)
        layer = scene.view_layers[0]
        layer.update()
        layer.objects.active = joined
        with bpy.context.temp_override(scene=scene, view_layer=layer, active_object=joined, edit_object=joined):
            bpy.ops.object.mode_set(mode="EDIT")
            bpy.ops.mesh.select_all(action="SELECT")
            bpy.ops.uv.smart_project(margin_method="ADD", island_margin=ISLAND_MARGIN, correct_aspect=False)
            bpy.ops.object.mode_set(mode="OBJECT")
        return arrays.read_uvs(mesh, mesh.uv_layers[0].name)
    finally:
        bpy.data.batch_remove([joined, mesh, scene])


def _join_meshes(objects: list[Object]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments of `run_smart_project`: at the objects' relative sizes in the world, scaled to about one unit."""
    positions = []
    corner_vertices = []
    face_starts = []
    vertex_count = corner_count = 0
    for obj in objects:
        if not obj.data.polygons:
            raise InputError(f"{obj.name} has no UVs, and all its faces come from modifiers; apply them first.")
        matrix = np.array(obj.matrix_world.to_3x3().to_4x4())  # the layout does not depend on the location
        world_positions = np.nan_to_num(arrays.read_world_positions(obj.data, matrix), posinf=0, neginf=0)
        positions.append(world_positions - world_positions.mean(0))
        corner_vertices.append(arrays.read_corner_vertices(obj.data) + vertex_count)
        face_starts.append(arrays.read_face_starts(obj.data) + corner_count)
        vertex_count += len(world_positions)
        corner_count += len(obj.data.loops)
    points = np.concatenate(positions)
    normalized = (points / (np.abs(points).max() or 1)).astype(np.float32)
    return normalized, np.concatenate(corner_vertices), np.concatenate(face_starts)
