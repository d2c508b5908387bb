"""Slow, straightforward reference implementations of the kernels, and random inputs for comparing the two."""

import sys
import threading
import time

import numpy as np
import torch

from burnish.compute.kernel import THREADS_PER_BLOCK
from burnish.rasterization.camera import PinholeCamera, axis_angle_to_matrix
from burnish.splat_constants import SLOPE_BIAS
from burnish.splatting.gaussians import SETTINGS_2D, Gaussians, SplatSettings

GSPLAT_SETTINGS = SplatSettings(low_pass_variance=0.3, min_alpha=1 / 255, min_transmittance=1e-4)


def make_random_triangles(view_count, triangle_count, height, width, seed=0):
    rng = np.random.default_rng(seed)
    vertices = rng.uniform([-4, -4, -1], [width + 4, height + 4, 1], (view_count, 3 * triangle_count, 3))
    return torch.tensor(vertices.astype(np.float32)), torch.arange(3 * triangle_count, dtype=torch.int32).view(-1, 3)


def rasterize_reference(screen_vertices, triangles, height, width):
    index = np.full((len(screen_vertices), height, width), -1)
    depth = np.full(index.shape, 1e9)
    for view, row, column in np.ndindex(index.shape):
        for triangle_index, corners in enumerate(screen_vertices[view][triangles.long()].double().numpy()):
            barycentrics = np.linalg.solve(np.vstack([corners[:, :2].T, np.ones(3)]), [column + 0.5, row + 0.5, 1])
            fragment_depth = barycentrics @ corners[:, 2]
            if barycentrics.min() >= 0 and fragment_depth < depth[view, row, column]:
                index[view, row, column] = triangle_index
                depth[view, row, column] = fragment_depth
    return index, depth


def assert_rasterization_matches(actual, screen_vertices, triangles, height, width):
    actual_index, actual_depth = actual
    expected_index, expected_depth = rasterize_reference(screen_vertices, triangles, height, width)
    assert 0.2 < (expected_index >= 0).mean() < 1
    np.testing.assert_array_equal(np.asarray(actual_index), expected_index)
    np.testing.assert_allclose(np.asarray(actual_depth), expected_depth, atol=1e-4)


def make_sphere_points(count, seed):
    """Positions, normals and groups."""
    normals = torch.nn.functional.normalize(torch.randn(count, 3, generator=torch.Generator().manual_seed(seed)))
    return 0.9 * normals, normals, torch.zeros(count, dtype=torch.long)


def find_nearest_reference(samples, queries, spacing):
    sample_positions, sample_normals, _ = samples
    query_positions, query_normals, _ = queries
    position_costs = torch.cdist(query_positions, sample_positions).square()
    normal_costs = torch.cdist(query_normals, sample_normals).square() * 4 * spacing**2
    return (position_costs + normal_costs).argmin(1)


def make_random_gaussians(count, axis_count, seed=0):
    """Gaussians and their colors."""
    rng = torch.Generator().manual_seed(seed)
    means = 1.4 * torch.rand(count, 3, generator=rng) - 0.7
    axes = 0.09 * torch.randn(count, axis_count, 3, generator=rng)
    opacities = 0.2 + 1.4 * torch.rand(count, generator=rng)
    return Gaussians(means, axes, opacities), torch.rand(count, 3, generator=rng)


def make_pinhole_camera(height, width, orthographic=False):
    rotation = axis_angle_to_matrix(torch.tensor([0.3, -0.5, 0.2]))
    world_to_camera = torch.cat([rotation, torch.tensor([[0.1], [-0.05], [2.5]])], 1)
    return PinholeCamera(world_to_camera, width * (0.5 if orthographic else 1.2), height, width, orthographic)


