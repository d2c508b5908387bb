"""Runs long work without blocking Blender: from a timer, in worker threads, or in a background Blender process."""

from .task import Task, TaskCoroutine, TaskProgress, advance_coroutine, is_blocking, run_to_completion, stop_timer

__all__ = [
    "Task",
    "TaskCoroutine",
    "TaskProgress",
    "advance_coroutine",
    "is_blocking",
    "run_to_completion",
    "stop_timer",
]
