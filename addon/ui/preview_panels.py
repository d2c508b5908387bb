# ruff: noqa: RUF012
"""The Preview and Bake panels."""

import bpy
from bpy.types import Context

from burnish.renderers.registry import RENDERERS

from .. import scene_settings
from ..jobs.runner import task
from ..lighting import world
from ..preview import controller
from . import job_operators
from .plugin_properties import draw_plugin_settings
from .sidebar import SidebarPanel, draw_job_button
from .widgets import draw_alert, draw_paragraph


class PreviewPanel(SidebarPanel, bpy.types.Panel):
    bl_idname = "BURNISH_PT_preview"
    bl_label = "Preview"
    bl_order = 2
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: Context) -> None:
        layout = self.layout
        settings = context.scene.burnish
        session = controller.state.session
        button = layout.row()
        button.scale_y = 1.6
        text, icon = ("Stop Preview", "PAUSE") if session else ("Preview", "PLAY")
        button.operator("burnish.preview", text=text, icon=icon, depress=bool(session))
        inputs = layout.column()
        inputs.use_property_split = True
        inputs.use_property_decorate = False
        inputs.prop(settings, "hdri")
        inputs.prop(settings, "rotation", slider=True)
        inputs.prop(settings, "strength", slider=True)
        inputs.prop(settings, "renderer")
        renderer = RENDERERS.get_spec(settings.renderer)
        if not renderer.uses_references:
            inputs.prop(settings, "detail")
        draw_plugin_settings(inputs, layout, context, renderer)
        layout.operator("burnish.apply_light", icon="WORLD")
        # Conditional lines come last, so that no slider moves under the pointer.
        light = world.select_light(context.scene, controller.get_viewport_shading())
        draw_paragraph(layout, context, f"Lit by {light.label}.", "LIGHT_SUN")
        if renderer.uses_references:
            image_names = ", ".join(reference.image.name for reference in scene_settings.get_references(context.scene))
            draw_paragraph(
                layout, context, f"Its materials come from {image_names or 'the meshes as they are'}.", "IMAGE_DATA"
            )
        if lamp_names := world.get_ignored_lamp_names(context.view_layer):
            description = (
                f"the lamp {lamp_names[0]}" if len(lamp_names) == 1 else f"the scene's {len(lamp_names)} lamps"
            )
            draw_paragraph(layout, context, f"The preview leaves out {description}.", "INFO")
        for note in session.notes if session else ():
            draw_paragraph(layout, context, note, "INFO")
        if session and session.stage:
            draw_paragraph(layout, context, session.stage, "SORTTIME")
        draw_alert(layout, context, controller.state.error)


class BakePanel(SidebarPanel, bpy.types.Panel):
    bl_idname = "BURNISH_PT_bake"
    bl_label = "Bake"
    bl_order = 3
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: Context) -> None:
        inputs = self.layout.column()
        inputs.enabled = task.progress is None
        inputs.use_property_split = True
        inputs.use_property_decorate = False
        inputs.prop(context.scene.burnish, "bake", text="Make")
        inputs.prop(context.scene.burnish, "size")
        inputs.prop(context.scene.burnish, "renderer")
        draw_plugin_settings(inputs, self.layout, context, RENDERERS.get_spec(context.scene.burnish.renderer))
        draw_job_button(self.layout, context, job_operators.Bake, "RENDER_STILL", "")


CLASSES = (PreviewPanel, BakePanel)
