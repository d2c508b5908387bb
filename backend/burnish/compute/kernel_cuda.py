"""The CUDA backend of `Kernel`. It is imported only on machines with an NVIDIA GPU."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import cuda as numba_cuda

cuda: Any = numba_cuda  # its annotations describe host code, not device code
cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # small grids are intended, and each would print a warning
body: Any = None  # `compile_kernel` binds it in each copy of `call_body`


@cuda.jit(device=True)
def atomic_min(array: np.ndarray, index: Any, value: float) -> None:  # noqa: ANN401
    cuda.atomic.min(array, index, value)


@cuda.jit(device=True)
def atomic_add(array: np.ndarray, index: Any, value: float) -> None:  # noqa: ANN401
    cuda.atomic.add(array, index, value)


@cuda.jit(device=True)
def atomic_increment(array: np.ndarray, index: int) -> int:
    return cuda.atomic.add(array, index, 1)


@cuda.jit(device=True)
def sync_threads() -> None:
    cuda.syncthreads()


# These shadow the CPU versions of kernel.py in a kernel's globals, so the keys must be the names used there.
INTRINSICS = {
    "atomic_min": atomic_min,
    "atomic_add": atomic_add,
    "atomic_increment": atomic_increment,
    "sync_threads": sync_threads,
}


def call_body(arguments: tuple[Any, ...]) -> None:
    body(cuda.grid(1), cuda.gridsize(1), *arguments)


@functools.cache
def compile_kernel(function: Callable[..., None]) -> Any:  # noqa: ANN401
    """Numba's disk cache is keyed by name and source file, so the entry point takes those of `function`."""
    code = function.__code__
    name = f"{function.__name__}_on_cuda"
    device_body = cuda.jit(device=True, fastmath=True)(types.FunctionType(code, function.__globals__ | INTRINSICS))
    entry_code = call_body.__code__.replace(co_filename=code.co_filename, co_name=name, co_qualname=name)
    return cuda.jit(cache=True, fastmath=True)(types.FunctionType(entry_code, globals() | {"body": device_body}))


def launch_kernel(
    function: Callable[..., None], item_count: int, threads_per_block: int, arguments: tuple[Any, ...]
) -> None:
    block_count = -(-item_count // threads_per_block)
    compile_kernel(function)[block_count, threads_per_block](arguments)


def run_kernel(
    function: Callable[..., None],
    item_count: int,
    threads_per_block: int,
    arguments: list[torch.Tensor | float],
    device: torch.device,
) -> None:
    """Launch on the tensors' own memory. Torch and numba both use the default stream, so no sync is needed."""
    with cuda.gpus[device.index]:
        arrays = (
            cuda.as_cuda_array(value, sync=False) if isinstance(value, torch.Tensor) else value for value in arguments
        )
        launch_kernel(function, item_count, threads_per_block, tuple(arrays))
