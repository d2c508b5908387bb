"""The relittrellis renderer with the shared stages."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from burnish.imaging import dilate_image
from burnish.relighting import baking
from burnish.relighting.frame_renderer import FrameRenderer, build_model_surface, make_camera
from burnish.relighting.renderer_factory import make_renderer
from burnish.renderers.relittrellis.environment_conditioning import make_rotated_conditioning
from burnish.renderers.relittrellis.pipeline import RelitTrellisPipeline
from burnish.scene import BakeRequest, Map, Material, RelitTrellis, make_lighting
from burnish.shading.environment_map import get_equirectangular_grid, prefilter_environment_map
from burnish.splatting.dispatch import rasterize_gaussians
from support import checkpoints
from support.relighting_fixtures import (
    FRONT,
    TOP,
    make_material,
    make_model,
    make_sun_environment,
    make_uniform_environment,
    make_view,
)
from support.texturing_fixtures import CPU, make_box_mesh, make_texture_set, replace_fields

pytestmark = checkpoints.requires_checkpoints
MODEL_OFFSET = 3  # along each axis, so that the model is not at the origin
GAUSSIANS_PER_VOXEL = 32


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def sun_environment():
    return prefilter_environment_map(torch.tensor(make_sun_environment(ambient=0.3)))


def make_bar_model(rotation=None):
    """Elongated, so that it fills few voxels."""
    mesh = make_box_mesh([((2.0, 0.21, 0.4), (0, 0, 0)), ((0.31, 0.5, 0.2), (0.7, 0.2, 0.1))])
    rotation = np.eye(3) if rotation is None else rotation
    return make_model([replace_fields(mesh, positions=mesh.positions @ rotation.T + MODEL_OFFSET)], make_material())


def build_renderer(model, front_rotation=None):
    cutout = Image.new("RGBA", (40, 40), "red")
    front_rotation = torch.eye(3) if front_rotation is None else torch.tensor(front_rotation).float()
    pipeline = RelitTrellisPipeline(str(checkpoints.RELITTRELLIS), CPU)
    return pipeline.build_renderer(build_model_surface(model, CPU), front_rotation, [cutout], 0, lambda *_: None)


def make_bar_view(axes=FRONT, hdri_rotation=0, ortho_height=2.4):
    view = make_view(axes, hdri_rotation, ortho_height)
    camera_to_world = np.array(view.camera_to_world)
    camera_to_world[:3, 3] += MODEL_OFFSET
    view.camera_to_world = camera_to_world.tolist()
    return view


def test_gaussians_cover_mesh_silhouette():
    environment = prefilter_environment_map(torch.tensor(make_uniform_environment()))
    model = make_bar_model()
    physical = make_renderer(None, build_model_surface(model, CPU), model, lambda *_: None, 0.02)
    for axes in (FRONT, TOP):
        actual_mask, expected_mask = (
            FrameRenderer(renderer).render_view(make_bar_view(axes), environment)["lit"][..., 3] > 0.5
            for renderer in (build_renderer(model), physical)
        )
        assert actual_mask[expected_mask].float().mean() > 0.95
        assert dilate_image(expected_mask, 4)[actual_mask].float().mean() > 0.97


def test_image_is_invariant_to_joint_rotation_of_mesh_camera_and_environment(sun_environment):
    rotation = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])  # 90 degrees about Z
    original = FrameRenderer(build_renderer(make_bar_model()))
    rotated = FrameRenderer(build_renderer(make_bar_model(rotation), rotation.T))
    expected = original.render_view(make_bar_view(hdri_rotation=30), sun_environment)["lit"]
    matching_light, opposite_light = (
        rotated.render_view(make_bar_view(rotation @ FRONT, 30 + degrees), sun_environment)["lit"]
        for degrees in (-90, 90)
    )
    assert (matching_light - expected).abs().mean() < 0.1 * (opposite_light - expected).abs().mean()


def test_tilted_environment_is_sampled_along_rotated_directions():
    rotation = torch.tensor(Rotation.from_euler("zx", [0.7, 0.5]).as_matrix()).float()
    panorama = get_equirectangular_grid(512, CPU)[0] + 1  # each pixel's radiance encodes its direction
    _, log_radiance, directions = make_rotated_conditioning(panorama, rotation).split(3)
    actual = ((log_radiance + 1) * np.log(1001)).expm1() / 10 - 1
    z_degrees = np.degrees(float(torch.atan2(rotation[1, 0], rotation[0, 0])))
    z_rotation = torch.tensor(make_lighting(z_degrees, 1).turn)
    expected = torch.einsum("ab,bhw->ahw", rotation @ z_rotation.T, directions)
    assert (actual - expected).abs().max() < 0.02


def test_stages_run_only_for_changed_inputs_and_visible_voxels(sun_environment):
    renderer = build_renderer(make_bar_model())
    frame_renderer = FrameRenderer(renderer)
    calls = []
    for name, network in {"light": renderer._light_encoder, "geometry": renderer._render_network.gs_out_layer}.items():
        network.register_forward_hook(lambda *_, name=name: calls.append(name))

    def record_calls(view):
        calls.clear()
        frame_renderer.render_view(view, sun_environment)
        return calls

    assert record_calls(make_bar_view()) == ["geometry", "light"]
    assert record_calls(make_bar_view(hdri_rotation=20)) == ["light"]
    assert record_calls(make_bar_view(hdri_rotation=20, ortho_height=2)) == []
    assert record_calls(make_bar_view(TOP, 20)) == ["geometry"]

    axial_view = make_bar_view([[0, 0, 1], [1, 0, 0], [0, 1, 0]])  # along the bar, which occludes itself
    image = frame_renderer.render_view(axial_view, sun_environment)["lit"]
    camera = make_camera(axial_view, renderer.surface)
    gaussians = renderer.get_gaussians(camera.position)
    rasterized = rasterize_gaussians(gaussians, camera)
    visible_voxels = (rasterized.visible_indices // GAUSSIANS_PER_VOXEL).unique()
    assert len(visible_voxels) < 0.8 * len(gaussians) / GAUSSIANS_PER_VOXEL
    all_indices = torch.arange(len(gaussians))
    radiance = renderer.compute_radiance(sun_environment, make_lighting(0, 1), camera.position, all_indices)
    torch.testing.assert_close(rasterized.composite(radiance), image, rtol=0, atol=1e-4)


def test_bake_transfers_gaussian_materials_to_uvs(monkeypatch):
    """Substitutes the physical renderer, whose correct output is known."""
    maps = make_texture_set()
    material = Material("textured", Map([1] * 3, maps.base_color, srgb=True), Map([1]), Map([0.4]))
    model = make_model([make_box_mesh()], material)
    monkeypatch.setattr(baking, "make_renderer", lambda _, *args: make_renderer(None, *args, 0.01))
    request = BakeRequest(model, "occlusion", size=512, device="cpu", relittrellis=RelitTrellis())
    result = baking.bake_model(request, lambda *_: None)
    (actual,) = result.materials
    island_centers = np.s_[43::85, 64::128]
    assert np.median(np.abs(actual.base_color[island_centers].astype(int) - maps.base_color[island_centers])) <= 2
    assert actual.metallic.min() > 250
    assert abs(actual.roughness.mean() - 102) < 2
    assert result.pictures[0].shape == (512, 512)
