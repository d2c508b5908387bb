"""Sample images for the networks that predict values at scattered pixels."""

import torch
from torch import Tensor

LARGE_CELL_SIZE = 96  # pixels
SMALL_CELL_SIZE = 48


def draw_point_grid(image_coords: Tensor, row_colors: list[Tensor], cell_size: int = LARGE_CELL_SIZE) -> Tensor:
    """An image grid with a column per example and a row per entry of `row_colors`. Each point covers 2 x 2 pixels.

    image_coords: [B, N, 2] from -1 to 1; row_colors: [B, N, 3] each.
    """
    x, y = ((image_coords + 1) / 2 * (cell_size - 2)).long().clamp(0, cell_size - 3).unbind(-1)
    x = x + cell_size * torch.arange(len(image_coords), device=image_coords.device)[:, None]
    grid = image_coords.new_full((len(row_colors) * cell_size, len(image_coords) * cell_size, 3), 0.5)
    for row_index, colors in enumerate(row_colors):
        for dy, dx in ((0, 0), (0, 1), (1, 0), (1, 1)):
            grid[row_index * cell_size + y + dy, x + dx] = colors
    return grid


def project_to_front_view(positions: Tensor) -> Tensor:
    """[..., 2] image coordinates of `positions` [..., 3] in an orthographic view along +Y, with Z up."""
    return positions[..., ::2] * positions.new_tensor([1, -1])
