"""Widgets that Blender lacks."""

import textwrap

from bpy.types import Context, UILayout

# In pixels at a UI scale of 1.
CHARACTER_WIDTH = 6.2
TEXT_INSET = 85


def draw_paragraph(layout: UILayout, context: Context, text: str, icon: str) -> None:
    """Blender's labels do not wrap."""
    width = (context.region.width / context.preferences.system.ui_scale - TEXT_INSET) / CHARACTER_WIDTH
    column = layout.column(align=True)
    column.scale_y = 0.8
    for index, line in enumerate(textwrap.wrap(text, max(int(width), 10))):
        column.label(text=line, translate=False, icon="BLANK1" if index else icon)


def draw_alert(layout: UILayout, context: Context, error: str) -> None:
    if error:
        box = layout.box()
        box.alert = True
        draw_paragraph(box, context, error, "ERROR")


def draw_progress(layout: UILayout, stage: str, fraction: float, heading: UILayout | None = None) -> None:
    """heading: the layout for the stage label, if not `layout`."""
    (heading or layout).label(text=stage, translate=False, icon="SORTTIME")
    layout.progress(text=f"{fraction:.0%}", factor=fraction)
