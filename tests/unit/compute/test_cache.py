"""A job reuses the cached stages of the previous one, and gives the same result as without the cache."""

import numpy as np
import pytest

from burnish.compute.cache import compute_fingerprint
from burnish.engines.instant import engine
from burnish.job import Request, Slot, ignore_progress
from burnish.texturing.pipeline import get_default_pipeline
from support.texturing_fixtures import make_box_mesh, make_texture_set, render_reference, replace_fields, run_texturing


def test_fingerprint_depends_on_values_shape_and_dtype():
    mesh = make_box_mesh()
    moved_mesh = replace_fields(mesh, positions=mesh.positions + 1e-9 * np.eye(32, 3))
    assert compute_fingerprint(mesh) == compute_fingerprint(make_box_mesh()) != compute_fingerprint(moved_mesh)
    arrays = np.zeros((2, 3)), np.zeros((3, 2)), np.zeros((3, 2), int)
    assert len({compute_fingerprint(array) for array in arrays}) == 3


def test_changed_seed_size_or_selection_reuses_reference_analysis(monkeypatch):
    mesh = replace_fields(make_box_mesh(), uvs=None)
    references = [render_reference(make_box_mesh(), make_texture_set(), 30, 20)]
    pipeline = get_default_pipeline()
    pipeline.clear_results()
    expected = run_texturing([mesh], references, seed=5)
    with monkeypatch.context() as patch:
        patch.setattr(engine, "analyze_references", lambda *_: pytest.fail("cache miss in the reference analysis"))
        run_texturing([replace_fields(mesh, chosen=np.arange(48) < 12)], references, seed=6, size=600, keep_light=True)
        request = Request([mesh], [Slot("renamed")], references, 512, 5, "cpu")
        actual = pipeline.generate_textures(request, ignore_progress)
        with pytest.raises(pytest.fail.Exception):
            run_texturing([mesh], [render_reference(make_box_mesh(), make_texture_set(), 40, 20)], seed=5)
    for name in ("base_color", "metallic", "roughness", "normal"):
        np.testing.assert_array_equal(getattr(actual.texture_sets[0], name), getattr(expected.texture_sets[0], name))
    np.testing.assert_array_equal(actual.assignments[0].new_uvs, expected.assignments[0].new_uvs)
    assert actual.notes == expected.notes
