"""Long work is a coroutine: a generator that yields to Blender's event loop. A Task advances it from a timer."""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

import bpy

from burnish.errors import BackendError, BurnishError, describe_error

from .. import redraw

T = TypeVar("T")
TICK_INTERVAL = 0.01  # seconds


@dataclass(frozen=True)
class TaskProgress:
    """The progress that a panel displays."""

    stage: str
    fraction: float = 0.0
    detail: str = ""


TaskCoroutine = Generator[TaskProgress | None, None, T]  # yielding None leaves the progress unchanged


class Task:
    """Runs one coroutine at a time and holds its messages. It lives outside the scene, so undo does not affect it."""

    def __init__(self, interval: float = TICK_INTERVAL) -> None:
        self.progress: TaskProgress | None = None  # None while idle
        self.notes: list[str] = []  # the coroutine's return value
        self.error = ""
        self.label = ""  # bl_label of the operator that started the coroutine
        self.tick = self._run_tick  # bound once, since Blender identifies a timer by object identity
        self._coroutine: TaskCoroutine[list[str]] | None = None
        self._interval = interval

    def start(self, coroutine: TaskCoroutine[list[str]], label: str) -> None:
        """Runs the first tick immediately. In background mode, runs the coroutine to completion."""
        self.stop()
        self._coroutine = coroutine
        self.progress = TaskProgress("Starting")
        self.label = label
        if is_blocking():
            try:
                while self.tick():
                    time.sleep(TICK_INTERVAL)
            finally:
                self._close_coroutine()
        elif self.tick():
            bpy.app.timers.register(self.tick, first_interval=self._interval, persistent=True)

    def stop(self) -> None:
        """Also clears `notes` and `error`."""
        self._close_coroutine()
        self.notes = []
        self.error = ""

    def _close_coroutine(self) -> None:
        stop_timer(self.tick)
        coroutine = self._coroutine
        self._coroutine = self.progress = None
        if coroutine:
            coroutine.close()

    def _run_tick(self) -> float | None:
        coroutine = self._coroutine
        previous_progress = self.progress
        assert coroutine
        self._coroutine = self.progress = None  # any exception leaves the task idle
        try:
            self.progress = advance_coroutine(coroutine) or previous_progress
            self._coroutine = coroutine
        except BurnishError as error:
            self.error = str(error)
        except StopIteration as stop:
            self.notes = stop.value
        finally:
            if self.progress != previous_progress:
                redraw.redraw_panels()
        return self._interval if self._coroutine else None


def advance_coroutine(coroutine: TaskCoroutine[object]) -> TaskProgress | None:
    """Runs to the next yield. MemoryError and OSError are raised as a BackendError with a readable message."""
    try:
        return next(coroutine)
    except (MemoryError, OSError) as error:
        raise BackendError(describe_error(error, "Blender", "choose a smaller size, or fewer objects")) from error


def run_to_completion(coroutine: TaskCoroutine[T]) -> T:
    while True:
        try:
            advance_coroutine(coroutine)
        except StopIteration as stop:
            return stop.value
        time.sleep(TICK_INTERVAL)


def is_blocking() -> bool:
    """True in background mode, where timers do not run."""
    return bpy.app.background


def stop_timer(timer: Callable[[], float | None]) -> None:
    if bpy.app.timers.is_registered(timer):
        bpy.app.timers.unregister(timer)
