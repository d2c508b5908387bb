"""Weights that an earlier release stored in format 1."""

import torch
from safetensors.torch import load, load_file

from burnish.models.networks import WEIGHTS_FILENAME, load_networks
from support.paths import DATA_DIRECTORY
from support.texturing_fixtures import (
    CPU,
    compute_base_color_error,
    make_box_mesh,
    make_texture_set,
    render_reference,
    run_texturing,
)

CHECKPOINT = DATA_DIRECTORY / "compat/weights"


def test_loading_and_saving_preserves_every_stored_key_and_weight():
    actual = load(load_networks(str(CHECKPOINT), CPU).to_bytes())
    expected = load_file(CHECKPOINT / WEIGHTS_FILENAME)
    torch.testing.assert_close({key: actual[key] for key in expected}, expected, atol=0, rtol=0)


def test_migration_adds_only_layers_whose_output_is_zero():
    networks = load_networks(str(CHECKPOINT), CPU)
    added_keys = load(networks.to_bytes()).keys() - load_file(CHECKPOINT / WEIGHTS_FILENAME).keys()
    assert added_keys == {f"views.surface_affinity.{key}" for key in networks.views.surface_affinity.state_dict()}
    for mlp in networks.views.surface_affinity.children():
        assert not mlp(torch.randn(4, mlp[0].in_features)).any()


def test_stored_weights_reconstruct_base_color():
    reference = render_reference(make_box_mesh(), make_texture_set(), 30, 20)
    result = run_texturing([make_box_mesh()], [reference], checkpoint=str(CHECKPOINT))
    assert compute_base_color_error(make_box_mesh(), result, make_texture_set(), 30, 20) < 0.08
