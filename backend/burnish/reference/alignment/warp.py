"""Warps an image to the mesh's silhouette with radial basis functions, since no reference matches the mesh exactly."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.compute.segment_ops import segment_sum
from burnish.geometry.gbuffer import GBuffer, render_gbuffer
from burnish.geometry.surface import Surface
from burnish.imaging import inpaint_push_pull, make_pixel_centers, resize_image, sample_image
from burnish.rasterization.camera import OrbitCamera
from burnish.reference.alignment.contour import match_contours, trace_contours
from burnish.reference.foreground import Foreground

WORKING_SIZE = 640  # pixels along the longer side of the G-buffer
MIN_CROP_SIZE = 8  # pixels

# Columns of the per-point terms of the normal equations: the outer product of the normal, then the right-hand side.
XX = 0
XY = 1
YY = 3
RHS = slice(4, 6)


@dataclass(frozen=True)
class WarpConfig:
    crop_margin_fraction: float = 0.015  # of the mesh's projected size
    max_upsampling: float = 1.5  # of the reference, in `AlignedImage.high_res_color`
    target_high_res_size: int = 1600  # pixels; a smaller reference is upsampled toward this
    max_contour_upsampling: float = 4  # of the foreground, before its contour is traced
    contour_point_count: int = 900
    normal_weight: float = 0.02  # fraction of the image size; see `match_contours`

    rbf_levels: tuple[tuple[int, float], ...] = ((3, 6.0), (7, 2.5), (15, 0.6))  # centers per side, and amplitude
    rbf_amplitude_divisor: float = 3
    ridge: float = 6
    iteration_count: int = 12  # of both phases
    coarse_iteration_count: int = 8  # the coarse phase also follows distant outliers
    coarse_quantile: float = 0.95  # of the match distances; sets the scale of the robust weights
    fine_quantile: float = 0.8
    robust_scale: float = 2  # multiple of that quantile
    robust_offset: float = 2  # pixels
    convergence_threshold: float = 0.08  # pixels; a smaller mean update ends the phase
    flow_grid_size: int = 48
    displacement_error_weight: float = 0.25  # alignment error per pixel of contour displacement


DEFAULT_CONFIG = WarpConfig()


@dataclass(frozen=True)
class AlignedImage:
    """An image in the frame of a G-buffer of the mesh."""

    gbuffer: GBuffer
    color: Tensor  # [H, W, 3] linear, dilated beyond the foreground
    alpha: Tensor  # [H, W] the foreground's coverage
    high_res_color: Tensor  # [H', W', 3] the same image at full resolution
    alignment_error: float  # the estimated remaining misalignment, in pixels
    opacity_mask: Tensor | None = None  # [H', W', 1] from `Foreground.opacity_mask`


def render_cropped_gbuffer(
    surface: Surface,
    camera: OrbitCamera,
    image_shape: tuple[int, ...],
    size: int,
    config: WarpConfig = DEFAULT_CONFIG,
) -> tuple[GBuffer, Tensor, float]:
    """Render the part of the mesh inside the image, with a longer side of `size` pixels.

    Also returns the crop's origin [2] and scale factor.
    """
    pixel_coords = camera.project(surface.positions)[:, :2]
    image_size = pixel_coords.new_tensor(image_shape[::-1])
    low = pixel_coords.amin(0).clamp(0 * image_size, image_size - 2)
    high = pixel_coords.amax(0).clamp(0 * image_size + 2, image_size)
    margin = config.crop_margin_fraction * (high - low).max() + 1
    low = (low - margin).clamp(min=0)
    high = torch.minimum(high + margin, image_size)
    scale_factor = size / float((high - low).max())
    width, height = ((high - low) * scale_factor).floor().long().clamp(min=MIN_CROP_SIZE).tolist()
    return render_gbuffer(surface, camera.crop_and_scale(low, scale_factor), height, width), low, scale_factor


def warp_to_silhouette(
    surface: Surface,
    foreground: Foreground,
    camera: OrbitCamera,
    size: int = WORKING_SIZE,
    config: WarpConfig = DEFAULT_CONFIG,
) -> AlignedImage:
    gbuffer, origin, scale_factor = render_cropped_gbuffer(surface, camera, foreground.alpha.shape, size, config)
    height, width = gbuffer.mask.shape
    flow, alignment_error = _estimate_flow(gbuffer.mask, foreground, origin, scale_factor, config)
    resolution_scale = max(
        1, min(config.max_upsampling / scale_factor, max(1 / scale_factor, config.target_high_res_size / size))
    )
    row_count, column_count = round(height * resolution_scale), round(width * resolution_scale)

    def warp_image(image: Tensor, mode: str) -> Tensor:
        pixel_size = foreground.alpha.new_tensor([width / column_count, height / row_count])
        coords = make_pixel_centers((row_count, column_count), pixel_size.device) * pixel_size
        return sample_image(image, (coords + resize_image(flow, row_count, column_count)) / scale_factor + origin, mode)

    high_res_color = warp_image(foreground.dilate_colors(), "bicubic").clamp(min=0)
    alpha = resize_image(warp_image(foreground.alpha[..., None], "bilinear"), height, width)[..., 0]
    opacity_mask = None
    if foreground.opacity_mask is not None:
        opacity_mask = warp_image(inpaint_push_pull(foreground.opacity_mask, foreground.alpha), "bilinear")
    color = resize_image(high_res_color, height, width)
    return AlignedImage(gbuffer, color, alpha, high_res_color, alignment_error, opacity_mask)


def render_warped_silhouette(
    surface: Surface,
    foreground: Foreground,
    camera: OrbitCamera,
    image_shape: tuple[int, ...],
    config: WarpConfig = DEFAULT_CONFIG,
) -> Tensor:
    """[H, W] the mesh's silhouette, warped to the full image that `foreground` was cropped from."""
    image_camera = camera.crop_and_scale(-foreground.origin, 1)
    gbuffer, origin, scale_factor = render_cropped_gbuffer(surface, image_camera, image_shape, WORKING_SIZE, config)
    flow, _ = _estimate_flow(gbuffer.mask, foreground, origin - foreground.origin, scale_factor, config)
    coords = (make_pixel_centers(image_shape, origin.device) - origin) * scale_factor
    coords = coords - sample_image(resize_image(flow, *gbuffer.mask.shape), coords)
    return (sample_image(gbuffer.mask[..., None].float(), coords, padding_mode="zeros")[..., 0] > 0.5).float()


