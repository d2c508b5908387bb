"""The specular lobe of Blender's Principled BSDF: GGX, height-correlated Smith masking, Schlick's Fresnel."""

import functools
from typing import Any

import torch
from torch import Tensor

from burnish.compute.kernel import device_function, f32
from burnish.compute.vector_math import HALF, ONE

DIELECTRIC_REFLECTANCE = 0.04  # F0 at Principled's default index of refraction
MIN_N_DOT_V = 0.02
ALBEDO_TABLE_SIZE = 24  # entries per axis
ALBEDO_TABLE_MIN_ROUGHNESS = 0.04
ALBEDO_TABLE_SAMPLE_COUNT = 1024  # half vectors per entry
INVERSE_GOLDEN_RATIO = 0.618034
QUARTER = f32(0.25)
TWO_PI = f32(2 * torch.pi)
Number = Any  # a tensor, or a scalar inside a kernel


@device_function
def evaluate_ggx_lobe(n_dot_l: Number, n_dot_v: Number, v_dot_h_squared: Number, alpha_squared: Number) -> Number:
    """Radiance for unit irradiance, without the Fresnel term.

    n_dot_l and n_dot_v must not be negative. alpha_squared is roughness ** 4.
    """
    sin_h_squared = abs((n_dot_l + n_dot_v) * (n_dot_l + n_dot_v) * QUARTER / v_dot_h_squared - ONE)
    ndf_term = sin_h_squared + alpha_squared * abs(sin_h_squared - ONE)
    masking = n_dot_l * (alpha_squared - n_dot_v * n_dot_v * (alpha_squared - ONE)) ** HALF
    masking = masking + n_dot_v * (alpha_squared - n_dot_l * n_dot_l * (alpha_squared - ONE)) ** HALF
    return n_dot_l * alpha_squared / (ndf_term * ndf_term * masking * TWO_PI)


@device_function
def evaluate_schlick(v_dot_h: Number) -> Number:
    """Schlick's Fresnel weight, (1 - v_dot_h) ** 5."""
    base = v_dot_h - ONE
    return -base * base * base * base * base


def evaluate_ggx(
    normals: Tensor, view_directions: Tensor, light_directions: Tensor, roughness: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Radiance along view_directions [P, 3] for unit irradiance from each of light_directions [D, 3].

    Returns `specular` and `fresnel` [P, D]: a surface of reflectance f0 reflects f0 * specular + (1 - f0) * fresnel.
    """
    n_dot_l = (normals @ light_directions.T).clamp(min=0)
    n_dot_v = (normals * view_directions).sum(-1, keepdim=True).clamp(min=MIN_N_DOT_V)
    v_dot_h_squared = ((1 + view_directions @ light_directions.T) / 2).clamp(min=1e-6)
    specular = evaluate_ggx_lobe(n_dot_l, n_dot_v, v_dot_h_squared, roughness**4)
    return specular, specular * evaluate_schlick(v_dot_h_squared.sqrt())


@functools.cache
def get_directional_albedo_table(device: torch.device) -> Tensor:
    """[ALBEDO_TABLE_SIZE ** 2, 3] indexed by roughness, then by n_dot_v, both from 0 to 1.

    The columns are `specular` and `fresnel` (see `evaluate_ggx`) in a uniform white environment, and the mean of
    `specular` over all view directions.
    """
    grid = torch.linspace(0, 1, ALBEDO_TABLE_SIZE, dtype=torch.float64, device="cpu")
    alpha_squared = grid.clamp(min=ALBEDO_TABLE_MIN_ROUGHNESS)[:, None, None] ** 4
    n_dot_v = grid.clamp(min=MIN_N_DOT_V)[:, None]

    # Half vectors are importance-sampled from the normal distribution function, with more samples in its tail.
    sample_indices = torch.arange(ALBEDO_TABLE_SAMPLE_COUNT, dtype=torch.float64, device="cpu")
    u = (sample_indices + 0.5) / len(sample_indices)
    phi = sample_indices * INVERSE_GOLDEN_RATIO % 1 * torch.pi
    n_dot_h_squared = u.square() / (alpha_squared + (1 - alpha_squared) * u.square())
    tangential = ((1 - n_dot_v.square()) * (1 - n_dot_h_squared)).sqrt() * phi.cos()
    v_dot_h = (n_dot_v * n_dot_h_squared.sqrt() + tangential).clamp(min=1e-6)
    n_dot_l = (2 * v_dot_h * n_dot_h_squared.sqrt() - n_dot_v).clamp(min=0)
    ndf = alpha_squared / (torch.pi * (n_dot_h_squared * (alpha_squared - 1) + 1).square())
    pdf = ndf * n_dot_h_squared.sqrt() / (8 * v_dot_h * u)

    weight = evaluate_ggx_lobe(n_dot_l, n_dot_v, v_dot_h.square(), alpha_squared) / pdf
    specular = weight.mean(-1).clamp(max=1)
    fresnel = (weight * evaluate_schlick(v_dot_h)).mean(-1)
    mean_specular = (specular @ grid / grid.sum())[:, None].expand_as(specular)
    return torch.stack([specular, fresnel.minimum(specular), mean_specular], -1).flatten(0, 1).float().to(device)


def evaluate_lambert(normals: Tensor, light_directions: Tensor) -> Tensor:
    """Radiance [P, D] of a white diffuse surface for unit irradiance from each light."""
    return (normals @ light_directions.T).clamp(min=0) / torch.pi


def evaluate_irradiance_basis(normals: Tensor) -> Tensor:
    """[P, 8] second-order polynomials. With a constant, they span a convex diffuse surface's distant lighting."""
    x, y, z = normals.T
    return torch.stack([x, y, z, x * y, y * z, z * x, x * x, z * z], 1)
