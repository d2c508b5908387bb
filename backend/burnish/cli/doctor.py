"""`burnish doctor`: what this machine can run, and what is in each checkpoint."""

import importlib.metadata
import importlib.util
import pkgutil
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch
from huggingface_hub import try_to_load_from_cache

from burnish.catalog import ModelSpec, find_checkpoint_in, locate_checkpoint
from burnish.device_status import DeviceStatus
from burnish.errors import InputError
from burnish.model_registry import get_model_specs
from burnish.models import dinov2, networks, sam
from burnish.pretrained.gpu_memory import GIGABYTE, check_gpu_requirements, get_free_vram
from burnish.pretrained.weights import describe_checkpoint_files

LIBRARIES = ("burnish", "torch", "numba", "diffusers", "transformers")
ACCELERATORS = {"numba_cuda": "Burnish's own kernels on a GPU", "nvdiffrast": "rasterizing", "gsplat": "splatting"}


def generate_report(directories: list[Path], status: DeviceStatus, is_tested: bool) -> Iterator[str]:
    """Yields its lines. Raises InputError at the end, if one of `directories` cannot be used.

    is_tested: whether the self-test chose the device.
    """
    yield ", ".join(f"{name} {importlib.metadata.version(name)}" for name in LIBRARIES)
    yield f"Python {platform.python_version()} on {platform.platform(terse=True)}"
    yield from _describe_machine(status, is_tested)
    yield "\nOptional accelerators"
    for name, purpose in ACCELERATORS.items():
        yield f"  {name}, for {purpose}: {'installed' if importlib.util.find_spec(name) else 'not installed'}"
    yield "\nModels"
    for repository in (dinov2.REPOSITORY, sam.REPOSITORY):
        is_cached = isinstance(try_to_load_from_cache(repository, "model.safetensors"), str)
        yield f"  {repository}: {'downloaded' if is_cached else 'will be downloaded when first needed'}"

    errors = []
    models = get_model_specs().values()
    for model in models:
        copies: list[Path | None] = [directory for directory in directories if find_checkpoint_in(model, directory)]
        for copy in copies or [None]:
            yield f"\n{model.title} ({model.repository})"
            try:
                yield from (f"  {line}" for line in _describe_checkpoint(model, copy, torch.device(status.device)))
            except InputError as error:
                yield f"  {error}"
                errors += [error] if copy else []
    for directory in directories:
        if (directory / networks.WEIGHTS_FILENAME).is_file():
            networks.read_networks(directory)
            yield f"\n{directory} holds networks from `burnish train`, which load."
        elif not any(find_checkpoint_in(model, directory) for model in models):
            errors.append(InputError(f"{directory} holds no checkpoint that Burnish knows."))
    if errors:
        raise errors[0]


def _describe_machine(status: DeviceStatus, is_tested: bool) -> Iterator[str]:
    device = torch.device(status.device)
    memory = psutil.virtual_memory()
    yield f"Device: {device}, with {torch.get_num_threads()} processor threads"
    yield f"Memory: {memory.available / GIGABYTE:.1f} GB free of {memory.total / GIGABYTE:.1f}"
    if status.is_cuda:
        total_gb = torch.cuda.get_device_properties(device).total_memory / GIGABYTE
        yield f"GPU: {status.label}, {get_free_vram(device) / GIGABYTE:.1f} GB free of {total_gb:.1f}"
        yield f"Self-test: {'passed' if is_tested else 'skipped, since --device names the GPU'}"
    else:
        build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
        yield f"GPU: none in use; this torch is built {build}"
        if status.fallback_reason:
            yield status.fallback_reason


def _describe_checkpoint(model: ModelSpec, copy: Path | None, device: torch.device) -> Iterator[str]:
    """copy: its directory, or None for the downloaded one."""
    directory = locate_checkpoint(model, str(copy) if copy else None)
    yield str(directory)
    try:
        checkpoint = pkgutil.resolve_name(model.checkpoint_type)(directory)
    except InputError:
        yield from describe_checkpoint_files(directory)
        raise
    yield from checkpoint.format_report()
    if encoder := checkpoint.encoder:
        encoder_directory = encoder.find_directory(directory, model.name)
        yield f"{encoder.repository}: {encoder_directory}" if encoder_directory else encoder.get_notes()[0]
    try:
        check_gpu_requirements(model, checkpoint.parameter_count, device)
        yield "It can run here."
    except InputError as error:
        yield str(error)
