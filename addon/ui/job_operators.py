# ruff: noqa: RUF012
"""The operators that create materials."""

import bpy
from bpy.types import Context, Operator

from burnish.errors import BurnishError

from .. import redraw
from ..jobs import runner
from ..jobs.apply import apply_result
from ..jobs.bake import run_bake_job
from ..jobs.generate import run_generate_job
from ..jobs.result import JobResult
from ..meshes.edit_mode import suspend_edit_mode
from ..preview import controller
from ..tasks import TaskCoroutine
from .base_operators import BaseCancelOperator, BaseOperator, poll_idle_object_mode


class BaseJobOperator(BaseOperator):
    """Runs the backend job that the subclass's `create_job` returns, and applies its result."""

    @classmethod
    def poll(cls, context: Context) -> bool:
        return poll_idle_object_mode(cls, context, runner.task)

    def run_action(self: Operator, context: Context) -> None:
        shading = controller.get_viewport_shading()
        controller.stop_preview()
        job = self.create_job(context.scene, list(context.view_layer.objects.selected), shading)
        self.start_task(runner.task, runner.run_and_apply(job))


class Generate(BaseJobOperator, Operator):
    """Texture the selected meshes from the reference images"""

    bl_idname = "burnish.generate"
    bl_label = "Generate PBR"
    create_job = staticmethod(lambda scene, objects, shading: run_generate_job(scene, objects))


class GenerateNextSeed(BaseJobOperator, Operator):
    """Generate again with the next seed. The last result stays under Results"""

    bl_idname = "burnish.another"
    bl_label = "Generate PBR"  # the panel shows a job's progress at the button with its label
    bl_options = {"INTERNAL"}

    @staticmethod
    def create_job(
        scene: bpy.types.Scene, objects: list[bpy.types.Object], shading: object
    ) -> TaskCoroutine[JobResult]:
        scene.burnish.seed += 1
        return run_generate_job(scene, objects)


class Repaint(BaseJobOperator, Operator):
    """Texture only the faces that are selected in Edit Mode, and blend them into the rest"""

    bl_idname = "burnish.repaint"
    bl_label = "Repaint Selected Faces"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return (context.mode == "EDIT_MESH" and runner.task.progress is None) or super().poll(context)

    @staticmethod
    def create_job(
        scene: bpy.types.Scene, objects: list[bpy.types.Object], shading: object
    ) -> TaskCoroutine[JobResult]:
        """In Edit Mode, ignores selected objects that are not being edited, since their face selection is stale."""
        edited_objects = [obj for obj in bpy.context.view_layer.objects if obj.mode == "EDIT"]
        return run_generate_job(scene, edited_objects or objects, selected_faces_only=True)


class Bake(BaseJobOperator, Operator):
    """Give the selected meshes ordinary materials that need no add-on"""

    bl_idname = "burnish.bake"
    bl_label = "Bake"
    create_job = staticmethod(run_bake_job)


class BaseApplyOperator:
    bl_options = {"UNDO", "INTERNAL"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        return runner.pending_result is not None

    def execute(self, context: Context) -> set[str]:
        result = runner.pending_result
        assert result
        try:
            with suspend_edit_mode():  # inside the operator, so that one undo step covers it
                result.notes = apply_result(result)
        except BurnishError as error:
            result.error_message = str(error)
            return {"CANCELLED"}
        _show_materials(context)
        return {"FINISHED"}


class Apply(BaseApplyOperator, Operator):
    """Put the finished textures on the meshes"""

    bl_idname = "burnish.apply"
    bl_label = "Generate PBR"  # its name in the undo history


class ApplyBake(BaseApplyOperator, Operator):
    """Put the baked textures on the meshes"""

    bl_idname = "burnish.apply_bake"
    bl_label = "Bake"


class Cancel(BaseCancelOperator, Operator):
    """Stop the job and leave the scene as it is"""

    bl_idname = "burnish.cancel"
    task = runner.task


def _show_materials(context: Context) -> None:
    """Solid shading would hide the result, so switch it, unless a viewport already shows materials."""
    shadings = [area.spaces.active.shading for area in redraw.get_viewports()]
    if any(shading.type in ("MATERIAL", "RENDERED") for shading in shadings):
        return
    for shading in shadings:
        if context.scene.render.engine == "BLENDER_WORKBENCH":  # which has no Material Preview
            shading.color_type = "TEXTURE"
        elif shading.type == "SOLID":
            shading.type = "MATERIAL"


CLASSES = (Generate, GenerateNextSeed, Repaint, Bake, Apply, ApplyBake, Cancel)
