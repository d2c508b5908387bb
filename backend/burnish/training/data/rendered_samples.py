"""Renders of a training scene, with their ground truth."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from burnish.geometry.gbuffer import GBuffer
from burnish.geometry.sampling import SurfaceSamples
from burnish.imaging import blur_image, inpaint_push_pull
from burnish.intrinsics.height_estimation import compute_pixel_tangents
from burnish.intrinsics.network_inputs import SideView, render_side_views
from burnish.training.channels import MATERIAL_NORMAL, MATERIAL_TEXT, PBR, SHADING_ACTUAL, TRUTH_CHANNEL_COUNT
from burnish.training.data.material_assignment import MaterialFunction, add_print_decal
from burnish.training.data.random_lights import RandomEnvironment, sample_metered_lighting
from burnish.training.data.scene import SceneShader, TrainingScene

MIN_PIXEL_COUNT = 300  # on the object; a sample with fewer is discarded
PIXEL_FILTER_SIGMA = 0.42  # pixels; approximates integration over a pixel's area
MIN_NORMAL_COSINE = 0.4  # between a perturbed normal and the surface's; bounds the slopes


@dataclass(frozen=True)
class RenderedSample:
    """Values without ground truth are NaN."""

    gbuffer: GBuffer
    color: Tensor  # [H, W, 3] linear, inpainted over the background
    ground_truth: Tensor  # [H, W, 9] linear base color, metallic, roughness, glass, text mask, slopes of the height
    shading: Tensor  # [P, 9] as `SceneShader.shade_points` returns it
    side_views: list[SideView]
    side_shading: Tensor  # [V, M, 9]


def render_sample(
    scene: TrainingScene,
    material_function: MaterialFunction,
    environment: RandomEnvironment,
    rng: Generator,
    *,
    with_print: bool,
) -> RenderedSample:
    """Render `scene` from a random view. with_print: add a decal of printed shapes and text."""
    gbuffer = scene.render_random_view(rng)
    view_direction = -gbuffer.camera.rotation[2]
    side_views = render_side_views(scene.surface, gbuffer.camera)
    if with_print:
        material_function = add_print_decal(material_function, scene.surface, view_direction, rng)
    lighting = sample_metered_lighting(environment.panorama, view_direction, rng)
    shader = SceneShader(scene, material_function, environment.environment_map, lighting)

    def shade_pixels(view: GBuffer, indices: Tensor | slice) -> tuple[Tensor, Tensor]:
        points = SurfaceSamples(view.triangle_indices, view.positions, view.normals * view.facing_sign)
        return shader.shade_points(view.camera, points[indices], view.facing_sign[indices])

    materials, shading = shade_pixels(gbuffer, slice(None))
    normals = materials[:, MATERIAL_NORMAL]
    normals = normals / (normals * gbuffer.normals).sum(1, keepdim=True).clamp(min=MIN_NORMAL_COSINE)
    slopes = (compute_pixel_tangents(gbuffer) @ (gbuffer.normals - normals)[..., None])[..., 0]
    text_mask = materials[:, MATERIAL_TEXT, None]
    glass = torch.zeros_like(text_mask)
    channels = torch.cat([shading[:, SHADING_ACTUAL], materials[:, PBR], glass, text_mask, slopes], 1)
    image = inpaint_push_pull(gbuffer.scatter_to_image(channels), gbuffer.mask.float())
    color, ground_truth = blur_image(image, PIXEL_FILTER_SIGMA).split([3, TRUTH_CHANNEL_COUNT], -1)
    side_shading = torch.stack([shade_pixels(view.gbuffer, view.sample_indices)[1] for view in side_views])
    return RenderedSample(gbuffer, color, ground_truth, shading, side_views, side_shading)
