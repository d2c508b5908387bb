"""Predicts a reference's materials on the mesh in the reference's pose, and carries them back to the rest pose."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.geometry.gbuffer import GBuffer
from burnish.geometry.sampling import SurfaceSamples, compute_component_statistics
from burnish.geometry.surface import Surface
from burnish.imaging import (
    apply_smoothstep,
    blur_image,
    compute_gradient_magnitude,
    inpaint_push_pull,
    resize_image,
    sample_image,
    sample_nearest,
)
from burnish.intrinsics.delight import delight_image
from burnish.intrinsics.lighting.estimation import build_environment_shadow_maps
from burnish.intrinsics.material_view import MaterialView
from burnish.intrinsics.prediction import predict_materials
from burnish.models.networks import Networks
from burnish.rasterization.camera import make_square_cameras
from burnish.reference.alignment.warp import WORKING_SIZE, AlignedImage, render_cropped_gbuffer, warp_to_silhouette
from burnish.reference.foreground import Foreground
from burnish.reference.pose.estimation import Pose


@dataclass(frozen=True)
class PosedViewConfig:
    """Lengths are in pixels."""

    depth_tolerance: float = 5  # between a point and the posed surface that is visible at its pixel
    min_n_dot_v: float = 0.1  # in the reference's pose
    max_flow_gradient: float = 3  # a larger one is an occlusion edge of the rest pose
    edge_sigma: float = 1
    edge_range: tuple[float, float] = (0.5, 0.95)  # smoothstep edges on the blurred mask of valid pixels


DEFAULT_CONFIG = PosedViewConfig()


def predict_posed_materials(
    networks: Networks, surface: Surface, foreground: Foreground, pose: Pose, config: PosedViewConfig = DEFAULT_CONFIG
) -> tuple[MaterialView, AlignedImage]:
    """The material view and the image, both as if the reference showed `surface` in its rest pose."""
    posed = pose.surface
    aligned = warp_to_silhouette(posed, foreground, pose.camera)
    shadow_maps = build_environment_shadow_maps(posed)
    delighting = delight_image(posed, shadow_maps, aligned)
    view = predict_materials(networks, posed, compute_component_statistics(posed), shadow_maps, aligned, delighting)

    camera = make_square_cameras(pose.rest_camera.rotation, WORKING_SIZE, float(pose.rest_camera.perspective))
    gbuffer, _, _ = render_cropped_gbuffer(surface, camera, (WORKING_SIZE, WORKING_SIZE), WORKING_SIZE)
    flow, validity = _project_to_pose(gbuffer, posed, view.gbuffer, config)
    pixel_coords = gbuffer.gather_pixels(flow)
    height, width = gbuffer.mask.shape
    resolution_scale = len(view.maps) / len(view.gbuffer.mask)
    high_res_flow = resize_image(flow, round(height * resolution_scale), round(width * resolution_scale))
    high_res_flow = high_res_flow / flow.new_tensor(view.gbuffer.mask.shape[::-1])

    def warp_map(image: Tensor) -> Tensor:
        return sample_image(image, high_res_flow * flow.new_tensor(image.shape[1::-1]))

    def warp_pixels(values: Tensor) -> Tensor:
        image = view.gbuffer.scatter_to_image(values.view(len(values), -1))
        return sample_image(image, pixel_coords).view(-1, *values.shape[1:])

    points = SurfaceSamples(gbuffer.triangle_indices, gbuffer.positions, gbuffer.normals)
    rest_view = MaterialView(
        gbuffer=gbuffer,
        maps=warp_map(view.maps),
        confidence=warp_pixels(view.confidence) * validity * pose.compute_confidence(points),
        text_mask=warp_pixels(view.text_mask),
        non_repeatable_mask=warp_pixels(view.non_repeatable_mask),
        regions=torch.nn.functional.normalize(warp_pixels(view.regions) + 1e-6, p=1, dim=1),
        label_mask=None if view.label_mask is None else warp_pixels(view.label_mask),
    )
    high_res_color = warp_map(aligned.high_res_color)
    alpha = gbuffer.scatter_to_image(sample_nearest(aligned.alpha, pixel_coords))
    color = resize_image(high_res_color, height, width)
    return rest_view, AlignedImage(gbuffer, color, alpha, high_res_color, aligned.alignment_error)


def _project_to_pose(
    gbuffer: GBuffer, posed: Surface, posed_gbuffer: GBuffer, config: PosedViewConfig
) -> tuple[Tensor, Tensor]:
    """The coordinates [H, W, 2] in `posed_gbuffer` of the pixels of `gbuffer`, and their visibility [P] there."""
    camera = posed_gbuffer.camera
    positions, normals = posed.interpolate_points(gbuffer.triangle_indices, gbuffer.barycentrics)
    pixel_coords, depth = camera.project(positions).split([2, 1], 1)
    depth_errors = (depth[:, 0] - sample_nearest(posed_gbuffer.depth, pixel_coords)).abs() * camera.scale
    n_dot_v = (normals * gbuffer.facing_sign * camera.get_view_directions(positions)).sum(1)
    is_inside = ((pixel_coords > 0) & (pixel_coords < depth.new_tensor(posed_gbuffer.mask.shape[::-1]))).all(1)
    is_visible = is_inside & (depth_errors < config.depth_tolerance) & (n_dot_v > config.min_n_dot_v)

    # The maps are resampled across an occlusion edge of the rest pose, which mixes in whatever lies between its sides.
    flow = inpaint_push_pull(gbuffer.scatter_to_image(pixel_coords), gbuffer.mask.float())
    is_edge = gbuffer.gather_pixels(compute_gradient_magnitude(flow)) > config.max_flow_gradient
    invalid = gbuffer.scatter_to_image((is_edge | ~is_visible).float())
    validity = apply_smoothstep(blur_image(1 - invalid[..., None], config.edge_sigma)[..., 0], *config.edge_range)
    return flow, gbuffer.gather_pixels(validity * (1 - invalid))
