# ruff: noqa: RUF012
"""The operators of the Preview panel."""

from bpy.types import Context, Operator

from burnish.errors import BurnishError

from ..lighting import world
from ..preview import controller
from .base_operators import BaseOperator, poll_idle_object_mode


class Preview(BaseOperator, Operator):
    """Show the selected meshes as relit Gaussians, or stop showing them"""

    bl_idname = "burnish.preview"
    bl_label = "Preview"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return poll_idle_object_mode(cls, context)

    def run_action(self, context: Context) -> None:
        try:
            if controller.state.session:
                controller.stop_preview()
            else:
                controller.start_preview(context)
        except BurnishError as error:
            controller.state.error = str(error)
        if controller.state.error:
            raise BurnishError(controller.state.error)


class ApplyLight(BaseOperator, Operator):
    """Make a new world of this HDRI, rotation and strength. The old world stays in the file"""

    bl_idname = "burnish.apply_light"
    bl_label = "Apply to World"
    bl_options = {"UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        light = world.select_light(context.scene, controller.get_viewport_shading())
        cls.poll_message_set("Choose an HDRI first")
        return bool(light.path or light.image_uid)

    def run_action(self, context: Context) -> None:
        world.make_world(context.scene, world.select_light(context.scene, controller.get_viewport_shading()))


CLASSES = (Preview, ApplyLight)