def splat_reference(means, covariances, opacities, colors, camera, settings, is_3d=False):
    """[H, W, 4] antialiased Gaussian splatting."""
    rotation, translation = np.split(camera.world_to_camera.double().numpy(), [3], 1)
    local_means = np.asarray(means) @ rotation.T + translation.T
    image_size = np.array([camera.width, camera.height])
    max_tangent = 0.65 * image_size / camera.focal_length
    pixel_centers = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), -1) + 0.5
    image = np.zeros((camera.height, camera.width, 4))
    is_terminated = np.zeros(image.shape[:2], bool)
    for index in local_means[:, 2].argsort():
        x, y, z = local_means[index]
        if camera.orthographic:
            jacobian = np.eye(2, 3)
        else:
            jacobian = np.c_[np.eye(2), -np.clip([x / z, y / z], -max_tangent, max_tangent)] / z
        center = camera.focal_length * np.array([x, y]) / (1 if camera.orthographic else z) + image_size / 2
        projected = (
            camera.focal_length**2 * jacobian @ rotation @ np.asarray(covariances[index]) @ rotation.T @ jacobian.T
        )
        filtered = projected + settings.low_pass_variance * np.eye(2)
        offsets = pixel_centers - center
        power = np.einsum("hwa,ab,hwb->hw", offsets, np.linalg.inv(filtered), offsets) / 2
        peak_alpha = float(opacities[index]) * np.sqrt(max(0, np.linalg.det(projected)) / np.linalg.det(filtered))
        alpha = peak_alpha * np.exp(-power)
        transmittance = 1 - image[..., 3]
        min_alpha = settings.min_alpha * (1 if is_3d else min(1, peak_alpha))
        contributes = (alpha > min_alpha) & (transmittance > settings.min_transmittance)
        weight = alpha.clip(max=0.999) * transmittance * contributes
        if is_3d:  # the Gaussian that would terminate a pixel is excluded
            is_terminated |= transmittance - weight <= settings.min_transmittance
            weight *= ~is_terminated
        image += weight[..., None] * [*colors[index].tolist(), 1]
    return image


def assert_splatting_matches(actual, gaussians, colors, camera, tolerance=0.003, settings_2d=SETTINGS_2D):
    means, axes = gaussians.means, gaussians.axes
    is_3d = axes.shape[1] == 3
    is_rendered = torch.ones(len(means), dtype=torch.bool)
    if not is_3d:
        view_vectors = camera.position[:3] - camera.position[3] * means
        is_rendered = (torch.linalg.cross(axes[:, 0], axes[:, 1]) * view_vectors).sum(1) > 0
        gradients = torch.linalg.pinv(axes) @ axes @ camera.world_to_camera[2, :3]
        means = means - SLOPE_BIAS * axes.norm(dim=2).amax(1)[:, None] * gradients / gradients.norm(dim=1, keepdim=True)
    inputs = (values[is_rendered] for values in (means, axes.mT @ axes, gaussians.opacities, colors))
    expected = splat_reference(*inputs, camera, GSPLAT_SETTINGS if is_3d else settings_2d, is_3d)
    assert 0.1 < expected[..., 3].mean() < 0.9
    # A pixel exactly on a Gaussian's cutoff may round either way.
    assert np.quantile(np.abs(np.asarray(actual) - expected), 0.995) < tolerance


def cast_ray_reference(vertices, triangles, origin, direction):
    """The distance to the nearest hit, or infinity."""
    hit_distance = np.inf
    for a, b, c in vertices[triangles.long()].double().numpy():
        u, v, t = np.linalg.solve(np.stack([b - a, c - a, -direction], 1), origin - a)
        if min(u, v, 1 - u - v) >= 0 and t > 1e-4:
            hit_distance = min(hit_distance, t)
    return hit_distance


def to_numpy_arguments(arguments):
    return tuple(value.contiguous().numpy() if isinstance(value, torch.Tensor) else value for value in arguments)


def simulate_kernel(kernel, item_count, *arguments):
    """Replaces `Kernel.__call__` in a process in which numba's CUDA simulator is enabled."""
    from numba.cuda.simulator.kernel import BlockThread

    from burnish.compute.kernel_cuda import launch_kernel

    # A thread that is preempted inside an atomic stalls the others for minutes. So disable preemption, and make the
    # simulator's polling loop yield.
    sys.setswitchinterval(10)
    BlockThread.is_alive = lambda thread: time.sleep(0) or threading.Thread.is_alive(thread)
    launch_kernel(kernel.body, item_count, THREADS_PER_BLOCK, to_numpy_arguments(arguments))
