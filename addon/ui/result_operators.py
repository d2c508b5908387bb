# mypy: disable-error-code="valid-type"
# ruff: noqa: RUF012
"""The operators that switch, delete and export results."""

from pathlib import Path

import bpy
from bpy.types import Context, Event, Operator

from burnish.errors import InputError

from .. import compat
from ..export import exporter
from ..jobs import history
from ..preview import controller
from .base_operators import BaseCancelOperator, BaseOperator, poll_idle_object_mode
from .properties import EXPORT_PRESET_ITEMS


class BaseResultOperator:
    bl_options = {"UNDO", "INTERNAL"}

    job: bpy.props.StringProperty()


class SwitchResult(BaseResultOperator, Operator):
    """Put this result back on the meshes"""

    bl_idname = "burnish.switch_result"
    bl_label = "Switch Result"

    @classmethod
    def description(cls, context: Context, properties: bpy.types.OperatorProperties) -> str:
        """Adds the entry's full name and its settings."""
        entries = context.object.burnish_history if context.object else ()
        details = [
            f"{entry.name}\n{', '.join(entry.settings.splitlines())}"
            for entry in entries
            if entry.job == properties.job
        ]
        return "\n".join([f"{cls.__doc__}:", *details]).strip("\n:")

    def execute(self, context: Context) -> set[str]:
        history.switch_result(self.job)
        return {"FINISHED"}


class DeleteResult(BaseResultOperator, Operator):
    """Delete this result, with the materials and images that Burnish made for it"""

    bl_idname = "burnish.forget_result"
    bl_label = "Delete Result"

    def execute(self, context: Context) -> set[str]:
        history.delete_result(self.job)
        return {"FINISHED"}


class Export(BaseOperator, Operator):
    """Write the selected meshes and their maps to a directory, packed and named for an engine"""

    bl_idname = "burnish.export"
    bl_label = "Export"

    directory: bpy.props.StringProperty(subtype="DIR_PATH", options=compat.RELATIVE_PATH_OPTIONS)
    preset: bpy.props.EnumProperty(name="For", items=EXPORT_PRESET_ITEMS, options={"SKIP_SAVE", "HIDDEN"})
    overwrite: bpy.props.BoolProperty(
        name="Overwrite",
        description="Also replace edited and other files of the same names. The maps of other exported meshes are kept",
        options={"SKIP_SAVE"},
    )
    filter_folder: bpy.props.BoolProperty(default=True, options={"HIDDEN"})

    @classmethod
    def poll(cls, context: Context) -> bool:
        return poll_idle_object_mode(cls, context, exporter.task)

    def invoke(self, context: Context, event: Event) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def run_action(self, context: Context) -> None:
        controller.stop_preview()
        if not (self.directory or bpy.data.filepath):
            raise InputError("Choose a directory to export to.")
        preset = self.preset if self.properties.is_property_set("preset") else context.scene.burnish.export
        output_directory = Path(bpy.path.abspath(self.directory or "//export"))
        objects = list(context.view_layer.objects.selected)
        coroutine = exporter.export_objects(context.scene, objects, preset, output_directory, overwrite=self.overwrite)
        self.start_task(exporter.task, coroutine)


class CancelExport(BaseCancelOperator, Operator):
    """Stop, and leave the directory as it was"""

    bl_idname = "burnish.cancel_export"
    task = exporter.task


CLASSES = (SwitchResult, DeleteResult, Export, CancelExport)
