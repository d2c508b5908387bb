"""Computes the view network's point features."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from burnish.compute.segment_ops import segment_sum
from burnish.geometry.sampling import ComponentStatistics, SurfaceSamples, build_neighbor_grid, sample_surface
from burnish.geometry.shape_descriptors import POINT_COUNT, compute_shape_descriptors
from burnish.geometry.surface import Surface
from burnish.models.point_features import NORMAL, POSITION, RAY
from burnish.shading.brdf import INVERSE_GOLDEN_RATIO
from burnish.shading.shadow_maps import ShadowMaps

# Added before the logarithm, as in training.
AREA_FRACTION_OFFSET = 1e-4
EXTENT_OFFSET = 0.004  # surface radii

MIN_EXTERIOR_VISIBILITY = 0.02  # ambient visibility; a point with less is inside the shape
INTERPOLATION_NEIGHBOR_COUNT = 4
DISTANCE_SOFTENING = 0.3  # added to a squared distance, in sample spacings, before it is inverted


class PointFeatureExtractor:
    def __init__(self, surface: Surface, component_statistics: ComponentStatistics, shadow_maps: ShadowMaps) -> None:
        self.surface = surface
        self.component_statistics = component_statistics
        self.shadow_maps = shadow_maps
        candidates, _ = sample_surface(surface, 2 * POINT_COUNT)
        visibility = shadow_maps.compute_ambient_visibility(candidates.positions, candidates.normals)
        sequence = torch.arange(len(candidates), device=surface.device) * INVERSE_GOLDEN_RATIO % 1
        # Faces that other parts enclose would make a limb seem thin.
        self.exterior_points = candidates[((visibility > MIN_EXTERIOR_VISIBILITY) + sequence).topk(POINT_COUNT).indices]
        self._descriptors = compute_shape_descriptors(self.exterior_points.positions, self.exterior_points.normals)
        self._neighbor_grid = build_neighbor_grid(
            surface, self.exterior_points, surface.component_ids[self.exterior_points.triangle_indices]
        )

    def describe_exterior_points(self) -> Tensor:
        """[POINT_COUNT, POINT_FEATURE_DIM] for `self.exterior_points`."""
        return self._assemble_features(self.exterior_points, self._descriptors)

    def describe_points(self, points: SurfaceSamples) -> Tensor:
        """[N, POINT_FEATURE_DIM] in the layout of `models.point_features`, with each point viewed along its normal."""
        component_ids = self.surface.component_ids[points.triangle_indices]
        neighbors, squared_distances = self._neighbor_grid(
            points.positions, points.normals, component_ids, INTERPOLATION_NEIGHBOR_COUNT
        )
        weights = normalize(1 / (squared_distances + DISTANCE_SOFTENING), p=1, dim=1, eps=1e-30)
        return self._assemble_features(
            points, embedding_bag(neighbors, self._descriptors, mode="sum", per_sample_weights=weights)
        )

    def _assemble_features(self, points: SurfaceSamples, descriptors: Tensor) -> Tensor:
        surface = self.surface
        statistics = self.component_statistics
        positions = points.positions
        normals = points.normals
        component_ids = surface.component_ids[points.triangle_indices]
        patch_ids = surface.patch_ids[points.triangle_indices]
        shape_features = [
            self.shadow_maps.compute_ambient_visibility(positions, normals),
            normals[:, 2],
            positions[:, :2].norm(dim=1),
        ]
        patch_areas = segment_sum(surface.areas, surface.patch_ids, int(surface.patch_ids.max()) + 1)
        log_areas = [
            (areas / statistics.area.sum() + AREA_FRACTION_OFFSET).log()
            for areas in (patch_areas[patch_ids], statistics.area[component_ids])
        ]
        group_labels = [
            patch_ids,
            surface.island_ids[points.triangle_indices],
            component_ids,
            statistics.instance_group[component_ids],
            surface.slot_ids[points.triangle_indices],
        ]
        columns = [
            positions,
            normals,
            (statistics.extents[component_ids] + EXTENT_OFFSET).log(),
            torch.stack(shape_features + log_areas, 1),
            positions.new_zeros(len(points), RAY.stop - RAY.start),
            torch.stack(group_labels, 1).float(),
            descriptors,
        ]
        features = torch.cat(columns, 1)
        return encode_view_rays(features, features[:, NORMAL])


def encode_view_rays(features: Tensor, view_directions: Tensor) -> Tensor:
    """Point features [N, POINT_FEATURE_DIM] with the Plücker rays of cameras in view_directions [N, 3]."""
    rays = [-view_directions, torch.linalg.cross(features[:, POSITION], -view_directions)]
    return torch.cat([features[:, : RAY.start], *rays, features[:, RAY.stop :]], 1)
