"""Writes tiny LumiTex and RelitTrellis checkpoints with seeded random weights, from the networks' definitions alone.

No published DINOv2 has IMAGE_FEATURE_WIDTH channels, so Burnish builds a seeded encoder, and downloads none for them.
"""

import json
import math

import msgspec
import torch
from diffusers import AutoencoderKL
from safetensors.torch import save_file

from burnish.engines.lumitex.lvsm import Lvsm
from burnish.engines.lumitex.transformer import build_flux
from burnish.renderers.relittrellis import configs
from burnish.renderers.relittrellis.decoder import IntrinsicDecoder
from burnish.renderers.relittrellis.flow import FlowModel
from burnish.renderers.relittrellis.light_encoder import LightEncoder
from burnish.renderers.relittrellis.radiance import RadianceNetwork
from burnish.renderers.relittrellis.render_network import RenderNetwork

IMAGE_FEATURE_WIDTH = 8
MODEL_WIDTH = 16
TEXT_WIDTH = 8
LORA_RANK = 2


def write_lumitex_checkpoint(directory):
    """With both LoRAs. Its views are 32 pixels."""
    rng = torch.Generator().manual_seed(0)
    transformer_config = {
        "num_layers": 1,
        "num_single_layers": 1,
        "num_attention_heads": 1,
        "attention_head_dim": MODEL_WIDTH,
        "axes_dims_rope": [4, 6, 6],
        "joint_attention_dim": TEXT_WIDTH,
        "pooled_projection_dim": TEXT_WIDTH,
        "guidance_embeds": True,
    }
    vae_config = {
        "block_out_channels": [8] * 4,
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
        "latent_channels": 16,
        "norm_num_groups": 2,
        "sample_size": 32,
    }
    _write_json(directory / "transformer/config.json", transformer_config)
    _write_json(directory / "vae/config.json", vae_config)
    _write_json(directory / "scheduler/scheduler_config.json", {"use_dynamic_shifting": True})

    with torch.device("meta"):
        transformer_shapes = _get_shapes(build_flux(transformer_config))
        vae_shapes = _get_shapes(AutoencoderKL(**vae_config))
        lvsm_shapes = _get_shapes(Lvsm(MODEL_WIDTH, depth=1, head_size=8, fast_weight_width=16, mlp_width=16))
    lora_shapes = {}
    for projection in ("to_q", "to_k", "to_v"):
        layer = f"transformer.transformer_blocks.0.transformer.attn.{projection}"
        lora_shapes[f"{layer}.lora_A.weight"] = (LORA_RANK, MODEL_WIDTH)
        lora_shapes[f"{layer}.lora_B.weight"] = (MODEL_WIDTH, LORA_RANK)
    prompt_shape = (1, 128, TEXT_WIDTH)
    embedder_shapes = {"dino_embedder.weight": (MODEL_WIDTH, IMAGE_FEATURE_WIDTH), "dino_embedder.bias": (MODEL_WIDTH,)}
    for stem, shapes in {
        "transformer/diffusion_pytorch_model": transformer_shapes,
        "vae/diffusion_pytorch_model": vae_shapes,
        "lvsm768": lvsm_shapes,
        "pytorch_lora_weights_al": lora_shapes | {"learned_al_token": prompt_shape},
        "pytorch_lora_weights_mr": lora_shapes | {"learned_mr_token": prompt_shape} | embedder_shapes,
    }.items():
        _write_random_weights(directory / f"{stem}.safetensors", shapes, rng)
    return directory


def write_relittrellis_checkpoint(directory):
    rng = torch.Generator().manual_seed(0)
    transformer = {"model_channels": MODEL_WIDTH, "cond_channels": MODEL_WIDTH, "num_blocks": 1, "num_heads": 2}
    flow = {"cond_channels": IMAGE_FEATURE_WIDTH, "in_channels": 8, "out_channels": 8, "io_block_channels": [8]}
    representation = {
        "lr": dict.fromkeys(configs.ATTRIBUTE_COLUMNS, 1.0) | {"_scaling": 0.1, "_scaling_view": 0.1},
        "num_gaussians": 4,
        "perturb_offset": True,
        "voxel_size": 1.5,
        "scaling_activation": "softplus",
        "scaling_bias": 0.01,
        "opacity_bias": 0.5,
        "3d_filter_kernel_size": 0.001,
    }
    renderer = {"resolution": 64, "latent_channels": MODEL_WIDTH, "representation_config": representation}
    light_encoder = {"output_dim": MODEL_WIDTH, "num_tokens": 16, "cnn_out_channels": 8, "n_heads": 2}
    radiance_layers = {"mlp.0.weight": torch.empty(MODEL_WIDTH, 1), "mlp.2.weight": torch.empty(3, 1)}
    networks = {
        "slat_flow_model": (FlowModel, configs.FlowConfig, transformer | flow),
        "decoder": (IntrinsicDecoder, configs.DecoderConfig, transformer | {"latent_channels": 8}),
        "renderer": (RenderNetwork, configs.RendererConfig, transformer | renderer),
        "hdri_encoder": (lambda config: LightEncoder(config, [8] * 4), configs.LightEncoderConfig, light_encoder),
        "neural_basis": (
            lambda config: RadianceNetwork(config, radiance_layers),
            configs.RadianceConfig,
            {"activation": "relu"},
        ),
    }
    for name, (build_network, config_type, arguments) in networks.items():
        _write_json(directory / f"{name}.json", {"args": arguments})
        with torch.device("meta"):
            shapes = _get_shapes(build_network(msgspec.convert(arguments, config_type)))
        _write_random_weights(directory / f"{name}.safetensors", shapes, rng)
    pipeline = {
        "models": {name: name for name in networks},
        "slat_sampler": {"name": "FlowEulerCfgSampler", "params": {"steps": 2}},
        "slat_normalization": {"mean": [0] * 8, "std": [1] * 8},
        "image_cond_model": "dinov2_vitl14_reg",
    }
    _write_json(directory / "pipeline.yaml", {"args": pipeline})  # JSON is valid YAML
    return directory


def _get_shapes(network):
    return {key: tuple(tensor.shape) for key, tensor in network.state_dict().items()}


def _write_random_weights(path, shapes, rng):
    """Biases are 0 and other vectors 1. Matrices are normal, with a variance of 1 / fan-in."""
    weights = {}
    for key, shape in shapes.items():
        if len(shape) == 1:
            weights[key] = torch.zeros(shape) if key.endswith("bias") else torch.ones(shape)
        else:
            weights[key] = torch.randn(shape, generator=rng) / math.sqrt(math.prod(shape[1:]))
    save_file(weights, path)


def _write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
