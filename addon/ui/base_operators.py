"""Mixins and polls that the operators share."""

from bpy.types import Context, Operator

from burnish.errors import BurnishError

from .. import redraw
from ..tasks import Task, TaskCoroutine


class BaseOperator:
    """Subclasses define `run_action`. A BurnishError that it raises is reported, and cancels the operator."""

    def execute(self: Operator, context: Context) -> set[str]:
        try:
            self.run_action(context)
        except BurnishError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        return {"FINISHED"}

    def start_task(self: Operator, task: Task, coroutine: TaskCoroutine[list[str]]) -> None:
        """Reports the messages that exist when `task.start` returns. The panel displays later ones."""
        task.start(coroutine, self.bl_label)
        if task.error:
            raise BurnishError(task.error)
        for note in task.notes:
            self.report({"INFO"}, note)


class BaseCancelOperator:
    """Stops the subclass's `task`."""

    bl_label = "Cancel"

    @classmethod
    def poll(cls: type[Operator], context: Context) -> bool:
        return cls.task.progress is not None

    def execute(self: Operator, context: Context) -> set[str]:
        self.task.stop()
        redraw.redraw_panels()
        return {"FINISHED"}


def poll_idle_object_mode(operator: type[Operator], context: Context, task: Task | None = None) -> bool:
    """True in Object Mode while `task` is idle."""
    is_busy = bool(task and task.progress)
    operator.poll_message_set("Burnish is already working" if is_busy else "Switch to Object Mode first")
    return context.mode == "OBJECT" and not is_busy
