"""A whole training run: generate the examples, then train each network in order."""

import math
import os
import time
from datetime import timedelta
from pathlib import Path

import msgspec
import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from torch import nn
from tqdm import tqdm

from burnish.errors import InputError
from burnish.io.atomic_write import check_output_directory, write_files
from burnish.models.networks import BUNDLED_DIRECTORY, WEIGHTS_FILENAME, Networks, read_networks
from burnish.training.data.plan import (
    IMAGES_PER_FILE,
    get_file_path,
    parse_file_name,
    plan_image_files,
    plan_point_cloud_files,
)
from burnish.training.data.sources import Sources, check_readable, find_sources
from burnish.training.data.store import make_examples
from burnish.training.dataset import Dataset
from burnish.training.tasks.base import TrainingTask
from burnish.training.tasks.height import HeightTask
from burnish.training.tasks.illumination import IlluminationTask
from burnish.training.tasks.linear_prior import fit_linear_prior
from burnish.training.tasks.material import MaterialTask
from burnish.training.tasks.view_synthesis import ViewSynthesisTask
from burnish.training.trainer import TrainingContext, is_past_deadline, train_network

EXAMPLES_DIRECTORY_NAME = "examples"
RECORD_FILENAME = "run.json"
MIN_DEFAULT_IMAGE_COUNT = 1000
FINE_TUNING_LEARNING_RATE_SCALE = 0.25  # when starting from the bundled weights
VRAM_BYTES_PER_WORKER = 3 * 2**30  # for each process that renders examples
PROCESS_GROUP_TIMEOUT = timedelta(days=1)  # processes wait for the slowest one to render its examples
PAUSED_MESSAGE = "Paused. The same command resumes."


class Settings(msgspec.Struct):
    """Everything that determines the result. See `burnish train --help`.

    The field names are the command-line flags, and the keys of run.json.
    """

    assets: Path
    materials: Path | None = None
    hdris: Path | None = None
    renders: Path | None = None
    pictures: int | None = None
    epochs: float = 6
    seed: int = 0
    from_scratch: bool = False
    without_context: bool = False


def train_networks(
    settings: Settings, output_directory: Path, minutes: float | None = None, *, on_cpu: bool = False
) -> list[str]:
    """Returns messages for the user. The run pauses after `minutes`."""
    deadline = time.monotonic() + 60 * (math.inf if minutes is None else minutes)
    sources = find_sources(settings.assets, settings.materials, settings.hdris, settings.renders, settings.seed)
    full_image_count = 2 * IMAGES_PER_FILE * len(sources.assets)  # enough to render every asset
    image_count = max(MIN_DEFAULT_IMAGE_COUNT, full_image_count) if settings.pictures is None else settings.pictures
    settings = msgspec.structs.replace(settings, pictures=image_count)
    _check_settings(image_count, settings.epochs, settings.seed)
    check_output_directory(output_directory)
    use_gpu = torch.cuda.is_available() and not on_cpu
    accelerator = Accelerator(
        cpu=not use_gpu,
        mixed_precision="bf16" if use_gpu else None,
        kwargs_handlers=[InitProcessGroupKwargs(timeout=PROCESS_GROUP_TIMEOUT)],
    )
    learning_rate_scale = 1 if settings.from_scratch else FINE_TUNING_LEARNING_RATE_SCALE
    context = TrainingContext(accelerator, output_directory, settings.seed, deadline, learning_rate_scale)
    with accelerator.main_process_first():
        _write_or_verify_record(output_directory, settings, sources)
    image_files = plan_image_files(sources, image_count)
    point_cloud_files = plan_point_cloud_files(sources, image_count)
    if not _generate_missing_files(sources, point_cloud_files + image_files, context):
        return [PAUSED_MESSAGE]

    torch.manual_seed(settings.seed)
    networks = Networks() if settings.from_scratch else read_networks(BUNDLED_DIRECTORY)
    networks.material.uses_context.fill_(not settings.without_context)
    image_sets = _split_dataset(image_files, sources, output_directory)
    point_cloud_sets = _split_dataset(point_cloud_files, sources, output_directory)
    if not _run_tasks(networks, image_sets, point_cloud_sets, settings, context):
        return [PAUSED_MESSAGE]
    if not accelerator.is_main_process:
        return []

    (path,) = write_files(output_directory, {WEIGHTS_FILENAME: networks.to_bytes()})
    messages = []
    used_count = len(sources.assets.keys() & {parse_file_name(name).shape for name in image_files})
    if used_count < len(sources.assets):
        messages.append(
            f"Only {used_count} of the {len(sources.assets)} assets were rendered; "
            f"all of them take --pictures {full_image_count}."
        )
    return [*messages, f"Wrote {path}. Use it with: burnish generate --checkpoint {output_directory}"]


