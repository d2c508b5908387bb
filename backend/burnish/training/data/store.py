"""Generates the example files in worker processes. Each file holds several examples of one shape."""

import multiprocessing
import zlib
from collections.abc import Generator, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numba
import numpy as np
import torch
from torch import Tensor

from burnish.training.data.cycles_renders import read_cycles_samples
from burnish.training.data.material_assignment import RandomMaterialAssignment, make_artist_material_function
from burnish.training.data.plan import (
    ASSET_VARIANT,
    CYCLES_ARTIST_VARIANT,
    CYCLES_SUFFIX,
    IMAGES_PER_FILE,
    POINT_CLOUD_SUFFIX,
    PROCEDURAL_FIGURE,
    FileName,
    get_file_path,
    parse_file_name,
)
from burnish.training.data.point_clouds import PointCloud
from burnish.training.data.preprocessing import preprocess_sample
from burnish.training.data.procedural_figures import ProceduralFigure
from burnish.training.data.random_lights import sample_environment
from burnish.training.data.rendered_samples import MIN_PIXEL_COUNT, RenderedSample, render_sample
from burnish.training.data.scene import TrainingScene
from burnish.training.data.sources import Sources
from burnish.training.data.tileable_textures import read_tileable_textures
from burnish.training.dataset import write_examples

Example = dict[str, Tensor]

# The composition of a file.
ARTIST_IMAGES_PER_FILE = 3  # of an asset, with its artist's materials
OUTFITS_PER_FIGURE = 6
UNAUGMENTED_PASS_COUNT = 2  # in each of the first passes over the assets, one image has the unmodified materials
DEGRADATION_PROBABILITY = 0.35  # per image
PRINT_PROBABILITY = 0.4  # per image with random materials

_load_textures = cache(read_tileable_textures)


def make_examples(
    sources: Sources, names: list[str], directory: Path, device: torch.device, worker_count: int
) -> Generator[None]:
    """Write the files `names` into `directory`, and yield after each."""
    directory.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _init_worker, (device,)) as pool:
        try:
            yield from pool.map(partial(_make_file, sources, directory), names)
        except BaseException:  # stop immediately, without waiting for the queued files
            for worker in multiprocessing.active_children():
                worker.terminate()
            raise


def _init_worker(device: torch.device) -> None:
    torch.set_default_device(device)
    torch.set_num_threads(1)
    numba.set_num_threads(1)


@torch.no_grad()
def _make_file(sources: Sources, directory: Path, name: str) -> None:
    rng = np.random.default_rng([sources.seed, zlib.crc32(name.encode())])
    file_name = parse_file_name(name)
    generate_examples = _generate_point_clouds if file_name.suffix == POINT_CLOUD_SUFFIX else _generate_images
    write_examples(list(generate_examples(sources, file_name, rng)), get_file_path(name, directory))


def _generate_point_clouds(sources: Sources, name: FileName, rng: np.random.Generator) -> Iterator[Example]:
    if name.shape == PROCEDURAL_FIGURE and name.variant != ASSET_VARIANT:
        figure = ProceduralFigure(rng, torch.get_default_device())
        cloud = PointCloud(figure.surface, rng, fuse=True)
        for _ in range(OUTFITS_PER_FIGURE):
            yield cloud.make_example(figure.sample_materials(cloud.points), is_artist_material=False)
        return
    scene = _build_scene(sources, name, rng)
    for fuse in (False, True):
        cloud = PointCloud(scene.surface, rng, fuse=fuse)
        material_function = (
            make_artist_material_function(scene.material_sampler, rng, augment=False)
            if scene.has_materials
            else _assign_random_materials(scene, sources, rng)
        )
        yield cloud.make_example(cloud.evaluate_materials(material_function), is_artist_material=scene.has_materials)


def _generate_images(sources: Sources, name: FileName, rng: np.random.Generator) -> Iterator[Example]:
    samples: Iterator[tuple[RenderedSample, bool]]
    if name.suffix == CYCLES_SUFFIX:
        (path,) = (path for path in sources.renders if (path.parent.name, path.stem) == (name.shape, name.variant))
        scene = TrainingScene(path.with_name("mesh.glb"))
        samples = ((sample, name.variant == CYCLES_ARTIST_VARIANT) for sample in read_cycles_samples(path, scene, rng))
    else:
        scene = _build_scene(sources, name, rng)
        samples = _render_samples(scene, sources, int(name.suffix), rng)
    for sample, is_artist_material in samples:
        if len(sample.gbuffer.pixel_indices) > MIN_PIXEL_COUNT:
            example = preprocess_sample(scene, sample, rng, degrade=rng.random() < DEGRADATION_PROBABILITY)
            yield example | {"is_artist_material": torch.tensor(is_artist_material)}


def _render_samples(
    scene: TrainingScene, sources: Sources, pass_index: int, rng: np.random.Generator
) -> Iterator[tuple[RenderedSample, bool]]:
    """Each sample, and whether it has the artist's materials."""
    environments = [sample_environment(sources.hdris, rng) for _ in range(IMAGES_PER_FILE // 2)]
    for image_index in range(IMAGES_PER_FILE):
        environment = environments[image_index % len(environments)]
        if scene.has_materials and image_index < ARTIST_IMAGES_PER_FILE:
            augment = image_index > 0 or pass_index >= UNAUGMENTED_PASS_COUNT
            artist_materials = make_artist_material_function(scene.material_sampler, rng, augment=augment)
            yield render_sample(scene, artist_materials, environment, rng, with_print=False), True
        else:
            random_materials = _assign_random_materials(scene, sources, rng)
            with_print = rng.random() < PRINT_PROBABILITY
            yield render_sample(scene, random_materials, environment, rng, with_print=with_print), False


def _build_scene(sources: Sources, name: FileName, rng: np.random.Generator) -> TrainingScene:
    return TrainingScene(sources.assets[name.shape] if name.variant == ASSET_VARIANT else rng)


def _assign_random_materials(
    scene: TrainingScene, sources: Sources, rng: np.random.Generator
) -> RandomMaterialAssignment:
    textures = _load_textures(sources.materials)
    return RandomMaterialAssignment(scene.surface, scene.components, textures, scene.shape_category, rng)
