"""Projects Gaussians, and sorts those that overlap each image tile from front to back."""

import math

import numpy as np
import torch

from burnish.compute.kernel import Kernel, device_function, f32, split_into_chunks, u32
from burnish.compute.vector_math import HALF, ONE, ZERO, add_scaled, cross_product, dot_product, load_vector
from burnish.rasterization.camera import PinholeCamera
from burnish.splat_constants import MAX_FRUSTUM_RATIO, SLOPE_BIAS
from burnish.splatting.gaussians import Gaussians, SplatSettings

CHUNK_SIZE = 1024  # consecutive Gaussians per CPU thread
MAX_DEPTH_BITS = 24
DEPTH_RANGE = 4  # of the sort keys, centered on the origin
MIN_OPACITY_2D = 1e-5

# The columns of a projected Gaussian. At an offset (dx, dy) from its mean, alpha is OPACITY * exp(-power), where
# power = CONIC_XX * dx * dx + CONIC_XY * dx * dy + CONIC_YY * dy * dy. It is truncated at MAX_POWER.
MEAN_X, MEAN_Y, CONIC_XX, CONIC_XY, CONIC_YY, OPACITY, MAX_POWER, DEPTH = range(8)
# The columns of its bounding box, in pixels, inclusive. LEFT is -1 if it is culled.
LEFT, RIGHT, TOP, BOTTOM = range(4)
# The elements of `TileBins.uniforms`.
FOCAL_LENGTH, IS_ORTHOGRAPHIC, NEAR, LOW_PASS_VARIANCE, MIN_ALPHA, MIN_TRANSMITTANCE = range(6)


class TileBins:
    def __init__(self, gaussians: Gaussians, camera: PinholeCamera, settings: SplatSettings, tile_bits: int) -> None:
        """A tile has 2 ** tile_bits pixels per side."""
        means = gaussians.means
        gaussian_count = len(gaussians)
        tiles_per_row, tiles_per_column = (-(-side >> tile_bits) for side in (camera.width, camera.height))
        self.tile_count = tiles_per_row * tiles_per_column
        self.projected = means.new_empty(gaussian_count, 8)
        self.boxes = means.new_empty(gaussian_count, 4, dtype=torch.int16)
        self.uniforms = means.new_tensor(
            [
                camera.focal_length,
                camera.orthographic,
                camera.near,
                settings.low_pass_variance,
                settings.min_alpha,
                settings.min_transmittance,
            ]
        )
        chunk_count, chunk_size = split_into_chunks(means, CHUNK_SIZE)
        key_counts = means.new_zeros(chunk_count + 1, dtype=torch.int64)
        inputs = (means, gaussians.axes.flatten(1), gaussians.opacities)
        view = (camera.world_to_camera, camera.position[None], self.uniforms, camera.height, camera.width)
        project_gaussians(chunk_count, chunk_size, *inputs, *view, tile_bits, self.projected, self.boxes, key_counts)

        # One sort key for each Gaussian in each tile that it overlaps: the tile, then the depth, then its index.
        key_starts = key_counts.cumsum(0)
        index_bits = max(1, gaussian_count - 1).bit_length()
        depth_bits = min(MAX_DEPTH_BITS, 63 - index_bits - self.tile_count.bit_length())
        keys = key_starts.new_empty(int(key_starts[-1]))
        min_depth = float(camera.world_to_camera[2, 3]) - DEPTH_RANGE / 2
        key_format = (tile_bits, tiles_per_row, min_depth, depth_bits, index_bits)
        write_sort_keys(chunk_count, chunk_size, self.projected, self.boxes, key_starts, *key_format, keys)
        if keys.device.type == "cpu":
            keys.numpy().sort()  # several times faster than torch's
        else:
            keys = keys.sort().values
        min_tile_keys = torch.arange(self.tile_count + 1, device=keys.device) << depth_bits + index_bits
        tile_starts = torch.searchsorted(keys, min_tile_keys)
        self.kernel_arguments = (keys, tile_starts, tile_bits, tiles_per_row, index_bits)


@device_function
def _get_pixel_range(center: float, radius: float, size: int) -> tuple[int, int]:
    """The first and the last pixel along one axis."""
    low, high = center - radius + ONE, center + radius + ONE
    return int(min(max(low, ZERO), f32(size))), int(min(max(high, ZERO), f32(size))) - 1


