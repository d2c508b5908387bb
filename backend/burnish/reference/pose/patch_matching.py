"""Semantic correspondence between a reference and a clay render of the mesh, from DINOv2 patch features."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from burnish.errors import InputError
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.surface import Surface
from burnish.imaging import compute_luminance, dilate_image, get_bounding_box, make_pixel_centers, resize_image, to_srgb
from burnish.models.dinov2 import BACKGROUND_GRAY, PATCH_SIZE, load_dinov2, normalize_imagenet
from burnish.rasterization.camera import OrbitCamera, make_square_cameras
from burnish.reference.alignment.appearance import render_clay
from burnish.shading.shadow_maps import ShadowMaps

MAX_LOGIT = 30  # keeps the Sinkhorn kernel positive and finite in float32


@dataclass(frozen=True)
class PatchMatchingConfig:
    max_token_ratio: float = 2.2  # of the covered patches to `patch_count`; limits the cost of a thin object
    patch_size_step: float = 1.15  # by which patches grow until that ratio holds
    max_grid_size: int = 64  # patches per side
    min_coverage: float = 0.08  # of a patch by the object
    target_luminance: float = 0.15  # a darker object is brightened to this mean
    max_exposure_gain: float = 8
    clay_pixels_per_patch: float = 34  # times the square root of `patch_count` is the side of a clay render
    max_perspective: float = 0.5
    candidate_pixels_per_patch: int = 32  # among which a patch's surface point is chosen
    inverse_temperature: float = 20  # on the cosine between features
    sinkhorn_iteration_count: int = 12
    marginal_exponent: float = 0.75  # 1 would force every patch to be matched completely


DEFAULT_CONFIG = PatchMatchingConfig()


class EmptyRenderError(InputError):
    """The mesh covers no pixel of a render, as when a plane is seen edge-on."""


@dataclass(frozen=True)
class PatchFeatures:
    """The N patches that an object covers."""

    pixel_coords: Tensor  # [N, 2] the centroid of the covered part
    features: Tensor  # [N, C] unit vectors, centered over the object
    coverage: Tensor  # [N] from 0 to 1
    patch_size: float  # pixels

    @property
    def centroid(self) -> Tensor:
        """[2] of the object, in pixels."""
        return self.coverage @ self.pixel_coords / self.coverage.sum()

    @property
    def normalized_coords(self) -> Tensor:
        """[N, 2] from the centroid, in units of the square root of the object's area."""
        return (self.pixel_coords - self.centroid) / self.object_size

    @property
    def object_size(self) -> float:
        """The square root of the object's area, in pixels. It varies little with the pose."""
        return self.patch_size * float(self.coverage.sum()) ** 0.5


@dataclass(frozen=True)
class ClayPatches:
    """The patches of a render, each with the surface point that it shows."""

    patches: PatchFeatures
    camera: OrbitCamera  # of `patches.pixel_coords`
    triangle_indices: Tensor  # [N]
    barycentrics: Tensor  # [N, 3]

    def get_positions(self, surface: Surface) -> Tensor:
        """[N, 3] on `surface`, which may be in another pose than the rendered one."""
        return surface.interpolate_points(self.triangle_indices, self.barycentrics)[0]


def extract_image_patches(
    color: Tensor, alpha: Tensor, patch_count: int, config: PatchMatchingConfig = DEFAULT_CONFIG
) -> PatchFeatures:
    """color: [H, W, 3] linear. alpha: [H, W]. patch_count: the object's area in patches."""
    mean_luminance = (compute_luminance(color) * alpha).sum() / alpha.sum()
    gain = (config.target_luminance / mean_luminance).clamp(1, config.max_exposure_gain)
    return _extract_patches(to_srgb((color * gain).clamp(max=1)), alpha, patch_count, config)


