"""Device selection, chunk sizes, and the handling of GPU memory around a job."""

import contextlib
import gc
import re
from collections.abc import Iterator

import torch

from burnish.compute.device_selection import get_device_status
from burnish.errors import BurnishError, GpuMemoryError
from burnish.job import Progress, ignore_progress

# The out-of-memory messages of torch's allocator, the CUDA runtime, the driver, cuBLAS and cuDNN.
GPU_MEMORY_MESSAGE = re.compile(r"CUDA.{0,9}out.of.memory|ALLOC_FAILED|busy or unavailable", re.IGNORECASE)
GPU_CHUNK_SIZE_FACTOR = 16


def choose_device(name: str, progress: Progress = ignore_progress) -> torch.device:
    return torch.device(get_device_status(name, progress).device)


def get_chunk_size(cpu_chunk_size: int, device: torch.device) -> int:
    """`cpu_chunk_size` rows fit in a CPU's cache; a GPU needs more to be saturated."""
    return max(1, cpu_chunk_size if device.type == "cpu" else GPU_CHUNK_SIZE_FACTOR * cpu_chunk_size)


def release_gpu_memory() -> None:
    """Free the VRAM that torch has cached, since Blender shares the GPU."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@contextlib.contextmanager
def inference_context() -> Iterator[None]:
    """Disables gradients, and converts out-of-memory errors to GpuMemoryError or MemoryError."""
    try:
        with torch.no_grad():
            yield
    except Exception as error:
        if not isinstance(error, BurnishError) and GPU_MEMORY_MESSAGE.search(str(error)):
            raise GpuMemoryError("The GPU ran out of memory.") from error
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise MemoryError from error
        raise
