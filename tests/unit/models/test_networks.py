"""The data flow of the networks, and their weights file."""

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load, load_file, save

from burnish.completion.point_features import PointFeatureExtractor, encode_view_rays
from burnish.completion.view_selection import compute_view_cosines, select_views
from burnish.errors import InputError
from burnish.geometry.sampling import compute_component_statistics, sample_surface
from burnish.geometry.surface import build_surface
from burnish.intrinsics.lighting.estimation import build_environment_shadow_maps
from burnish.job import Slot
from burnish.models import dinov2
from burnish.models.hub import get_transformers_class, load_from_hub
from burnish.models.inputs import PIXEL_FEATURE_DIM, PLANE_COUNT, SCALE_COUNT, MaterialNetworkInput
from burnish.models.layers import HEAD_DIM, compute_rope_angles, split_heads
from burnish.models.networks import BUNDLED_DIRECTORY, WEIGHTS_FILENAME, Networks, load_networks, read_networks
from burnish.models.point_features import POSITION, RAY
from burnish.models.view_synthesis import SourcePoints
from support.texturing_fixtures import CPU, make_box_mesh

TOKEN_INDICES = torch.arange(0, 200, 5)


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return MaterialNetworkInput(
        planes=torch.randn(1, 32, 32, PLANE_COUNT),
        patch_features=torch.randn(1, 4, 4, dinov2.FEATURE_DIM),
        image_coords=torch.rand(1, 200, 2) * 2 - 1,
        geometry=torch.randn(1, 200, 3, 3),
        pixel_features=torch.randn(1, 200, PIXEL_FEATURE_DIM),
        colors=(torch.randn(1, 200, 1, 3) - 2).expand(-1, -1, SCALE_COUNT, -1),
        regions=torch.randn(1, 200, 8).softmax(-1),
        group_labels=torch.randint(5, (1, 200, 2)),
        confidence=torch.rand(1, 200),
        side_geometry=torch.randn(1, 5, 6, 3, 3),
        side_ambient_visibility=torch.rand(1, 5, 6),
    )


@pytest.fixture
def material_network():
    return read_networks(BUNDLED_DIRECTORY).material.eval().requires_grad_(False)


