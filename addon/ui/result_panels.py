"""The panels for finished results: their history and sliders, and export."""

import bpy
from bpy.types import Context

from ..export.exporter import task
from ..jobs import history
from . import properties
from .sidebar import SidebarPanel
from .widgets import draw_alert, draw_paragraph


class ResultPanel(SidebarPanel, bpy.types.Panel):
    bl_idname = "BURNISH_PT_result"
    bl_label = "Results"
    bl_order = 1

    @classmethod
    def poll(cls, context: Context) -> bool:
        return bool(context.view_layer.objects.active and context.view_layer.objects.active.burnish_history)

    def draw(self, context: Context) -> None:
        obj = context.view_layer.objects.active
        column = self.layout.column(align=True)
        for index, entry in enumerate(obj.burnish_history):
            row = column.row(align=True)
            is_current = history.is_current(obj, entry)
            label = f"{index}. {entry.name}" if index else entry.name
            row.operator("burnish.switch_result", text=label, translate=False, depress=is_current).job = entry.job
            delete_row = row.row(align=True)
            delete_row.enabled = not is_current
            delete_row.operator("burnish.forget_result", text="", icon="TRASH").job = entry.job
        sliders = self.layout.column(align=True)
        for name, label in properties.SLIDER_MAP_LABELS.items():
            if properties.get_adjustable_materials(label):
                sliders.prop(context.scene.burnish, name, slider=True)


class ExportPanel(SidebarPanel, bpy.types.Panel):
    bl_idname = "BURNISH_PT_export"
    bl_label = "Export"
    bl_order = 4

    def draw(self, context: Context) -> None:
        row = self.layout.row(align=True)
        if task.progress:
            row.label(text=task.progress.stage, icon="SORTTIME")
            self.layout.operator("burnish.cancel_export", icon="CANCEL")
            return
        row.prop(context.scene.burnish, "export", text="")
        row.operator("burnish.export", text="Export...", icon="EXPORT")
        draw_alert(self.layout, context, task.error)
        for note in task.notes:
            draw_paragraph(self.layout, context, note, "INFO")


CLASSES = (ResultPanel, ExportPanel)