@Kernel
def project_gaussians(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    means: np.ndarray,  # [N, 3]
    axes: np.ndarray,  # [N, 6] for 2D Gaussians, or [N, 9]
    opacities: np.ndarray,  # [N]
    world_to_camera: np.ndarray,  # [3, 4]
    camera_position: np.ndarray,  # [1, 4]
    uniforms: np.ndarray,  # [6]
    height: int,
    width: int,
    tile_bits: int,
    projected: np.ndarray,  # [N, 8] output
    boxes: np.ndarray,  # [N, 4] output
    key_counts: np.ndarray,  # [chunk count + 1] output from index 1: the tile overlaps of each chunk
) -> None:
    focal_length = uniforms[FOCAL_LENGTH]
    perspective = ONE - uniforms[IS_ORTHOGRAPHIC]
    near = uniforms[NEAR]
    low_pass = uniforms[LOW_PASS_VARIANCE]
    min_alpha = uniforms[MIN_ALPHA]
    right_axis = load_vector(world_to_camera, 0, 0)
    down_axis = load_vector(world_to_camera, 1, 0)
    forward_axis = load_vector(world_to_camera, 2, 0)
    origin = load_vector(camera_position, 0, 0)
    max_x, max_y = f32(MAX_FRUSTUM_RATIO / 2 * width), f32(MAX_FRUSTUM_RATIO / 2 * height)
    for chunk in range(thread_index, key_counts.shape[0] - 1, thread_count):
        key_count = 0
        for index in range(u32(chunk * chunk_size), u32(min((chunk + 1) * chunk_size, means.shape[0]))):
            boxes[index, LEFT] = -1
            mean = load_vector(means, index, 0)
            a, b = load_vector(axes, index, 0), load_vector(axes, index, 3)
            if axes.shape[1] == 6:
                # Scaled so that its fourth power does not underflow.
                normal = add_scaled((ZERO, ZERO, ZERO), cross_product(a, b), f32(1e6))
                if dot_product(normal, add_scaled(origin, mean, -perspective)) <= 0:
                    continue
                gradient = cross_product(cross_product(normal, forward_axis), normal)  # of depth, within the plane
                squared_length = max(dot_product(a, a), dot_product(b, b))
                step = (squared_length / (dot_product(gradient, gradient) + f32(1e-36))) ** HALF
                mean = add_scaled(mean, gradient, f32(-SLOPE_BIAS) * step)
            depth = dot_product(mean, forward_axis) + world_to_camera[2, 3]
            if depth < near:
                continue
            scale = focal_length / (ONE + perspective * (depth - ONE))
            x = (dot_product(mean, right_axis) + world_to_camera[0, 3]) * scale
            y = (dot_product(mean, down_axis) + world_to_camera[1, 3]) * scale

            # The rows of the projection's Jacobian, before `scale`, and the covariance that they project to.
            jacobian_x = add_scaled(right_axis, forward_axis, -min(max(x, -max_x), max_x) * perspective / focal_length)
            jacobian_y = add_scaled(down_axis, forward_axis, -min(max(y, -max_y), max_y) * perspective / focal_length)
            c = load_vector(axes, index, 6) if axes.shape[1] == 9 else (ZERO, ZERO, ZERO)
            u = (
                dot_product(a, jacobian_x) * scale,
                dot_product(b, jacobian_x) * scale,
                dot_product(c, jacobian_x) * scale,
            )
            v = (
                dot_product(a, jacobian_y) * scale,
                dot_product(b, jacobian_y) * scale,
                dot_product(c, jacobian_y) * scale,
            )
            xx, xy, yy = dot_product(u, u), dot_product(u, v), dot_product(v, v)
            determinant = dot_product(cross_product(u, v), cross_product(u, v))
            inverse_filtered_determinant = ONE / (determinant + low_pass * (xx + yy + low_pass))
            xx, yy = xx + low_pass, yy + low_pass
            opacity = opacities[index] * (determinant * inverse_filtered_determinant) ** HALF
            if opacity < (f32(MIN_OPACITY_2D) if axes.shape[1] == 6 else min_alpha):
                continue

            max_power = f32(math.log((max(opacity, ONE) if axes.shape[1] == 6 else opacity) / min_alpha))
            x, y = x + f32(width - 1) * HALF, y + f32(height - 1) * HALF
            left, right = _get_pixel_range(x, (f32(2) * max_power * xx) ** HALF, width)
            top, bottom = _get_pixel_range(y, (f32(2) * max_power * yy) ** HALF, height)
            if left > right or top > bottom:
                continue
            boxes[index, LEFT], boxes[index, RIGHT] = left, right
            boxes[index, TOP], boxes[index, BOTTOM] = top, bottom
            projected[index, MEAN_X], projected[index, MEAN_Y] = x, y
            projected[index, CONIC_XX] = HALF * yy * inverse_filtered_determinant
            projected[index, CONIC_XY] = -xy * inverse_filtered_determinant
            projected[index, CONIC_YY] = HALF * xx * inverse_filtered_determinant
            projected[index, OPACITY] = opacity
            projected[index, MAX_POWER] = max_power
            projected[index, DEPTH] = depth
            tile_column_count = (right >> tile_bits) - (left >> tile_bits) + 1
            tile_row_count = (bottom >> tile_bits) - (top >> tile_bits) + 1
            key_count += tile_column_count * tile_row_count
        key_counts[chunk + 1] = key_count


@Kernel
def write_sort_keys(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    projected: np.ndarray,  # [N, 8]
    boxes: np.ndarray,  # [N, 4]
    key_starts: np.ndarray,  # [chunk count + 1]
    tile_bits: int,
    tiles_per_row: int,
    min_depth: float,
    depth_bits: int,
    index_bits: int,
    keys: np.ndarray,  # output
) -> None:
    max_level = (1 << depth_bits) - 1
    for chunk in range(thread_index, key_starts.shape[0] - 1, thread_count):
        cursor = key_starts[chunk]
        for index in range(chunk * chunk_size, min((chunk + 1) * chunk_size, boxes.shape[0])):
            if boxes[index, LEFT] >= 0:
                depth_level = int((projected[index, DEPTH] - min_depth) * (1 / DEPTH_RANGE) * max_level)
                low_bits = min(max_level, max(0, depth_level)) << index_bits | index
                top, bottom = int(boxes[index, TOP]) >> tile_bits, int(boxes[index, BOTTOM]) >> tile_bits
                left, right = int(boxes[index, LEFT]) >> tile_bits, int(boxes[index, RIGHT]) >> tile_bits
                for row in range(top, bottom + 1):
                    for column in range(left, right + 1):
                        keys[cursor] = (row * tiles_per_row + column) << (depth_bits + index_bits) | low_bits
                        cursor += 1
