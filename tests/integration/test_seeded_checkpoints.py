"""LumiTex and RelitTrellis through the Python API on seeded tiny weights, which need no file outside the repository."""

import runpy

import numpy as np
import pytest
import trimesh

import burnish
from burnish.io.images import encode_exr
from burnish.relighting import renderer_factory
from support import paths
from support.relighting_fixtures import make_sun_environment
from support.seeded_checkpoints import write_lumitex_checkpoint, write_relittrellis_checkpoint
from support.texturing_fixtures import make_box_mesh, make_texture_set, render_reference


def test_lumitex_textures_are_determined_by_seed(tmp_path):
    mesh = make_box_mesh()
    trimesh.Trimesh(mesh.positions[:, [0, 2, 1]] * [1, 1, -1], mesh.triangles).export(tmp_path / "mesh.glb")
    (tmp_path / "reference.png").write_bytes(render_reference(mesh, make_texture_set(), 20, 15).file)
    checkpoint = write_lumitex_checkpoint(tmp_path / "checkpoint")

    def generate_maps(seed):
        """[S, S, 5] base color, metallic and roughness. A non-finite value raises BackendError."""
        result = burnish.generate(
            tmp_path / "mesh.glb",
            tmp_path / "reference.png",
            size=512,
            seed=seed,
            device="cpu",
            engine="lumitex",
            checkpoint=checkpoint,
        )
        (maps,) = result.texture_sets
        return np.dstack([maps.base_color, maps.metallic, maps.roughness]).astype(int)

    first, other_seed, repeated = (generate_maps(seed) for seed in (0, 1, 0))
    np.testing.assert_array_equal(repeated, first)
    # Both LoRAs take part: the instant engine's metallic and roughness hardly depend on the seed.
    assert (np.abs(other_seed - first).mean((0, 1)) > 3).all()


def test_relittrellis_frames_are_determined_by_seed_and_light(tmp_path, monkeypatch):
    monkeypatch.setattr(renderer_factory, "MODEL_IMAGE_SIZE", 64)
    monkeypatch.setattr(renderer_factory, "DEFAULT_GAUSSIAN_COUNT", 5000)
    trimesh.creation.box([1, 0.2, 0.2]).export(tmp_path / "mesh.glb")  # it fills few voxels
    environment = np.dstack([make_sun_environment(ambient=0.3), np.ones((64, 128))]).astype(np.float32)
    (tmp_path / "sun.exr").write_bytes(encode_exr(environment))
    checkpoint = write_relittrellis_checkpoint(tmp_path / "checkpoint")

    def render_frame(seed=0, rotation=0):
        """The color [S, S, 3] and alpha [S, S, 1]."""
        result = burnish.relight(
            tmp_path / "mesh.glb",
            tmp_path / "sun.exr",
            size=64,
            rotation=rotation,
            device="cpu",
            renderer="relittrellis",
            checkpoint=checkpoint,
            seed=seed,
        )
        (frame,) = result.frames
        assert np.isfinite(frame["lit"]).all()
        return np.split(frame["lit"], [3], -1)

    color, alpha = render_frame()
    assert 0.05 < alpha.mean() < 0.5
    np.testing.assert_array_equal(render_frame()[0], color)
    other_seed_color, _ = render_frame(seed=1)
    other_light_color, other_light_alpha = render_frame(rotation=180)
    np.testing.assert_array_equal(other_light_alpha, alpha)
    for changed_color in (other_seed_color, other_light_color):
        assert np.abs(changed_color - color).mean() > 0.002 * color.mean()


def test_missing_shared_checkpoints_fail_in_ci_and_skip_elsewhere(tmp_path, monkeypatch):
    module_path = str(paths.REPOSITORY_ROOT / "tests/support/checkpoints.py")
    monkeypatch.setattr(paths, "SHARED_DIRECTORY", tmp_path)
    monkeypatch.delenv("CI", raising=False)
    mark = runpy.run_path(module_path)["requires_checkpoints"]
    assert (mark.name, mark.args) == ("skipif", (True,))
    monkeypatch.setenv("CI", "1")
    with pytest.raises(pytest.fail.Exception, match="checkpoints is missing"):
        runpy.run_path(module_path)
