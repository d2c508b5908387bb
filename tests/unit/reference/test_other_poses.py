"""References in another pose, images of similar objects, and matte fringes."""

import numpy as np
import pytest
import torch
import trimesh

from burnish.completion.palette import extract_palette
from burnish.compute.devices import inference_context
from burnish.geometry.gbuffer import render_gbuffer
from burnish.geometry.surface import build_surface
from burnish.imaging import blur_image, erode_image, make_pixel_centers
from burnish.intrinsics.confidence import compute_pixel_confidence
from burnish.intrinsics.material_segmentation import segment_materials
from burnish.intrinsics.material_view import METALLIC
from burnish.intrinsics.posed_view import predict_posed_materials
from burnish.job import Mesh, Reference, Slot
from burnish.models.networks import load_networks
from burnish.reference.alignment.aligner import Aligner
from burnish.reference.alignment.warp import AlignedImage
from burnish.reference.analysis import analyze_reference
from burnish.reference.foreground import Foreground, crop_foreground
from burnish.reference.pose.displacement import has_displaced_part
from burnish.reference.pose.estimation import estimate_pose
from burnish.reference.pose.view_search import ViewSearchConfig, search_view
from support.texturing_fixtures import CPU, make_box_mesh, make_camera

pytestmark = pytest.mark.usefixtures("without_gradients")

# Linear colors of the torso, the head, the nose, two legs, two arms and two hands.
PART_COLORS = torch.tensor(
    [
        (0.05, 0.1, 0.5),
        (0.7, 0.45, 0.3),
        (0.7, 0.45, 0.3),
        *[(0.05, 0.3, 0.05)] * 2,
        *[(0.6, 0.55, 0.05), (0.6, 0.04, 0.04)] * 2,
    ]
)


@pytest.fixture
def without_gradients():
    with inference_context():
        yield


def make_figure(arm_degrees):
    """The surface of a figure whose arms are lowered by `arm_degrees`, and the part index of each triangle."""
    sphere = trimesh.creation.icosphere(2)
    parts = [
        sphere.vertices * (0.2, 0.14, 0.36) + (0, 0, 0.2),
        sphere.vertices * 0.15 + (0, 0, 0.68),
        sphere.vertices * 0.04 + (0, -0.16, 0.68),
        *(sphere.vertices * (0.08, 0.08, 0.45) + (side * 0.12, 0, -0.45) for side in (-1, 1)),
    ]
    rotation = trimesh.transformations.rotation_matrix(np.radians(arm_degrees), (0, 1, 0))[:3, :3]
    for side in (-1, 1):
        for radii, offset in (((0.32, 0.06, 0.06), 0.27), (0.075, 0.6)):
            parts.append(((sphere.vertices * radii + (offset, 0, 0)) @ rotation.T + (0.14, 0, 0.44)) * (side, 1, 1))
    triangles = np.concatenate([sphere.faces + index * len(sphere.vertices) for index in range(len(parts))])
    mesh = Mesh("figure", np.concatenate(parts), triangles, np.zeros(len(triangles), int))
    return build_surface([mesh], [Slot("slot")], CPU), torch.arange(len(triangles)) // len(sphere.faces)


def render_sphere(size=256):
    sphere = trimesh.creation.icosphere(3)
    mesh = Mesh("sphere", sphere.vertices, sphere.faces, np.zeros(len(sphere.faces), int))
    camera = make_camera(0, 0, size, 0)
    return render_gbuffer(build_surface([mesh], [Slot("slot")], CPU), camera.crop_and_scale(-size / 8, 0.8), size, size)


def test_reference_in_another_pose_is_projected_limb_by_limb():
    surface, part_indices = make_figure(0)
    gbuffer = render_gbuffer(make_figure(55)[0], make_camera(0, 5, 400, 0.1), 400, 400)
    color = PART_COLORS[part_indices[gbuffer.triangle_indices]] * (0.4 + 0.6 * gbuffer.n_dot_v[:, None])
    rgba = gbuffer.scatter_to_image(torch.nn.functional.pad(color, (0, 1), value=1))
    analyzed = analyze_reference(Reference("image.png", b""), rgba, Aligner(surface), [], 400)
    assert analyzed.kind == "same"

    view, aligned = predict_posed_materials(load_networks(None, CPU), surface, analyzed.foreground, analyzed.pose)
    pixel_parts = part_indices[view.gbuffer.triangle_indices]
    is_confident = view.confidence > 0.5
    confident_fractions = pixel_parts[is_confident].bincount() / pixel_parts.bincount()
    cosines = torch.cosine_similarity(view.gbuffer.gather_pixels(aligned.color), PART_COLORS[pixel_parts])
    assert confident_fractions[[0, 1, 3, 4, 5, 6, 7, 8]].min() > 0.4
    assert (cosines[is_confident] > 0.98).float().mean() > 0.95


