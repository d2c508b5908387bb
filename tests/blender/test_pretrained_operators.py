"""The tiny checkpoints of both papers, through the operators."""

import sys
from pathlib import Path

import bpy
import numpy as np
import pytest
import renders
from scenes import get_principled_bsdf, get_source_node, summarize_blend_data
from test_end_to_end import make_striped_sphere

sys.path.append(str(Path(__file__).parents[1]))
from support import checkpoints
from support.fake_hub import FakeHub

pytestmark = checkpoints.requires_checkpoints


@pytest.fixture
def addon(real_addon):
    preferences = bpy.context.preferences.addons[real_addon.__name__].preferences
    preferences.lumitex = str(checkpoints.LUMITEX)
    preferences.relittrellis = str(checkpoints.RELITTRELLIS)
    yield real_addon
    preferences.lumitex = preferences.relittrellis = ""


def test_generate_runs_lumitex(addon):
    obj = make_striped_sphere()
    settings = bpy.context.scene.burnish
    settings.engine = "lumitex"
    settings.preset = "fast"
    settings.sharing = 0.8
    assert bpy.ops.burnish.generate() == {"FINISHED"}
    assert any("a random one was used" in note for note in addon.jobs.runner.task.notes)
    for name in ("Base Color", "Metallic", "Roughness"):
        assert tuple(get_source_node(get_principled_bsdf(obj.active_material), name).image.size) == (512, 512)


def test_preview_and_bake_run_relittrellis(addon):
    obj = make_striped_sphere()
    settings = bpy.context.scene.burnish
    obj.scale = 0.2, 0.2, 1.6  # so that it fills few voxels
    settings.references.clear()  # the appearance then comes from the mesh
    settings.renderer = "relittrellis"
    settings.hdri = str(renders.HDRI_DIRECTORY / "forest.exr")
    settings.strength = 0.5
    renders.add_camera((2, -3, 1))
    bpy.ops.burnish.preview()
    session = addon.preview.controller.state.session
    initial_splats = session.job.splats
    previewed = renders.render_preview(addon)
    assert initial_splats.axes.shape[1:] == (3, 3) and "a random one was used" in session.notes[0]
    assert (
        session.renderer.geometry.splats is session.job.splats is not initial_splats
    )  # the camera has changed the Gaussians

    splats = session.job.splats
    radiance = session.job.lit.radiance
    settings.rotation = 1
    addon.preview.controller.wait_until_current()
    assert session.job.splats is splats and (session.job.lit.radiance != radiance).any()
    settings.rotation = 0
    settings.bake = "lit"
    bpy.ops.burnish.bake()
    assert obj.active_material.name.endswith("Lit")
    baked = renders.render_cycles(4)
    inside = baked[..., 3] > 0.99
    assert (previewed[inside, 3] > 0.5).mean() > 0.9
    np.testing.assert_allclose(baked[inside, :3].mean(0), previewed[inside, :3].mean(0), atol=0.06)

    settings.bake = "occlusion"
    material_count = len(bpy.data.materials)
    bpy.ops.burnish.bake()
    image_labels = {node.label for node in obj.active_material.node_tree.nodes if node.type == "TEX_IMAGE"}
    assert (
        image_labels == {"Base Color", "Metallic", "Roughness", "Occlusion"}
        and len(bpy.data.materials) == material_count + 1
    )


def test_model_is_downloaded_only_when_accepted(real_addon, monkeypatch, tmp_path, request):
    hub = FakeHub()
    system = bpy.context.preferences.system
    hub.add_repository("luh0502/NeAR", checkpoints.RELITTRELLIS)
    hub.add_repository(
        "facebook/dinov2-with-registers-large", **{"config.json": b"{}", "model.safetensors": b"weights"}
    )
    for finalizer in (hub.close, real_addon.backend.close_client, lambda: setattr(system, "use_online_access", False)):
        request.addfinalizer(finalizer)
    real_addon.backend.close_client()  # the next backend process inherits these variables
    monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    make_striped_sphere()
    bpy.context.scene.burnish.renderer = "relittrellis"
    before = summarize_blend_data()
    with pytest.raises(RuntimeError, match="RelitTrellis is not downloaded"):
        bpy.ops.burnish.preview()
    assert summarize_blend_data() == before
    with pytest.raises(RuntimeError, match="Allow Online Access"):
        bpy.ops.burnish.download(model="relittrellis")

    system.use_online_access = True
    bpy.ops.burnish.download(model="relittrellis")
    assert "Not for commercial work" in real_addon.jobs.model_download.downloads["relittrellis"].estimate_lines[1]
    assert real_addon.jobs.model_download.get_missing_model_title("relittrellis")
    hub.gated.add("luh0502/NeAR")
    with pytest.raises(RuntimeError, match="Hugging Face Token in the preferences"):
        bpy.ops.burnish.download(model="relittrellis", accept=True)
    hub.token = real_addon.preferences.get_preferences().hub_token = "hf_placeholder"
    request.addfinalizer(lambda: real_addon.preferences.get_preferences().property_unset("hub_token"))
    bpy.ops.burnish.download(model="relittrellis", accept=True)
    assert hub.token not in real_addon.backend.get_client().log.read_text("utf-8")
    assert not real_addon.jobs.model_download.get_missing_model_title("relittrellis")
