"""Random decals that span the object: printed shapes and text, and grooves and rivets."""

import string

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from burnish.imaging import blur_image, dilate_image
from burnish.training.data.random_materials import sample_paint_color

DECAL_SIZE = 640  # pixels
# Of OpenCV's fonts at a scale of 1, in pixels.
LINE_HEIGHT = 34
HALF_CHARACTER_WIDTH = 9
FILLED = -1  # as a line thickness


def sample_print_decal(anchors: np.ndarray, rng: Generator) -> Tensor:
    """[DECAL_SIZE, DECAL_SIZE, 5] premultiplied linear RGBA, and a dilated text mask.

    anchors: [N, 2] pixel coordinates that lie on the object.
    """
    canvas = np.zeros((DECAL_SIZE, DECAL_SIZE, 4), np.uint8)  # premultiplied RGBA with a gamma of 2
    text_coverage = np.zeros((DECAL_SIZE, DECAL_SIZE), np.uint8)
    for _ in range(rng.choice([0, 0, 1, 3, 12])):
        center = rng.choice(anchors).astype(int).tolist()
        radii = np.exp(rng.uniform(1.5, 4.3, 2)).astype(int).tolist()
        angle = rng.uniform(0, 180)
        color = _sample_print_color(rng)
        cv2.ellipse(canvas, center, radii, angle, 0, 360, color, int(rng.choice([FILLED, FILLED, 2])), cv2.LINE_AA)
    for _ in range(rng.choice([0, 1, 1, 2, 3])):
        layer, glyph_coverage = _draw_text_block(anchors, rng)
        canvas = (layer + canvas * (1 - layer[..., 3:] / 255)).astype(np.uint8)
        text_coverage = np.maximum(text_coverage, glyph_coverage)
    encoded_color, alpha = (torch.tensor(canvas) / 255).split(3, -1)
    text_mask = dilate_image((torch.tensor(text_coverage) > 80).float(), 5)
    return torch.cat([encoded_color.square() / alpha.clamp(min=0.01), alpha, text_mask[..., None]], -1)


def sample_groove_decal(rng: Generator) -> Tensor:
    """[DECAL_SIZE, DECAL_SIZE, 3] the groove depth from 0 to 1, and the slopes of the height along x and y."""
    grooves = np.zeros((DECAL_SIZE, DECAL_SIZE), np.uint8)
    rivets = np.zeros((DECAL_SIZE, DECAL_SIZE), np.uint8)
    width = int(rng.integers(1, 5))
    if rng.random() < 0.5:  # planks
        for y in range(0, DECAL_SIZE, rng.integers(20, 90)):
            cv2.line(grooves, (0, y), (DECAL_SIZE, y), 255, width)
    for _ in range(rng.choice([0, 4, 10])):  # panel lines
        corner, opposite_corner = rng.integers(DECAL_SIZE, size=(2, 2)).tolist()
        cv2.rectangle(grooves, corner, opposite_corner, 255, width)
    for _ in range(rng.choice([0, 0, 8, 30])):  # scratches
        polyline = rng.integers(DECAL_SIZE, size=2) + rng.normal(0, 14, (4, 2)).cumsum(0)
        cv2.polylines(grooves, [polyline.astype(int)], False, 160)
    for _ in range(rng.choice([0, 0, 60])):
        cv2.circle(rivets, rng.integers(DECAL_SIZE, size=2).tolist(), 2 * width + 1, 255, FILLED)
    groove_depth, rivet_height = (
        blur_image(torch.tensor(mask)[..., None] / 255, 0.7 + 0.3 * width) for mask in (grooves, rivets)
    )
    slope_y, slope_x = torch.gradient((rivet_height - groove_depth)[..., 0] * width * rng.uniform(0.6, 1.6))
    return torch.stack([groove_depth[..., 0], slope_x, slope_y], -1)


def _draw_text_block(anchors: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A few rotated lines of random characters: an RGBA layer [S, S, 4], and the glyphs' coverage [S, S]."""
    x, y = rng.choice(anchors).astype(int).tolist()
    font_scale = float(np.exp(rng.uniform(-1.2, 0.3)))
    line_count = int(rng.integers(1, 6))
    character_count = int(rng.integers(3, 13))
    left = x - round(HALF_CHARACTER_WIDTH * font_scale * character_count)
    line_height = LINE_HEIGHT * font_scale
    text_color = _sample_print_color(rng)
    layer = np.zeros((DECAL_SIZE, DECAL_SIZE, 4), np.uint8)
    if rng.random() < 0.45:  # a label behind the text
        top_left = (left - 8, y - round(line_height))
        bottom_right = (2 * x - left + 8, y + round(line_height * (line_count - 0.5)))
        cv2.rectangle(layer, top_left, bottom_right, _sample_print_color(rng), FILLED)
    alphabet = list(rng.choice([string.ascii_uppercase + string.digits, string.ascii_lowercase]) + "   ")
    font_face = int(rng.integers(8))
    thickness = max(1, round(2.5 * font_scale))
    coverage = np.zeros((DECAL_SIZE, DECAL_SIZE), np.uint8)
    for line_index in range(line_count):
        text = "".join(rng.choice(alphabet, character_count))
        origin = (left, y + round(line_height * line_index))
        cv2.putText(coverage, text, origin, font_face, font_scale, 255, thickness, cv2.LINE_AA)
    layer = (layer + (np.array(text_color) - layer) * (coverage[..., None] / 255)).astype(np.uint8)
    rotation = cv2.getRotationMatrix2D((x, y), rng.normal(0, 5) + 90 * (rng.random() < 0.12), 1)
    size = (DECAL_SIZE, DECAL_SIZE)
    return cv2.warpAffine(layer, rotation, size), cv2.warpAffine(coverage, rotation, size)


def _sample_print_color(rng: Generator) -> list[int]:
    """Opaque 8-bit RGBA with a gamma of 2."""
    return [*(sample_paint_color(rng) ** 0.5 * 255).astype(int).tolist(), 255]
