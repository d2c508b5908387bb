"""What the symmetries of a figure copy to its hidden side."""

import math

import numpy as np
import pytest
import torch
import trimesh

from burnish.completion.symmetry import find_symmetries
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.sampling import compute_component_statistics, sample_surface
from burnish.geometry.surface import build_surface
from burnish.imaging import apply_smoothstep, inpaint_push_pull
from burnish.intrinsics.detail_masks import compute_non_repeatable_masks
from burnish.intrinsics.material_view import MaterialView
from burnish.intrinsics.view_sampler import MultiViewSampler
from burnish.job import Mesh, Slot
from burnish.rasterization.camera import axis_angle_to_matrix
from support.texturing_fixtures import CPU, make_camera

SPHERE = trimesh.creation.icosphere(4)
DIRECTIONS = torch.tensor(SPHERE.vertices, dtype=torch.float32)  # [V, 3] identifies a vertex in every pose
SKIN = 0.8  # sRGB gray levels
FEATURE = 0.1


def get_spot_mask(directions, center, radius=0.16):
    return (directions - torch.nn.functional.normalize(torch.tensor(center), dim=0)).norm(dim=1) < radius


def get_eye_mask(directions):
    return get_spot_mask(directions, (0.7, -0.7, 0.1)) | get_spot_mask(directions, (-0.7, -0.7, 0.1))


def make_animal(bend_degrees):
    """Vertices [V, 3] of a body along y with a large head, a fin and a crest, bent sideways at both ends."""
    x, y, z = DIRECTIONS.T
    thickness = 1 - 0.4 * y
    fin = 0.35 * (-(x.square() / 0.08 + (y - 0.3).square() / 0.05)).exp() * (z > 0)
    positions = torch.stack([0.25 * x * thickness * (1 - 0.4 * z), y, 0.35 * z * thickness + fin], 1)
    angles = math.radians(bend_degrees) * y.sign() * apply_smoothstep(y.abs(), 0, 0.8)
    return (axis_angle_to_matrix(angles[:, None] * torch.tensor([0.0, 0, 1])) @ positions[..., None])[..., 0]


def composite_painted_view(vertices, azimuth, get_feature_mask, get_text_mask=None):
    """For samples of the surface: their directions [N, 3], their coverage [N] and their coverage by a feature [N]."""
    mesh = Mesh("figure", vertices.double().numpy(), np.array(SPHERE.faces), np.zeros(len(SPHERE.faces), int))
    surface = build_surface([mesh], [Slot("slot")], CPU)

    def interpolate_directions(triangle_indices, barycentrics):
        return (DIRECTIONS[SPHERE.faces.copy()][triangle_indices] * barycentrics[..., None]).sum(1)

    gbuffer = render_gbuffer(surface, make_camera(azimuth, 0, 320), 320, 320)
    directions = interpolate_directions(gbuffer.triangle_indices, gbuffer.barycentrics)
    materials = torch.where(get_feature_mask(directions), FEATURE, SKIN)[:, None].repeat(1, 6)
    confidence = apply_smoothstep(gbuffer.n_dot_v, 0.1, 0.4)
    text_mask = get_text_mask(directions).float() if get_text_mask else 0 * confidence
    mask, label_mask = compute_non_repeatable_masks(gbuffer, text_mask, materials, confidence.long() * 0, confidence)
    maps = inpaint_push_pull(gbuffer.scatter_to_image(materials), gbuffer.mask.float())
    view = MaterialView(gbuffer, maps, confidence, text_mask, mask, confidence[:, None], label_mask=label_mask)

    sampler = MultiViewSampler([view], CPU)
    layers = find_symmetries(surface, compute_component_statistics(surface), sampler).build_layers()
    points, barycentrics = sample_surface(surface, 20_000)
    samples = sampler.composite_layers(points, *layers, surface.component_ids[points.triangle_indices])
    coverage = 1 - samples.remaining_weight
    feature_coverage = (SKIN * coverage - samples.materials[:, 0]) / (SKIN - FEATURE)
    return interpolate_directions(points.triangle_indices, barycentrics), coverage, feature_coverage


@pytest.mark.parametrize("radii", [(1, 1, 1.3), (1, 0.7, 1.3)], ids=["round", "flat"])
def test_face_is_not_copied_to_back_of_head_that_fits_several_mirrors(radii):
    def get_face_mask(directions):
        eyes = get_spot_mask(directions, (0.4, -1, 0.3)) | get_spot_mask(directions, (-0.4, -1, 0.3))
        return eyes | get_spot_mask(directions, (0, -1, -0.3), 0.22)

    directions, coverage, feature_coverage = composite_painted_view(DIRECTIONS * torch.tensor(radii), 0, get_face_mask)
    is_back = directions[:, 1] > 0.3
    assert coverage[is_back].mean() > 0.5
    assert feature_coverage[is_back].max() < 0.1


@pytest.mark.parametrize("bend_degrees", [0, 10])
def test_eye_is_copied_to_far_side_of_animal_in_any_pose(bend_degrees):
    directions, coverage, feature_coverage = composite_painted_view(make_animal(bend_degrees), 90, get_eye_mask)
    is_far_side = directions[:, 0] < -0.4
    actual = feature_coverage[is_far_side] > 0.5
    expected = get_eye_mask(directions[is_far_side])
    assert coverage[is_far_side].mean() > 0.85
    assert (actual & expected).sum() / (actual | expected).sum() > 0.6


def test_text_is_not_mirrored():
    def get_text_mask(directions):
        return get_spot_mask(directions, (1.0, 0, 0), 0.25)

    directions, coverage, _ = composite_painted_view(make_animal(10), 90, get_text_mask, get_text_mask)
    assert coverage[get_spot_mask(directions, (-1.0, 0, 0), 0.2)].max() == 0
    assert coverage[directions[:, 0] < -0.4].mean() > 0.5
