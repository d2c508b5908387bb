"""Writes both pretrained models' checkpoints at full size with seeded weights: 27 GB, as costly to run as real ones."""

import functools
import json
import math
from collections.abc import Callable
from pathlib import Path

import msgspec
import torch
from diffusers import AutoencoderKL
from safetensors.torch import save_file
from torch import Tensor, nn

from burnish.engines.lumitex.lvsm import Lvsm
from burnish.engines.lumitex.transformer import build_flux
from burnish.pretrained.encoders import ImageEncoder
from burnish.renderers.relittrellis import configs
from burnish.renderers.relittrellis.decoder import IntrinsicDecoder
from burnish.renderers.relittrellis.flow import FlowModel
from burnish.renderers.relittrellis.light_encoder import LightEncoder
from burnish.renderers.relittrellis.radiance import RadianceNetwork
from burnish.renderers.relittrellis.render_network import RenderNetwork

Shapes = dict[str, tuple[int, ...]]

LORA_RANK = 64  # the real one is unknown
TENSORS_PER_SHARD = 200
VAE_CONFIG = {
    "block_out_channels": [128, 256, 512, 512],
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "up_block_types": ["UpDecoderBlock2D"] * 4,
    "layers_per_block": 2,
    "latent_channels": 16,
    "sample_size": 1024,
    "scaling_factor": 0.3611,
    "shift_factor": 0.1159,
    "use_quant_conv": False,
    "use_post_quant_conv": False,
}
REPRESENTATION_CONFIG = {
    "lr": dict.fromkeys(configs.ATTRIBUTE_COLUMNS, 1.0) | {"_rotation": 0.1},
    "num_gaussians": 32,
    "perturb_offset": True,
    "voxel_size": 1.5,
    "scaling_activation": "softplus",
    "scaling_bias": 0.004,
    "opacity_bias": 0.1,
    "3d_filter_kernel_size": 0.0009,
}


def get_weight_shapes(build_module: Callable[[], nn.Module]) -> Shapes:
    with torch.device("meta"):
        return {key: tuple(tensor.shape) for key, tensor in build_module().state_dict().items()}