def test_lowered_arms_are_displaced_but_arms_missing_from_the_matte_are_not():
    surface, part_indices = make_figure(0)
    camera = make_camera(0, 0)
    gbuffer = render_gbuffer(surface, camera, 200, 200)
    without_arms = gbuffer.scatter_to_image(part_indices[gbuffer.triangle_indices] < 5)
    lowered_arms = render_gbuffer(make_figure(30)[0], camera, 200, 200).mask
    for mask, expected in ((without_arms, False), (lowered_arms, True)):
        foreground = Foreground(torch.ones(200, 200, 3), mask.float(), (False,) * 4, torch.zeros(2))
        assert has_displaced_part(surface, foreground, camera) == expected


def test_shadow_joins_its_material_and_small_hues_stay_apart():
    gbuffer = render_sphere()
    x, y = gbuffer.gather_pixels(make_pixel_centers(gbuffer.mask.shape, CPU)).T
    is_cloth = y > 170
    is_leaf = (x % 32 < 10) & (y % 32 < 10) & ~is_cloth
    color = torch.tensor([(0.4, 0.4, 0.4), (0.02, 0.03, 0.2), (0.1, 0.35, 0.03)])[is_cloth + 2 * is_leaf]
    color = color * (0.1 + 0.9 * ((x - 128) / 15).sigmoid())[:, None]
    regions = torch.nn.functional.one_hot(2 * is_cloth + (x > 128)).float()
    region_ids, region_labels = segment_materials(gbuffer, color, torch.ones_like(x), regions)
    labels = region_labels[region_ids]
    is_steel = ~is_cloth & ~is_leaf
    lit, shadowed, cloth, leaf = (
        int(labels[mask].mode().values)
        for mask in (is_steel & (x > 128), is_steel & (x < 128), is_cloth, is_leaf & (x > 128))
    )
    assert lit == shadowed
    assert len({lit, cloth, leaf}) == 3


def test_object_with_strong_warm_reflections_is_one_metal():
    gbuffer = render_sphere()
    normals = gbuffer.normals
    radiance = 0.005 + 1.2 * ((1 + (5 * normals[:, 2] + 2 * normals[:, 0]).sin()) / 2) ** 2
    color = gbuffer.scatter_to_image(radiance[:, None] * torch.tensor([0.7, 0.35, 0.14]))
    palette = extract_palette(load_networks(None, CPU), crop_foreground(color, gbuffer.mask.float()))
    materials = palette.exemplar.base[palette.confidence > 0.5]
    assert materials[:, METALLIC].mean() > 0.9
    assert (materials[:, 0] < 0.2).float().mean() < 0.05


@pytest.mark.parametrize("fringe_color", [(1.0, 1.0, 1.0), (0.0, 0.8, 0.1)])
def test_matte_fringe_has_no_confidence(fringe_color):
    gbuffer = render_sphere()
    alpha = gbuffer.mask.float()
    fringe = blur_image(1 - erode_image(alpha, 4)[..., None], 0.6)
    color = torch.tensor([0.3, 0.05, 0.04]).lerp(torch.tensor(fringe_color), fringe)
    confidence = compute_pixel_confidence(AlignedImage(gbuffer, color, alpha, color, 0), 0)
    assert confidence[gbuffer.gather_pixels(fringe[..., 0]) > 0.5].max() < 1e-4
    assert confidence[gbuffer.n_dot_v > 0.6].min() > 0.9


def test_view_search_skips_edge_on_views_of_a_plane():
    positions = np.array([(0, -1, -1), (0, 1, -1), (0, 0, 1)], float)
    surface = build_surface([Mesh("plane", positions, np.array([(0, 1, 2)]), np.zeros(1, int))], [Slot("slot")], CPU)
    camera = make_camera(90, 0)
    foreground = crop_foreground(torch.ones(200, 200, 3), render_gbuffer(surface, camera, 200, 200).mask.float())
    config = ViewSearchConfig(azimuth_degrees=(0, 180))
    view = search_view(surface, Aligner(surface).shadow_maps, foreground, camera, is_side_known=False, config=config)
    assert torch.equal(view.camera.rotation, camera.rotation)


def test_fit_to_distant_small_objects_is_finite():
    alpha = torch.zeros(300, 900)
    alpha[130:165, 10:45] = alpha[130:160, 850:880] = 1
    foreground = crop_foreground(torch.ones(300, 900, 3), alpha)
    aligner = Aligner(build_surface([make_box_mesh()], [Slot("slot")], CPU))
    pose = estimate_pose(aligner, foreground, make_camera(0, 0), is_side_known=True)
    assert pose.surface.positions.isfinite().all()
    assert pose.node_confidence.isfinite().all()
