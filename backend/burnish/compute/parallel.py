"""A parallel map with one item per core. For many small tensors, that is faster than parallelizing each operation."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from typing import Any

import torch

MAX_WORKER_COUNT = 8  # each worker holds one item's tensors in memory


def parallel_map[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item], device: torch.device
) -> Iterator[Output]:
    """Like `map`, without gradients. Closing the iterator cancels the items that have not started."""
    worker_count = min(torch.get_num_threads(), MAX_WORKER_COUNT) if device.type == "cpu" else 1
    if worker_count == 1 or 2 * len(items) <= worker_count:
        return map(torch.no_grad()(function), items)
    return _get_thread_pool(worker_count).map(torch.no_grad()(function), items)


def run_in_parallel[First, Second](
    first: Callable[[], First], second: Callable[[], Second], device: torch.device
) -> tuple[First, Second]:
    """The results of two independent functions, which `parallel_map` calls."""
    functions: list[Callable[[], Any]] = [first, second]
    first_result, second_result = parallel_map(operator.call, functions, device)
    return first_result, second_result


@functools.cache
def _get_thread_pool(worker_count: int) -> ThreadPoolExecutor:
    """Worker threads in which torch is single-threaded."""
    pool = ThreadPoolExecutor(worker_count, "core")
    barrier = Barrier(worker_count)
    caller_thread_count = torch.get_num_threads()

    def initialize_worker(_: int) -> None:
        torch.get_num_threads()  # a thread's first call adopts the count that any thread set last
        torch.set_num_threads(1)
        barrier.wait()

    list(pool.map(initialize_worker, range(worker_count)))
    torch.set_num_threads(caller_thread_count)
    return pool
