"""Workers as a pool of Ray actors. Ray schedules them, restarts them, and resends a lost request."""

import contextlib
from collections import Counter
from collections.abc import Generator, Iterator
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import ObjectLostError, RayError, RayTaskError
from ray.util import ActorPool

from burnish.batch.messages import AssetRequest, AssetResponse, make_crash_response
from burnish.batch.process_asset import process_asset
from burnish.errors import BackendError, BurnishError
from burnish.job import Progress

MAX_ATTEMPT_COUNT = 3  # an asset whose worker dies this often is reported as failed
PROGRESS_INTERVAL_SECONDS = 1.0


@ray.remote(num_cpus=0)
class AttemptCounter:
    """Attempts per asset. Ray's own retry limit would be exhausted on a dead node before Ray detected its loss."""

    def __init__(self) -> None:
        self.attempt_counts = Counter[str]()

    def record_attempt(self, mesh_name: str) -> int:
        self.attempt_counts[mesh_name] += 1
        return self.attempt_counts[mesh_name]


@ray.remote(max_restarts=-1, max_task_retries=-1)
class Worker:
    def process_request(self, request: AssetRequest, attempt_counter: ActorHandle) -> AssetResponse:
        attempt_count: ray.ObjectRef[int] = attempt_counter.record_attempt.remote(request.mesh_name)
        if ray.get(attempt_count) > MAX_ATTEMPT_COUNT:
            return make_crash_response(f"on each of {MAX_ATTEMPT_COUNT} attempts")
        return process_asset(request)


def process_requests(
    worker_count: int, cpus_per_worker: int, gpus_per_worker: int, requests: Iterator[AssetRequest], progress: Progress
) -> Generator[tuple[AssetRequest, AssetResponse]]:
    driver_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    attempt_counter = AttemptCounter.options(label_selector=driver_node).remote()  # type: ignore[attr-defined]
    worker_class = Worker.options(num_cpus=cpus_per_worker, num_gpus=gpus_per_worker)  # type: ignore[attr-defined]
    actors = [worker_class.remote() for _ in range(worker_count)]
    pool = ActorPool(actors)
    pending_requests: dict[ray.ObjectRef, AssetRequest] = {}

    def submit_request(actor: Any, request: AssetRequest) -> ray.ObjectRef:  # noqa: ANN401
        future = actor.process_request.remote(request, attempt_counter)
        pending_requests[future] = request
        return future

    try:
        while True:
            while pool.has_free() and (request := next(requests, None)):
                pool.submit(submit_request, request)
            # An actor is idle only once all requests are submitted. A lost node's actors need its resources to restart.
            while idle_actor := pool.pop_idle():
                ray.kill(idle_actor)
            if not pool.has_next():
                return
            progress(f"{len(pending_requests)} under way", 0)
            with contextlib.suppress(TimeoutError, RayError):  # the pool does not identify the failed request
                pool.get_next_unordered(PROGRESS_INTERVAL_SECONDS)
            futures = list(pending_requests)
            ready_futures = ray.wait(futures, num_returns=len(futures), timeout=0)[0] if futures else []
            for future in ready_futures:
                yield pending_requests.pop(future), _get_response(future)
    finally:
        for actor in *actors, attempt_counter:
            ray.kill(actor)


def _get_response(future: ray.ObjectRef) -> AssetResponse:
    try:
        return ray.get(future)
    except ObjectLostError:
        return AssetResponse("Its result was lost with a node; run the batch again.")
    except RayError as error:
        if isinstance(error, RayTaskError) and isinstance(error.cause, BurnishError):
            raise error.cause from None
        error_message = str(error).strip().splitlines()[-1].rstrip(".")
        raise BackendError(
            f"A worker cannot run ({error_message}); every node needs the same Burnish and Ray."
        ) from error