def write_seeded_weights(path: Path, shapes: Shapes, dtype: torch.dtype = torch.float32) -> None:
    rng = torch.Generator("cuda" if torch.cuda.is_available() else "cpu").manual_seed(0)

    def make_weight(key: str, shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 1:
            return torch.full(shape, float(not key.endswith("bias")), dtype=dtype)
        std = 0.5 / math.prod(shape[1:]) ** 0.5
        return torch.empty(shape, dtype=dtype, device=rng.device).normal_(0, std, generator=rng).cpu()

    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({key: make_weight(key, shape) for key, shape in shapes.items()}, path)


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_encoder(directory: Path, encoder: ImageEncoder, layer_count: int) -> None:
    config = {"num_hidden_layers": layer_count, "num_attention_heads": encoder.width // 64}
    encoder.build_model(**config, image_size=518).save_pretrained(directory / encoder.repository.partition("/")[2])


def write_lumitex_checkpoint(directory: Path, block_fraction: float = 1) -> None:
    """block_fraction: of each network's blocks to keep."""
    config = {
        "guidance_embeds": True,
        "num_layers": math.ceil(19 * block_fraction),
        "num_single_layers": math.ceil(38 * block_fraction),
    }
    base_shapes = get_weight_shapes(lambda: build_flux(config))
    weight_map = {key: f"part-{index // TENSORS_PER_SHARD}.safetensors" for index, key in enumerate(base_shapes)}
    for filename in set(weight_map.values()):
        shard_shapes = {key: shape for key, shape in base_shapes.items() if weight_map[key] == filename}
        write_seeded_weights(directory / "transformer" / filename, shard_shapes, torch.bfloat16)
    write_json(directory / "transformer/diffusion_pytorch_model.safetensors.index.json", {"weight_map": weight_map})

    lora_shapes: Shapes = {"learned_al_token": (1, 128, 4096)}
    for key, shape in base_shapes.items():
        if len(shape) == 2:
            layer = key.removesuffix(".weight").replace(".attn", ".transformer.attn")
            lora_shapes[f"{layer}.lora_A.weight"] = (LORA_RANK, shape[1])
            lora_shapes[f"{layer}.lora_B.weight"] = (shape[0], LORA_RANK)
    write_seeded_weights(directory / "pytorch_lora_weights_al.safetensors", lora_shapes, torch.bfloat16)
    lora_shapes |= {"dino_embedder.weight": (3072, 768), "dino_embedder.bias": (3072,)}
    write_seeded_weights(directory / "mr.safetensors", lora_shapes, torch.bfloat16)

    vae_shapes = get_weight_shapes(lambda: AutoencoderKL(**VAE_CONFIG))
    write_seeded_weights(directory / "vae/diffusion_pytorch_model.safetensors", vae_shapes)
    lvsm_shapes = get_weight_shapes(lambda: Lvsm(depth=math.ceil(24 * block_fraction)))
    write_seeded_weights(directory / "lvsm768.safetensors", lvsm_shapes)
    write_encoder(directory, ImageEncoder(768, False), math.ceil(12 * block_fraction))
    write_json(directory / "vae/config.json", VAE_CONFIG)
    write_json(directory / "scheduler/scheduler_config.json", {"use_dynamic_shifting": True})
    write_json(directory / "transformer/config.json", config)


def write_relittrellis_checkpoint(directory: Path, block_fraction: float = 1) -> None:
    """block_fraction: of each network's blocks, and of the sampler's steps, to keep."""

    def make_transformer_arguments(channel_count: int, block_count: int) -> dict[str, object]:
        return {
            "model_channels": channel_count,
            "cond_channels": channel_count,
            "num_blocks": math.ceil(block_count * block_fraction),
            "use_fp16": True,
        }

    radiance_weights = {f"mlp.{index}.weight": torch.empty(width, 1) for index, width in ((0, 64), (2, 64), (4, 5))}
    flow_arguments = {"in_channels": 8, "out_channels": 8, "io_block_channels": [128], "qk_rms_norm": True}
    renderer_arguments = {"resolution": 64, "latent_channels": 768, "representation_config": REPRESENTATION_CONFIG}
    networks = {
        "slat_flow_model": (configs.FlowConfig, FlowModel, make_transformer_arguments(1024, 24) | flow_arguments),
        "decoder": (
            configs.DecoderConfig,
            IntrinsicDecoder,
            make_transformer_arguments(768, 12) | {"latent_channels": 8},
        ),
        "renderer": (configs.RendererConfig, RenderNetwork, make_transformer_arguments(768, 6) | renderer_arguments),
        "hdri_encoder": (configs.LightEncoderConfig, lambda config: LightEncoder(config, (96, 192, 384, 768)), {}),
        "neural_basis": (
            configs.RadianceConfig,
            lambda config: RadianceNetwork(config, radiance_weights),
            {"activation": "relu"},
        ),
    }
    for stem, (config_type, build_network, arguments) in networks.items():
        shapes = get_weight_shapes(functools.partial(build_network, msgspec.convert(arguments, config_type)))
        write_seeded_weights(directory / f"{stem}.safetensors", shapes)
        write_json(directory / f"{stem}.json", {"args": arguments})
    write_encoder(directory, ImageEncoder(1024, True), math.ceil(24 * block_fraction))
    schedule = {"steps": math.ceil(25 * block_fraction), "cfg_strength": 5, "cfg_interval": [0.5, 1], "rescale_t": 3}
    pipeline = {
        "models": {stem: stem for stem in networks},
        "slat_sampler": {"name": "FlowEulerGuidanceIntervalSampler", "params": schedule},
        "slat_normalization": {"mean": [0] * 8, "std": [1] * 8},
        "image_cond_model": "dinov2_vitl14_reg",
    }
    write_json(directory / "pipeline.yaml", {"args": pipeline})
