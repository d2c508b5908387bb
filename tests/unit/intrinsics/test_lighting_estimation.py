import pytest
import torch

from burnish.geometry.gbuffer import render_gbuffer, sample_normal_and_occlusion_maps
from burnish.geometry.surface import build_surface, make_fibonacci_sphere
from burnish.intrinsics.lighting.estimation import build_environment_shadow_maps, estimate_lighting
from burnish.job import Slot
from burnish.shading.brdf import evaluate_ggx, evaluate_lambert
from burnish.shading.shadow_maps import ShadowMaps
from support.texturing_fixtures import CPU, make_box_mesh, make_camera

UP = torch.tensor([[0.0, 0, 1]])


@pytest.mark.parametrize(("roughness", "min_albedo"), [(0.3, 0.97), (0.5, 0.88)])
def test_brdfs_conserve_energy_in_white_furnace(roughness, min_albedo):
    light_directions = make_fibonacci_sphere(60_000, CPU)
    specular, _ = evaluate_ggx(UP, UP, light_directions, roughness)
    assert min_albedo < specular.mean() * 4 * torch.pi < 1.005
    assert evaluate_lambert(UP, light_directions).mean() * 4 * torch.pi == pytest.approx(1, abs=1e-3)


def test_shadow_map_occludes_point_under_overhang():
    surface = build_surface([make_box_mesh()], [Slot("slot")], CPU)
    under_arm = surface.positions[surface.triangles[36:]].mean((0, 1)) - 0.4 * UP[0]
    points = torch.stack([under_arm, under_arm + torch.tensor([0, -0.4, 0])])
    visibility = ShadowMaps(surface.positions, surface.triangles, UP, 128).compute_visibility(points, UP.expand(2, 3))
    assert visibility[:, 0].tolist() == [0, 1]


def test_estimate_lighting_recovers_directional_light_and_shadows():
    surface = build_surface([make_box_mesh()], [Slot("slot")], CPU)
    gbuffer = render_gbuffer(surface, make_camera(25, 25), 200, 200)
    light_direction = torch.nn.functional.normalize(torch.tensor([[0.3, -0.5, 0.8]]))
    shadow_map = ShadowMaps(surface.positions, surface.triangles, light_direction, 512)
    visibility = shadow_map.compute_visibility(gbuffer.positions, gbuffer.normals)
    color = (0.3 * (4 * evaluate_lambert(gbuffer.normals, light_direction) * visibility + 0.25)).expand(-1, 3)
    confidence = torch.ones(len(color))
    region_ids = torch.zeros(len(color), dtype=torch.long)
    shading = estimate_lighting(
        surface, build_environment_shadow_maps(surface), gbuffer, gbuffer.normals, color, confidence, region_ids
    )
    assert (color / shading.diffuse).log().std() < 0.4 * color.log().std()


def test_slot_normal_and_occlusion_maps_are_sampled():
    tilted_toward_u = torch.tensor([218, 128, 218], dtype=torch.uint8).expand(4, 4, 3).numpy()
    slot = Slot("slot", tilted_toward_u, torch.full((4, 4), 51, dtype=torch.uint8).numpy())
    surface = build_surface([make_box_mesh([((1, 1, 1), (0, 0, 0))])], [slot], CPU)
    normals, occlusion = sample_normal_and_occlusion_maps(surface, render_gbuffer(surface, make_camera(0, 0), 200, 200))
    assert torch.allclose(normals, torch.tensor([0.707, -0.707, 0]), atol=0.02)
    assert torch.allclose(occlusion, torch.tensor(0.2))
