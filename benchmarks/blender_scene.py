"""A Blender scene that renders one asset from given views, reproducibly."""

from __future__ import annotations

import functools
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

import bpy  # before bmesh, which it provides

# isort: split
import bmesh
import numpy as np
from mathutils import Matrix, Vector

BLENDER_HDRIS = sorted(Path(bpy.utils.resource_path("LOCAL"), "datafiles/studiolights/world").glob("*.exr"))
FUSED_RESOLUTION = 224  # voxels along the longest side
FUSED_SHEET_THICKNESS = 1.5  # voxels
FUSED_TRIANGLE_COUNT = 30_000


@dataclass(frozen=True)
class View:
    """A camera and an environment map, in Blender's conventions (Z up; the camera looks along its -Z)."""

    camera_to_world: list[list[float]]
    fov_y_degrees: float
    size: int
    hdri: str
    hdri_rotation_degrees: float  # Z rotation of a Mapping node before the Environment Texture
    hdri_strength: float
    ortho_height: float | None = None  # of the frame, in scene units; it makes the camera orthographic


def read_pixels(path: Path | str) -> np.ndarray:
    """[H, W, 4] linear RGBA of a float image, top row first."""
    image = bpy.data.images.load(str(path))
    pixels = np.empty(len(image.pixels), np.float32)
    image.pixels.foreach_get(pixels)
    pixels = pixels.reshape(image.size[1], image.size[0], 4)[::-1]
    bpy.data.images.remove(image)
    return pixels


def to_srgb(linear: np.ndarray) -> np.ndarray:
    linear = linear.clip(0, 1)
    return np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def compute_white_radiance(hdri: Path | str, rotation_degrees: float, normal: np.ndarray) -> np.ndarray:
    """RGB radiance of a white diffuse surface with the given `normal` under `hdri`."""
    radiance = read_pixels(hdri)[..., :3]
    height, width, _ = radiance.shape
    latitude = (0.5 - (np.arange(height)[:, None] + 0.5) / height) * math.pi
    longitude = (0.5 - (np.arange(width) + 0.5) / width) * 2 * math.pi - math.radians(rotation_degrees)
    horizontal = np.cos(longitude) * normal[0] + np.sin(longitude) * normal[1]
    cosine = np.cos(latitude) * horizontal + np.sin(latitude) * normal[2]
    weights = cosine.clip(0) * np.cos(latitude)
    return (radiance * weights[..., None]).sum((0, 1)) / weights.sum()


def make_look_at_matrix(camera_position: np.ndarray, target: np.ndarray) -> list[list[float]]:
    rotation = Vector(target - camera_position).to_track_quat("-Z", "Y").to_matrix().to_4x4()
    return [list(row) for row in Matrix.Translation(camera_position) @ rotation]


