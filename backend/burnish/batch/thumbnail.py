"""One asset's thumbnail on the contact sheet: its first reference beside a render of the result."""

import torch
from PIL import Image, ImageOps

from burnish.api.generation import GenerateResult
from burnish.batch.contact_sheet import CELL_SIZE, MARGIN, encode_jpeg, make_blank_thumbnail
from burnish.io.images import decode_image
from burnish.io.images.conversion import to_srgb_bytes
from burnish.thumbnails.render import render_thumbnail

AZIMUTH_DEGREES = 25
ELEVATION_DEGREES = 18


def make_thumbnail(reference: bytes, result: GenerateResult, device: str) -> bytes:
    thumbnail = make_blank_thumbnail()
    image_size = CELL_SIZE - 2 * MARGIN
    reference_pixels = to_srgb_bytes(torch.tensor(decode_image("The reference", reference, CELL_SIZE)))
    rendered_pixels = render_thumbnail(result.meshes, result, AZIMUTH_DEGREES, ELEVATION_DEGREES, image_size, device)
    for column, pixels in enumerate([reference_pixels, rendered_pixels]):
        image = ImageOps.pad(Image.fromarray(pixels), (image_size, image_size))
        thumbnail.paste(image, (2 * MARGIN + column * image_size, MARGIN), image)
    return encode_jpeg(thumbnail)
