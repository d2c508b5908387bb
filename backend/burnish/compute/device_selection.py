"""Chooses the device for a job, and falls back to the CPU when the GPU cannot be trusted."""

import os
import shutil
from collections.abc import Callable

import torch

from burnish.compute.self_test_runner import get_self_test_failure
from burnish.device_status import DeviceStatus, as_gpu_error
from burnish.errors import GpuRequiredError, InputError, summarize_error
from burnish.job import Progress, ignore_progress

MIN_COMPUTE_CAPABILITY = (7, 5)  # of CUDA 13
GPU_REQUIREMENTS = "a GeForce 16, RTX 20 or newer GPU, with driver 580 or newer"

_gpu_errors: dict[str, str] = {}  # by device name; after a CUDA error, this process may never open that device again


def get_device_status(name: str = "auto", progress: Progress = ignore_progress) -> DeviceStatus:
    """`auto` is the first NVIDIA GPU if it passes the self-test, and otherwise the CPU.

    Any other name is a torch device, which is used untested. Raises InputError if that one is not available.
    """
    if name == "auto" and not torch.cuda.is_available():
        return DeviceStatus(fallback_reason=_explain_missing_cuda())
    try:
        status = _open_device("cuda" if name == "auto" else name)
    except InputError as error:
        if name != "auto" and name not in _gpu_errors:
            raise
        return DeviceStatus(fallback_reason=_gpu_errors.get(name, str(error)))
    if name == "auto" and (failure := get_self_test_failure(status, progress)):
        return DeviceStatus(fallback_reason=failure)
    return status


def run_with_cpu_fallback[Result](
    run_job: Callable[[str], Result], name: str, progress: Progress
) -> tuple[Result, list[str]]:
    """Call `run_job(device)`, and again on the CPU if it fails on a GPU. Returns its result, and warnings."""
    status = get_device_status(name, progress)
    reason = status.fallback_reason
    if status.is_cuda:
        try:
            return run_job(status.device), []
        except Exception as error:
            if not (reason := str(as_gpu_error(error, status) or "")):
                raise
        _gpu_errors[name] = reason
        status = DeviceStatus()
    try:
        return run_job(status.device), [f"{reason} The job ran on the CPU."] if reason else []
    except GpuRequiredError as error:
        raise InputError(f"{error} {reason}".strip()) from error


def _open_device(name: str) -> DeviceStatus:
    try:
        device = torch.empty(0, device=name).device
        label = device.type.upper()
        if device.type == "cuda":
            label = torch.cuda.get_device_name(device)
            if (capability := torch.cuda.get_device_capability(device)) < MIN_COMPUTE_CAPABILITY:
                version = "{}.{}".format(*capability)
                raise InputError(f"The {label} has compute capability {version}; Burnish needs {GPU_REQUIREMENTS}.")
        torch.ones(1, device=device).add(1).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f'The device "{name}" is not available on this machine ({summarize_error(error)}).') from error
    return DeviceStatus(str(device), label)


def _explain_missing_cuda() -> str:
    """Empty when there is no NVIDIA driver, or the user has hidden its GPUs."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    if torch.version.cuda:
        return f"CUDA {torch.version.cuda} found no usable GPU; it needs {GPU_REQUIREMENTS}."
    return (
        f"torch is installed without CUDA. If you have {GPU_REQUIREMENTS}, "
        "click Repair in the add-on's preferences, or install the CUDA 13 build of torch."
    )
