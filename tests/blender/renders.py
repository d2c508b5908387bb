"""Renders a scene with Cycles and with the preview's shaders."""

import tempfile
from pathlib import Path

import bpy
import gpu
import numpy as np
from gpu_extras.batch import batch_for_shader
from mathutils import Matrix, Vector
from scenes import read_pixels

SIZE = 160
HDRI_DIRECTORY = Path(bpy.utils.resource_path("LOCAL"), "datafiles/studiolights/world")


def add_camera(location=(3, -5, 2.5)):
    scene = bpy.context.scene
    scene.camera = bpy.data.objects.new("camera", bpy.data.cameras.new("camera"))
    scene.collection.objects.link(scene.camera)
    scene.camera.location = location
    scene.camera.rotation_euler = Vector(location).to_track_quat("Z", "Y").to_euler()
    scene.camera.data.angle = np.radians(40)
    scene.render.resolution_x = scene.render.resolution_y = SIZE
    bpy.context.view_layer.update()
    return scene.camera


def render_cycles(samples=32):
    """[H, W, 4] as the scene's view transform displays it: straight alpha, bottom row first."""
    scene = bpy.context.scene
    scene.render.engine = "CYCLES"
    scene.render.film_transparent = True
    scene.render.dither_intensity = 0
    scene.cycles.samples = samples
    scene.cycles.denoising_prefilter = "FAST"
    if scene.world:  # its automatic importance map takes longer than the render
        scene.world.cycles.sampling_method = "MANUAL"
        scene.world.cycles.sample_map_resolution = 512
    with tempfile.TemporaryDirectory() as directory:
        scene.render.filepath = f"{directory}/frame.png"
        bpy.ops.render.render(write_still=True)
        return read_image_file(scene.render.filepath)


def read_image_file(path):
    image = bpy.data.images.load(str(path))
    pixels = read_pixels(image)
    bpy.data.images.remove(image)
    return pixels


def render_preview(addon, depth=1.0, occluders=(), wait=True):
    """As `render_cycles`, for the running preview from the scene's camera.

    The depth buffer holds `depth` and the objects in `occluders`. With `wait`, the preview is brought up to date first.
    """
    scene = bpy.context.scene
    session = addon.preview.controller.state.session
    frames = []
    session.camera_position = [*scene.camera.location, 1]
    if wait:
        addon.preview.controller.wait_until_current()
    view = np.linalg.inv(np.array(scene.camera.matrix_world, np.float64))
    projection = scene.camera.calc_matrix_camera(bpy.context.evaluated_depsgraph_get(), x=SIZE, y=SIZE)

    class Viewport(bpy.types.RenderEngine):  # without a window, only a render engine is given a graphics context
        bl_idname = bl_label = "VIEWPORT"
        bl_use_gpu_context = True

        def render(self, depsgraph):
            renderer = addon.preview.renderer.SplatRenderer()
            renderer.set_geometry(session.renderer.geometry)
            renderer.set_radiance(session.job.lit.radiance)
            renderer.set_lut(session.renderer.lut)
            target = gpu.types.GPUOffScreen(SIZE, SIZE, format="RGBA32F")
            with target.bind():
                framebuffer = gpu.state.active_framebuffer_get()
                framebuffer.clear(color=(0, 0, 0, 0), depth=depth)
                for obj in occluders:
                    draw_depth(obj, np.array(projection) @ view)
                renderer.draw_splats(0, view @ session.motion, projection, scene.view_settings.exposure)
                frames.append(np.array(framebuffer.read_color(0, 0, SIZE, SIZE, 4, 0, "FLOAT").to_list()))
            target.free()

    bpy.utils.register_class(Viewport)
    try:
        scene.render.engine = "VIEWPORT"
        bpy.ops.render.render()
    finally:
        scene.render.engine = "CYCLES"
        bpy.utils.unregister_class(Viewport)
    (image,) = frames
    image[..., :3] = (image[..., :3] / image[..., 3:].clip(1e-4)) ** (1 / 2.2)  # as the viewport encodes it
    return image


def draw_depth(obj, world_to_clip):
    """Write the object to the active depth buffer, offset by a fraction of a pixel as antialiasing does."""
    shader = gpu.shader.from_builtin("UNIFORM_COLOR")
    positions = [vertex.co for vertex in obj.data.vertices]
    triangles = [triangle.vertices[:] for triangle in obj.data.loop_triangles]
    jitter = Matrix.Translation((0.8 / SIZE, -0.8 / SIZE, 0))
    with gpu.matrix.push_pop(), gpu.matrix.push_pop_projection():
        gpu.matrix.load_matrix(obj.matrix_world)
        gpu.matrix.load_projection_matrix(jitter @ Matrix(world_to_clip))
        gpu.state.depth_test_set("LESS_EQUAL")
        gpu.state.depth_mask_set(True)
        shader.uniform_float("color", (0, 0, 0, 0))
        batch_for_shader(shader, "TRIS", {"pos": positions}, indices=triangles).draw(shader)
        gpu.state.depth_mask_set(False)


def compute_psnr(first, second):
    """Over the pixels that either image covers."""
    covered = np.maximum(first[..., 3], second[..., 3]) > 0.5
    assert covered.mean() > 0.08
    return -10 * np.log10(
        np.square(first[..., :3] * first[..., 3:] - second[..., :3] * second[..., 3:])[covered].mean()
    )
