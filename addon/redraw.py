"""Finds Blender's open viewports and panels, and tags them for redrawing."""

import bpy


def get_viewports() -> list[bpy.types.Area]:
    return _find_areas("VIEW_3D")


def redraw_viewports() -> None:
    for area in get_viewports():
        area.tag_redraw()


def redraw_panels() -> None:
    sidebars = [region for area in get_viewports() for region in area.regions if region.type == "UI"]
    for target in (*sidebars, *_find_areas("PREFERENCES")):
        target.tag_redraw()


def _find_areas(area_type: str) -> list[bpy.types.Area]:
    return [
        area for window in bpy.context.window_manager.windows for area in window.screen.areas if area.type == area_type
    ]
