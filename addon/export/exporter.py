"""Exports a copy of the selection in a background Blender process, then commits all the staged files, or none."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Image, NodeTree, Object, Scene

from burnish.errors import BackendError, InputError
from burnish.provenance import compute_asset_id, compute_file_id
from burnish.staging import LOCK_FILE, create_staging_directory

from .. import compat
from ..images import image_io
from ..meshes import selection
from ..tasks import Task, TaskCoroutine, TaskProgress, background_blender
from ..tasks.temporary_directory import create_temporary_directory
from . import writer
from .destination import Destination

SESSION_ID = uuid.uuid4().hex  # substitutes for the path of an unsaved file

task = Task()  # may run concurrently with a job


def export_objects(
    scene: Scene, objects: list[Object], preset: str, output_directory: Path, overwrite: bool = False
) -> TaskCoroutine[list[str]]:
    """Returns notes for the artist. Reads the scene in the first tick.

    `overwrite` allows replacing edited and foreign files, and another asset's mesh file with its maps.
    """
    objects = sorted(objects, key=lambda obj: obj != bpy.context.object)
    meshes = selection.require_mesh_objects(objects)
    if not (materials := selection.get_materials(meshes)):
        raise InputError(f"{meshes[0].name} has no material to export; use Generate PBR first.")
    object_names = [obj.name_full for obj in objects]
    images = {image for material in materials for image in _iterate_images(material.node_tree)}
    unsaved_pixels = {image.name_full: image_io.read_raw_pixels(image) for image in images if _is_only_in_memory(image)}
    inputs = [Path(bpy.path.abspath(image.filepath, library=image.library)) for image in images if image.filepath]
    asset_ids = _compute_asset_ids(meshes[0], output_directory)
    with create_temporary_directory() as temporary_directory:
        blend_path = temporary_directory / "export.blend"
        scene_names = _save_copy(scene, objects, blend_path), scene.name
        yield TaskProgress("Exporting")
        try:
            output_directory.mkdir(parents=True, exist_ok=True)
            with create_staging_directory(output_directory.absolute()) as staging_directory:
                fallback_error = BackendError(
                    "The background Blender process that exports has stopped; the system console says why."
                )
                write_arguments = blend_path, scene_names, object_names, unsaved_pixels, preset
                arguments = write_arguments, staging_directory, asset_ids, inputs, overwrite
                notes, targets = yield from background_blender.call_function(
                    stage_files, *arguments, fallback_error=fallback_error
                )
                for staged_path, target in targets.items():
                    staged_path.replace(target)
        except OSError as error:
            raise writer.make_write_error(output_directory, error) from error
    return [f"Wrote {len(targets)} files to {output_directory}.", *notes]


def stage_files(
    write_arguments: tuple[Path, tuple[str, str], list[str], dict[str, np.ndarray], str],
    staging_directory: Path,
    asset_ids: list[str],
    inputs: list[Path],
    overwrite: bool,
) -> tuple[list[str], dict[Path, Path]]:
    """Runs in the background process. Returns notes, and the target path of each staged file."""
    destination = Destination(staging_directory.parent, asset_ids, inputs, overwrite)
    notes = writer.write_export_files(*write_arguments, destination, staging_directory)
    targets = {}
    try:
        for staged_path in sorted(path for path in staging_directory.iterdir() if path.name != LOCK_FILE):
            if target := destination.prepare_file(staged_path):
                targets[staged_path] = target
            else:
                notes.append(f"{staged_path.name} is there already, with the same content.")
    except OSError as error:
        raise writer.make_write_error(staging_directory.parent, error) from error
    return notes, targets


def _compute_asset_ids(obj: Object, output_directory: Path) -> list[str]:
    """The object is identified by its file and name, and by its results' job IDs, which outlast Save As."""
    if bpy.data.filepath:
        location_id = compute_file_id(Path(bpy.data.filepath), output_directory, obj.name_full)
    else:
        location_id = compute_asset_id(SESSION_ID, str(obj.session_uid))
    return [location_id, *(compute_asset_id(entry.job, obj.name_full) for entry in obj.burnish_history)]


def _save_copy(scene: Scene, objects: list[Object], path: Path) -> str:
    """Returns the name of a scene with these settings, which holds only the objects, their rigs and their parents."""
    required_objects = {*objects, *(obj.find_armature() for obj in objects)} - {None}
    while parents := {obj.parent for obj in required_objects} - required_objects - {None}:
        required_objects |= parents
    copy = scene.copy()
    try:
        copy.world = None
        copy.background_set = None
        root = copy.collection
        compat.remove_compositor(copy)
        for members in (root.children, root.objects):
            for member in list(members):
                members.unlink(member)
        for obj in required_objects:
            root.objects.link(obj)
        # The exporters also write the actions that a rig is not playing.
        bpy.data.libraries.write(str(path), {copy, *bpy.data.actions}, path_remap="ABSOLUTE", fake_user=True)
        return copy.name
    finally:
        bpy.data.scenes.remove(copy)


def _is_only_in_memory(image: Image) -> bool:
    """Whether it has unsaved changes, or its file was deleted after it was loaded."""
    path = image_io.get_file_path(image)
    return image.is_dirty or bool(path and image.has_data and not os.path.isfile(path))


def _iterate_images(tree: NodeTree | None) -> Iterator[Image]:
    for node in tree.nodes if tree else ():
        yield from _iterate_images(getattr(node, "node_tree", None))
        if image := getattr(node, "image", None):
            yield image
