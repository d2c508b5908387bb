"""The Device preference, its display in the panel, and the CPU fallback after a CUDA error."""

from unittest.mock import MagicMock

import bpy
import pytest
from conftest import BACKEND_PYTHON, REPOSITORY_ROOT


@pytest.fixture
def gpu_addon(addon, monkeypatch):
    command = [str(BACKEND_PYTHON), str(REPOSITORY_ROOT / "tests/support/fake_gpu_backend.py")]
    monkeypatch.setattr(addon.backend, "serve_command", lambda python: command)
    monkeypatch.setattr(
        addon.ui.device_panel, "draw_paragraph", lambda layout, context, text, icon: layout.label(text=text)
    )
    addon.backend.close_client()  # an earlier test's client still has a device status
    bpy.ops.mesh.primitive_plane_add()
    yield addon
    addon.preferences.get_preferences().device = "auto"
    addon.backend.close_client()


def get_panel_text(addon):
    addon.ui.device_panel.draw_device(layout := MagicMock(), bpy.context)
    return [call.kwargs.get("text") or call.args[0] for call in layout.method_calls]


def test_panel_displays_device_selected_in_preferences(gpu_addon):
    assert get_panel_text(gpu_addon) == ["Device: Automatic"]
    bpy.ops.burnish.generate()
    assert get_panel_text(gpu_addon) == ["Device: Fake GPU"]
    gpu_addon.preferences.get_preferences().device = "cpu"
    bpy.ops.burnish.generate()
    assert gpu_addon.jobs.runner.task.notes == ["cpu"]
    assert get_panel_text(gpu_addon) == ["Device: CPU"]


def test_cuda_error_falls_back_to_cpu_and_panel_displays_reason(gpu_addon):
    reference = bpy.context.scene.burnish.references[0].image
    reference.name = "illegal address"
    bpy.ops.burnish.generate()
    assert bpy.context.object.active_material.node_tree
    label, reason, button = get_panel_text(gpu_addon)
    assert (label, button) == ("Device: CPU", "burnish.retry_gpu")
    assert "illegal memory access" in reason

    reference.name = "fine"
    bpy.ops.burnish.retry_gpu()
    bpy.ops.burnish.generate()
    assert get_panel_text(gpu_addon) == ["Device: Fake GPU"]