def extract_clay_patches(
    surface: Surface,
    shadow_maps: ShadowMaps,
    camera: OrbitCamera,
    patch_count: int,
    config: PatchMatchingConfig = DEFAULT_CONFIG,
) -> ClayPatches:
    """Of the whole surface, from the direction of `camera`."""
    size = round(config.clay_pixels_per_patch * patch_count**0.5)
    camera = make_square_cameras(camera.rotation, size, min(float(camera.perspective), config.max_perspective))
    gbuffer = render_gbuffer(surface, camera, size, size)
    if not len(gbuffer.pixel_indices):
        raise EmptyRenderError("The mesh is too thin to be matched with an image from this side.")
    clay = render_clay(gbuffer, shadow_maps.compute_ambient_visibility(gbuffer.positions, gbuffer.normals))
    patches = _extract_patches(clay, gbuffer.mask.float(), patch_count, config)
    pixel_coords = gbuffer.gather_pixels(make_pixel_centers(gbuffer.mask.shape, clay.device))
    stride = 1 + len(pixel_coords) // (config.candidate_pixels_per_patch * patch_count)
    indices = torch.cdist(patches.pixel_coords, pixel_coords[::stride]).argmin(1) * stride
    return ClayPatches(patches, camera, gbuffer.triangle_indices[indices], gbuffer.barycentrics[indices])


def match_patches(
    source: PatchFeatures, target: PatchFeatures, costs: Tensor, config: PatchMatchingConfig = DEFAULT_CONFIG
) -> Tensor:
    """[N, M] an unbalanced optimal transport plan, whose rows and columns sum to about the patches' coverage.

    costs: [N, M] negative log priors, which are added to the features' own costs.
    """
    logits = config.inverse_temperature * source.features @ target.features.T - costs
    logits = logits - logits.amax(1).median()
    kernel = logits.clamp(-MAX_LOGIT, MAX_LOGIT).exp() * source.coverage[:, None] * target.coverage
    column_scales = torch.ones_like(target.coverage)
    for _ in range(config.sinkhorn_iteration_count):
        row_scales = (source.coverage / (kernel @ column_scales)) ** config.marginal_exponent
        column_scales = (target.coverage / (row_scales @ kernel)) ** config.marginal_exponent
    return kernel * row_scales[:, None] * column_scales


def _extract_patches(srgb: Tensor, alpha: Tensor, patch_count: int, config: PatchMatchingConfig) -> PatchFeatures:
    """Only the patches on and beside the object are evaluated, which is several times faster for a figure."""
    low, high = get_bounding_box(alpha > 0.5 * alpha.max())
    (left, top), (right, bottom) = low.long().tolist(), high.long().tolist()
    premultiplied = torch.cat([(srgb - BACKGROUND_GRAY) * alpha[..., None], alpha[..., None]], -1)
    premultiplied = premultiplied[top:bottom, left:right]
    patch_size = max(float(alpha.sum() / patch_count) ** 0.5, float((high - low).max()) / config.max_grid_size)
    while True:
        height, width = (max(1, round(side / patch_size)) for side in premultiplied.shape[:2])
        image = resize_image(premultiplied, height * PATCH_SIZE, width * PATCH_SIZE)
        image = functional.pad(image, (0, 0, *[PATCH_SIZE] * 4))
        coords = make_pixel_centers(image.shape[:2], alpha.device) / PATCH_SIZE - 1
        coords = low + coords * (high - low) / low.new_tensor([width, height])
        moments = torch.cat([coords * image[..., 3:], image[..., 3:]], -1)
        moments = functional.avg_pool2d(moments.permute(2, 0, 1), PATCH_SIZE).permute(1, 2, 0)  # [h, w, 3]
        coverage = moments[..., 2]
        is_covered = coverage > config.min_coverage * coverage.max()
        if is_covered.sum() <= config.max_token_ratio * patch_count:
            break
        patch_size *= config.patch_size_step
    patch_mask = dilate_image(is_covered.float(), 1) > 0
    (features,) = load_dinov2(alpha.device)(normalize_imagenet(image[None, ..., :3] + BACKGROUND_GRAY), patch_mask)
    features = features[is_covered[patch_mask]]
    coverage = coverage[is_covered]
    features = functional.normalize(features - coverage @ features / coverage.sum(), dim=1)
    patch_size = float((high - low).prod() / (height * width)) ** 0.5
    return PatchFeatures(moments[is_covered][:, :2] / coverage[:, None], features, coverage, patch_size)
