"""Shows the device that the backend computes on."""

import bpy
from bpy.types import Context, UILayout

from .. import backend, preferences
from ..jobs.runner import task
from ..preview import controller
from .base_operators import poll_idle_object_mode
from .widgets import draw_paragraph


class RetryGpu(bpy.types.Operator):
    """Restart the backend, so that the next job tries the GPU again"""

    bl_idname = "burnish.retry_gpu"
    bl_label = "Try GPU Again"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return poll_idle_object_mode(cls, context, task)

    def execute(self, context: Context) -> set[str]:
        controller.stop_preview()
        backend.close_client()
        return {"FINISHED"}


def draw_device(layout: UILayout, context: Context) -> None:
    status = backend.get_device_status()
    if status:
        label = status.label
    else:
        addon_preferences = preferences.get_preferences()
        label = UILayout.enum_item_name(addon_preferences, "device", addon_preferences.device)
    layout.label(text=f"Device: {label}", icon="SYSTEM", translate=False)
    if status and status.fallback_reason:
        draw_paragraph(layout, context, status.fallback_reason, "ERROR")
    if status and backend.has_gpu_error():
        layout.operator(RetryGpu.bl_idname, icon="FILE_REFRESH")


CLASSES = (RetryGpu,)
