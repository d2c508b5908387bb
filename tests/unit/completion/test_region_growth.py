"""The hidden side of a figure that is one smooth piece, with no parts or UVs."""

import numpy as np
import pytest
import torch
import trimesh
from torch.nn.functional import one_hot

from burnish.completion.material_field import MaterialField
from burnish.engines.geometry_analysis import analyze_geometry
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.sampling import sample_surface
from burnish.geometry.surface import build_surface
from burnish.imaging import apply_smoothstep, inpaint_push_pull
from burnish.intrinsics.detail_masks import compute_non_repeatable_masks
from burnish.intrinsics.material_view import MaterialView
from burnish.job import Mesh, Slot
from burnish.models.networks import load_networks
from support.texturing_fixtures import CPU, make_camera

HEAD, SHIRT, BELT, TROUSERS, EMBLEM = range(5)
COLORS = torch.tensor([[0.9, 0.7, 0.55], [0.7, 0.1, 0.1], [0.9, 0.8, 0.1], [0.1, 0.15, 0.4], [0.2, 0.8, 0.3]])
BORDER_HEIGHTS = torch.tensor([0.5, -0.05, -0.2])


def get_true_labels(positions):
    x, y, z = positions.T
    labels = (z[:, None] < BORDER_HEIGHTS).sum(1)
    return labels.masked_fill((y < 0) & (torch.hypot(x, z - 0.2) < 0.13), EMBLEM)


def classify_colors(colors):
    """The distance [N] to the nearest of COLORS, and its index [N]."""
    return torch.cdist(colors[:, :3], COLORS).min(1)


@pytest.fixture(scope="module")
@torch.no_grad()
def field():
    sphere = trimesh.creation.icosphere(5)
    x, y, z = sphere.vertices.T
    radii = 0.4 - 0.2 * np.exp(-(((z - 0.5) / 0.1) ** 2))
    # The hump makes the back differ from the front, so that no symmetry copies to it.
    positions = np.stack([radii * x, radii * y * np.where(y > 0, 1.2 + 0.4 * np.sin(4 * z + x), 0.8), z], 1)
    mesh = Mesh("figure", positions, np.array(sphere.faces), np.zeros(len(sphere.faces), int))
    surface, components, shadow_maps, _ = analyze_geometry(build_surface([mesh], [Slot("slot")], CPU))
    gbuffer = render_gbuffer(surface, make_camera(0, 0, 400), 400, 400)
    labels = get_true_labels(gbuffer.positions)
    materials = torch.cat([COLORS[labels], torch.tensor([0, 0.5, 0]).expand(len(labels), 3)], 1)
    confidence = apply_smoothstep(gbuffer.n_dot_v, 0.1, 0.4)
    mask, label_mask = compute_non_repeatable_masks(gbuffer, 0 * confidence, materials, 0 * labels, confidence)
    maps = inpaint_push_pull(gbuffer.scatter_to_image(materials), gbuffer.mask.float())
    view = MaterialView(gbuffer, maps, confidence, 0 * confidence, mask, one_hot(labels).float(), label_mask=label_mask)
    return MaterialField(load_networks(None, CPU).views, surface, components, shadow_maps, [view], [], False)


@pytest.fixture(scope="module")
def back(field):
    points, _ = sample_surface(field.surface, 30_000)
    return points[points.normals[:, 1] > 0.5]


@pytest.mark.parametrize("label", [HEAD, SHIRT, BELT, TROUSERS])
def test_region_continues_around_back(field, back, label):
    _, actual = classify_colors(field(back))
    assert (actual[get_true_labels(back.positions) == label] == label).float().mean() > 0.75


def test_emblem_is_not_repeated_on_back(field, back):
    distances, actual = classify_colors(field(back))
    assert not (actual[distances < 0.3] == EMBLEM).any()  # an even mix of BELT and TROUSERS is nearest to EMBLEM too


def test_borders_are_crisp(field, back):
    distances, _ = classify_colors(field(back))
    assert (distances > 0.2).float().mean() < 0.02


def test_seed_moves_borders_and_is_reproducible(field, back):
    first, repeated, second = (field.synthesize_detail(seed)(back) for seed in (1, 1, 2))
    assert torch.equal(first, repeated)
    assert 0.005 < (classify_colors(first).indices != classify_colors(second).indices).float().mean() < 0.2
