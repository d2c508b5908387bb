"""The radiance MLP, which maps a Gaussian's feature and normal to its outgoing radiance."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from burnish.renderers.relittrellis.configs import ATTRIBUTE_COLUMNS, RadianceConfig
from burnish.renderers.relittrellis.layers import encode_fourier_features

NORMAL_OCTAVE_COUNT = 6
RGB_COLUMNS = slice(0, 3)  # of the last layer's output; the others are unused
ELU_ALPHA = 0.001


class RadianceNetwork(nn.Module):
    def __init__(self, config: RadianceConfig, weights: Mapping[str, Tensor]) -> None:
        """weights: only their keys and shapes are read, since the layers' indices are not consecutive."""
        super().__init__()
        self.config = config
        self.mlp = nn.ModuleDict()
        _, width = ATTRIBUTE_COLUMNS["_rgb"]
        if config.use_normal:
            width += 3 * (2 * NORMAL_OCTAVE_COUNT + 1)
        for index in sorted({"0", *(key.split(".")[1] for key in weights if key.startswith("mlp."))}, key=int):
            if f"mlp.{index}.linear1.weight" in weights:  # a residual block
                self.mlp[index] = nn.ModuleDict({name: nn.Linear(width, width) for name in ("linear1", "linear2")})
            else:
                output_width = len(weights[f"mlp.{index}.weight"])
                self.mlp[index] = nn.Linear(width, output_width)
                width = output_width

    def forward(self, features: Tensor, normals: Tensor) -> Tensor:
        """[G, 3] linear radiance from features [G, 32] and unit normals [G, 3]."""
        hidden = features
        if self.config.use_normal:
            hidden = torch.cat([features, encode_fourier_features(normals, NORMAL_OCTAVE_COUNT)], 1)
        *hidden_layers, output_layer = self.mlp.values()
        for layer in hidden_layers:
            if isinstance(layer, nn.ModuleDict):
                residual = layer["linear2"](self._apply_activation(layer["linear1"](hidden)))
                hidden = self._apply_activation(hidden + residual)
            else:
                hidden = self._apply_activation(layer(hidden))
        return functional.elu(output_layer(hidden)[:, RGB_COLUMNS], ELU_ALPHA)

    def _apply_activation(self, hidden: Tensor) -> Tensor:
        name = self.config.activation
        return (self.config.w0 * hidden).sin() if name == "sine" else getattr(functional, name)(hidden)
