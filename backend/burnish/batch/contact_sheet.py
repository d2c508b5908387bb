"""Paginated grids with a thumbnail of every asset in a batch."""

import io
import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence

from PIL import Image, ImageDraw

from burnish.batch.report import Outcome
from burnish.thumbnails.image_grid import BACKGROUND_COLOR, draw_image_grid, draw_label

CELL_SIZE = 256  # pixels; a thumbnail is two square cells
MARGIN = 8  # pixels
COLUMN_COUNT = 3
ROW_COUNT = 8
THUMBNAILS_PER_PAGE = COLUMN_COUNT * ROW_COUNT
JPEG_QUALITY = 90
BORDER_COLOR = (196, 194, 190)
ERROR_COLOR = (170, 40, 30)
ERROR_FONT_SIZE = 16  # pixels
MAX_ERROR_LINE_LENGTH = 50  # characters
MAX_ERROR_LINE_COUNT = 7


def get_page_name(page_number: int) -> str:
    return "contact-sheet.jpg" if page_number == 1 else f"contact-sheet-{page_number}.jpg"


def get_page_names(asset_count: int) -> list[str]:
    return [get_page_name(index + 1) for index in range(math.ceil(asset_count / THUMBNAILS_PER_PAGE))]


def render_pages(outcomes: Sequence[Outcome], thumbnails: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """(filename, JPEG) pairs. thumbnails: by mesh name. An asset is labeled with its row number in the report."""
    labeled_images = (
        (f"{row_number}. {outcome.mesh}", _make_framed_thumbnail(thumbnails[outcome.mesh], outcome.cause))
        for row_number, outcome in enumerate(outcomes, 1)
    )
    for page_number, page in enumerate(itertools.batched(labeled_images, THUMBNAILS_PER_PAGE, strict=False), 1):
        yield get_page_name(page_number), encode_jpeg(draw_image_grid(page, COLUMN_COUNT))


def make_blank_thumbnail() -> Image.Image:
    return Image.new("RGB", (2 * CELL_SIZE, CELL_SIZE), BACKGROUND_COLOR)


def encode_jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=JPEG_QUALITY, subsampling=0)
    return file.getvalue()


def _make_framed_thumbnail(thumbnail: bytes, error_message: str) -> Image.Image:
    image = make_blank_thumbnail() if error_message else Image.open(io.BytesIO(thumbnail))
    message_lines = textwrap.wrap(error_message, MAX_ERROR_LINE_LENGTH, max_lines=MAX_ERROR_LINE_COUNT, placeholder="…")
    lines = ["Failed", *message_lines] if error_message else []
    for row, line in enumerate(lines):
        label = draw_label(line, image.width, ERROR_FONT_SIZE, ERROR_COLOR)
        image.paste(label, (0, (CELL_SIZE + (2 * row - len(lines)) * label.height) // 2))
    border = MARGIN, MARGIN // 2, image.width - MARGIN, CELL_SIZE - MARGIN // 2
    ImageDraw.Draw(image).rectangle(border, outline=ERROR_COLOR if error_message else BORDER_COLOR)
    return image
