"""The mixin and widgets that the panels of the viewport's Burnish tab share."""

import bpy
from bpy.types import Context, UILayout

from ..jobs import model_download
from ..jobs.runner import task
from .widgets import draw_alert, draw_paragraph, draw_progress


class SidebarPanel:
    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = "Burnish"


def draw_job_button(
    layout: UILayout, context: Context, operator: type[bpy.types.Operator], icon: str, hint: str
) -> None:
    button = layout.row()
    owns_task = task.label == operator.bl_label
    button.scale_y = 1.6
    if owns_task and task.progress:
        # Only a label goes under the pointer: Blender keeps a hovered widget's state, which consumes the next click.
        draw_progress(layout, task.progress.stage, task.progress.fraction, heading=button)
        layout.operator("burnish.cancel", icon="CANCEL")
        return
    button.operator(operator.bl_idname, icon=icon)
    if owns_task and task.error:
        draw_alert(layout, context, task.error)
    elif hint:
        draw_paragraph(layout, context, hint, "INFO")
    for note in task.notes if owns_task else ():
        draw_paragraph(layout, context, note, "INFO")


def draw_download(layout: UILayout, context: Context, name: str) -> None:
    if not (title := model_download.get_missing_model_title(name)):
        return
    box = layout.box()
    download = model_download.downloads.get(name)
    if download is None or download.error:
        box.operator("burnish.download", text=f"Download {title}...", icon="IMPORT").model = name
        draw_alert(box, context, download.error if download else "")
        return
    if download.job.outcome is None:
        draw_progress(box, download.job.stage, download.job.fraction)
    else:
        for line in download.estimate_lines:
            draw_paragraph(box, context, line, "INFO")
        accept_button = box.operator("burnish.download", text="Accept and Download", icon="IMPORT")
        accept_button.model = name
        accept_button.accept = True
    box.operator("burnish.cancel_download", icon="CANCEL").model = name
