"""Repeats kernel launches on the CPU, with copies of the GPU's arguments, and compares the outputs."""

import contextlib
import inspect
from collections import Counter
from collections.abc import Iterator

import torch
from torch import Tensor

from burnish.compute.kernel import Kernel, cuda_launcher, launch_on_cuda

LAUNCHES_PER_KERNEL = 3
# The devices round differently, so a few values cross a threshold. A faulty kernel changes most of them.
MAX_MISMATCH_FRACTION = 0.2
MIN_MISMATCH_COUNT = 20
RELATIVE_TOLERANCE = 1e-2
# Parameters whose content depends on the number and the order of the threads.
SCRATCH_PARAMETERS = {
    "filter_rows": {"row_buffers"},
    "trace_lines": {"sorted_points", "projected_vertices", "sorted_indices", "cell_starts"},
}
CPU_ARGUMENTS = {"threads_per_block": 1}  # a CPU has no thread blocks


class MismatchError(Exception):
    """The GPU's result differs from the CPU's."""


@contextlib.contextmanager
def compare_kernels() -> Iterator[Counter[str]]:
    """In this context, a launch may raise MismatchError. Yields the launch count of each kernel."""
    launch_counts: Counter[str] = Counter()

    def launch_and_compare(
        kernel: Kernel, item_count: int, arguments: list[Tensor | float], device: torch.device
    ) -> None:
        name = kernel.body.__name__
        launch_counts[name] += 1
        if launch_counts[name] > LAUNCHES_PER_KERNEL:
            launch_on_cuda(kernel, item_count, arguments, device)
            return
        parameters = list(inspect.signature(kernel.body).parameters)[2:]
        on_gpu = dict(zip(parameters, arguments, strict=True))
        initial = {key: value.cpu() for key, value in on_gpu.items() if isinstance(value, Tensor)}
        expected = {key: value.clone() for key, value in initial.items()}
        launch_on_cuda(kernel, item_count, arguments, device)
        cpu_arguments = on_gpu | CPU_ARGUMENTS | {key: value.numpy() for key, value in expected.items()}
        kernel.cpu_function(0, 1, *(cpu_arguments[key] for key in parameters))
        for key in initial.keys() - SCRATCH_PARAMETERS.get(name, set()):
            fraction = get_mismatch_fraction(initial[key], expected[key], torch.as_tensor(on_gpu[key]).cpu())
            if fraction > MAX_MISMATCH_FRACTION:
                raise MismatchError(f"kernel {name} differs from the CPU in {fraction:.0%} of its output {key}")

    token = cuda_launcher.set(launch_and_compare)
    try:
        yield launch_counts
    finally:
        cuda_launcher.reset(token)


def get_mismatch_fraction(initial: Tensor, expected: Tensor, actual: Tensor) -> float:
    """Among the elements that either device changed."""
    changed = ~(_is_close(expected, initial) & _is_close(actual, initial))
    expected, actual = expected[changed], actual[changed]
    if not len(expected):
        return 0.0
    if expected.is_floating_point():
        # Sums that cancel are only as exact as their terms.
        scale = float(expected.abs().nan_to_num(0, 0).median())
        matches = _is_close(actual, expected, RELATIVE_TOLERANCE, RELATIVE_TOLERANCE * scale + 1e-6)
    elif expected.dtype == torch.uint8:
        matches = _is_close(actual, expected, atol=1)
    else:
        # A sort key holds the bits of a depth, which is rounded, above an index, which is exact.
        matches = _is_close(actual, expected, rtol=1e-6) & (actual.byte() == expected.byte())
    mismatch_count = int((~matches).sum())
    return mismatch_count / len(expected) if mismatch_count >= MIN_MISMATCH_COUNT else 0.0


def _is_close(first: Tensor, second: Tensor, rtol: float = 0, atol: float = 0) -> Tensor:
    return torch.isclose(first.double(), second.double(), rtol, atol, equal_nan=True)
