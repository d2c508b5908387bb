"""Runs the view network on the selected views, at the surface samples that they show."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from burnish.completion.point_features import PointFeatureExtractor, encode_view_rays
from burnish.completion.view_selection import assign_view_directions, compute_view_cosines
from burnish.compute.devices import get_chunk_size
from burnish.compute.parallel import parallel_map
from burnish.compute.segment_ops import (
    compute_voxel_keys,
    find_representatives,
    relabel_consecutive,
    resample_systematic,
    segment_sum,
)
from burnish.geometry.sampling import SurfaceSamples
from burnish.intrinsics.material_view import PBR_CHANNEL_COUNT, PBR_CHANNELS
from burnish.models.view_synthesis import TOKEN_COUNT, SourcePoints, ViewNetwork

CHUNK_SIZE = 128  # points per chunk on a CPU, to stay in cache


@dataclass(frozen=True)
class ViewSynthesisConfig:
    cell_size: float = 2.7  # sample spacings; a cell's points share one prediction. Covered cells are twice as large
    inverse_temperature: float = 1.2  # above 1, so that a material continues past its last visible pixel
    min_token_weight: float = 1e-3  # of a covered or hidden cell, when the target tokens are sampled


DEFAULT_CONFIG = ViewSynthesisConfig()


class KnownPoints(NamedTuple):
    points: SurfaceSamples
    materials: Tensor  # [M, 6]
    confidence: Tensor  # [M]
    view_directions: Tensor  # [M, 3] toward the camera


def synthesize_views(
    network: ViewNetwork,
    extractor: PointFeatureExtractor,
    points: SurfaceSamples,
    target_mask: Tensor,
    sources: KnownPoints,
    config: ViewSynthesisConfig = DEFAULT_CONFIG,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each point's cell id [N]; each cell's attention [C, M] to the sources; and its correction [C, 5].

    The attention is the probability of sharing a material. target_mask: [N] bool, the points that no reference covers.
    """
    surface = extractor.surface
    voxel_size = config.cell_size * float(surface.areas.sum() / len(points)) ** 0.5
    fine_keys = compute_voxel_keys(points.positions, points.normals, voxel_size)
    coarse_keys = compute_voxel_keys(points.positions, points.normals, 2 * voxel_size)
    voxel_ids = relabel_consecutive(torch.where(target_mask, 2 * fine_keys, 2 * coarse_keys + 1))
    cell_keys = voxel_ids * len(surface.patch_ids) + surface.patch_ids[points.triangle_indices]
    cell_ids, indices = find_representatives(cell_keys, points.positions)
    cell_points = points[indices]
    target_counts = segment_sum(target_mask.float(), cell_ids, len(indices))

    view_cosines = compute_view_cosines(surface, cell_points)
    queries = encode_view_rays(
        extractor.describe_points(cell_points), assign_view_directions(view_cosines, target_counts, cell_points.normals)
    )
    source_points = SourcePoints(
        encode_view_rays(extractor.describe_points(sources.points), sources.view_directions)[None],
        sources.materials[None, :, PBR_CHANNELS],
        sources.confidence[None] + 1e-4,
    )

    token_weights = (target_counts + config.min_token_weight) * (view_cosines.sum(1) + config.min_token_weight)
    target_tokens = queries[resample_systematic(token_weights, TOKEN_COUNT)]
    source_token_indices = resample_systematic(torch.ones_like(sources.confidence), TOKEN_COUNT)
    context = network.encode_context(source_points, source_token_indices, target_tokens[None])

    attention = queries.new_empty(len(queries), len(sources.points))
    corrections = queries.new_empty(len(queries), PBR_CHANNEL_COUNT)
    chunk_size = get_chunk_size(CHUNK_SIZE, surface.device)

    def process_chunk(start: int) -> None:
        rows = slice(start, start + chunk_size)
        (logits,), (corrections[rows],) = network.attend_to_sources(context, queries[None, rows])
        torch.clamp(logits.mul_(config.inverse_temperature).softmax(1), min=1e-12, out=attention[rows])

    list(parallel_map(process_chunk, range(0, len(queries), chunk_size), surface.device))
    return cell_ids, attention, corrections
