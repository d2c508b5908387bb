import dataclasses
import sys
import types

import numpy as np
import pytest
import torch

from burnish.rasterization.camera import PinholeCamera
from burnish.splatting.dispatch import rasterize_gaussians
from burnish.splatting.gaussians import SETTINGS_2D, Gaussians
from burnish.splatting.gsplat_backend import GsplatRasterizer
from support.reference_implementations import (
    assert_splatting_matches,
    make_pinhole_camera,
    make_random_gaussians,
    splat_reference,
)


@pytest.mark.parametrize("orthographic", [False, True])
@pytest.mark.parametrize("axis_count", [2, 3])
def test_rasterize_gaussians_matches_reference(axis_count, orthographic):
    gaussians, colors = make_random_gaussians(120, axis_count)
    camera = make_pinhole_camera(45, 70, orthographic)
    assert_splatting_matches(rasterize_gaussians(gaussians, camera).composite(colors), gaussians, colors, camera)


@pytest.mark.parametrize(("axis_count", "max_visible_count"), [(2, 1500), (3, 2500)])
def test_composite_reads_only_visible_colors(axis_count, max_visible_count):
    gaussians, colors = make_random_gaussians(3000, axis_count)
    rasterizer = rasterize_gaussians(gaussians, make_pinhole_camera(40, 40))
    visible_indices = rasterizer.visible_indices
    assert 100 < len(visible_indices) < max_visible_count
    corrupted_colors = torch.full_like(colors, 1e6).index_copy_(0, visible_indices, colors[visible_indices])
    assert torch.equal(rasterizer.composite(corrupted_colors), rasterizer.composite(colors))


def test_gaussians_behind_camera_are_culled():
    gaussians, colors = make_random_gaussians(50, 3)
    camera = make_pinhole_camera(9, 9)
    behind_camera = Gaussians(gaussians.means - 9 * camera.world_to_camera[2, :3], gaussians.axes, gaussians.opacities)
    assert not rasterize_gaussians(behind_camera, camera).composite(colors).any()


@pytest.mark.parametrize("orthographic", [False, True])
def test_gsplat_adapter_follows_documented_conventions(monkeypatch, orthographic):
    def fake_rasterization(means, quats, scales, opacities, colors, viewmats, Ks, width, height, **options):
        """Takes a view matrix and an intrinsic matrix per camera. Returns [C, H, W, D], [C, H, W, 1] and metadata."""
        assert (viewmats.shape, Ks.shape, options["rasterize_mode"]) == ((1, 4, 4), (1, 3, 3), "antialiased")
        assert (Ks[0, 0, 2], Ks[0, 1, 2], Ks[0, 0, 0]) == (width / 2, height / 2, Ks[0, 1, 1])
        is_orthographic = {"pinhole": False, "ortho": True}[options["camera_model"]]
        camera = PinholeCamera(viewmats[0, :3], float(Ks[0, 0, 0]), height, width, is_orthographic)
        settings = dataclasses.replace(SETTINGS_2D, low_pass_variance=options["eps2d"])
        image = splat_reference(means, options["covars"], opacities, colors, camera, settings)
        images = torch.tensor(image.astype(np.float32))[None]
        return images[..., :3], images[..., 3:], {}

    monkeypatch.setitem(sys.modules, "gsplat", types.SimpleNamespace(rasterization=fake_rasterization))
    gaussians, colors = make_random_gaussians(120, 2)
    camera = make_pinhole_camera(30, 44, orthographic)
    assert_splatting_matches(GsplatRasterizer(gaussians, camera).composite(colors), gaussians, colors, camera)


def test_gsplat_is_not_called_without_gaussians(monkeypatch):
    monkeypatch.setitem(sys.modules, "gsplat", types.SimpleNamespace(rasterization=lambda means, **_: 1 / len(means)))
    gaussians, colors = make_random_gaussians(0, 2)
    assert torch.equal(GsplatRasterizer(gaussians, make_pinhole_camera(5, 7)).composite(colors), torch.zeros(5, 7, 4))
