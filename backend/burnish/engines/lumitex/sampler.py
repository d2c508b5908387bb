"""Samples the six views: VAE encoding, the flow's Euler steps, and VAE decoding."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from torch import Tensor

from burnish.engines.lumitex.spec import MODEL_SPEC
from burnish.engines.lumitex.token_packing import pack_latents, unpack_latents
from burnish.imaging import to_uint8
from burnish.pretrained.gpu_memory import check_finite

STEP_COUNTS = {"exact": 28, "fast": 14}  # by preset
BASE_SEED = 66  # the seed of the official code


def make_scheduler(config: dict[str, Any], step_count: int, tokens_per_view: int) -> Any:  # noqa: ANN401
    """A scheduler with its timesteps set."""
    scheduler = FlowMatchEulerDiscreteScheduler.from_config(config)
    settings = scheduler.config  # with the defaults filled in
    length_range = settings.max_image_seq_len - settings.base_image_seq_len
    length_fraction = (tokens_per_view - settings.base_image_seq_len) / length_range
    shift = settings.base_shift + (settings.max_shift - settings.base_shift) * length_fraction
    scheduler.set_timesteps(sigmas=np.linspace(1, 1 / step_count, step_count), mu=shift)
    return scheduler


def encode_images(vae: Any, images: Tensor, noise: Tensor | None = None) -> Tensor:  # noqa: ANN401
    """Tokens [B, L, 64] of uint8 images [B, S, S, 3]: the posterior's mean, or its sample for `noise`.

    noise: [B, 16, S / 8, S / 8].
    """
    pixels = (images.to(vae.device).permute(0, 3, 1, 2) / 255 * 2 - 1).contiguous()
    posteriors = [vae.encode(image).latent_dist for image in pixels.split(1)]
    latents = torch.cat([posterior.mean for posterior in posteriors])
    if noise is not None:
        latents += noise * torch.cat([posterior.std for posterior in posteriors])
    return pack_latents((latents - (vae.config.shift_factor or 0)) * vae.config.scaling_factor)


def decode_tokens(vae: Any, tokens: Tensor) -> Tensor:  # noqa: ANN401
    """The inverse of `encode_images`."""
    latents = unpack_latents(tokens) / vae.config.scaling_factor + (vae.config.shift_factor or 0)
    pixels = torch.cat([vae.decode(latent).sample for latent in latents.split(1)])
    return to_uint8(pixels / 2 + 0.5).permute(0, 2, 3, 1)


def sample_noise(tokens: Tensor, seed: int) -> Tensor:
    """Noise with the shape, dtype and device of `tokens`. Seed 0 reproduces the official code's."""
    rng = torch.Generator().manual_seed(BASE_SEED + seed)
    return pack_latents(torch.randn(unpack_latents(tokens).shape, generator=rng, dtype=torch.bfloat16)).to(tokens)


def denoise_latents(
    predict_velocity: Callable[[Tensor, int], Tensor],
    scheduler: Any,  # noqa: ANN401
    noise: Tensor,
    progress: Callable[[float], None],
) -> Tensor:
    """Tokens [6, L, 64]. They stay float32 between the steps."""
    latents = noise
    for step, timestep in enumerate(scheduler.timesteps):
        progress(step / len(scheduler.timesteps))
        latents = scheduler.step(predict_velocity(latents, step).float(), timestep, latents).prev_sample
        check_finite(MODEL_SPEC, latents)  # also synchronizes, so the progress does not outrun the GPU
    return latents
