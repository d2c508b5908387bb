"""Degrades clean renders so that they resemble the reference images that artists use."""

import cv2
import numpy as np
import torch
from torch import Tensor

from burnish.imaging import blur_image, make_pixel_centers, resize_image, sample_image, to_linear, to_srgb, to_uint8

MIDDLE_GRAY = 0.2  # linear; the pivot of the contrast change


def make_defocused_background(height: int, width: int, rng: np.random.Generator) -> Tensor:
    """[H, W, 3] linear low-frequency noise."""
    log_intensity = rng.normal(-1.2, 0.6) + rng.normal(0, rng.uniform(0, 0.8), (9, 9, 1))
    log_color = log_intensity + rng.normal(0, 0.08, (9, 9, 3))
    return resize_image(torch.tensor(log_color).float(), height, width).exp()


def simulate_camera(color: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply random exposure and white-balance errors, a tone curve and a slight blur to linear `color` [H, W, 3]."""
    exposed = color * color.new_tensor(2 ** (rng.uniform(-0.5, 0.5) + rng.normal(0, 0.04, 3)))
    contrast = rng.uniform(0.97, 1.12)
    shoulder = rng.uniform(2, 5)
    exposed = MIDDLE_GRAY * (exposed / MIDDLE_GRAY) ** contrast
    tone_mapped = 1.1 * exposed / (1 + exposed**shoulder) ** (1 / shoulder)
    return to_linear(blur_image(to_srgb(tone_mapped), rng.uniform(0.25, 0.45)))


def apply_jpeg_compression(color: Tensor, quality: int) -> Tensor:
    """Linear `color` [H, W, 3] after a JPEG round trip."""
    bgr = to_uint8(to_srgb(color)).flip(-1).cpu().numpy()
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return to_linear(torch.tensor(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)) / 255)


def apply_random_warp(image: Tensor, displacement_std: float, rng: np.random.Generator) -> Tensor:
    """Distort `image` [H, W, C] smoothly, by about `displacement_std` pixels."""
    height, width = image.shape[:2]
    control_points = image.new_tensor(rng.normal(0, displacement_std, (4, 4, 2)))
    displacement = blur_image(resize_image(control_points, height, width), height / 12)
    return sample_image(image, make_pixel_centers((height, width), image.device) + displacement)
