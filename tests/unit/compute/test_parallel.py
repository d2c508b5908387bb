"""`parallel_map`, and the determinism of a job that uses it."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from burnish.compute.parallel import parallel_map
from burnish.io.images import encode_png
from burnish.job import Reference, Request, Slot, ignore_progress
from burnish.texturing.pipeline import get_default_pipeline
from support.texturing_fixtures import CPU, make_box_mesh


@pytest.fixture(autouse=True)
def two_threads():
    original_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(original_count)


def test_parallel_map_limits_only_its_workers_to_one_thread():
    def get_worker_state(index):
        nested_results = list(parallel_map(abs, [-1, -2, -3], CPU))
        return index, torch.get_num_threads(), torch.is_grad_enabled(), nested_results

    expected = [(index, 1, False, [1, 2, 3]) for index in range(9)]
    assert list(parallel_map(get_worker_state, range(9), CPU)) == expected
    with ThreadPoolExecutor() as other_pool:
        assert other_pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def test_parallel_map_cancels_pending_items_after_exception():
    started_indices = []

    def process_item(index):
        started_indices.append(index)
        time.sleep(0.05 / index)

    with pytest.raises(ZeroDivisionError):
        list(parallel_map(process_item, range(1000), CPU))
    list(parallel_map(abs, range(4), CPU))  # queues behind any remaining items
    assert len(started_indices) < 1000


def test_multithreaded_job_is_deterministic():
    image = torch.randint(256, (96, 96, 3), dtype=torch.uint8).numpy()
    request = Request([make_box_mesh()], [Slot("slot")], [Reference("noise", encode_png(image), "swatch")], 1024)
    pipeline = get_default_pipeline()

    def generate_base_color():
        pipeline.clear_results()
        return pipeline.generate_textures(request, ignore_progress).texture_sets[0].base_color

    assert (generate_base_color() == generate_base_color()).all()
