"""Runs the add-on's jobs from tests."""

import time
from unittest import mock

import bpy
import pytest
from scenes import summarize_blend_data

TIMEOUT = 120  # seconds


def assert_generate_fails(message):
    before = summarize_blend_data()
    with pytest.raises(RuntimeError, match=message) as raised:
        bpy.ops.burnish.generate()
    assert len(str(raised.value).strip().splitlines()) == 1
    assert summarize_blend_data() == before


def start_operator(addon, operator=bpy.ops.burnish.generate, **properties):
    """Starts the operator without blocking, as in a window. The test then calls the timer with `tick_until`."""
    with mock.patch.object(addon.tasks.task, "is_blocking", lambda: False):
        operator(**properties)


def tick_until(addon, stage=None, task=None):
    deadline = time.monotonic() + TIMEOUT
    task = task or addon.jobs.runner.task
    while task.tick() and task.progress.stage != stage:
        assert time.monotonic() < deadline
        time.sleep(0.005)
