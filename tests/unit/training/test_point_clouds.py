"""Fused shapes and procedural figures, which the view network trains on."""

import numpy as np
import torch

from burnish.geometry.sampling import sample_surface
from burnish.geometry.surface import build_surface
from burnish.job import Slot
from burnish.training.data.fusion import FusedShape, FusionConfig
from burnish.training.data.procedural_figures import ProceduralFigure
from support.texturing_fixtures import CPU, make_box_mesh


def test_fusion_merges_overlapping_parts_and_drops_enclosed_faces():
    boxes = [((1, 1, 1), (0, 0, 0)), ((1, 1, 1), (0.5, 0, 0))]
    original = build_surface([make_box_mesh(boxes)], [Slot("slot")], CPU)
    shape = FusedShape(original, FusionConfig(resolution=40))
    assert (original.component_ids.max(), shape.surface.component_ids.max()) == (1, 0)

    points, _ = sample_surface(shape.surface, 2000)
    positions = shape.find_original_points(points).positions
    is_on_hull = (positions.abs() > original.positions.amax(0) - 1e-4).any(1)
    assert is_on_hull.float().mean() > 0.98
    assert (positions - shape.surface.radius * points.positions).norm(dim=1).max() < 0.06


def test_figure_is_seeded_and_gets_a_new_outfit_per_call():
    first, second = (ProceduralFigure(np.random.default_rng(3), CPU) for _ in range(2))
    points, _ = sample_surface(first.surface, 500)
    outfit = first.sample_materials(points)
    assert torch.equal(outfit, second.sample_materials(points))
    assert (outfit - first.sample_materials(points)).abs().mean() > 0.03
