"""Which NVIDIA GPUs can run the CUDA build of torch. `./run` loads this file too, so it imports nothing of Burnish."""

import re

# uv's name for the build. With "auto", uv also searches the CPU index, where a preferred version matches first.
TORCH_BACKEND = "cu132"
MIN_DRIVER_VERSION = 580  # for CUDA 13
MIN_COMPUTE_CAPABILITY = 7.5  # for CUDA 13
QUERY_ARGUMENTS = ("--query-gpu=driver_version,compute_cap", "--format=csv,noheader")  # for nvidia-smi


def find_incompatibility(query_output: str, retry_action: str) -> str:
    """Why no GPU in nvidia-smi's `query_output` can run that build, or "" if one can."""
    remedy = f"update the NVIDIA driver, then {retry_action}"
    gpus = re.findall(r"(?m)^(\d+)[\d.]*, *(\d+\.\d+)", query_output)
    if not gpus:  # the GPU was removed, or the driver predates the compute_cap field
        return f"nvidia-smi reports no usable GPU, so Burnish runs on the CPU; if there is one, {remedy}."
    driver_version = int(gpus[0][0])
    capability = max(float(capability) for _, capability in gpus)
    if capability < MIN_COMPUTE_CAPABILITY:
        return (
            f"The NVIDIA GPU has compute capability {capability} and CUDA 13 needs {MIN_COMPUTE_CAPABILITY} "
            "(GeForce 16 series or newer), so Burnish runs on the CPU."
        )
    if driver_version < MIN_DRIVER_VERSION:
        return (
            f"The NVIDIA driver is version {driver_version} and CUDA 13 needs {MIN_DRIVER_VERSION} or newer, "
            f"so Burnish runs on the CPU; {remedy}."
        )
    return ""
