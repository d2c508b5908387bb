"""The physical renderer, on scenes whose expected values follow from physics."""

import numpy as np
import pytest
import torch
import trimesh

from burnish.errors import InputError
from burnish.job import Mesh
from burnish.relighting.baking import bake_model
from burnish.relighting.frame_renderer import build_model_surface
from burnish.renderers.physical import ray_casting
from burnish.renderers.physical.tessellation import merge_small_micropolygons, tessellate_triangles
from burnish.renderers.physical.voxels import get_ray_directions
from burnish.scene import BakeRequest, Map, Sky, make_lighting
from burnish.shading.environment_map import KEY_LIGHT_IRRADIANCE, prefilter_environment_map
from support.reference_implementations import cast_ray_reference
from support.relighting_fixtures import (
    CPU,
    FRONT,
    TOP,
    LitScene,
    get_pixel,
    make_material,
    make_model,
    make_plane,
    make_sphere,
    make_sun_environment,
    make_uniform_environment,
    make_view,
    render_image,
)

BELOW = [[1, 0, 0], [0, -1, 0], [0, 0, -1]]


def make_roofed_model(roof=None):
    return make_model([make_plane(), make_plane(0.3, 0.5, slot=1)], make_material(), roof or make_material())


def test_cast_rays_matches_reference_implementation():
    rng = torch.Generator().manual_seed(1)
    vertices = 1.1 * torch.rand(36, 3, generator=rng) - 0.55
    triangles = torch.arange(36).view(-1, 3)
    corners = vertices[triangles].repeat(5, 1, 1)
    points = (corners * torch.nn.functional.normalize(torch.rand(60, 3, 1, generator=rng), p=1)).sum(1)
    normals = torch.nn.functional.normalize(
        torch.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    )
    directions = get_ray_directions(CPU)[::20]
    actual = ray_casting.cast_rays(vertices, triangles, points, normals, directions)
    expected = np.zeros(actual.shape)
    for point, side, direction_index in np.ndindex(expected.shape):
        ray = directions[direction_index] * (directions[direction_index] @ normals[point]).sign() * (1 - 2 * side)
        expected[point, side, direction_index] = cast_ray_reference(
            vertices, triangles, points[point].numpy(), ray.double().numpy()
        )
    is_hit = np.isfinite(expected)
    assert 0.1 < is_hit.mean() < 0.9
    assert ((actual != ray_casting.NO_HIT).numpy() == is_hit).mean() > 0.998
    assert np.quantile(np.abs(ray_casting.decode_hit_distance(actual.numpy()) - expected)[is_hit], 0.99) < 0.01


@pytest.mark.parametrize("spacing", [0.02, 0.3])
def test_tessellation_preserves_area_and_orientation(spacing):
    corners = np.random.default_rng(0).normal(size=(300, 3, 3)) * np.geomspace(0.003, 1, 300)[:, None, None]
    mesh = Mesh("shards", corners.reshape(-1, 3), np.arange(900).reshape(-1, 3), np.zeros(300, int))
    surface = build_model_surface(make_model([mesh], make_material()), CPU)
    tessellated = tessellate_triangles(surface, torch.arange(300), spacing)
    for micropolygons in (tessellated, merge_small_micropolygons(surface, tessellated, spacing)):
        assert float(micropolygons.areas.sum()) == pytest.approx(float(surface.areas.sum()), rel=0.002)
        area_vectors = torch.linalg.cross(*micropolygons.edges.unbind(1))
        assert (area_vectors * surface.face_normals[micropolygons.triangle_indices]).sum(1).min() > 0


@pytest.mark.parametrize(("metallic", "roughness"), [(0, 0.1), (0, 0.9), (1, 0), (1, 0.5), (1, 1)])
def test_white_sphere_passes_furnace_test(metallic, roughness):
    lit = render_image(make_model([make_sphere()], make_material(1, metallic, roughness)), make_uniform_environment())
    np.testing.assert_allclose(lit[..., :3], lit[..., 3:].repeat(3, -1), atol=0.03)


def test_indirect_light_conserves_energy_in_occluded_region():
    scene = make_model([make_plane(), make_plane(0.5, 0.4)], make_material(1))
    assert get_pixel(render_image(scene, make_uniform_environment()), 0.56, 0)[0] > 0.93
    assert get_pixel(render_image(scene, make_uniform_environment(), pass_name="shadow"), 0.56, 0)[0] < 0.8


def test_silhouette_has_exact_area_and_no_holes():
    alpha = render_image(make_model([make_sphere()], make_material()), make_uniform_environment())[..., 3]
    assert alpha.sum() * (2.4 / 96) ** 2 == pytest.approx(np.pi, rel=0.015)
    assert alpha[25:71, 25:71].min() > 0.97


