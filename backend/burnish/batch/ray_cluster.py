"""Joins a Ray cluster, and counts the workers that its resources allow."""

import contextlib
import functools
import importlib.util
import logging
import math
import os
import socket
from collections.abc import Iterator
from urllib.parse import urlsplit

from burnish.batch.messages import WorkerPool
from burnish.errors import BackendError, InputError

CONNECT_TIMEOUT_SECONDS = 5


@contextlib.contextmanager
def open_cluster_workers(address: str, cpus_per_worker: int, device: str) -> Iterator[WorkerPool]:
    """A caller who is connected to Ray already keeps that connection."""
    if not importlib.util.find_spec("ray"):
        raise BackendError('A cluster needs Ray; run pip install ".[cluster]" in the checkout of Burnish.')
    if cpus_per_worker < 1:
        raise InputError(f"A worker needs at least one CPU, not {cpus_per_worker}.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    from burnish.batch.ray_actors import process_requests

    with contextlib.ExitStack() as connection:
        if not ray.is_initialized():
            if address != "auto":
                _check_reachable(address)
            try:
                connection.enter_context(ray.init(address, logging_level=logging.ERROR, log_to_driver=False))
            except (ConnectionError, RuntimeError, ValueError) as error:
                error_message = " ".join(str(error).split()).rstrip(".")
                raise BackendError(f"The Ray cluster at {address} cannot be joined: {error_message}.") from error
        node_resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        worker_count, gpus_per_worker = count_workers(node_resources, cpus_per_worker, device)
        yield functools.partial(process_requests, worker_count, cpus_per_worker, gpus_per_worker)


def count_workers(node_resources: list[dict[str, float]], cpus_per_worker: int, device: str) -> tuple[int, int]:
    """The worker count and the GPU count per worker. node_resources: Ray's resource table of each node."""
    uses_gpu = device.startswith("cuda") or (device == "auto" and any(node.get("GPU") for node in node_resources))
    worker_count = sum(
        int(min(node.get("CPU", 0) // cpus_per_worker, node.get("GPU", 0) if uses_gpu else math.inf))
        for node in node_resources
    )
    if not worker_count:
        requirements = f"{'a GPU and ' * uses_gpu}{cpus_per_worker} CPU{'s' * (cpus_per_worker > 1)}"
        raise InputError(f"No node of the cluster has {requirements} for a worker; check --cpus and --device.")
    return worker_count, int(uses_gpu)


def _check_reachable(address: str) -> None:
    """Fails fast, where `ray.init` would retry for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise InputError(f"{address!r} is not the address of a Ray cluster; give its head's HOST:PORT, or auto.")
    try:
        socket.create_connection((host, port), CONNECT_TIMEOUT_SECONDS).close()
    except OSError as error:
        raise BackendError(f"No Ray cluster answers at {address}: {str(error.strerror or error).lower()}.") from error
