"""The main panel: references, settings and Generate PBR."""

import bpy
from bpy.types import Context, UILayout

from burnish.engines.registry import ENGINES

from ..images.image_io import has_thumbnail
from ..images.references import get_available_image, get_original_image, is_missing
from ..jobs.runner import task
from ..materials import node_queries, slots
from ..meshes import selection
from . import device_panel, install_panel, job_operators
from .plugin_properties import draw_plugin_settings
from .sidebar import SidebarPanel, draw_job_button
from .widgets import draw_alert, draw_paragraph

MAX_EXPANDED_MATERIAL_COUNT = 6  # a longer list of materials starts collapsed


class GeneratePanel(SidebarPanel, bpy.types.Panel):
    bl_idname = "BURNISH_PT_sidebar"
    bl_label = "Burnish"

    def draw(self, context: Context) -> None:
        layout = self.layout
        settings = context.scene.burnish
        install_panel.draw_prompt(layout, context)

        inputs = layout.column()
        inputs.enabled = task.progress is None
        for index in range(len(settings.references)):
            _draw_reference(inputs.box(), context, index)
        row = inputs.row(align=True)
        text, icon = ("Add Reference", "ADD") if settings.references else ("Open Reference", "FILEBROWSER")
        row.operator("burnish.open_reference", text=text, icon=icon)
        row.menu(ImageMenu.bl_idname, text="", icon="IMAGE_DATA")
        inputs.separator()
        inputs.use_property_split = True
        inputs.use_property_decorate = False
        inputs.prop(settings, "size")
        row = inputs.row(align=True)
        row.prop(settings, "seed")
        row.operator("burnish.another", text="", icon="FILE_REFRESH")
        inputs.prop(settings, "engine")
        draw_plugin_settings(inputs, layout, context, ENGINES.get_spec(settings.engine))
        inputs.prop(settings, "cut_out")
        _draw_slots(inputs, context)
        # In Edit Mode the button repaints. That button stays while its job runs or its error is displayed.
        is_repainting = task.label == job_operators.Repaint.bl_label and (task.progress or task.error)
        if context.mode == "EDIT_MESH" or is_repainting:
            draw_job_button(layout, context, job_operators.Repaint, "BRUSH_DATA", _get_missing_input_message(context))
        if context.mode != "EDIT_MESH" and not (is_repainting and task.progress):
            draw_job_button(layout, context, job_operators.Generate, "MATERIAL", _get_missing_input_message(context))
        device_panel.draw_device(layout, context)


class ImageMenu(bpy.types.Menu):
    """Use an image that is already in this file"""

    bl_idname = "BURNISH_MT_images"
    bl_label = "Pick Reference"

    def draw(self, context: Context) -> None:
        layout = self.layout
        images = [image for image in bpy.data.images if image.source != "VIEWER" and not image.name.startswith(".")]
        for image in images:
            button = layout.operator(
                "burnish.pick_reference", text=image.name, translate=False, icon_value=layout.icon(image)
            )
            button.image = image.name
        if not images:
            layout.label(text="This file has no images")


def _draw_reference(layout: UILayout, context: Context, index: int) -> None:
    references = context.scene.burnish.references
    reference = references[index]
    row = layout.row(align=True)
    row.prop(reference, "image", text="")
    row.operator("burnish.remove_reference", text="", icon="TRASH").index = index
    if reference.image:
        image = get_available_image(reference)
        original = get_original_image(reference)
        if is_missing(image):
            draw_alert(layout, context, f"The file of {original.name} is missing: {original.filepath}")
            return
        if reference.overlay or has_thumbnail(image):
            layout.template_icon(layout.icon(reference.overlay or image), scale=7 if len(references) == 1 else 4)
        else:
            draw_paragraph(layout, context, "Blender has no thumbnail for this format.", "IMAGE_DATA")
        if image != original:
            draw_paragraph(layout, context, f"{original.name} is missing, so its packed copy is used.", "PACKAGE")
    layout.prop(reference, "kind")
    if reference.image and reference.detected:
        draw_paragraph(layout, context, f"Used as {reference.detected}", "CHECKMARK")
    elif any(reference.view):
        draw_paragraph(layout, context, "The next run starts from your view.", "INFO")
    if reference.image and reference.kind != "swatch":
        row = layout.row(align=True)
        row.operator("burnish.use_view", icon="VIEW_CAMERA", depress=any(reference.view)).index = index
        if any(reference.view):
            row.operator("burnish.forget_view", text="", icon="X").index = index


def _draw_slots(layout: UILayout, context: Context) -> None:
    """The Paint checkboxes, if the selection has several materials or an excluded one."""
    materials = dict.fromkeys(map(node_queries.get_unbaked_material, selection.get_materials(context.selected_objects)))
    if len(materials) > 1 or not all(slots.is_painted(material, include_glass=True) for material in materials):
        header, body = layout.panel("burnish_slots", default_closed=len(materials) > MAX_EXPANDED_MATERIAL_COUNT)
        header.label(text="Paint")
        for material in materials if body else ():
            body.prop(material, "burnish_paint", text=material.name, translate=False)


def _get_missing_input_message(context: Context) -> str:
    if not any(reference.image for reference in context.scene.burnish.references):
        return "Open an image of this object, of a similar one, or of a material."
    if context.mode not in ("OBJECT", "EDIT_MESH"):
        return "Switch to Object Mode."
    if not any(obj.type == "MESH" for obj in context.selected_objects):
        return "Select the mesh to texture."
    return ""


CLASSES = (GeneratePanel, ImageMenu)
