"""Writes the meshes and their maps. Runs in a background Blender process, on a copy that it may modify."""

from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Material, Object, Scene

from burnish.errors import InputError
from burnish.filenames import make_unique_filename
from burnish.job import GENERATED_NORMAL_MAP_PREFIX

from .. import tasks
from ..datablocks import CREATED_PROPERTY
from ..images import image_io, pixels, png
from ..images.deferred_reader import DeferredImageReader
from ..materials import adjustments, naming, node_builder
from ..materials.flatten import FlattenedMaterial, flatten_material
from ..meshes import arrays, selection
from . import shape_keys
from .destination import Destination
from .presets import PRESETS, pack_maps


@dataclass
class MapFile:
    """A PNG file, and the exported names of the materials that use it."""

    pattern: str  # of its name
    content: bytes
    material_names: list[str] = field(default_factory=list)


def write_export_files(
    blend_path: Path,
    scene_names: tuple[str, str],
    object_names: list[str],
    unsaved_pixels: dict[str, np.ndarray],
    preset: str,
    destination: Destination,
    staging_directory: Path,
) -> list[str]:
    """Returns notes for the artist. Objects and images are identified by name_full; the active object is first."""
    objects_by_name = {obj.name_full: obj for obj in _open_scene(blend_path, *scene_names).objects}
    objects = [objects_by_name[name] for name in object_names]
    meshes = selection.require_mesh_objects(objects)
    for image in bpy.data.images:
        if image.name_full in unsaved_pixels:
            _restore_unsaved_pixels(image, unsaved_pixels[image.name_full])
    object_name = meshes[0].name
    mesh_path = staging_directory / PRESETS[preset].mesh_pattern.format(make_unique_filename(object_name, []))
    try:
        notes, uv_maps, files = _encode_maps(meshes, _assign_material_names(objects), preset)
        notes += _write_maps(files, object_name, destination, mesh_path)
        return notes + _write_mesh(objects, uv_maps, mesh_path)
    except OSError as error:
        raise make_write_error(staging_directory.parent, error) from error
    except RuntimeError as error:
        raise InputError(f"Blender's exporter failed ({str(error).strip().splitlines()[-1]}).") from error


def make_write_error(directory: Path, error: OSError) -> InputError:
    return InputError(f"{directory} cannot be written: {str(error.strerror).lower()}.")


def _open_scene(blend_path: Path, stored_name: str, name: str) -> Scene:
    """Drivers may have pulled in other scenes. The exported scene gets its `name` back, since a GLB records it."""
    bpy.ops.wm.open_mainfile(filepath=str(blend_path), load_ui=False, use_scripts=False)
    scene = bpy.context.window_manager.windows[0].scene = bpy.data.scenes[stored_name]
    if original := bpy.data.scenes.get((name, None)):
        original.name = "Burnish"
    scene.name = name
    return scene


def _restore_unsaved_pixels(image: bpy.types.Image, values: np.ndarray) -> None:
    if not all(image.size):  # its file is missing
        image.source = "GENERATED"
    image.scale(*values.shape[1::-1])
    image.pixels.foreach_set(values.ravel())


def _assign_material_names(objects: list[Object]) -> dict[Material, str]:
    """Gives each material its base name, so that an engine matches it to the last export's. Returns the old names."""
    if any(material.library or material.override_library for material in selection.get_materials(objects)):
        bpy.ops.object.make_local(type="ALL")  # linked materials cannot be renamed
    materials = selection.get_materials(sorted(objects, key=lambda obj: obj.name))
    materials.sort(key=lambda material: CREATED_PROPERTY in material)
    old_names = {material: material.name for material in materials}
    base_names = {material: naming.get_base_name(material) for material in materials}
    used_names: set[str] = set()
    for material, base_name in base_names.items():
        numbered = (name for suffix in count(2) if (name := f"{base_name}_{suffix}") not in base_names.values())
        name = next(name for name in chain([base_name], numbered) if name not in used_names)
        if (conflicting := bpy.data.materials.get((name, None))) not in (None, material):
            conflicting.name = f"{name} Original"
        material.name = name
        used_names.add(name)
    return old_names


def _encode_maps(
    objects: list[Object], old_names: dict[Material, str], preset: str
) -> tuple[list[str], dict[Material, str], list[MapFile]]:
    """Returns notes, the UV map of each material's maps, and the files. A texture set's equal maps become one file."""
    notes = []
    uv_maps = {}
    files: dict[object, MapFile] = {}
    adjusted_images: dict[object, bpy.types.Image] = {}
    for material in sorted(selection.get_materials(objects), key=list(old_names).index):
        image_reader = DeferredImageReader()
        flattened = flatten_material(material, image_reader, apply_adjustments=True)
        tasks.run_to_completion(image_reader.read_pending())
        owner = next(obj for obj in objects if material in selection.get_materials([obj]))
        notes += _report_dropped_features(old_names[material], flattened, owner)
        maps = flattened.compute_maps()
        uv_maps[material] = flattened.uv_maps.get("Base Color", "")
        texture_set = adjustments.find_color_image(material) or material
        for pattern, image in pack_maps(PRESETS[preset], maps).items():
            if (key := (texture_set, pattern, pixels.compute_digest(image))) not in files:
                files[key] = MapFile(f"{pattern}.png", png.encode_png(image))
            files[key].material_names.append(material.name)
        _bake_adjustments(material, maps, adjusted_images)
    return notes, uv_maps, list(files.values())


