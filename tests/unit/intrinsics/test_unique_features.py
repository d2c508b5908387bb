"""Which features of a view occur only once or as a pair."""

import pytest
import torch

from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.surface import build_surface
from burnish.intrinsics.unique_features import detect_unique_features
from burnish.job import Slot
from support.texturing_fixtures import CPU, make_box_mesh, make_camera


@pytest.fixture(scope="module")
def gbuffer():
    """A square that spans -0.7 to 0.7 in x and z."""
    surface = build_surface([make_box_mesh([((1, 0.1, 1), (0, 0, 0))])], [Slot("slot")], CPU)
    return render_gbuffer(surface, make_camera(0, 0, 300), 300, 300)


def detect_in_painted_view(gbuffer, *painted_regions):
    """[P] bool. Each of painted_regions is a mask [P] and its sRGB color."""
    srgb = torch.tensor([0.8, 0.6, 0.5]).repeat(len(gbuffer.positions), 1)
    for mask, color in painted_regions:
        srgb[mask] = torch.tensor(color)
    return gbuffer.gather_pixels(detect_unique_features(gbuffer, srgb))


def test_eyes_and_mouth_are_unique_but_hair_and_belt_are_not(gbuffer):
    x, _, z = gbuffer.positions.T
    eyes = torch.hypot(x.abs() - 0.25, z - 0.2) < 0.06
    mouth = (x.abs() < 0.2) & ((z + 0.1).abs() < 0.03)
    hair = z > 0.5
    belt = (z + 0.4).abs() < 0.05
    is_unique = detect_in_painted_view(gbuffer, (eyes | hair | belt, (0.1, 0.1, 0.1)), (mouth, (0.8, 0.2, 0.2)))
    assert torch.equal(is_unique, eyes | mouth)


def test_emblem_is_unique_but_dot_pattern_is_not(gbuffer):
    x, _, z = gbuffer.positions.T
    emblem = torch.hypot(x, z) < 0.05
    dots = torch.hypot(x % 0.25 - 0.125, z % 0.25 - 0.125) < 0.05
    is_unique = detect_in_painted_view(gbuffer, (dots, (0.1, 0.1, 0.1)), (emblem, (0.5, 0.1, 0.8)))
    assert torch.equal(is_unique, emblem)


def test_eye_on_outline_is_unique_if_its_counterpart_is(gbuffer):
    x, _, z = gbuffer.positions.T
    inner_eye = torch.hypot(x, z) < 0.12
    outer_eye = (x > 0.64) & (z.abs() < 0.12)
    is_unique = detect_in_painted_view(gbuffer, (inner_eye | outer_eye, (1.0, 0.9, 0.0)))
    assert is_unique[outer_eye].float().mean() > 0.6
