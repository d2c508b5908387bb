"""Runs array work in worker threads, where numpy and zlib release the GIL. The calls must not use bpy."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from .task import T, TaskCoroutine

WORKER_COUNT = 3


def run_in_threads(calls: Iterable[Callable[[], T]]) -> TaskCoroutine[list[T]]:
    """If the coroutine is closed early, running calls finish and their results are discarded."""
    pool = ThreadPoolExecutor(WORKER_COUNT, "Burnish")
    try:
        futures = [pool.submit(call) for call in calls]
        while not all(future.done() for future in futures):
            yield None
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_in_thread(call: Callable[[], T]) -> TaskCoroutine[T]:
    return (yield from run_in_threads([call]))[0]
