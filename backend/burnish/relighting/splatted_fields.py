"""Fields for baking with any renderer: its Gaussians are rendered from many views and projected onto the surface."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.baking.view_projection import ViewProjection, make_generated_view
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.sampling import SurfaceSamples, build_neighbor_grid, sample_surface
from burnish.geometry.surface import make_fibonacci_sphere
from burnish.imaging import apply_smoothstep, inpaint_push_pull, to_srgb
from burnish.intrinsics.material_view import MaterialView
from burnish.job import Progress
from burnish.rasterization.camera import PinholeCamera, make_look_rotation, make_square_cameras
from burnish.relighting.frame_renderer import FrameRenderer
from burnish.relighting.physical_fields import OcclusionField, UniformConfidenceField, estimate_strength
from burnish.renderers.base import Renderer
from burnish.scene import Lighting
from burnish.shading.environment_map import EnvironmentMap
from burnish.splatting.dispatch import rasterize_gaussians


@dataclass(frozen=True)
class MultiViewFieldConfig:
    view_count: int = 24
    max_view_size: int = 1024  # pixels per side
    alpha_range: tuple[float, float] = (0.05, 0.3)  # over which a pixel goes from inpainted to rendered
    sample_count: int = 40_000  # surface points, from which hidden points are filled
    min_confidence: float = 1e-3  # of a point that is not hidden
    neighbor_count: int = 4  # samples that are averaged for a hidden point


DEFAULT_CONFIG = MultiViewFieldConfig()


class _MultiViewField(UniformConfidenceField):
    """A point that is hidden in every view takes the values of the nearest visible ones."""

    rendered_channel_count: int  # of the channels, those that come from the views

    def __init__(
        self,
        renderer: Renderer,
        size: int,
        progress: Progress,
        render_image: Callable[[PinholeCamera], Tensor],
        config: MultiViewFieldConfig,
    ) -> None:
        """render_image: returns [H, W, C], premultiplied by its last channel; size: of the textures."""
        super().__init__(surface := renderer.surface)
        self.config = config
        self.notes = renderer.notes
        view_size = min(size // 2, config.max_view_size)

        def render_views() -> Iterator[MaterialView]:
            rotations = make_look_rotation(make_fibonacci_sphere(config.view_count, surface.device))
            for view_index, rotation in enumerate(rotations):
                progress("Looking all around", view_index / config.view_count)
                image = render_image(PinholeCamera.from_rotation(rotation, view_size))
                alpha = image[..., -1]
                unpremultiplied = image[..., :-1] / alpha[..., None].clamp(min=1e-4)
                inpainted = inpaint_push_pull(unpremultiplied, apply_smoothstep(alpha, *config.alpha_range))
                gbuffer = render_gbuffer(surface, make_square_cameras(rotation, view_size), view_size, view_size)
                yield make_generated_view(gbuffer, inpainted)

        self._projection = ViewProjection(render_views(), self.rendered_channel_count, surface.device)
        points, _ = sample_surface(surface, config.sample_count)
        values, confidence = self._projection(points)
        is_visible = confidence >= confidence.max().clamp(max=config.min_confidence)
        self._visible_values = values[is_visible]
        component_ids = surface.component_ids[points.triangle_indices[is_visible]]
        self._neighbor_grid = build_neighbor_grid(surface, points[is_visible], component_ids)

    def _sample_views(self, points: SurfaceSamples) -> Tensor:
        values, confidence = self._projection(points)
        hidden_indices = (confidence < self.config.min_confidence).nonzero()[:, 0]
        hidden = points[hidden_indices]
        component_ids = self.surface.component_ids[hidden.triangle_indices]
        neighbors, _ = self._neighbor_grid(hidden.positions, hidden.normals, component_ids, self.config.neighbor_count)
        return values.index_copy_(0, hidden_indices, self._visible_values[neighbors].mean(1))


class SplattedMaterialField(_MultiViewField):
    channel_count = 6
    rendered_channel_count = 5

    def __init__(
        self,
        renderer: Renderer,
        size: int,
        progress: Progress,
        occlusion: OcclusionField,
        config: MultiViewFieldConfig = DEFAULT_CONFIG,
    ) -> None:
        def render_materials(camera: PinholeCamera) -> Tensor:
            gaussians, materials = renderer.get_materials(camera.position)
            rasterized = rasterize_gaussians(gaussians, camera)
            # Each pass composites the first three columns, and appends alpha.
            base_color = rasterized.composite(materials)[..., :3]
            metallic_roughness_alpha = rasterized.composite(materials[:, 2:])[..., 1:]
            return torch.cat([base_color, metallic_roughness_alpha], -1)

        super().__init__(renderer, size, progress, render_materials, config)
        self._occlusion = occlusion

    def __call__(self, points: SurfaceSamples) -> Tensor:
        """[N, 6] sRGB base color, metallic, roughness and occlusion."""
        base_color, metallic_roughness = self._sample_views(points).split([3, 2], 1)
        return torch.cat([to_srgb(base_color), metallic_roughness, self._occlusion(points)], 1)


class SplattedLightingField(_MultiViewField):
    channel_count = rendered_channel_count = 3

    def __init__(
        self,
        renderer: Renderer,
        size: int,
        progress: Progress,
        environment: EnvironmentMap,
        lighting: Lighting,
        config: MultiViewFieldConfig = DEFAULT_CONFIG,
    ) -> None:
        frame_renderer = FrameRenderer(renderer)

        def render_radiance(camera: PinholeCamera) -> Tensor:
            return frame_renderer.render_camera(camera, environment, lighting)["lit"]

        super().__init__(renderer, size, progress, render_radiance, config)
        self.strength = estimate_strength(self._visible_values)

    def __call__(self, points: SurfaceSamples) -> Tensor:
        """[N, 3] sRGB."""
        return to_srgb(self._sample_views(points) / self.strength)
