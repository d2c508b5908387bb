"""Projects images that were generated for known cameras onto the surface."""

from collections.abc import Iterable

import torch
from torch import Tensor

from burnish.geometry.gbuffer import GBuffer
from burnish.geometry.sampling import SurfaceSamples
from burnish.imaging import get_bounding_box
from burnish.intrinsics.confidence import compute_pixel_confidence
from burnish.intrinsics.material_view import MaterialView
from burnish.intrinsics.view_sampler import MultiViewSampler
from burnish.reference.alignment.warp import AlignedImage

CROP_MARGIN = 8  # pixels around the object
ALIGNMENT_ERROR = 2.0  # pixels by which a generated image may deviate from the mesh's edges


def make_generated_view(gbuffer: GBuffer, image: Tensor, view_weight: float = 1) -> MaterialView:
    """image: [H, W, C] aligned with `gbuffer`, with up to 6 channels."""
    if len(gbuffer.pixel_indices):
        box = get_bounding_box(gbuffer.mask) + image.new_tensor([[-CROP_MARGIN], [CROP_MARGIN]])
        (left, top), (right, bottom) = box.relu().int().tolist()
        gbuffer = gbuffer.crop(left, top, right, bottom)
        image = image[top:bottom, left:right].contiguous()
    confidence = compute_pixel_confidence(AlignedImage(gbuffer, image, gbuffer.mask.float(), image, ALIGNMENT_ERROR), 0)
    empty_mask = torch.zeros_like(confidence)
    single_region = torch.ones_like(confidence[:, None])
    return MaterialView(gbuffer, image, confidence, empty_mask, empty_mask, single_region, view_weight)


class ViewProjection:
    def __init__(self, views: Iterable[MaterialView], channel_count: int, device: torch.device) -> None:
        self._sampler = MultiViewSampler(views, device)
        self._channel_count = channel_count

    def __call__(self, samples: SurfaceSamples) -> tuple[Tensor, Tensor]:
        """Values [N, channel_count], and the highest confidence [N] of any view."""
        projected = self._sampler.sample_views(samples)
        return projected.materials[:, : self._channel_count], projected.confidence