def _estimate_flow(
    mask: Tensor, foreground: Foreground, origin: Tensor, scale_factor: float, config: WarpConfig
) -> tuple[Tensor, float]:
    """The displacement [h, w, 2] from `mask` to the foreground, and the alignment error, in pixels of `mask`."""
    size = max(mask.shape)
    contour_size = round(max(foreground.alpha.shape) * min(scale_factor, config.max_contour_upsampling))
    _, alpha, alpha_scale = foreground.resize_to(contour_size)
    source = trace_contours(mask[None], config.contour_point_count)
    target = trace_contours(alpha[None] > 0.5, config.contour_point_count)
    target.points.div_(alpha_scale).sub_(origin).mul_(scale_factor)
    rest_points = source.points[0].clone()
    basis = _evaluate_rbf_basis(rest_points / size, config)
    iteration = 0
    while iteration < config.iteration_count:
        is_coarse = iteration < config.coarse_iteration_count
        (source_indices,), (target_points,), (normals,) = match_contours(source, target, config.normal_weight * size)
        offsets = target_points - source.points[0, source_indices]
        residuals = (offsets * normals).sum(-1).abs()
        distances = offsets.norm(dim=-1)
        quantile = distances.quantile(config.coarse_quantile if is_coarse else config.fine_quantile)
        weights = 1 / (1 + (distances / (config.robust_offset + config.robust_scale * quantile)).square()) ** 2

        # The normal equations, summed per source point first.
        displacements = ((target_points - rest_points[source_indices]) * normals).sum(-1, keepdim=True)
        terms = torch.cat([(normals[:, :, None] * normals[:, None]).flatten(1), normals * displacements], 1)
        sums = segment_sum(terms * weights[:, None], source_indices, len(rest_points))
        xx, xy, yy = (basis.T @ (basis * sums[:, column, None]) for column in (XX, XY, YY))
        matrix = torch.cat([torch.cat([xx, xy], 1), torch.cat([xy, yy], 1)])
        matrix.diagonal().add_(config.ridge)
        coefficients = torch.linalg.solve(matrix, (sums[:, RHS].T @ basis).flatten()).view(2, -1).T

        warped_points = rest_points + basis @ coefficients
        has_converged = (warped_points - source.points[0]).norm(dim=1).mean() < config.convergence_threshold
        source.points[0] = warped_points
        phase_end = config.coarse_iteration_count if is_coarse else config.iteration_count
        iteration = phase_end if has_converged else iteration + 1

    grid_size = config.flow_grid_size
    grid = make_pixel_centers((grid_size, grid_size), mask.device) / grid_size
    grid = grid * rest_points.new_tensor(mask.shape[::-1]) / size
    flow = (_evaluate_rbf_basis(grid.flatten(0, 1), config) @ coefficients).view(grid_size, grid_size, 2)
    # The further the contour moved, the more uncertain is the interior.
    mean_displacement = (source.points[0] - rest_points).norm(dim=-1).mean()
    return flow, float(residuals.mean() + config.displacement_error_weight * mean_displacement)


def _evaluate_rbf_basis(coords: Tensor, config: WarpConfig) -> Tensor:
    """[N, K] Gaussian basis functions of all levels, at coords [N, 2] in the unit square."""
    levels = []
    for center_count, amplitude in config.rbf_levels:
        centers = torch.linspace(0, 1, center_count, device=coords.device)
        exponents = -0.5 * ((coords.T[..., None] - centers) * (center_count - 1)).square()
        # Small values are clamped and zeroed, because denormal numbers are slow.
        x_basis, y_basis = exponents.clamp(min=-20).exp()
        basis = (x_basis[:, :, None] * y_basis[:, None]).flatten(1)
        levels.append(amplitude / config.rbf_amplitude_divisor * basis.masked_fill(basis < 1e-4, 0))
    return torch.cat(levels, 1)
