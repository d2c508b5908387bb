"""Reads and writes the files of training examples, and samples batches from them."""

from dataclasses import dataclass
from pathlib import Path
from types import EllipsisType

import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import load_file, save_file
from torch import Tensor

Batch = dict[str, Tensor]

# Sampling weight of an artist's materials relative to random ones. There are few, and the networks soon memorize them.
ARTIST_WEIGHT = 0.3
CANDIDATES_PER_SAMPLE = 4

# From a column's name to its key in the files. The keys are a file format: a resumed run reads its earlier files.
STORED_COLUMN_KEYS = {
    # The fields of MaterialNetworkInput
    "planes": "planes",
    "patch_features": "features",
    "image_coords": "at",
    "geometry": "places",
    "pixel_features": "cues",
    "colors": "colours",
    "regions": "regions",
    "group_labels": "pieces",
    "confidence": "trust",
    "side_geometry": "side_places",
    "side_ambient_visibility": "side_openness",
    # The other columns of an image
    "ground_truth": "truth",
    "albedo_detail": "grain",
    "shading": "shaded",
    "side_shading": "sides_shaded",
    "crops": "crops",
    "is_degraded": "casual",
    # Point clouds
    "point_features": "traits",
    "view_cosines": "sight",
    "materials": "materials",
    # Both
    "is_artist_material": "own",
}


@dataclass(frozen=True)
class Dataset:
    rows: list[tuple[Batch, int]]  # per example: its file's memory-mapped columns, and its row index in them

    @staticmethod
    def from_files(paths: list[Path]) -> "Dataset":
        rows = []
        for path in paths:
            stored = load_file(path)
            columns = {name: stored[key] for name, key in STORED_COLUMN_KEYS.items() if key in stored}
            rows += [(columns, row) for row in range(len(columns.get("is_artist_material", ())))]
        return Dataset(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def select_artist_materials(self) -> "Dataset":
        return Dataset([(columns, row) for columns, row in self.rows if columns["is_artist_material"][row]])

    def exclude_cycles_renders(self) -> "Dataset":
        """Cycles renders have no ground truth for shading or height."""
        return Dataset([(columns, row) for columns, row in self.rows if columns["shading"][row, 0, 0].isfinite()])

    def sample_indices(self, count: int, rng: Generator, artist_weight: float = ARTIST_WEIGHT) -> list[int]:
        """Weighted sampling among uniform candidates: the smallest exponential keys are selected."""
        candidates = rng.integers(len(self), size=CANDIDATES_PER_SAMPLE * count)
        keys = [
            rng.exponential() / (artist_weight if columns["is_artist_material"][row] else 1)
            for columns, row in (self.rows[index] for index in candidates)
        ]
        return candidates[np.argsort(keys)[:count]].tolist()

    def read_columns(self, indices: list[int], names: tuple[str, ...], pixels: slice | EllipsisType = ...) -> Batch:
        """The columns `names` of the examples at `indices`. `pixels` slices the first axis of each example."""
        rows = [self.rows[index] for index in indices]
        return {name: torch.stack([columns[name][row, pixels] for columns, row in rows]) for name in names}


def write_examples(examples: list[dict[str, Tensor]], path: Path) -> None:
    """Write `examples` to `path` atomically, as 16-bit columns."""
    names = examples[0] if examples else ()
    columns = {
        STORED_COLUMN_KEYS[name]: _to_16_bit(torch.stack([example[name] for example in examples])) for name in names
    }
    partial_path = path.with_suffix(".part")
    save_file(columns, partial_path)
    partial_path.replace(path)


def to_full_precision(batch: Batch, device: torch.device) -> Batch:
    """`batch` as float32 and int64 tensors on `device`."""
    return {
        name: column.to(device).to(torch.float if column.is_floating_point() else torch.long)
        for name, column in batch.items()
    }


def _to_16_bit(values: Tensor) -> Tensor:
    return (values.half() if values.is_floating_point() else values.short()).cpu().contiguous()