def _check_settings(image_count: int, epochs: float, seed: int) -> None:
    if image_count < 1:
        raise InputError(f"--pictures is {image_count}; there must be at least one image.")
    if not 0 <= epochs < math.inf:
        raise InputError(f"--epochs is {epochs}; it must be finite, and may not be negative.")
    if seed < 0:
        raise InputError(f"--seed is {seed}; it may not be negative.")


def _run_tasks(
    networks: Networks,
    image_sets: tuple[Dataset, Dataset],
    point_cloud_sets: tuple[Dataset, Dataset],
    settings: Settings,
    context: TrainingContext,
) -> bool:
    """Each pair holds a training set and a validation set. Returns False if `context.deadline` passed first."""
    train_images, validation_images = image_sets
    if settings.from_scratch:
        fit_linear_prior(networks.material, train_images, context.accelerator.device)
    non_cycles_sets = (train_images.exclude_cycles_renders(), validation_images.exclude_cycles_renders())
    schedule: list[tuple[TrainingTask, nn.Module, tuple[Dataset, Dataset]]] = [
        (MaterialTask(), networks.material, image_sets),
        (HeightTask(), networks.height, non_cycles_sets),
        (ViewSynthesisTask(), networks.views, point_cloud_sets),
    ]
    if not settings.without_context:
        schedule.insert(0, (IlluminationTask(), networks.material.illumination, non_cycles_sets))
    for task, model, (train_set, validation_set) in schedule:
        networks.material.illumination.requires_grad_(isinstance(task, IlluminationTask))
        global_batch_size = task.config.batch_size * context.batch_scale * context.accelerator.num_processes
        example_count = settings.epochs * task.config.examples_per_image * len(train_images)
        step_count = math.ceil(example_count / global_batch_size)
        if not train_network(task, model, train_set, validation_set, step_count, context):
            return False
    return True


def _write_or_verify_record(output_directory: Path, settings: Settings, sources: Sources) -> None:
    """A directory holds one run. Otherwise, examples and state files made with other settings would be resumed."""
    fields = msgspec.structs.asdict(settings)
    record = {name: value for name, value in fields.items() if isinstance(value, int | float)} | sources.list_names()
    record_path = output_directory / RECORD_FILENAME
    if not record_path.exists():
        if (output_directory / WEIGHTS_FILENAME).exists():
            raise InputError(f"{output_directory} already holds {WEIGHTS_FILENAME}; choose another output.")
        check_readable(sources)
        write_files(output_directory, {RECORD_FILENAME: msgspec.json.format(msgspec.json.encode(record))})
        return
    try:
        stored_record = msgspec.json.decode(record_path.read_bytes(), type=dict)
    except msgspec.DecodeError as error:
        raise InputError(f"{record_path} was not written by `burnish train`; choose another output.") from error
    if changed := [name.replace("_", "-") for name, value in record.items() if stored_record.get(name) != value]:
        raise InputError(f"{output_directory} holds a run with other {' and '.join(changed)}; choose another output.")


def _generate_missing_files(sources: Sources, names: list[str], context: TrainingContext) -> bool:
    """Each process generates its shard of the files `names`. Returns False if `context.deadline` passed first."""
    accelerator = context.accelerator
    directory = context.output_directory / EXAMPLES_DIRECTORY_NAME
    # Sharded in pairs: files alternate between an asset and a random shape, and an asset takes longer.
    shard = [
        name for index, name in enumerate(names) if index // 2 % accelerator.num_processes == accelerator.process_index
    ]
    missing = [name for name in shard if not get_file_path(name, directory).exists()]
    worker_count = max(1, torch.get_num_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    if accelerator.device.type == "cuda":
        free_vram, _ = torch.cuda.mem_get_info(accelerator.device)
        worker_count = min(worker_count, max(1, free_vram // VRAM_BYTES_PER_WORKER))
    progress = make_examples(sources, missing, directory, accelerator.device, worker_count)
    for _ in tqdm(progress, "examples", len(shard), initial=len(shard) - len(missing), disable=None):
        if time.monotonic() > context.deadline:
            progress.close()
    accelerator.wait_for_everyone()
    is_timed_out = is_past_deadline(context)
    is_complete = all(get_file_path(name, directory).exists() for name in names)
    if not is_complete and not is_timed_out:
        raise InputError(
            f"Some examples are missing from {directory}. Every machine must see the same output directory."
        )
    return is_complete


def _split_dataset(names: list[str], sources: Sources, output_directory: Path) -> tuple[Dataset, Dataset]:
    """The training set, and the validation set: the held-out assets with their artists' materials."""
    directory = output_directory / EXAMPLES_DIRECTORY_NAME
    held_out = {name for name in names if parse_file_name(name).shape in sources.held_out}
    train_set = Dataset.from_files([get_file_path(name, directory) for name in names if name not in held_out])
    validation_set = Dataset.from_files([get_file_path(name, directory) for name in names if name in held_out])
    if not train_set.rows:
        raise InputError("No image showed enough of an asset to train on; increase --pictures.")
    return train_set, validation_set.select_artist_materials()
