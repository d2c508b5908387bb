"""Batches of reference images, for the illumination context and the material branches."""

import torch
from numpy.random import Generator

from burnish.models.inputs import PER_PIXEL_FIELDS, PLANE_COUNT, MaterialNetworkInput
from burnish.training.data.preprocessing import STORED_PIXEL_COUNT
from burnish.training.dataset import Batch, Dataset

SIDE_VIEW_COLUMNS = ("side_geometry", "side_ambient_visibility", "side_shading")
PER_IMAGE_COLUMNS = ("patch_features", *SIDE_VIEW_COLUMNS, "is_degraded", "is_artist_material")
PER_PIXEL_COLUMNS = (*PER_PIXEL_FIELDS, "ground_truth", "albedo_detail", "shading")
# The channel that changes sign in a horizontal flip: the normal's x in the planes, and x elsewhere.
X_CHANNELS = {"planes": 9, "image_coords": 0, "geometry": 0, "side_geometry": 0}
FLIPPED_VIEW_ORDER = [1, 0, 3, 2, 4]  # of SIDE_VIEW_ANGLES


def make_reference_batch(
    dataset: Dataset, indices: list[int], rng: Generator, pixel_count: int, *, augment: bool, with_planes: bool
) -> Batch:
    """With `augment`, half of the batches are flipped horizontally."""
    start = int(rng.integers(STORED_PIXEL_COUNT - pixel_count + 1))  # pixels are stored in random order
    batch = dataset.read_columns(indices, (*PER_IMAGE_COLUMNS, "planes") if with_planes else PER_IMAGE_COLUMNS)
    batch |= dataset.read_columns(indices, PER_PIXEL_COLUMNS, slice(start, start + pixel_count))
    batch.setdefault("planes", torch.zeros(len(indices), 1, 1, PLANE_COUNT))
    if augment and rng.random() < 0.5:
        batch |= {name: batch[name].flip(2) for name in ("planes", "patch_features")}
        batch |= {name: batch[name][:, FLIPPED_VIEW_ORDER] for name in SIDE_VIEW_COLUMNS}
        for name, channel in X_CHANNELS.items():
            batch[name][..., channel] *= -1
    return batch


def to_network_input(batch: Batch) -> MaterialNetworkInput:
    return MaterialNetworkInput(*(batch[name] for name in MaterialNetworkInput._fields))