def test_subpixel_wire_is_continuous_and_keeps_its_width():
    wire = trimesh.creation.cylinder(0.006, segment=[[-1, 0, -0.3], [1, 0, 0.3]])
    mesh = Mesh("wire", np.array(wire.vertices), np.array(wire.faces), np.zeros(len(wire.faces), int))
    image = render_image(make_model([mesh], make_material()), make_uniform_environment(), FRONT)
    widths = image[:, 12:84, 3].sum(0) * 2.4 / 96
    assert widths.mean() == pytest.approx(0.0125, rel=0.25)
    assert widths.min() > 0.4 * widths.mean()


def test_key_light_casts_hard_shadow_that_rotates_with_environment():
    scene = LitScene(make_roofed_model(), make_sun_environment())
    lit = scene.render_frame(make_view(TOP))["lit"].numpy()
    assert get_pixel(lit, 0.7, 0)[0] == pytest.approx(0.5 * np.cos(np.radians(46.4)), rel=0.06)
    assert get_pixel(lit, -0.76, 0)[0] < 0.04 < 0.3 < get_pixel(lit, -0.88, 0)[0]
    # A Mapping node's rotation moves the environment in the opposite direction: the sun goes from +X to -Y.
    rotated = scene.render_frame(make_view(TOP, 90))["lit"].numpy()
    assert (
        get_pixel(rotated, 0, 0.6)[0] < 0.04 < 0.3 < min(get_pixel(rotated, 0, -0.6)[0], get_pixel(rotated, -0.6, 0)[0])
    )


def test_mirror_sphere_reflects_environment_sharply():
    environment_image = np.zeros((256, 512, 3), np.float32)
    environment_image[:128, :, 2] = 1  # blue above
    environment_image[:, 128:384, 0] = 1  # red toward +X
    lit = render_image(make_model([make_sphere()], make_material(1, 1, 0)), environment_image, FRONT)
    for x, y in ((0.06, 0.06), (-0.06, 0.06), (0.06, -0.06), (-0.06, -0.06)):
        np.testing.assert_allclose(get_pixel(lit, x, y)[:3], [x > 0, 0, y > 0], atol=0.06)


def test_mirror_does_not_reflect_occluded_key_light():
    camera_rotation = trimesh.transformations.rotation_matrix(np.radians(-46.4), [0, 1, 0])[:3, :3]
    scene = make_model([make_plane(), make_plane(0.3, 0.5, slot=1)], make_material(1, 1, 0), make_material(0))
    lit = render_image(scene, make_sun_environment(), camera_rotation)
    assert get_pixel(lit, 0, 0.7)[0] > 50 * get_pixel(lit, -0.36, 0)[0]


def test_plane_sides_are_lit_by_their_own_hemispheres():
    environment_image = make_uniform_environment(0)
    environment_image[:32, :, 0] = 1
    environment_image[32:, :, 2] = 1
    scene = make_model([make_plane()], make_material())
    assert get_pixel(render_image(scene, environment_image), 0, 0)[:3].argmax() == 0
    assert get_pixel(render_image(scene, environment_image, BELOW), 0, 0)[:3].argmax() == 2


@pytest.mark.parametrize(("texel", "column"), [((218, 128, 218), 64), ((128, 218, 218), 32)])
def test_normal_map_perturbs_shading_normal(texel, column):
    normal_map = Map([1, 1, 1], np.full((4, 4, 3), texel, np.uint8))
    lit = render_image(
        make_model([make_plane()], make_material(normal=normal_map)), make_sun_environment(column=column)
    )
    assert get_pixel(lit, 0, 0)[0] == pytest.approx(0.5, rel=0.06)


def test_alpha_cutout_transmits_camera_and_shadow_rays():
    left_half = Map([1], np.array([[[255]] * 8 + [[0]] * 8], np.uint8))
    scene = make_roofed_model(make_material(0, alpha=left_half, alpha_cutoff=0.5))
    base_color, lit = (render_image(scene, make_sun_environment(), pass_name=name) for name in ("base_color", "lit"))
    assert get_pixel(base_color, -0.15, 0)[0] < 0.04 and get_pixel(base_color, 0.15, 0)[0] == pytest.approx(
        0.5, abs=0.01
    )
    assert get_pixel(lit, -0.68, 0)[0] < 0.04 < 0.3 < get_pixel(lit, -0.4, 0)[0]


def test_emissive_surface_lights_nearby_geometry():
    lit = render_image(make_roofed_model(make_material(0, emission=Map([4, 0, 0]))), make_uniform_environment(0))
    assert get_pixel(lit, 0, 0)[0] == pytest.approx(4, rel=0.05)
    assert get_pixel(lit, 0.4, 0)[0] > 3 * get_pixel(lit, 0.95, 0)[0] > 0


def test_fully_transparent_model_is_rejected():
    with pytest.raises(InputError, match="sheet is transparent all over"):
        render_image(make_model([make_plane()], make_material(alpha=Map([0]))), make_uniform_environment())


