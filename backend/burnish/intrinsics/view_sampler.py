"""Samples material views at surface points. Where several views see a point, the more frontal ones dominate."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from burnish.compute.kernel import Kernel, device_function, f32, split_into_chunks, u32
from burnish.compute.vector_math import (
    EPSILON,
    ONE,
    ZERO,
    Vector,
    add_scaled,
    apply_smoothstep_scalar,
    dot_product,
    load_vector,
    store_vector,
    transform_vector,
)
from burnish.geometry.sampling import SurfaceSamples
from burnish.imaging.resampling import get_bilinear_taps, interpolate_channel, interpolate_vector
from burnish.intrinsics.material_view import COLOR_OFFSET, MATERIAL_CHANNEL_COUNT, SCALARS_OFFSET, MaterialView

CHUNK_SIZE = 512
MIN_NORMAL_COSINE = f32(0.35)  # between a point's normal and that of the pixel that it projects to
N_DOT_V_OFFSET = f32(0.05)  # keeps the weight of a grazing view positive
FRONTAL_N_DOT_V_START = f32(0.5)  # smoothstep edges for `BlendLayer.frontal_only`
FRONTAL_N_DOT_V_END = f32(0.65)

# Column offsets in a pixel of `geometry`.
NORMAL = 0
DEPTH = 3
DEPTH_TOLERANCE = 4
CONFIDENCE = 5  # one column for each `Exclusion`
TEXT_MASK = 8
GEOMETRY_COLUMN_COUNT = 9

# Column offsets in a row of `cameras`, which starts with the 3 x 3 rotation.
FORWARD = 6
PERSPECTIVE = 9
SCALE = 10
CENTER = 11
MAP_SCALE = 13  # map pixels per G-buffer pixel, in x and y
VIEW_WEIGHT = 15
BACKFACE_THRESHOLD = 16
CAMERA_COLUMN_COUNT = 17

# Column offsets in a row of `layouts`: the height, width and first pixel of a view in `geometry`, and in `maps`.
GEOMETRY_LAYOUT = 0
MAPS_LAYOUT = 3
LAYOUT_COLUMN_COUNT = 6

# Columns of `layers`, in the order of the fields of `BlendLayer`.
MIN_CONFIDENCE = 0
FULL_CONFIDENCE = 1
EXCLUSION = 2
FRONTAL_ONLY = 3
DEPTH_MARGIN = 4
USES_COUNTERPARTS = 5

TRANSLATION = 9  # column offset in a row of `transforms`, after the 3 x 3 matrix

# Column offsets in a row of `counterparts`, which starts with a position.
COUNTERPART_NORMAL = 3
COUNTERPART_OPACITY = 6
COUNTERPART_COLUMN_COUNT = 7


@dataclass(frozen=True)
class ViewSamplingConfig:
    min_backface_fraction: float = 0.002  # of a view's pixels; above it, the view shows the inside of the surface
    backface_threshold: float = 0.3  # points with a larger dot product of normal and view ray are culled
    two_sided_backface_threshold: float = 9  # for a view of the inside; it disables culling
    depth_tolerance: float = 0.006  # surface radii
    slope_depth_tolerance: float = 1.5  # pixels, divided by n_dot_v
    min_n_dot_v: float = 0.15  # limits the slope term


DEFAULT_CONFIG = ViewSamplingConfig()


class Exclusion(IntEnum):
    """The mask of `MaterialView` whose pixels a layer does not sample."""

    NONE = 0
    LABEL = 1
    NON_REPEATABLE = 2


class BlendLayer(NamedTuple):
    """One lookup in the views. Its opacity is the smoothstep of the confidence between the first two fields."""

    min_confidence: float = 0
    full_confidence: float = 1e-9
    exclusion: Exclusion = Exclusion.NONE
    frontal_only: bool = False  # excludes views at a grazing angle
    depth_margin: float = 0  # surface radii, for points that lie only approximately on the surface
    # Replaces the layer's transforms, and returns [N, COUNTERPART_COLUMN_COUNT]. All layers use the first one given.
    get_counterparts: Callable[[SurfaceSamples], Tensor] | None = None


class ViewSamples(NamedTuple):
    materials: Tensor  # [N, 6] premultiplied by the layers' coverage
    remaining_weight: Tensor  # [N] the fraction that no layer covers
    confidence: Tensor  # [N] the maximum over the layers
    text_mask: Tensor  # [N] multiplied by the confidence


class MultiViewSampler:
    def __init__(
        self, views: Iterable[MaterialView], device: torch.device, config: ViewSamplingConfig = DEFAULT_CONFIG
    ) -> None:
        cameras = [torch.empty(0, CAMERA_COLUMN_COUNT, device=device)]
        geometry = [torch.empty(0, GEOMETRY_COLUMN_COUNT, device=device)]
        maps = [torch.empty(0, MATERIAL_CHANNEL_COUNT, device=device)]
        layouts = []
        geometry_start = maps_start = 0
        for view in views:
            height, width = view.gbuffer.mask.shape
            map_height, map_width, channel_count = view.maps.shape
            missing_channel_count = MATERIAL_CHANNEL_COUNT - channel_count
            cameras.append(_pack_camera(view, config)[None])
            geometry.append(_pack_geometry(view, config))
            maps.append(
                (pad(view.maps, (0, missing_channel_count)) if missing_channel_count > 0 else view.maps).flatten(0, 1)
            )
            layouts.append([height, width, geometry_start, map_height, map_width, maps_start])
            geometry_start += height * width
            maps_start += map_height * map_width
        self._layouts = torch.tensor(layouts, dtype=torch.int64, device=device).view(-1, LAYOUT_COLUMN_COUNT)
        self._cameras = torch.cat(cameras)
        self._geometry = torch.cat(geometry)
        del geometry
        self._maps = torch.cat(maps)

    def sample_views(self, points: SurfaceSamples, layer: BlendLayer = BlendLayer()) -> ViewSamples:  # noqa: B008
        identity = torch.eye(4, 3, device=self._maps.device).view(1, 1, 12)
        is_valid = identity.new_ones(1, 1, dtype=torch.bool)
        return self.composite_layers(points, [layer], identity, is_valid, 0 * points.triangle_indices)

    def composite_layers(
        self,
        points: SurfaceSamples,
        layers: Sequence[BlendLayer],
        transforms: Tensor,
        is_valid: Tensor,
        component_ids: Tensor,
    ) -> ViewSamples:
        """Composite the layers front to back. A layer samples the views at the transformed point.

        transforms: [K, L, 12] a 3 x 3 matrix and a translation per component and layer. is_valid: [K, L] bool.
        component_ids: [N].
        """
        no_counterparts = self._maps.new_empty(0, COUNTERPART_COLUMN_COUNT)
        counterparts = next((row.get_counterparts(points) for row in layers if row.get_counterparts), no_counterparts)
        materials = self._maps.new_empty(len(points), MATERIAL_CHANNEL_COUNT)
        statistics = self._maps.new_empty(3, len(points))
        composite_view_layers(
            *split_into_chunks(component_ids, CHUNK_SIZE),
            points.positions,
            points.normals,
            component_ids,
            self._maps.new_tensor([(*layer[:-1], layer.get_counterparts is not None) for layer in layers]),
            transforms.flatten(0, 1),
            is_valid,
            counterparts,
            self._cameras,
            self._layouts,
            self._geometry,
            self._maps,
            materials,
            statistics,
        )
        return ViewSamples(materials, *statistics)


def pack_transforms(transforms: Tensor) -> Tensor:
    """[..., 12] the matrix and then the translation of `transforms` [..., 3, 4]."""
    return torch.cat([transforms[..., :3].flatten(-2), transforms[..., 3]], -1)


def _pack_camera(view: MaterialView, config: ViewSamplingConfig) -> Tensor:
    """[CAMERA_COLUMN_COUNT]."""
    gbuffer = view.gbuffer
    camera = gbuffer.camera
    height, width = gbuffer.mask.shape
    map_height, map_width, _ = view.maps.shape
    is_two_sided = int((gbuffer.facing_sign < 0).sum()) > config.min_backface_fraction * len(gbuffer.facing_sign)
    backface_threshold = config.two_sided_backface_threshold if is_two_sided else config.backface_threshold
    scalars = camera.center.new_tensor([map_width / width, map_height / height, view.view_weight, backface_threshold])
    return torch.cat([camera.rotation.flatten(), camera.perspective[None], camera.scale[None], camera.center, scalars])


def _pack_geometry(view: MaterialView, config: ViewSamplingConfig) -> Tensor:
    """[H * W, GEOMETRY_COLUMN_COUNT]."""
    gbuffer = view.gbuffer
    slope_tolerance = config.slope_depth_tolerance / gbuffer.n_dot_v.clamp(min=config.min_n_dot_v)
    columns = [
        gbuffer.normals * gbuffer.facing_sign,
        gbuffer.gather_pixels(gbuffer.depth),
        config.depth_tolerance + slope_tolerance / gbuffer.camera.scale,
        view.confidence,
        view.confidence * (1 - (view.non_repeatable_mask if view.label_mask is None else view.label_mask)),
        view.confidence * (1 - view.non_repeatable_mask),
        view.text_mask,
    ]
    return gbuffer.scatter_to_image(torch.column_stack(columns)).flatten(0, 1)


@device_function
def _project_into_view(
    cameras: np.ndarray,
    layouts: np.ndarray,
    geometry: np.ndarray,
    view: int,
    position: Vector,
    normal: Vector,
    exclusion: int,
    depth_margin: float,
) -> tuple[float, float, float, float, float]:
    """A point's column, row, confidence, n_dot_v and text mask in a view; zeros if it is not visible."""
    perspective = cameras[view, PERSPECTIVE]
    height, width, start = load_vector(layouts, view, GEOMETRY_LAYOUT)
    ray = add_scaled(load_vector(cameras, view, FORWARD), position, perspective)
    if dot_product(normal, ray) > cameras[view, BACKFACE_THRESHOLD]:
        return ZERO, ZERO, ZERO, ZERO, ZERO
    x, y, z = transform_vector(cameras, view, position)
    inverse_w = ONE / (ONE + perspective * z)
    column = cameras[view, CENTER] + x * inverse_w * cameras[view, SCALE]
    row = cameras[view, CENTER + 1] + y * inverse_w * cameras[view, SCALE]
    if ZERO <= column < f32(width) and ZERO <= row < f32(height):
        pixel = u32(start + int(row) * width + int(column))
        depth_tolerance = geometry[pixel, DEPTH_TOLERANCE] + depth_margin
        passes_depth_test = abs(z * inverse_w - geometry[pixel, DEPTH]) < depth_tolerance
        if passes_depth_test and dot_product(load_vector(geometry, pixel, NORMAL), normal) > MIN_NORMAL_COSINE:
            taps = get_bilinear_taps(column, row, height, width, start)
            confidence = interpolate_channel(geometry, taps, u32(CONFIDENCE + exclusion))
            n_dot_v = abs(dot_product(normal, ray)) * dot_product(ray, ray) ** f32(-0.5) + N_DOT_V_OFFSET
            return column, row, confidence, n_dot_v, geometry[pixel, TEXT_MASK]
    return ZERO, ZERO, ZERO, ZERO, ZERO


