"""A script for the backend's Python, which the installer runs. Blender never imports it."""

import base64
import hashlib
import importlib
import importlib.metadata
import site
import sys
from pathlib import Path


def warm_up(module_name: str) -> None:
    from burnish.errors import BurnishError

    try:
        importlib.import_module(module_name).warm_up("cpu")  # the self-test compiles for the GPU
    except BurnishError as error:
        sys.exit(f"BURNISH: {error} :END")


def print_cuda_status() -> None:
    import torch

    from burnish.compute.device_selection import get_device_status
    from burnish.compute.self_test_runner import clear_self_test_results

    if torch.version.cuda is None:
        print("torch has no CUDA")
    else:
        clear_self_test_results()
        print("fallback reason:", *get_device_status().fallback_reason.split())


def print_damaged_packages() -> None:
    """The packages whose files differ from their wheel's RECORD."""
    for package in importlib.metadata.distributions():
        rows = (line.rsplit(",", 2) for line in (package.read_text("RECORD") or "").splitlines())
        recorded = ((str(package.locate_file(name.strip('"'))), digest) for name, digest, _ in rows if digest)
        if not all(_matches_digest(Path(name), digest) for name, digest in recorded):
            print("damaged:", package.name)


def _matches_digest(path: Path, recorded_digest: str) -> bool:
    algorithm, _, digest = recorded_digest.partition("=")
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return base64.urlsafe_b64encode(hashlib.file_digest(file, algorithm).digest()).decode().rstrip("=") == digest


def verify_extra(name: str, pth_directory: str) -> None:
    """Renders with the extra on the GPU, which makes gsplat compile its kernels."""
    site.addsitedir(pth_directory)
    import torch

    if not torch.cuda.is_available():
        sys.exit(f"BURNISH: {name} needs an NVIDIA GPU that the backend can use; Burnish works without it. :END")
    with torch.device("cuda"):
        if name == "gsplat":
            # Means, quaternions, scales, opacities and colors.
            gaussian = torch.ones(1, 3), torch.ones(1, 4), torch.ones(1, 3), torch.ones(1), torch.ones(1, 3)
            importlib.import_module("gsplat").rasterization(*gaussian, torch.eye(4)[None], torch.eye(3)[None], 8, 8)
        else:
            from burnish.rasterization.rasterizer import rasterize_with_nvdiffrast

            rasterize_with_nvdiffrast(torch.eye(3)[None] * 8, torch.tensor([[0, 1, 2]]), 8, 8)
    torch.cuda.synchronize()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