@pytest.mark.parametrize("winding", [1, -1])
def test_closed_mesh_has_no_interior_gaussians(winding):
    mesh = make_sphere()
    mesh.triangles = mesh.triangles[:, ::winding]
    mesh.normals = None
    gaussians = LitScene(make_model([mesh], make_material()), make_uniform_environment()).scene.gaussians
    assert (torch.linalg.cross(*gaussians.axes.unbind(1)) * gaussians.means).sum(1).min() > 0


def test_key_light_extraction_skips_large_sources_and_conserves_energy():
    window = make_uniform_environment(0.01)
    window[20:34, 50:70] = 40
    assert len(prefilter_environment_map(torch.tensor(window)).key_lights) == 0
    (key_light,) = prefilter_environment_map(torch.tensor(make_sun_environment(ambient=0.2))).key_lights
    np.testing.assert_allclose(key_light[KEY_LIGHT_IRRADIANCE : KEY_LIGHT_IRRADIANCE + 3], np.pi, rtol=0.01)


def test_baked_occlusion_is_dark_only_under_the_roof():
    baked = bake_model(BakeRequest(make_roofed_model(), "occlusion", size=512), lambda *_: None)
    floor, roof = (baked.pictures[assignment.texture_sets[0]] for assignment in baked.assignments)
    assert all(assignment.new_uvs is None for assignment in baked.assignments)
    # A square of side 0.6 at a height of 0.5 hides 31% of the environment from the point under its center.
    assert floor[256, 256] / 255 == pytest.approx(0.69, abs=0.04)
    assert floor[5, 5] > 245 and roof.min() > 250


def test_baked_lighting_preserves_radiance_above_one():
    request = BakeRequest(
        make_roofed_model(), "lit", Sky("sky", pixels=make_sun_environment()), make_lighting(0, 8), 512
    )
    baked = bake_model(request, lambda *_: None)
    floor = (baked.pictures[baked.assignments[0].texture_sets[0]][256, :, 0] / 255) ** 2.2 * baked.strength
    assert floor[450] == pytest.approx(8 * 0.5 * np.cos(np.radians(46.4)), rel=0.08)
    assert floor[100] < 0.3


def test_enclosed_object_bakes_zero_ambient_visibility(monkeypatch):
    monkeypatch.setattr("burnish.relighting.baking.BAKE_GAUSSIAN_COUNT", 20_000)
    box = trimesh.creation.box([4, 4, 4])
    room = Mesh("room", np.array(box.vertices), np.array(box.faces), np.zeros(12, int))
    baked = bake_model(
        BakeRequest(make_model([make_plane(0.5), room], make_material()), "occlusion", size=512), lambda *_: None
    )
    assert baked.pictures[baked.assignments[0].texture_sets[0]].max() == 0


def test_small_object_on_large_floor_gets_full_size_map():
    small = make_plane(0.04, 0.1)
    small.uvs *= 0.1
    baked = bake_model(
        BakeRequest(make_model([make_plane(), small], make_material()), "occlusion", size=512), lambda *_: None
    )
    assert [assignment.texture_sets[0] for assignment in baked.assignments] == [0, 1]
    assert [len(image) for image in baked.pictures] == [512, 512]


def test_concave_crease_renders_without_cracks():
    corners = np.array([[x, y, abs(x) / 2] for x in (-1, 0, 1) for y in (-1, 1)], float)
    valley = Mesh("valley", corners, np.array([[0, 2, 1], [1, 2, 3], [2, 4, 3], [3, 4, 5]]), np.zeros(4, int))
    valley.positions = corners @ trimesh.transformations.rotation_matrix(0.1, [0, 0, 1])[:3, :3]
    assert render_image(make_model([valley], make_material()), make_uniform_environment())[20:76, 20:76, 3].min() > 0.99


@pytest.mark.parametrize(
    ("wrap", "expected"), [("repeat", [0, 1, 0, 1]), ("extend", [0, 1, 1, 1]), ("mirror", [0, 1, 1, 0])]
)
def test_texture_follows_wrap_mode(wrap, expected):
    plane = make_plane()
    material = make_material()
    plane.uvs *= 2
    material.base_color = Map([1] * 3, np.repeat([[[0] * 3, [255] * 3]], 8, 1).astype(np.uint8), wrap=wrap)
    base_colors = render_image(make_model([plane], material), make_uniform_environment(), pass_name="base_color")
    assert [round(get_pixel(base_colors, x, 0)[0]) for x in (-0.75, -0.25, 0.25, 0.75)] == expected


def test_mirror_sphere_reflects_its_own_shadow_edge():
    scene = make_model([make_sphere(), make_plane(2, -1, slot=1)], make_material(1, 1, 0), make_material())
    image = render_image(scene, make_sun_environment(row=1), FRONT)
    lit, shaded = (get_pixel(image, 0, height)[0] for height in (-0.4, -0.68))
    assert lit > 0.45 and shaded < 0.06, (lit, shaded)