def _write_maps(files: list[MapFile], object_name: str, destination: Destination, mesh_path: Path) -> list[str]:
    """Writes beside `mesh_path`, and returns notes. The files of the same materials get one stem."""
    groups: dict[tuple[str, ...], dict[str, bytes]] = {}
    for file in files:
        groups.setdefault(tuple(file.material_names), {})[file.pattern] = file.content
    destination.claim_mesh_file(mesh_path.name)
    notes = []
    stems: list[str] = []
    for material_names, contents in groups.items():
        preferred_stem = make_unique_filename(naming.join_names(material_names, object_name), stems)
        qualified_stem = make_unique_filename(f"{object_name} {preferred_stem}", stems)
        stem = destination.choose_stem(preferred_stem, qualified_stem, contents)
        stems += [preferred_stem, stem]
        joined_names = ", ".join(material_names)
        if stem != preferred_stem:
            notes.append(f"The maps of {joined_names} are named {stem}, to keep them apart from another object's.")
        elif len(material_names) > 1:
            notes.append(f"{joined_names} share the maps named {stem}.")
        for pattern, content in contents.items():
            mesh_path.with_name(pattern.format(stem)).write_bytes(content)
    return notes


def _report_dropped_features(material_name: str, flattened: FlattenedMaterial, obj: Object) -> list[str]:
    """Also drops the maps whose UV map differs from the base color's, since engines use one for all maps."""
    uv_maps = {label: name or arrays.get_default_uv_map(obj.data) for label, name in flattened.uv_maps.items()}
    misaligned_labels = [label for label, name in uv_maps.items() if name != uv_maps.get("Base Color", name)]
    for label in misaligned_labels:
        if label not in adjustments.NEUTRAL_VALUES:
            del flattened.sources[label]
    dropped = sorted({feature for features in flattened.dropped_features.values() for feature in features})
    dropped += [f"{label} map, which is on other UVs" for label in misaligned_labels]
    return [f"The maps of {material_name} are without its {', '.join(dropped)}."] if dropped else []


def _bake_adjustments(material: Material, maps: dict[str, np.ndarray], cache: dict[object, bpy.types.Image]) -> None:
    """The glTF exporter ignores the adjustment nodes, so adjusted images replace them."""
    for label, neutral in adjustments.NEUTRAL_VALUES.items():
        if adjustments.can_adjust(material, label) and adjustments.get_adjustment(material, label) != neutral:
            if (key := (label, pixels.compute_digest(maps[label]))) not in cache:
                encoded = png.encode_png(maps[label])
                cache[key] = image_io.create_packed_image(
                    f"{material.name} {label}", encoded, label not in node_builder.COLOR_LABELS
                )
            adjustments.set_adjustment(material, label, neutral)
            adjustments.get_image_input(material, label).links[0].from_node.image = cache[key]


def _assign_image_names(materials: list[Material]) -> None:
    """Exporters name an image after its file, whose random token would make each export's names differ."""
    stems: dict[bpy.types.Image, str] = {}
    generated_materials = (material for material in materials if CREATED_PROPERTY in material)
    for material in generated_materials:
        for node in material.node_tree.nodes:
            image = getattr(node, "image", None)
            if image and image not in stems and CREATED_PROPERTY in image and image.packed_file and image.is_editable:
                is_normal_map = image.name.startswith(GENERATED_NORMAL_MAP_PREFIX)
                name = (
                    f"{GENERATED_NORMAL_MAP_PREFIX} {material.name}"
                    if is_normal_map
                    else f"{material.name} {node.label}"
                )
                image.name = stems[image] = make_unique_filename(name, stems.values())
                image.filepath_raw = f"//{stems[image]}.png"


def _write_mesh(objects: list[Object], uv_maps: dict[Material, str], path: Path) -> list[str]:
    """Returns notes."""
    meshes = selection.require_mesh_objects(objects)
    unapplied_names = [obj.name for obj in meshes if not shape_keys.apply_modifiers(obj)]
    _assign_image_names(list(uv_maps))
    exported_objects = {*objects, *(obj.find_armature() for obj in objects)}
    for obj in bpy.context.scene.objects:
        obj.hide_set(False)
        obj.select_set(obj in exported_objects)
    if path.suffix == ".glb":
        bpy.ops.export_scene.gltf(filepath=str(path), use_selection=True, use_active_scene=True, export_apply=True)
    else:
        for obj in meshes:
            _move_texture_uvs_first(obj, uv_maps)
        bpy.ops.export_scene.fbx(
            filepath=str(path), use_selection=True, mesh_smooth_type="FACE", path_mode="STRIP", add_leaf_bones=False
        )
    notes = [
        f"The modifiers of {name} were not applied, since its shape keys change their topology."
        for name in unapplied_names
    ]
    return notes + ["Drivers that need Python were not evaluated; use File > Export for those."] * bpy.app.autoexec_fail


def _move_texture_uvs_first(obj: Object, uv_maps: dict[Material, str]) -> None:
    """Engines read maps through a mesh's first UV map, so each face's UVs are copied there from its material's."""
    mesh = obj.data
    names = [uv_maps.get(slot.material) or arrays.get_default_uv_map(mesh) for slot in obj.material_slots]
    if secondary_names := {name for name in names if name in mesh.uv_layers.keys()[1:]}:
        corner_counts = np.diff(arrays.read_face_starts(mesh), append=len(mesh.loops))
        corner_uv_maps = np.array(names).take(arrays.read_face_slots(mesh).repeat(corner_counts), mode="clip")
        uvs = arrays.read_uvs(mesh, mesh.uv_layers[0].name)
        for name in secondary_names:
            uvs[corner_uv_maps == name] = arrays.read_uvs(mesh, name)[corner_uv_maps == name]
        obj.data = mesh.copy()  # other objects may share it
        obj.data.uv_layers[0].uv.foreach_set("vector", uvs.ravel())
