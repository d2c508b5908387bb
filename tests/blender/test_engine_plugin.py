"""The toy engine of tests/support, added with one registry line, in the panel's properties and in Generate PBR."""

import bpy
import numpy as np
import pytest
from conftest import BACKEND_PYTHON, REPOSITORY_ROOT

BACKEND_SCRIPT = f"""
import sys
sys.path.append({str(REPOSITORY_ROOT / "tests")!r})
from burnish.engines.registry import ENGINES
from burnish.server.server import run_server
ENGINES.register("support.toy_engine:SPEC")
run_server(warm_ups=[lambda device: None])
"""


@pytest.fixture
def toy_addon(real_addon, monkeypatch):
    from burnish.engines.registry import ENGINES

    def enable_again():
        bpy.ops.preferences.addon_disable(module=real_addon.__name__)
        bpy.ops.preferences.addon_enable(module=real_addon.__name__)

    ENGINES.register("support.toy_engine:SPEC")
    enable_again()
    monkeypatch.setattr(real_addon.backend, "serve_command", lambda python: [str(BACKEND_PYTHON), "-c", BACKEND_SCRIPT])
    yield real_addon
    del ENGINES.specs["toy"]
    enable_again()


def test_generate_operator_runs_registered_engine_with_its_option(toy_addon):
    bpy.ops.mesh.primitive_plane_add()
    settings = bpy.context.scene.burnish
    settings.references.add().image = bpy.data.images.new("image", 8, 8)
    settings.size = "512"
    settings.engine = "toy"
    assert settings.toy_red == 1
    settings.toy_red = 0.4
    assert bpy.ops.burnish.generate() == {"FINISHED"}
    obj = bpy.context.object
    nodes = obj.active_material.node_tree.nodes
    images = [
        node.image for node in nodes if node.type == "TEX_IMAGE" and node.image.colorspace_settings.name == "sRGB"
    ]
    (base_color,) = images
    np.testing.assert_allclose(np.reshape(base_color.pixels, (-1, 4))[:, :3].mean(0), [0.4, 0.2, 0.2], atol=0.005)
    assert obj.burnish_history[-1].name.startswith("Toy, image")
