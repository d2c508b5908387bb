"""The teapot's procedural textures. Each takes [H, W] coordinates from 0 to 1: `u` around its patch, `v` along it.

It returns [H, W, 5] from 0 to 255: sRGB base color, metallic and roughness.
"""

import numpy as np

BLUE = np.array([26, 62, 128, 0, 60])
IVORY = np.array([232, 224, 204, 0, 60])
RED = np.array([186, 58, 40, 0, 60])
GREEN = np.array([58, 118, 92, 0, 60])
OCHER = np.array([226, 168, 56, 0, 60])
BRASS = np.array([230, 190, 112, 255, 85])
WALNUT = np.array([104, 62, 36, 0, 130])
FLOWER_COUNT = 8


def make_body_texture(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    # Lengths in units of the patch's height, measured from the nearest flower and the nearest sprig.
    pitch = 3.5 / FLOWER_COUNT
    x = _wrap_coordinate(u, FLOWER_COUNT) * pitch
    sprig_x = _wrap_coordinate(u + 0.5 / FLOWER_COUNT, FLOWER_COUNT) * pitch
    y = v - 0.5
    radius = np.hypot(x, y)
    angle = np.arctan2(x, y)
    layers = [(IVORY, np.abs(y) - 0.21), (BLUE, np.abs(np.abs(y) - 0.18) - 0.005)]
    layers += [(GREEN, np.maximum(np.abs(sprig_x) - 0.005, np.abs(y) - 0.13))]
    for height in (-0.1, -0.03, 0.04):
        layers += [(GREEN, _compute_leaf_distance(np.abs(sprig_x) - 0.032, y - height - 0.03))]
    petals = radius - 0.085 - 0.055 * np.abs(np.cos(4 * angle))
    layers += [(BLUE, petals), (IVORY, radius - 0.088), (RED, radius - 0.05 - 0.03 * np.abs(np.sin(4 * angle)))]
    layers += [(OCHER, radius - 0.028), (BRASS, np.abs(np.abs(y) - 0.225) - 0.018)]
    layers += [(IVORY, np.hypot(_wrap_coordinate(u, 32) * 2.7 / 32, np.abs(y) - 0.295) - 0.015)]
    return _composite_layers(BLUE, layers)


def make_lid_texture(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    petals = 0.42 - 0.22 * np.abs(np.cos(12 * np.pi * u)) - v
    return _composite_layers(BLUE, [(IVORY, petals / 3), (RED, (petals + 0.25) / 3)])


def make_spout_texture(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return _composite_layers(BLUE, [(IVORY, np.abs(v - 0.8) - 0.012), (BRASS, 0.85 - v)])


def make_handle_texture(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    wood_pattern = np.sin(14 * np.pi * u + 2 * np.sin(17 * v) + np.sin(41 * v + 6 * np.pi * u))
    return _composite_layers(
        WALNUT * (1 + wood_pattern[..., None] * [0.16, 0.18, 0.2, 0, 0]), [(BRASS, 0.32 - np.abs(v - 0.5))]
    )


def make_brass_texture(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.broadcast_to(BRASS, (*u.shape, 5))


def _wrap_coordinate(position: np.ndarray, count: int) -> np.ndarray:
    """From -0.5 to 0.5 within each of `count` repeats."""
    return (position * count + 0.5) % 1 - 0.5


def _compute_leaf_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Signed distance to a pointed leaf that leans to the right: the intersection of two disks."""
    return np.maximum(np.hypot(x - 0.03, y + 0.03), np.hypot(x + 0.03, y - 0.03)) - 0.06


def _composite_layers(texels: np.ndarray, layers: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Blends each layer's material over `texels`, with a soft edge, where its [H, W] signed distance is negative."""
    for material, distance in layers:
        texels = texels + (material - texels) * (0.5 - distance[..., None] / 0.004).clip(0, 1)
    return texels
