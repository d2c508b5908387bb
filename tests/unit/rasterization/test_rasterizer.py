import types

import pytest
import torch

from burnish.rasterization import rasterizer
from support.reference_implementations import assert_rasterization_matches, make_random_triangles, rasterize_reference


@pytest.mark.parametrize("view_count", [1, 3])
def test_rasterize_triangles_matches_reference(view_count):
    scene = (*make_random_triangles(view_count, 7, 17, 23), 17, 23)
    assert_rasterization_matches(rasterizer.rasterize_triangles(*scene), *scene)


def test_rasterize_triangles_leaves_no_gap_at_shared_edge():
    square = torch.tensor([[[0.0, 0, 0], [16, 0, 0], [16, 16, 0], [0, 16, 0]]])
    index, _ = rasterizer.rasterize_triangles(square, torch.tensor([[0, 1, 2], [0, 3, 2], [1, 1, 3]]), 16, 16)
    assert index.unique().tolist() == [0, 1]


def test_nvdiffrast_adapter_follows_documented_conventions(monkeypatch):
    def fake_rasterize(context, pos, tri, resolution, grad_db):
        """Takes clip space: y = -1 in row 0, z / w in (-1, 1). Returns (u, v, z / w, triangle + 1), or zeros."""
        assert (pos.dtype, tri.dtype) == (torch.float32, torch.int32)
        assert pos.is_contiguous()
        ndc = pos[..., :3] / pos[..., 3:]
        assert ndc[..., 2].abs().max() < 1
        height, width = resolution
        screen_vertices = (ndc + torch.tensor([1, 1, 0])) * torch.tensor([width / 2, height / 2, 1])
        index, depth = map(torch.tensor, rasterize_reference(screen_vertices, tri, height, width))
        return torch.stack([0 * depth, 0 * depth, depth * (index >= 0), index + 1], -1).float(), None

    fake_nvdiffrast = types.SimpleNamespace(rasterize=fake_rasterize)
    monkeypatch.setattr(rasterizer, "_load_nvdiffrast", lambda device: (fake_nvdiffrast, None))
    screen_vertices, triangles = make_random_triangles(2, 6, 13, 19)
    scene = (screen_vertices * torch.tensor([1, 1, 5]), triangles, 13, 19)
    assert_rasterization_matches(rasterizer.rasterize_with_nvdiffrast(*scene), *scene)
