"""Runs one numba function on CPU threads or on CUDA, depending on the device of its tensors."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import register_jitable

# Without these casts, a kernel's arithmetic is promoted to double precision, and its indices are checked for a sign.
f32: Any = np.float32
u32: Any = np.uint32
THREADS_PER_BLOCK = 128


def device_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorator that inlines `function` into the kernels that call it. It remains callable from Python."""
    return register_jitable(fastmath=True, error_model="numpy", forceinline=True)(function)


@device_function
def float_to_bits(value: float) -> Any:  # noqa: ANN401
    """The float32 bit pattern as an int64. It preserves the order of non-negative values."""
    return np.int64(f32(value).view(np.int32))


# The CPU versions of four intrinsics. They need no synchronization, because CPU threads write disjoint memory.
# kernel_cuda.py replaces them by name, in a kernel's body only: not in the device functions that it calls.
@device_function
def atomic_min(array: np.ndarray, index: Any, value: float) -> None:  # noqa: ANN401
    array[index] = min(array[index], value)


@device_function
def atomic_add(array: np.ndarray, index: Any, value: float) -> None:  # noqa: ANN401
    array[index] += value


@device_function
def atomic_increment(array: np.ndarray, index: int) -> int:
    """Returns the previous value."""
    array[index] += 1
    return array[index] - 1


@device_function
def sync_threads() -> None:
    """A barrier for the THREADS_PER_BLOCK threads of a block."""


def split_into_chunks(rows: torch.Tensor, cpu_chunk_size: int) -> tuple[int, int]:
    """The chunk count and the chunk size. A CPU thread processes consecutive rows, and a CUDA thread one row."""
    chunk_size = 1 if rows.is_cuda else cpu_chunk_size
    return -(-len(rows) // chunk_size), chunk_size


class Kernel:
    """Wraps `body(thread_index, thread_count, *arguments)`, a grid-stride loop over work items.

    It is compiled with fast math, which assumes finite values.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = body
        self.cpu_function = numba.njit(body, nogil=True, cache=True, error_model="numpy", fastmath=True)

    def __call__(self, item_count: int, *arguments: torch.Tensor | float) -> None:
        """Outputs are contiguous tensors among `arguments`, written in place."""
        if item_count == 0:
            return
        values = [value.contiguous() if isinstance(value, torch.Tensor) else value for value in arguments]
        device = next(value.device for value in values if isinstance(value, torch.Tensor))
        if device.type == "cuda":
            cuda_launcher.get()(self, item_count, values, device)
            return
        arrays = [value.cpu().numpy() if isinstance(value, torch.Tensor) else value for value in values]
        thread_count = min(item_count, torch.get_num_threads())
        futures = [
            _get_thread_pool().submit(self.cpu_function, thread_index, thread_count, *arrays)
            for thread_index in range(1, thread_count)
        ]
        self.cpu_function(0, thread_count, *arrays)
        for future in futures:
            future.result()
        if device.type != "cpu":  # numba cannot access MPS memory, so it wrote to copies
            for value, array in zip(values, arrays, strict=True):
                if isinstance(value, torch.Tensor):
                    value.copy_(torch.as_tensor(array))


def launch_on_cuda(
    kernel: Kernel, item_count: int, arguments: list[torch.Tensor | float], device: torch.device
) -> None:
    from burnish.compute import kernel_cuda

    kernel_cuda.run_kernel(kernel.body, item_count, THREADS_PER_BLOCK, arguments, device)


cuda_launcher = ContextVar("cuda_launcher", default=launch_on_cuda)  # the self-test wraps it


@functools.cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(torch.get_num_threads(), "kernel")
