"""Examples for the view network: ground-truth materials at points sampled over a whole shape."""

import torch
from numpy.random import Generator
from torch import Tensor

from burnish.completion.point_features import PointFeatureExtractor
from burnish.completion.view_selection import compute_view_cosines
from burnish.compute.segment_ops import relabel_consecutive
from burnish.geometry.sampling import compute_component_statistics
from burnish.geometry.surface import Surface
from burnish.imaging import to_srgb
from burnish.intrinsics.lighting.estimation import build_environment_shadow_maps
from burnish.models.point_features import AMBIENT_VISIBILITY, GROUP_LABELS
from burnish.training.channels import COLOR, METALLIC_ROUGHNESS
from burnish.training.data.fusion import FusedShape
from burnish.training.data.material_assignment import MaterialFunction

MAX_FLOAT16_INTEGER = 2048  # larger labels would not be stored exactly


class PointCloud:
    def __init__(self, surface: Surface, rng: Generator, *, fuse: bool) -> None:
        """With `fuse`, the features are those of the fused shape."""
        fused_shape = FusedShape(surface) if fuse else None
        surface = fused_shape.surface if fused_shape else surface
        extractor = PointFeatureExtractor(
            surface, compute_component_statistics(surface), build_environment_shadow_maps(surface)
        )
        order = torch.tensor(rng.permutation(len(extractor.exterior_points)))
        points = extractor.exterior_points[order]
        self._features = extractor.describe_exterior_points()[order]
        for column in range(GROUP_LABELS.start, GROUP_LABELS.stop):
            self._features[:, column] = relabel_consecutive(self._features[:, column]) % MAX_FLOAT16_INTEGER
        self._view_cosines = compute_view_cosines(surface, points)
        self.points = fused_shape.find_original_points(points) if fused_shape else points  # on the given surface

    def evaluate_materials(self, material_function: MaterialFunction) -> Tensor:
        """[P, 5] sRGB base color, metallic and roughness."""
        values = material_function(self.points, self._features[:, AMBIENT_VISIBILITY])
        return torch.cat([to_srgb(values[:, COLOR]), values[:, METALLIC_ROUGHNESS]], 1)

    def make_example(self, materials: Tensor, *, is_artist_material: bool) -> dict[str, Tensor]:
        """materials: [P, 5] at `self.points`."""
        return {
            "point_features": self._features,
            "view_cosines": self._view_cosines,
            "materials": materials,
            "is_artist_material": torch.tensor(is_artist_material),
        }