@Kernel
def composite_view_layers(
    thread_index: int,
    thread_count: int,
    chunk_size: int,
    positions: np.ndarray,  # [N, 3]
    normals: np.ndarray,  # [N, 3]
    component_ids: np.ndarray,  # [N]
    layers: np.ndarray,  # [L, 6]
    transforms: np.ndarray,  # [K * L, 12]
    is_valid: np.ndarray,  # [K, L]
    counterparts: np.ndarray,  # [N, COUNTERPART_COLUMN_COUNT]
    cameras: np.ndarray,  # [V, CAMERA_COLUMN_COUNT]
    layouts: np.ndarray,  # [V, LAYOUT_COLUMN_COUNT]
    geometry: np.ndarray,  # [P, GEOMETRY_COLUMN_COUNT]
    maps: np.ndarray,  # [P', 6]
    materials: np.ndarray,  # [N, 6]
    statistics: np.ndarray,  # [3, N] the last three fields of `ViewSamples`
) -> None:
    for chunk_start in range(thread_index * chunk_size, positions.shape[0], thread_count * chunk_size):
        for point in range(u32(chunk_start), u32(min(chunk_start + chunk_size, positions.shape[0]))):
            color = scalars = (ZERO, ZERO, ZERO)
            remaining_weight = ONE
            max_confidence = max_text_mask = ZERO
            for layer in range(layers.shape[0]):
                if remaining_weight <= ZERO:
                    break
                if not is_valid[u32(component_ids[point]), layer]:
                    continue
                if layers[layer, USES_COUNTERPARTS]:
                    opacity = counterparts[point, COUNTERPART_OPACITY]
                    if opacity <= ZERO:
                        continue
                    position = load_vector(counterparts, point, 0)
                    normal = load_vector(counterparts, point, COUNTERPART_NORMAL)
                else:
                    opacity = ONE
                    transform = u32(component_ids[point] * layers.shape[0] + layer)
                    position = transform_vector(transforms, transform, load_vector(positions, point, 0))
                    position = add_scaled(position, load_vector(transforms, transform, TRANSLATION), ONE)
                    normal = transform_vector(transforms, transform, load_vector(normals, point, 0))
                color_sum = scalars_sum = (ZERO, ZERO, ZERO)
                layer_confidence = weight_sum = ZERO
                exclusion, depth_margin = int(layers[layer, EXCLUSION]), layers[layer, DEPTH_MARGIN]
                for view in range(cameras.shape[0]):
                    column, row, confidence, n_dot_v, text_mask = _project_into_view(
                        cameras, layouts, geometry, view, position, normal, exclusion, depth_margin
                    )
                    if layers[layer, FRONTAL_ONLY]:
                        confidence *= apply_smoothstep_scalar(n_dot_v, FRONTAL_N_DOT_V_START, FRONTAL_N_DOT_V_END)
                    if confidence > ZERO:
                        weight = confidence * confidence * n_dot_v * n_dot_v * n_dot_v * cameras[view, VIEW_WEIGHT]
                        height, width, start = load_vector(layouts, view, MAPS_LAYOUT)
                        taps = get_bilinear_taps(
                            column * cameras[view, MAP_SCALE], row * cameras[view, MAP_SCALE + 1], height, width, start
                        )
                        color_sum = add_scaled(color_sum, interpolate_vector(maps, taps, COLOR_OFFSET), weight)
                        scalars_sum = add_scaled(scalars_sum, interpolate_vector(maps, taps, SCALARS_OFFSET), weight)
                        layer_confidence = max(layer_confidence, confidence)
                        weight_sum = weight_sum + weight
                        max_text_mask = max(max_text_mask, confidence * text_mask)
                if layer_confidence > layers[layer, MIN_CONFIDENCE]:
                    opacity *= apply_smoothstep_scalar(
                        layer_confidence, layers[layer, MIN_CONFIDENCE], layers[layer, FULL_CONFIDENCE]
                    )
                    coverage = remaining_weight * opacity
                    scale = coverage / max(weight_sum, EPSILON * EPSILON)
                    color = add_scaled(color, color_sum, scale)
                    scalars = add_scaled(scalars, scalars_sum, scale)
                    remaining_weight = remaining_weight - coverage
                max_confidence = max(max_confidence, layer_confidence)
            store_vector(materials, point, COLOR_OFFSET, color)
            store_vector(materials, point, SCALARS_OFFSET, scalars)
            statistics[0, point] = max(remaining_weight, ZERO)
            statistics[1, point] = max_confidence
            statistics[2, point] = max_text_mask
