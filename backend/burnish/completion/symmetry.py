"""The layers that copy visible surface to hidden surface, through a figure's mirror and through rigid symmetries."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.completion.mirror_map import MirrorMap, find_mirror_map
from burnish.completion.rigid_symmetry import RigidSymmetries, find_rigid_symmetries
from burnish.geometry.sampling import ComponentStatistics, sample_surface
from burnish.geometry.surface import Surface
from burnish.intrinsics.view_sampler import BlendLayer, Exclusion, MultiViewSampler, pack_transforms

LOW_CONFIDENCE_LAYER = BlendLayer(0.02, 0.3)  # the last layer above the inpainting


@dataclass(frozen=True)
class SymmetryConfig:
    query_sample_count: int = 7000
    visible_confidence: float = 0.25  # above this, a sample counts as visible
    max_visible_fraction: float = 0.9  # of the surface; above it, no symmetry is needed

    # Smoothstep edges on the confidence of the blend layers.
    direct_confidence_range: tuple[float, float] = (0.25, 0.8)
    symmetric_confidence_range: tuple[float, float] = (0.45, 0.7)


DEFAULT_CONFIG = SymmetryConfig()


@dataclass(frozen=True)
class Symmetries:
    rigid: RigidSymmetries
    mirror_map: MirrorMap | None

    def build_layers(self, config: SymmetryConfig = DEFAULT_CONFIG) -> tuple[list[BlendLayer], Tensor, Tensor]:
        """The `layers`, `transforms` and `is_valid` of `MultiViewSampler.composite_layers`."""
        rigid = self.rigid
        is_periodic = rigid.is_periodic
        identity = torch.eye(3, 4, device=is_periodic.device).expand(len(is_periodic), 3, 4)
        all_components = torch.ones_like(is_periodic)
        direct = BlendLayer(*config.direct_confidence_range)
        symmetric = BlendLayer(*config.symmetric_confidence_range, Exclusion.NON_REPEATABLE)
        symmetries = [
            row
            for transforms, is_valid, copies in zip(
                rigid.transforms, rigid.is_valid, rigid.copies_features, strict=True
            )
            for row in (
                (symmetric._replace(exclusion=Exclusion.LABEL), transforms, is_valid & copies),
                (symmetric, transforms, is_valid & ~copies),
            )
        ]
        if mirror_map := self.mirror_map:
            mirrored = symmetric._replace(depth_margin=mirror_map.depth_margin, get_counterparts=mirror_map)
            if mirror_map.is_unique:
                symmetries.insert(0, (mirrored._replace(exclusion=Exclusion.LABEL), identity, all_components))
            else:
                symmetries.append((mirrored, identity, ~is_periodic))
        rows = [
            # On a periodic pattern, a frontal view of a symmetric point is sharper than a grazing direct view.
            (direct._replace(frontal_only=True), identity, is_periodic),
            *(
                (layer._replace(frontal_only=True), transforms, is_valid & is_periodic)
                for layer, transforms, is_valid in symmetries
            ),
            # Otherwise a confident direct view precedes the symmetric points, and an uncertain one follows them.
            (direct, identity, all_components),
            *symmetries,
            (LOW_CONFIDENCE_LAYER, identity, all_components),
        ]
        used_rows = [(layer, transforms, is_valid) for layer, transforms, is_valid in rows if is_valid.any()]
        layers, layer_transforms, layer_masks = zip(*used_rows, strict=True)
        return list(layers), pack_transforms(torch.stack(layer_transforms, 1)), torch.stack(layer_masks, 1)


def find_symmetries(
    surface: Surface,
    component_statistics: ComponentStatistics,
    sampler: MultiViewSampler,
    config: SymmetryConfig = DEFAULT_CONFIG,
) -> Symmetries | None:
    """None if there are none, or if the views show nothing or nearly everything."""
    queries, _ = sample_surface(surface, config.query_sample_count)
    confidence = sampler.sample_views(queries).confidence
    if not 0 < (confidence > config.visible_confidence).float().mean() < config.max_visible_fraction:
        return None
    rigid = find_rigid_symmetries(surface, component_statistics, sampler, queries)
    mirror_map = find_mirror_map(surface, sampler)
    return Symmetries(rigid, mirror_map) if mirror_map or rigid.is_valid.any() else None
