"""Finds the side that a reference shows from its DINOv2 features, which a change of pose or shape affects little."""

import contextlib
from dataclasses import dataclass

import torch

from burnish.geometry.surface import Surface
from burnish.rasterization.camera import OrbitCamera, make_square_cameras, rotation_from_angles
from burnish.reference.alignment.silhouette_search import compute_frontality, compute_pose_prior_cost
from burnish.reference.foreground import Foreground
from burnish.reference.pose.patch_matching import (
    ClayPatches,
    EmptyRenderError,
    extract_clay_patches,
    extract_image_patches,
    match_patches,
)
from burnish.shading.shadow_maps import ShadowMaps


@dataclass(frozen=True)
class ViewSearchConfig:
    azimuth_degrees: tuple[int, ...] = (0, 40, -40, 85, -85, 140, -140, 180)
    elevation_degrees: float = 11
    perspective: float = 0.2
    patch_count: int = 70
    position_sigma: float = 0.3  # between corresponding patches, in `PatchFeatures.normalized_coords`
    position_weight: float = 0.05  # of the position cost, relative to the cosine between features
    front_weight: float = 0.01
    pose_prior_weight: float = 0.1


DEFAULT_CONFIG = ViewSearchConfig()


@dataclass(frozen=True)
class ViewMatch:
    camera: OrbitCamera  # in the foreground's pixels; the mesh has the foreground's area and centroid
    clay: ClayPatches
    score: float  # at most 1


def search_view(
    surface: Surface,
    shadow_maps: ShadowMaps,
    foreground: Foreground,
    aligned_camera: OrbitCamera,
    *,
    is_side_known: bool,
    config: ViewSearchConfig = DEFAULT_CONFIG,
) -> ViewMatch:
    """The best of `aligned_camera` and, unless `is_side_known`, upright views from all around."""
    image = extract_image_patches(foreground.color, foreground.alpha, config.patch_count)
    azimuths = surface.positions.new_tensor(() if is_side_known else config.azimuth_degrees).deg2rad()
    rotations = rotation_from_angles(azimuths, torch.full_like(azimuths, config.elevation_degrees).deg2rad())

    def match_view(camera: OrbitCamera) -> ViewMatch:
        clay = extract_clay_patches(surface, shadow_maps, camera, config.patch_count)
        patches = clay.patches
        distances = torch.cdist(patches.normalized_coords, image.normalized_coords)
        costs = distances.square() / (2 * config.position_sigma**2)
        plan = match_patches(patches, image, costs)
        score = (plan * (patches.features @ image.features.T - config.position_weight * costs)).sum() / plan.sum()
        score += config.front_weight * compute_frontality(camera.rotation[None])[0]
        score -= config.pose_prior_weight * compute_pose_prior_cost(camera.rotation[None])[0]
        scale_factor = image.object_size / patches.object_size
        camera = clay.camera.crop_and_scale(patches.centroid - image.centroid / scale_factor, scale_factor)
        return ViewMatch(camera, clay, float(score))

    matches = [match_view(aligned_camera)]
    for rotation in rotations:
        with contextlib.suppress(EmptyRenderError):
            matches.append(match_view(make_square_cameras(rotation, 1, config.perspective)))
    return max(matches, key=lambda match: match.score)
