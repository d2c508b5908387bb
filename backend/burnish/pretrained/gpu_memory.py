"""Checks that a device can run a pretrained model, and reports out-of-memory errors and overflows."""

import contextlib
import traceback
from collections.abc import Iterator

import torch
from torch import Tensor

from burnish.catalog import ModelSpec
from burnish.compute.devices import release_gpu_memory
from burnish.errors import BackendError, GpuRequiredError, InputError

GIGABYTE = 2**30
MIN_GPU_PARAMETER_COUNT = 50_000_000  # a smaller checkpoint is a test checkpoint, and runs on any device
MIN_COMPUTE_CAPABILITY = (8, 0)


def get_free_vram(device: torch.device) -> int:
    """In bytes, including what torch has reserved and not allocated."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def check_gpu_requirements(spec: ModelSpec, parameter_count: int, device: torch.device) -> None:
    if parameter_count < MIN_GPU_PARAMETER_COUNT:
        return
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < MIN_COMPUTE_CAPABILITY:
        raise GpuRequiredError(
            f"{spec.title} needs an NVIDIA GPU, RTX 30 series or newer; without one, use {spec.fallback}."
        )
    if (free_gb := get_free_vram(device) / GIGABYTE) < spec.min_vram_gb:
        raise InputError(
            f"{spec.title} needs {spec.min_vram_gb} GB of VRAM and {free_gb:.1f} GB is free; "
            f"close other programs, or use {spec.fallback}."
        )


@contextlib.contextmanager
def gpu_memory_scope(spec: ModelSpec) -> Iterator[None]:
    """Releases the GPU memory on exit, and converts an out-of-memory error to an InputError."""
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # the frames' locals would keep the model alive
        if isinstance(error, torch.OutOfMemoryError):
            raise InputError(f"{spec.title} ran out of VRAM; close other programs, or use {spec.fallback}.") from error
        raise
    finally:
        release_gpu_memory()


def check_finite(spec: ModelSpec, values: Tensor) -> None:
    if not values.isfinite().all():
        raise BackendError(f"{spec.title} produced invalid values (NaN); try another seed, or use {spec.fallback}.")
