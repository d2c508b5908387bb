"""Renders any world, such as a Sky texture, to an equirectangular map. Runs in a background Blender process."""

import math
from pathlib import Path

import bpy

MAP_WIDTH = 512  # pixels
SAMPLE_COUNT = 32  # the sun's disk is smaller than a pixel, and needs this many


def render_world(blend_path: Path) -> bytes:
    """The world that is stored in `blend_path`, as an EXR file."""
    output_path = blend_path.with_suffix(".exr")
    with bpy.data.libraries.load(str(blend_path)) as (stored, loaded):
        loaded.worlds = stored.worlds
    camera_data = bpy.data.cameras.new("panorama")
    camera_data.type = "PANO"
    camera_data.panorama_type = "EQUIRECTANGULAR"

    scene = bpy.context.scene
    scene.camera = bpy.data.objects.new("panorama", camera_data)
    scene.camera.rotation_euler = (math.pi / 2, 0, -math.pi / 2)
    scene.collection.objects.link(scene.camera)
    scene.world = loaded.worlds[0]
    scene.world.cycles.sampling_method = "NONE"
    scene.world.cycles_visibility.camera = True

    scene.render.engine = "CYCLES"
    scene.render.resolution_x, scene.render.resolution_y = MAP_WIDTH, MAP_WIDTH // 2
    scene.render.image_settings.file_format = "OPEN_EXR"
    scene.render.filepath = str(output_path)
    scene.cycles.samples = SAMPLE_COUNT
    scene.cycles.use_denoising = False
    scene.cycles.use_adaptive_sampling = False
    scene.cycles.pixel_filter_type = "BOX"
    bpy.ops.render.render(write_still=True)
    return output_path.read_bytes()