def test_material_prediction_is_invariant_to_chunking_and_batching(material_network, inputs):
    batched_inputs = MaterialNetworkInput(*(torch.cat([field, field.flip(1)]) for field in inputs))
    for expected, chunked, batched in zip(
        material_network(inputs, TOKEN_INDICES),
        material_network(inputs, TOKEN_INDICES, chunk_size=64),
        material_network(batched_inputs, TOKEN_INDICES),
        strict=True,
    ):
        torch.testing.assert_close(chunked, expected, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(batched[:1], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("uses_context", [True, False])
def test_side_views_affect_both_branches_only_through_illumination_context(material_network, inputs, uses_context):
    material_network.uses_context.fill_(uses_context)
    original = material_network(inputs, TOKEN_INDICES)
    modified = material_network(inputs._replace(side_geometry=-inputs.side_geometry), TOKEN_INDICES)
    assert torch.equal(original.albedo, modified.albedo) != uses_context
    assert torch.equal(original.roughness, modified.roughness) != uses_context


def test_rotary_embedding_depends_only_on_relative_position_and_view_index():
    vectors = torch.randn(1, 2, HEAD_DIM)
    positions = torch.rand(1, 2, 3)

    def compute_logit(positions, view_indices):
        query, key = split_heads(vectors, compute_rope_angles(positions, torch.tensor(view_indices)))[0, 0]
        return float(query @ key)

    assert compute_logit(positions + 0.3, [2, 3]) == pytest.approx(compute_logit(positions, [0, 1]), abs=1e-4)
    assert compute_logit(positions, [0, 4]) != pytest.approx(compute_logit(positions, [0, 1]), abs=1e-4)


def test_select_views_prioritizes_uncovered_points():
    surface = build_surface([make_box_mesh()], [Slot("slot")], CPU)
    points, _ = sample_surface(surface, 3000)
    view_cosines = compute_view_cosines(surface, points)
    is_back = points.normals[:, 1] > 0.9
    selected, _ = select_views(view_cosines, is_back.float())
    assert (len(selected.unique()), view_cosines.shape[1]) == (18, 48)  # as in the LumiTex paper
    assert view_cosines[is_back, selected[0]].mean() > 0.6
    is_visible = view_cosines.amax(1) > 0.7
    assert (view_cosines[is_visible][:, selected].amax(1) > 0.5).float().mean() > 0.98


def test_view_network_gives_hidden_point_the_material_of_its_component():
    surface = build_surface([make_box_mesh()], [Slot("slot")], CPU)
    points, _ = sample_surface(surface, 1500)
    components = compute_component_statistics(surface)
    features = PointFeatureExtractor(surface, components, build_environment_shadow_maps(surface)).describe_points(
        points
    )
    features = encode_view_rays(features, points.normals)
    torch.testing.assert_close(features[:, RAY][:, 3:], torch.linalg.cross(points.normals, features[:, POSITION]))
    component_ids = surface.component_ids[points.triangle_indices]
    materials = torch.tensor([[0.7, 0.2, 0.2, 0, 0.5], [0.2, 0.3, 0.7, 1, 0.3]])[component_ids % 2]
    front, back = (torch.where(sign * points.normals[:, 1] > 0.9)[0] for sign in (-1, 1))
    front = front[torch.randperm(len(front))]
    back = back[torch.randperm(len(back))]
    sources = SourcePoints(features[None, front], materials[None, front], torch.ones(1, len(front)))
    logits, correction = load_networks(None, CPU).views(sources, features[None, back])
    assert (logits.softmax(-1) @ sources.materials + correction - materials[back]).abs().median() < 0.04


def test_weights_round_trip_through_file(tmp_path):
    networks = Networks()
    networks.material.uses_context.fill_(False)
    (tmp_path / WEIGHTS_FILENAME).write_bytes(networks.to_bytes())
    torch.testing.assert_close(read_networks(tmp_path).state_dict(), networks.state_dict(), atol=1e-3, rtol=1e-3)
    assert (BUNDLED_DIRECTORY / WEIGHTS_FILENAME).stat().st_size < 25e6


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (None, "holds no networks.safetensors"),
        (lambda data: data[:5000], "is damaged"),
        (lambda data: save({"other": torch.ones(1)}), "does not hold Burnish's networks"),
        (lambda data: save(load(data) | {"other": torch.ones(1)}), "does not hold Burnish's networks"),
        (lambda data: save(load(data), {"burnish_format": "3"}), "newer Burnish"),
        (lambda data: save({key: tensor * torch.nan for key, tensor in load(data).items()}), "NaN or infinite"),
    ],
)
def test_load_networks_rejects_invalid_checkpoint(tmp_path, corrupt, message):
    if corrupt:
        (tmp_path / WEIGHTS_FILENAME).write_bytes(corrupt((BUNDLED_DIRECTORY / WEIGHTS_FILENAME).read_bytes()))
    with pytest.raises(InputError, match=message):
        load_networks(str(tmp_path), CPU)


def test_dinov2_matches_transformers_implementation():
    reference_model = load_from_hub(get_transformers_class("Dinov2Model").from_pretrained, dinov2.REPOSITORY)
    model = dinov2.Dinov2(load_file(load_from_hub(hf_hub_download, dinov2.REPOSITORY, filename="model.safetensors")))
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(2, 3, 5 * dinov2.PATCH_SIZE, 8 * dinov2.PATCH_SIZE, generator=generator)
    with torch.no_grad():
        expected = reference_model(images).last_hidden_state[:, 1:].unflatten(1, (5, 8))
    torch.testing.assert_close(model(images), expected, atol=1e-3, rtol=0)
