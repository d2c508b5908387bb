"""The trained networks of the `instant` engine, and their weights file."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from burnish.errors import InputError
from burnish.models.height import HeightNetwork
from burnish.models.material import MaterialNetwork
from burnish.models.stored_keys import get_stored_state, load_stored_state
from burnish.models.view_synthesis import ViewNetwork

WEIGHTS_FILENAME = "networks.safetensors"
BUNDLED_DIRECTORY = Path(__file__).parent
FORMAT_VERSION = "2"


class Networks(nn.Module):
    """Untrained, they leave the physical estimate unchanged and inpaint hidden surface by a fixed affinity measure."""

    def __init__(self) -> None:
        super().__init__()
        self.material = MaterialNetwork()
        self.height = HeightNetwork()
        self.views = ViewNetwork()

    def to_bytes(self) -> bytes:
        weights = {key: tensor.half().cpu().contiguous() for key, tensor in get_stored_state(self).items()}
        return save(weights, {"burnish_format": FORMAT_VERSION})


def read_networks(directory: Path) -> Networks:
    """directory: an output directory of `burnish train`."""
    path = directory / WEIGHTS_FILENAME
    if not path.is_file():
        raise InputError(f"{directory} holds no {WEIGHTS_FILENAME}; choose a directory that `burnish train` wrote.")
    with torch.random.fork_rng([]):
        networks = Networks()
    try:
        with safe_open(path, "pt") as file:
            version = (file.metadata() or {}).get("burnish_format")
            if version not in (FORMAT_VERSION, "1", None):
                raise InputError(f"{path} was written by a newer Burnish (format {version}); update this one.")
            load_stored_state(networks, {key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
    except (SafetensorError, OSError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or does not hold Burnish's networks.") from error
    if not all(parameter.isfinite().all() for parameter in networks.parameters()):
        raise InputError(f"{path} holds weights that are NaN or infinite; train them again.")
    return networks


def load_networks(checkpoint: str | None, device: torch.device) -> Networks:
    """The networks in the directory `checkpoint`, or else the bundled ones, set up for inference on `device`."""
    return read_networks(Path(checkpoint or BUNDLED_DIRECTORY)).to(device).eval().requires_grad_(False)
