"""Opens a copy of the NeAR checkpoint, and validates it before any work begins."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from torch import nn

from burnish.errors import InputError
from burnish.pretrained.encoders import ImageEncoder
from burnish.pretrained.weights import (
    REDOWNLOAD_ADVICE,
    LazyNetwork,
    Weights,
    count_parameters,
    read_config,
    read_weights,
    require_file,
)
from burnish.renderers.relittrellis import configs
from burnish.renderers.relittrellis.decoder import IntrinsicDecoder
from burnish.renderers.relittrellis.flow import FlowModel
from burnish.renderers.relittrellis.light_encoder import LightEncoder
from burnish.renderers.relittrellis.radiance import RadianceNetwork
from burnish.renderers.relittrellis.render_network import RenderNetwork
from burnish.renderers.relittrellis.spec import MODEL_SPEC


class RelitTrellisCheckpoint:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._report_lines: list[str] = []
        self.pipeline_config = read_config(directory / "pipeline.yaml", configs.ConfigFile[configs.PipelineConfig]).args
        stems = self.pipeline_config.models
        flow_config, self.flow = self._open_network(
            stems.slat_flow_model, configs.FlowConfig, lambda config, _: FlowModel(config)
        )
        decoder_config, self.decoder = self._open_network(
            stems.decoder, configs.DecoderConfig, lambda config, _: IntrinsicDecoder(config)
        )
        light_config, self.light_encoder = self._open_network(
            stems.hdri_encoder, configs.LightEncoderConfig, build_light_encoder
        )
        renderer_config, self.render_network = self._open_network(
            stems.renderer, configs.RendererConfig, lambda config, _: RenderNetwork(config)
        )
        _, self.radiance_network = self._open_network(stems.neural_basis, configs.RadianceConfig, RadianceNetwork)

        normalization = self.pipeline_config.slat_normalization
        latent_widths = {
            flow_config.in_channels,
            flow_config.out_channels,
            decoder_config.latent_channels,
            len(normalization.mean),
            len(normalization.std),
        }
        feature_widths = {
            decoder_config.model_channels,
            decoder_config.cond_channels,
            light_config.output_dim,
            renderer_config.model_channels,
            renderer_config.latent_channels,
            renderer_config.cond_channels,
        }
        if len(latent_widths) > 1 or len(feature_widths) > 1:
            raise InputError(
                f"The networks in {directory} do not fit each other (latent widths {sorted(latent_widths)}, "
                f"feature widths {sorted(feature_widths)}); {REDOWNLOAD_ADVICE}"
            )
        self.encoder = ImageEncoder(flow_config.cond_channels, self.pipeline_config.image_cond_model.endswith("_reg"))
        self.parameter_count = count_parameters(self.flow.weights)

    def format_report(self) -> list[str]:
        return [f"sampler: {_format_config(self.pipeline_config.slat_sampler)}", *self._report_lines]

    def _open_network[Config, Network: nn.Module](
        self, stem: str, config_type: type[Config], build_network: Callable[[Config, Weights], Network]
    ) -> tuple[Config, LazyNetwork[Network]]:
        stem = stem.removeprefix(f"{MODEL_SPEC.repository}/")
        file = read_config(self.directory / f"{stem}.json", configs.ConfigFile[config_type])  # type: ignore[valid-type]
        if "lora" in file.name.lower():
            raise InputError(
                f"{self.directory / stem} is a {file.name}, which was never published; use the published checkpoint."
            )
        path = require_file(self.directory / f"{stem}.safetensors", self.directory / f"{stem}.pt")
        weights = read_weights(path)
        network = LazyNetwork(lambda: build_network(file.args, weights), weights, path)
        self._report_lines += [f"{path.name}: {file.name}, {network}", f"  {_format_config(file.args)}"]
        return file.args, network


def build_light_encoder(config: configs.LightEncoderConfig, weights: Weights) -> LightEncoder:
    """The stages' widths are not in the config, so they are read from the weights."""
    return LightEncoder(config, [len(weights[f"stage{stage}.1.0.layer_scale"]) for stage in (1, 2, 3, 4)])


def _format_config(config: object) -> str:
    return msgspec.json.format(msgspec.json.encode(config).decode(), indent=0)
