"""The installer's UI, in the sidebar and in the preferences."""

import bpy
from bpy.types import Context, UILayout

from .. import preferences
from ..installer import install_plan, release_bundle
from ..installer.install_plan import InstallPlan
from ..installer.release_bundle import format_size
from .install_operators import EXTRAS, task
from .widgets import draw_alert, draw_paragraph, draw_progress


def draw_prompt(layout: UILayout, context: Context) -> None:
    """For the top of the sidebar. Once the backend is installed, draws only this session's install warnings."""
    backend_python = preferences.get_backend_python()
    if backend_python or not release_bundle.find_bundle():
        if backend_python and backend_python.is_file():
            return
        box = layout.box()
        draw_paragraph(box, context, "The backend's Python was not found. Choose it in the preferences.", "ERROR")
    else:
        plan = install_plan.get_current_plan()
        if plan.backend.is_ready and not (task.progress or task.notes):
            return
        box = layout.box()
        _draw_state(box, context, plan)
    button = box.operator("preferences.addon_show", text="Open Preferences", icon="PREFERENCES")
    button.module = preferences.ADDON_PACKAGE


def draw_preferences(layout: UILayout, context: Context) -> None:
    if preferences.get_backend_python() or not release_bundle.find_bundle():
        return
    plan = install_plan.get_current_plan()
    box = layout.box()
    _draw_state(box, context, plan)
    row = box.row()
    if plan.backend.requirements.exists():
        row.operator("burnish.repair", icon="FILE_REFRESH")
    if plan.install_directory.list_backends():
        row.operator("burnish.uninstall", icon="TRASH")
    if plan.backend.is_ready and release_bundle.find_nvidia_smi():
        row = box.row()
        for name in filter(release_bundle.supports_extra, EXTRAS):
            if plan.backend.get_pth_file(name).exists():
                row.label(text=name, icon="CHECKMARK")
            else:
                row.operator("burnish.install_extra", text=f"Add {name} (Optional)", icon="ADD").extra = name
    settings = box.column()
    settings.enabled = task.progress is None
    for name in ("install_folder", "install_python", "package_index"):
        settings.prop(preferences.get_preferences(), name)


def describe_install_action(plan: InstallPlan) -> tuple[str, str]:
    """The message and the button label for a backend that is not ready."""
    size = format_size(plan.get_download_size())
    if plan.backend.requirements.exists():
        return f"The install is not finished. It downloads what is missing of about {size}.", "Resume Install"
    if plan.list_other_backends():
        return f"The backend does not match this version of Burnish. Updating downloads about {size}.", "Update Backend"
    return f"Burnish needs its backend, a download of about {size}.", "Install"


def _draw_state(layout: UILayout, context: Context, plan: InstallPlan) -> None:
    if task.progress:
        draw_progress(layout, task.progress.stage, task.progress.fraction)
        layout.operator("burnish.cancel_install", icon="CANCEL")
        draw_paragraph(layout, context, task.progress.detail, "IMPORT")
        return
    if plan.backend.is_ready:
        draw_paragraph(layout, context, f"The backend is installed in {plan.install_directory.path}.", "CHECKMARK")
        for warning in task.notes:
            draw_paragraph(layout, context, warning, "ERROR")
    else:
        message, label = describe_install_action(plan)
        draw_paragraph(layout, context, message, "INFO")
        button = layout.row()
        button.scale_y = 1.6
        button.operator("burnish.install", text=label, icon="IMPORT")
        if plan.needs_online_access:
            draw_paragraph(layout, context, "Blender is set to work offline.", "INTERNET_OFFLINE")
            if not bpy.app.online_access_override:
                layout.prop(context.preferences.system, "use_online_access", text="Allow Online Access")
    draw_alert(layout, context, task.error)
