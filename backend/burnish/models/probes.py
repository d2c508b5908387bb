"""Small classifiers on the DINOv2 features of a whole image. `burnish.training.probes` fits them."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from burnish.models.dinov2 import FEATURE_DIM
from burnish.models.layers import make_mlp
from burnish.models.model_cache import cache_model

WEIGHTS_PATH = Path(__file__).with_name("probes.safetensors")
HIDDEN_DIM = 48


class Probes(nn.Module):
    """The attribute names are the keys of the weights file."""

    def __init__(self) -> None:
        super().__init__()
        hidden_layers = [*make_mlp(2 * FEATURE_DIM + 2, HIDDEN_DIM, HIDDEN_DIM), nn.SiLU()]
        self.foreground = nn.Sequential(*hidden_layers, nn.Linear(HIDDEN_DIM, 1))  # per patch: foreground logit
        self.swatch = nn.Linear(FEATURE_DIM, 3)  # per image: logits of being a swatch, of metallic and of roughness


def make_foreground_inputs(features: Tensor) -> Tensor:
    """[h, w, 2C + 2] each patch's `features` [h, w, C], their product with the border mean, and its squared y and x."""
    border_mean = torch.cat([features[0], features[:, 0], features[:, -1], features[-1]]).mean(0)
    y_squared, x_squared = (torch.linspace(-1, 1, size, device=features.device).square() for size in features.shape[:2])
    squared_coords = torch.stack(torch.meshgrid(y_squared, x_squared, indexing="ij"), -1)
    return torch.cat([features / 2, features * border_mean / 4, 4 * squared_coords], -1)


@cache_model
def load_probes(device: torch.device) -> Probes:
    model = Probes()
    model.load_state_dict(load_file(WEIGHTS_PATH))
    return model.to(device).requires_grad_(False)
