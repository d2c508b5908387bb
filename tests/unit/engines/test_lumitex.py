"""The lumitex engine with the shared stages. The tiny checkpoint generates noise, so some tests stub the views."""

import functools
import types

import numpy as np
import pytest
import torch

from burnish.completion.material_field import MaterialField
from burnish.engines.geometry_analysis import analyze_geometry
from burnish.engines.instant.analysis import analyze_references
from burnish.engines.lumitex import engine
from burnish.engines.lumitex.geometry_conditioning import GeometryConditioner
from burnish.engines.lumitex.view_completion import select_completion_views
from burnish.geometry.sampling import SurfaceSamples, sample_surface
from burnish.geometry.surface import build_surface
from burnish.job import LumiTex, Slot
from burnish.models.networks import load_networks
from burnish.thumbnails.render import sample_result_materials
from support import checkpoints
from support.texturing_fixtures import (
    CPU,
    make_box_mesh,
    make_result,
    make_texture_set,
    render_materials,
    render_reference,
)

pytestmark = checkpoints.requires_checkpoints
# Columns of a material.
RED, GREEN, BLUE, METALLIC, ROUGHNESS = range(5)
COLOR = slice(0, 3)
METALLIC_ROUGHNESS = slice(3, 5)
# The material columns in the RGB channels of a metallic-roughness image.
METALLIC_IN_GREEN = [METALLIC, METALLIC, ROUGHNESS]
METALLIC_IN_BLUE = [METALLIC, ROUGHNESS, METALLIC]


def make_ground_truth():
    """The body's back is green, which no image of the front reveals. The arm is polished metal."""
    maps = make_texture_set()
    maps.base_color[171:256, :128] = (40, 190, 60)
    maps.metallic[:, 384:] = 255
    maps.roughness[:, 384:] = 70
    return maps


@pytest.fixture
def view_stub(monkeypatch):
    """Replaces the generated views with renders of the ground truth, and records the engine's `conditioner`.

    `columns` lays out the metallic-roughness image; if it is empty, there is no such image.
    """
    stub = types.SimpleNamespace(columns=METALLIC_IN_GREEN, conditioner=None)

    def render_ground_truth(conditioner, view_index):
        gbuffer = conditioner.render_view(view_index, 256)
        result = make_result(make_box_mesh(), make_ground_truth())
        materials = gbuffer.scatter_to_image(sample_result_materials(conditioner.surface, gbuffer, result))
        return materials[..., [RED, GREEN, BLUE, *stub.columns]]

    def complete_views(network, conditioner, generated_views, view_indices):
        stub.conditioner = conditioner
        return ((index, render_ground_truth(conditioner, index)) for index in (*range(6), *view_indices))

    monkeypatch.setattr(engine.LumiTexEngine, "generate_views", lambda *_: [None] * (1 + bool(stub.columns)))
    monkeypatch.setattr(engine, "complete_views", complete_views)
    return stub


@functools.cache
def run_instant_engine(azimuth):
    """The analyzed references and the material field, for one reference image from `azimuth`."""
    surface = build_surface([make_box_mesh()], [Slot("slot")], CPU)
    reference = render_reference(make_box_mesh(), make_ground_truth(), azimuth, 15)
    networks = load_networks(None, CPU)
    geometry = analyze_geometry(surface)
    analysis = analyze_references(networks, geometry, [reference], 1536, lambda *_: None)
    field = MaterialField(
        networks.views, geometry.surface, geometry.components, geometry.shadow_maps, analysis.views, [], False
    )
    return analysis.references, field.synthesize_detail(0)


@torch.no_grad()
def run_lumitex(azimuth=20, **settings):
    references, instant_field = run_instant_engine(azimuth)
    lumitex = engine.LumiTexEngine(LumiTex(str(checkpoints.LUMITEX), **settings), CPU)
    return lumitex.generate_field(instant_field, references, 0, lambda *_: None)


def compute_errors(field, azimuth, elevation):
    """[5] over one view. The median, because the tint of a mispredicted component spreads from the reference."""
    ground_truth = make_result(make_box_mesh(), make_ground_truth())
    gbuffer, expected = render_materials([make_box_mesh()], ground_truth, azimuth, elevation)
    actual = field(SurfaceSamples(gbuffer.triangle_indices, gbuffer.positions, gbuffer.normals))[:, :5]
    return (actual - expected).abs().median(0).values


@pytest.mark.parametrize(
    ("columns", "azimuth", "expected_front"), [(METALLIC_IN_GREEN, 20, [0, -1]), (METALLIC_IN_BLUE, -75, [-1, 0])]
)
def test_views_project_onto_matching_faces(view_stub, columns, azimuth, expected_front):
    view_stub.columns = columns
    field = run_lumitex(azimuth)
    front = view_stub.conditioner.view_directions[0, :2] / np.cos(np.radians(20))
    assert front == pytest.approx(expected_front, abs=1e-5)
    for angles in (170, 10), (100, -50):
        errors = compute_errors(field, *angles)
        assert errors[COLOR].mean() < 0.08
        assert errors[METALLIC_ROUGHNESS].mean() < 0.03


def test_instant_engine_supplies_metallic_and_roughness_without_their_lora(view_stub):
    view_stub.columns = []
    _, instant_field = run_instant_engine(20)
    errors = compute_errors(run_lumitex(), 170, 10)
    instant_errors = compute_errors(instant_field, 170, 10)
    assert errors[COLOR].mean() < 0.3 * instant_errors[COLOR].mean()
    assert torch.equal(errors[METALLIC_ROUGHNESS], instant_errors[METALLIC_ROUGHNESS])


def test_reference_overrides_views_unless_shaded():
    albedo_errors = compute_errors(run_lumitex(preset="fast"), 20, 15)
    shaded_errors = compute_errors(run_lumitex(preset="fast", shaded=True), 20, 15)
    assert albedo_errors[COLOR].mean() < 0.09 < shaded_errors[COLOR].mean()


def test_select_completion_views_returns_only_views_that_add_coverage():
    surface = build_surface([make_box_mesh()], [Slot("slot")], CPU)
    conditioner = GeometryConditioner(surface, torch.eye(3))
    samples, _ = sample_surface(surface, 5000)
    view_indices = select_completion_views(conditioner, samples, torch.zeros(5000))
    assert 1 < len(view_indices) < 18 and min(view_indices) >= 6
    heights = conditioner.view_directions[view_indices, 2]
    assert heights.max() > 0.6 and heights.min() < -0.6  # the six generated views miss the top and the underside
    assert select_completion_views(conditioner, samples, torch.ones(5000)) == []
