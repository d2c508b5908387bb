"""What a pipeline keeps between jobs, and how it is freed."""

import gc
import os
import shutil
import weakref

import numpy as np
import pytest

import burnish
from burnish.job import Request, Slot
from burnish.models import dinov2
from burnish.models.networks import WEIGHTS_FILENAME
from burnish.texturing.pipeline import TexturingPipeline, get_default_pipeline
from support.paths import DATA_DIRECTORY
from support.texturing_fixtures import make_box_mesh, make_reference

SWATCH = make_reference(np.random.default_rng(0).integers(100, 140, (128, 128, 3), np.uint8))


def is_cache_hit(pipeline, **fields):
    """Runs a job, and returns whether it skipped the analysis of its reference."""
    stages = []
    request = Request([make_box_mesh()], [Slot("slot")], [SWATCH], 512, device="cpu", **fields)
    pipeline.generate_textures(request, lambda stage, fraction: stages.append(stage))
    return "Aligning the reference" not in stages


def test_cache_hits_with_checkpoint_until_its_file_changes(tmp_path):
    checkpoint = shutil.copytree(DATA_DIRECTORY / "compat/weights", tmp_path / "weights")
    pipeline = TexturingPipeline()
    assert not is_cache_hit(pipeline, checkpoint=str(checkpoint))
    pipeline.preload_models("cpu")  # as the backend does when it is first idle
    assert is_cache_hit(pipeline, checkpoint=str(checkpoint), seed=1)
    os.utime(checkpoint / WEIGHTS_FILENAME, (0, 0))
    assert not is_cache_hit(pipeline, checkpoint=str(checkpoint))


@pytest.mark.parametrize("is_default", [True, False])
def test_clear_cache_frees_results_and_models(monkeypatch, is_default):
    models = weakref.WeakSet()
    run_model = dinov2.Dinov2.__call__
    monkeypatch.setattr(dinov2.Dinov2, "__call__", lambda model, images: models.add(model) or run_model(model, images))
    pipeline = get_default_pipeline() if is_default else TexturingPipeline()
    clear_cache = burnish.clear_cache if is_default else pipeline.clear_cache
    is_cache_hit(pipeline)
    assert len(models) == 1
    clear_cache()
    gc.collect()
    assert not models and not is_cache_hit(pipeline)
