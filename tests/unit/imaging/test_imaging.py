"""The image kernels, compared with scipy and torch."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from burnish.compute.segment_ops import find_unique_labels, segment_mean
from burnish.imaging import (
    blur_image,
    blur_within_groups,
    dilate_image,
    inpaint_push_pull,
    inpaint_push_pull_in_place,
    make_pixel_centers,
)

CPU = torch.device("cpu")


def make_noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shape", [(19, 23, 3), (2, 3, 1), (1, 1, 5)])
def test_blur_image_matches_gaussian_filter_with_clamped_edges(shape):
    image = make_noise(*shape)
    expected = ndimage.gaussian_filter(image.numpy(), 2, mode="nearest", radius=5, axes=(0, 1))
    np.testing.assert_allclose(blur_image(image, 2), expected, atol=1e-5)


@pytest.mark.parametrize("radius", [0, 2, 30])
def test_dilate_image_matches_maximum_filter(radius):
    image = make_noise(13, 17) - 2
    expected = ndimage.maximum_filter(image, 2 * radius + 1, mode="nearest")
    np.testing.assert_array_equal(dilate_image(image, radius), expected)


def test_push_pull_preserves_known_pixels_and_interpolates_between_them():
    image = make_noise(33, 65, 2)
    image[:, :5] = 10
    image[:, -5:] = 20
    weights = torch.zeros(33, 65)
    weights[:, :5] = weights[:, -5:] = 1
    inpainted = inpaint_push_pull(image, weights)
    assert torch.equal(inpainted[weights > 0], image[weights > 0])
    assert image[0, 30, 0] < 1  # the input is unchanged
    assert (inpainted.diff(dim=1) > -1e-4).all()
    assert inpainted[:, 8].max() < 12 and inpainted[:, -9].min() > 18
    assert (inpaint_push_pull_in_place(image.byte(), weights > 0) - inpainted).abs().max() < 0.501


def test_blur_within_groups_does_not_mix_groups():
    pixel_coords = make_pixel_centers((40, 40), CPU).flatten(0, 1)
    labels = (pixel_coords[:, 0] > pixel_coords[:, 1]).long()
    values = 10 * labels[:, None] + make_noise(1600, 2)
    blurred = blur_within_groups(values, labels, pixel_coords, torch.ones(1600), 16)
    assert (blurred - 10 * labels[:, None] - 0.5).abs().max() < 0.12


def test_segment_mean_and_unique_labels_match_torch():
    values = make_noise(50, 3)
    weights = make_noise(50, 2)[:, 1]
    labels = 7 * (4 * make_noise(50, 4)[:, 2]).long()
    unique_labels, inverse = find_unique_labels(labels)
    assert torch.equal(unique_labels, labels.unique())
    assert torch.equal(unique_labels[inverse], labels)
    masks = [inverse == index for index in range(4)]
    expected = torch.stack([*(weights[mask] @ values[mask] / weights[mask].sum() for mask in masks), torch.zeros(3)])
    np.testing.assert_allclose(segment_mean(values, inverse, 5, weights), expected, atol=1e-5)