class BlenderScene:
    """An otherwise empty scene with one imported glTF asset, a camera and an HDRI world."""

    def __init__(self, asset_path: Path) -> None:
        bpy.ops.wm.read_factory_settings(use_empty=True)
        bpy.ops.import_scene.gltf(filepath=str(asset_path), disable_bone_shape=True)
        self.bpy_scene = scene = bpy.context.scene
        self.mesh_objects = [obj for obj in scene.objects if obj.type == "MESH"]
        scene.camera = bpy.data.objects.new("camera", bpy.data.cameras.new("camera"))
        scene.collection.objects.link(scene.camera)
        scene.render.engine = "CYCLES"
        scene.render.use_persistent_data = True
        scene.render.image_settings.file_format = "OPEN_EXR"
        scene.render.image_settings.color_mode = "RGBA"
        scene.render.image_settings.exr_codec = "NONE"
        scene.cycles.denoising_prefilter = "FAST"
        scene.cycles.use_adaptive_sampling = False
        scene.world = bpy.data.worlds.new("world")
        scene.world.cycles.sampling_method = "MANUAL"
        scene.world.cycles.sample_map_resolution = 256
        nodes = scene.world.node_tree.nodes
        links = scene.world.node_tree.links
        self.background_node = nodes["Background"]
        self.environment_node = nodes.new("ShaderNodeTexEnvironment")
        self.mapping_node = nodes.new("ShaderNodeMapping")
        links.new(nodes.new("ShaderNodeTexCoord").outputs["Generated"], self.mapping_node.inputs["Vector"])
        links.new(self.mapping_node.outputs[0], self.environment_node.inputs[0])
        links.new(self.environment_node.outputs[0], self.background_node.inputs["Color"])

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """[V, 3] world positions of all vertices."""
        depsgraph = bpy.context.evaluated_depsgraph_get()
        return np.array(
            [
                obj.matrix_world @ vertex.co
                for obj in self.mesh_objects
                for vertex in obj.evaluated_get(depsgraph).data.vertices
            ]
        )

    @property
    def max_extent(self) -> float:
        """The longest side of the bounding box."""
        return float(np.ptp(self.positions, axis=0).max())

    def set_view(self, view: View) -> None:
        camera = self.bpy_scene.camera
        camera.matrix_world = Matrix(view.camera_to_world)
        camera.data.type = "ORTHO" if view.ortho_height else "PERSP"
        camera.data.ortho_scale = view.ortho_height or 1
        camera.data.angle = math.radians(view.fov_y_degrees)
        extent = self.max_extent
        camera.data.clip_start = extent / 100
        camera.data.clip_end = extent * 100
        self.bpy_scene.render.resolution_x = self.bpy_scene.render.resolution_y = view.size
        self.environment_node.image = bpy.data.images.load(view.hdri, check_existing=True)
        self.mapping_node.inputs["Rotation"].default_value[2] = math.radians(view.hdri_rotation_degrees)
        self.background_node.inputs["Strength"].default_value = view.hdri_strength

    def render_image(self, sample_count: int, *, denoise: bool = False, with_background: bool = False) -> np.ndarray:
        """[H, W, 4] linear premultiplied RGBA of the view that was last set."""
        self.bpy_scene.cycles.samples = sample_count
        self.bpy_scene.cycles.use_denoising = denoise
        self.bpy_scene.render.film_transparent = not with_background
        with tempfile.TemporaryDirectory() as directory:
            self.bpy_scene.render.filepath = f"{directory}/frame.exr"
            bpy.ops.render.render(write_still=True)
            return read_pixels(self.bpy_scene.render.filepath)

    def emit_bsdf_inputs(self, *input_names: str) -> None:
        """Make every material emit one color input of its Principled BSDF, or up to three scalar inputs as RGB."""
        self.bpy_scene.world = None
        for material in {slot.material for obj in self.mesh_objects for slot in obj.material_slots if slot.material}:
            nodes = material.node_tree.nodes
            links = material.node_tree.links
            principled = next(node for node in nodes if node.type == "BSDF_PRINCIPLED")
            emission = nodes.new("ShaderNodeEmission")
            material.cycles.emission_sampling = "NONE"
            targets = [emission.inputs["Color"]]
            if len(input_names) > 1:
                combine = nodes.new("ShaderNodeCombineColor")
                links.new(combine.outputs[0], targets[0])
                targets = combine.inputs
            for name, target in zip(input_names, targets, strict=False):
                source = principled.inputs[name]
                if source.is_linked:
                    links.new(source.links[0].from_socket, target)
                else:
                    target.default_value = source.default_value
            output = next(node for node in nodes if node.type == "OUTPUT_MATERIAL")
            links.new(emission.outputs[0], output.inputs["Surface"])

    def replace_materials(self) -> bpy.types.Material:
        """Give every mesh one new default material, and return it."""
        material = bpy.data.materials.new("default")
        for obj in self.mesh_objects:
            obj.data.materials.clear()
            obj.data.materials.append(material)
        return material

    def export_geometry(self, path: Path) -> None:
        """Write positions, normals and UVs, without materials, vertex colors or names that could reveal them."""
        for index, obj in enumerate(self.mesh_objects):
            obj.name = obj.data.name = f"part{index}"
        bpy.ops.export_scene.gltf(
            filepath=str(path), export_materials="NONE", export_vertex_color="NONE", export_animations=False
        )

    def fuse_geometry(self) -> None:
        """Replace the asset with what an image-to-3D tool makes of it: one remeshed surface with no UVs or slots."""
        voxel_size = self.max_extent / FUSED_RESOLUTION
        depsgraph = bpy.context.evaluated_depsgraph_get()
        merged = bmesh.new()
        for obj in self.mesh_objects:
            mesh = bpy.data.meshes.new_from_object(obj.evaluated_get(depsgraph))
            mesh.transform(obj.matrix_world)
            merged.from_mesh(mesh)
        bmesh.ops.remove_doubles(merged, verts=merged.verts, dist=voxel_size / 100)
        fused = bpy.data.objects.new("fused", bpy.data.meshes.new("fused"))
        merged.to_mesh(fused.data)
        for obj in self.mesh_objects:
            bpy.data.objects.remove(obj)
        self.bpy_scene.collection.objects.link(fused)
        self.mesh_objects = [fused]

        solidify = fused.modifiers.new("solidify", "SOLIDIFY")  # an open sheet has no volume to remesh
        solidify.thickness = FUSED_SHEET_THICKNESS * voxel_size
        solidify.offset = 0
        remesh = fused.modifiers.new("remesh", "REMESH")
        remesh.voxel_size = voxel_size
        remesh.use_smooth_shade = True
        fused.modifiers.new("smooth", "SMOOTH").iterations = 2
        _apply_modifiers(fused)
        fused.modifiers.new("decimate", "DECIMATE").ratio = FUSED_TRIANGLE_COUNT / len(fused.data.loop_triangles)
        _apply_modifiers(fused)


def _apply_modifiers(obj: bpy.types.Object) -> None:
    obj.data = bpy.data.meshes.new_from_object(obj.evaluated_get(bpy.context.evaluated_depsgraph_get()))
    obj.modifiers.clear()
