"""Which device runs the jobs, and which failures are the GPU's. Light to import: Blender uses it too."""

import msgspec

from burnish.errors import BurnishError, GpuError, InvalidResultError, summarize_error


class DeviceStatus(msgspec.Struct, frozen=True):
    device: str = "cpu"  # a torch device
    label: str = "CPU"
    fallback_reason: str = ""  # a sentence, when there is an NVIDIA GPU that is not used

    @property
    def is_cuda(self) -> bool:
        return self.device.startswith("cuda")


def is_device_independent(error: BaseException) -> bool:
    """Whether its cause is the input, the caller, main memory, the disk or the network."""
    return isinstance(error, BurnishError | MemoryError | OSError) and not isinstance(
        error, GpuError | InvalidResultError
    )


def as_gpu_error(error: BaseException, status: DeviceStatus | None) -> GpuError | None:
    """None unless the job that raised `error` on that device should be retried on the CPU.

    On CUDA that is every unexpected exception: the driver, torch and numba each raise their own types, and a kernel's
    fault surfaces in any later call.
    """
    if isinstance(error, GpuError):
        return error
    if status and status.is_cuda and not is_device_independent(error):
        return GpuError(f"A job failed on the GPU ({summarize_error(error)}).")
    return None
