# mypy: disable-error-code="valid-type"
# ruff: noqa: RUF012
"""The operators that install the backend and download the pretrained models."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import bpy
from bpy.types import Context, Event, Operator

from burnish.model_registry import get_model_specs

from .. import backend, tasks
from ..installer import install_plan, steps
from ..installer.install_plan import InstallPlan
from ..installer.subprocess_runner import InstallProgress
from ..jobs import model_download
from ..tasks import Task, TaskProgress
from .base_operators import BaseCancelOperator, BaseOperator

InstallCoroutine = Generator[None, None, list[str] | None]  # may return warnings

EXTRAS = {
    "gsplat": "Splats Gaussians on NVIDIA GPUs. Needs the CUDA toolkit and a C++ compiler",
    "nvdiffrast": "Rasterizes on NVIDIA GPUs, for non-commercial work only. Choose the zip that NVIDIA publishes",
}


task = Task(interval=0.05)


class BaseInstallOperator(BaseOperator):
    """Subclasses define `create_coroutine`."""

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("The installer is already working")  # type: ignore[attr-defined]
        return task.progress is None

    def run_action(self: Operator, context: Context) -> None:
        progress = InstallProgress()
        self.start_task(
            task, _report_progress(self.create_coroutine(install_plan.get_current_plan(), progress), progress)
        )


def _report_progress(coroutine: InstallCoroutine, progress: InstallProgress) -> tasks.TaskCoroutine[list[str]]:
    with closing(coroutine):
        while True:
            try:
                next(coroutine)
            except StopIteration as stop:
                return stop.value or []
            yield TaskProgress(progress.stage, round(progress.fraction, 2), progress.detail)


class Install(BaseInstallOperator, Operator):
    """Download and set up what Burnish computes with. Blender stays usable meanwhile"""

    bl_idname = "burnish.install"
    bl_label = "Install"

    def create_coroutine(self, plan: InstallPlan, progress: InstallProgress) -> InstallCoroutine:
        return steps.install_backend(plan, progress)


class Repair(BaseInstallOperator, Operator):
    """Set the backend up again for this computer's GPU, and replace damaged files. Extras are removed"""

    bl_idname = "burnish.repair"
    bl_label = "Repair"

    def create_coroutine(self, plan: InstallPlan, progress: InstallProgress) -> InstallCoroutine:
        backend.close_client()
        return steps.install_backend(plan, progress, repair=True)


class Uninstall(BaseInstallOperator, Operator):
    """Delete the backend, for every version of Blender. Your files and textures stay"""

    bl_idname = "burnish.uninstall"
    bl_label = "Uninstall"

    def invoke(self, context: Context, event: Event) -> set[str]:
        return context.window_manager.invoke_confirm(self, event, title="Delete Burnish's backend?")

    def create_coroutine(self, plan: InstallPlan, progress: InstallProgress) -> InstallCoroutine:
        backend.close_client()
        return steps.uninstall_backend(plan, progress)


class InstallExtra(BaseInstallOperator, Operator):
    bl_idname = "burnish.install_extra"
    bl_label = "Install Extra"

    extra: bpy.props.EnumProperty(items=[(name, name, "") for name in EXTRAS], options={"HIDDEN"})
    filepath: bpy.props.StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE"})

    @classmethod
    def description(cls, context: Context, properties: bpy.types.OperatorProperties) -> str:
        return EXTRAS[properties.extra]

    def invoke(self, context: Context, event: Event) -> set[str]:
        if self.extra != "nvdiffrast":
            return self.execute(context)
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def create_coroutine(self, plan: InstallPlan, progress: InstallProgress) -> InstallCoroutine:
        source = Path(bpy.path.abspath(self.filepath)).absolute() if self.filepath else None
        return steps.install_extra(plan, progress, self.extra, source)


class CancelInstall(BaseCancelOperator, Operator):
    """Stop. The packages that have arrived are kept for the next time"""

    bl_idname = "burnish.cancel_install"
    bl_options = {"INTERNAL"}
    task = task


class Download(BaseOperator, Operator):
    """Show this model's size and license. It is downloaded only once you accept"""

    bl_idname = "burnish.download"
    bl_label = "Download"

    model: bpy.props.EnumProperty(items=[(name, spec.title, "") for name, spec in get_model_specs().items()])
    accept: bpy.props.BoolProperty(options={"SKIP_SAVE"})

    def run_action(self, context: Context) -> None:
        for line in model_download.start_download(self.model, self.accept).estimate_lines:
            self.report({"INFO"}, line)


class CancelDownload(Operator):
    """Stop. What has arrived is kept, and the next download carries on from there"""

    bl_idname = "burnish.cancel_download"
    bl_label = "Cancel"
    bl_options = {"INTERNAL"}

    model: bpy.props.StringProperty()

    def execute(self, context: Context) -> set[str]:
        model_download.cancel_download(self.model)
        return {"FINISHED"}


CLASSES = (Install, Repair, Uninstall, InstallExtra, CancelInstall, Download, CancelDownload)
