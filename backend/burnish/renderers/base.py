"""The protocol of a renderer. Its factory is called as `factory(settings, context, progress)`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from PIL import Image
from torch import Tensor

from burnish.geometry.surface import Surface
from burnish.job import Progress
from burnish.scene import Lighting, Model
from burnish.shading.environment_map import EnvironmentMap
from burnish.splatting.gaussians import Gaussians

# The columns of `Renderer.get_materials` and of `Renderer.compute_radiance`, after the three of color.
METALLIC_COLUMN = 3
ROUGHNESS_COLUMN = 4
SHADOW_COLUMN = 3


@dataclass(frozen=True)
class RendererContext:
    surface: Surface
    model: Model
    spacing: float  # between 2D Gaussians, in the surface's frame. A renderer with a fixed resolution ignores it
    max_voxel_count: int
    render_model_image: Callable[[Progress], Image.Image]  # RGBA, of the model in its own materials


class Renderer(Protocol):
    """N Gaussians in the surface's frame, and their radiance. A camera position [4] is homogeneous."""

    surface: Surface
    notes: list[str]

    def get_gaussians(self, camera_position: Tensor) -> Gaussians:
        """Returns the same object for as long as they are unchanged."""

    def get_materials(self, camera_position: Tensor) -> tuple[Gaussians, Tensor]:
        """Gaussians, and their linear base color, metallic and roughness [N, 5]."""

    def get_visible_indices(self, camera_position: Tensor) -> Tensor:
        """[W] the Gaussians that may be visible."""

    def compute_radiance(
        self, environment: EnvironmentMap, lighting: Lighting, camera_position: Tensor, indices: Tensor
    ) -> Tensor:
        """[N, 4] radiance and the unshadowed fraction, valid until the next call. Updates the rows at `indices` [W]."""
