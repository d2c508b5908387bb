"""Loads a light's environment map without blocking Blender."""

import bpy

from burnish.errors import InputError
from burnish.scene import Sky

from ..tasks import TaskCoroutine, TaskProgress, background_blender
from ..tasks.temporary_directory import create_temporary_directory
from . import world, world_render


def load_environment(light: world.EnvironmentLight, scene: bpy.types.Scene) -> TaskCoroutine[Sky]:
    """Reads `scene` in the first tick."""
    if not light.node_signature:
        return world.read_environment_source(light)
    with create_temporary_directory() as directory:
        name = scene.world.name
        blend_path = directory / "world.blend"
        bpy.data.libraries.write(str(blend_path), {scene.world}, path_remap="ABSOLUTE")
        yield TaskProgress("Rendering the world")
        error = InputError(f"Cycles could not render the world {name}; choose an HDRI in the panel.")
        exr = yield from background_blender.call_function(world_render.render_world, blend_path, fallback_error=error)
        return Sky(name, file=exr)
