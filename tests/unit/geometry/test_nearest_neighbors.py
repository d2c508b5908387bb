import pytest
import torch

from burnish.geometry.nearest_neighbors import NearestNeighborGrid
from support.reference_implementations import find_nearest_reference, make_sphere_points


def test_grid_search_matches_brute_force():
    samples = make_sphere_points(3000, 0)
    queries = make_sphere_points(700, 1)
    indices, squared_distances = NearestNeighborGrid(*samples, spacing=0.08)(*queries, 3)
    assert torch.equal(indices[:, 0], find_nearest_reference(samples, queries, 0.08))
    assert (squared_distances.diff(dim=1) >= 0).all()


def test_reuse_distance_approximates_exact_search_for_coherent_queries():
    angles = torch.linspace(0, 2, 2000)
    normals = torch.stack([angles.sin(), angles.cos(), 0 * angles], 1)
    grid = NearestNeighborGrid(*make_sphere_points(3000, 0), 0.08)
    queries = (0.9 * normals, normals, 0 * angles.long())
    actual, _ = grid(*queries, 4, reuse_distance=0.2)
    expected, _ = grid(*queries, 4)
    assert (actual[:, 0] == expected[:, 0]).float().mean() > 0.97


def test_grid_search_finds_distant_sample():
    positions, normals, groups = make_sphere_points(1, 0)
    grid = NearestNeighborGrid(positions, normals, groups, spacing=0.02)
    indices, squared_distances = grid(-positions, normals, groups, 1)
    assert indices.item() == 0
    assert squared_distances.item() == pytest.approx((1.8 / 0.02) ** 2, rel=1e-3)
