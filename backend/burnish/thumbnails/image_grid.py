"""Lays out labeled images in a grid."""

import math
import unicodedata
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

BACKGROUND_COLOR = (236, 234, 230)
TEXT_COLOR = (50, 50, 54)
FONT = cv2.FontFace("sans")  # Pillow's default font has only ASCII glyphs
MAX_LABEL_WIDTH_FRACTION = 0.95


def draw_image_grid(cells: Sequence[tuple[str, Image.Image]], column_count: int) -> Image.Image:
    """An RGB image of `cells`, which are labels and images of equal size. Each label is drawn below its image."""
    width, height = cells[0][1].size
    row_height = height + height // 8
    font_size = height // 18
    row_count = math.ceil(len(cells) / column_count)
    grid = Image.new("RGB", (width * min(column_count, len(cells)), row_height * row_count), BACKGROUND_COLOR)
    for index, (label, image) in enumerate(cells):
        left, top = index % column_count * width, index // column_count * row_height
        grid.paste(image, (left, top), image.convert("RGBA"))
        grid.paste(draw_label(label, width, font_size), (left, top + height))
    return grid


def draw_label(text: str, width: int, font_size: int, text_color: tuple[int, int, int] = TEXT_COLOR) -> Image.Image:
    """One centered line. Text that does not fit in `width` is elided in the middle."""

    def measure_width(line: str) -> int:
        return cv2.getTextSize((0, 0), line, (0, 0), FONT, font_size)[2]

    text = "".join(character if character.isprintable() else "?" for character in unicodedata.normalize("NFC", text))
    elided_lines = (f"{text[:length]}…{text[-length:]}" for length in range(len(text) // 2, 0, -1))
    line = next(line for line in (text, *elided_lines) if measure_width(line) <= MAX_LABEL_WIDTH_FRACTION * width)
    pixels = np.full((font_size * 3 // 2, width, 3), BACKGROUND_COLOR, np.uint8)
    baseline = font_size * 9 // 8
    cv2.putText(pixels, line, ((width - measure_width(line)) // 2, baseline), text_color, FONT, font_size)
    return Image.fromarray(pixels)
