"""Write the bundled networks with one of them untrained, for `burnish generate --checkpoint`.

python benchmarks/ablate.py material|views DIRECTORY
"""

import argparse
from pathlib import Path

import torch

from burnish.io.atomic_write import write_files
from burnish.models.networks import BUNDLED_DIRECTORY, WEIGHTS_FILENAME, Networks, read_networks

# From a command-line choice to the attributes of Networks that it resets.
ABLATED_MODULES = {"material": ("material", "height"), "views": ("views",)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=ABLATED_MODULES)
    parser.add_argument("output_directory", type=Path)
    args = parser.parse_args()
    torch.manual_seed(0)
    networks = read_networks(BUNDLED_DIRECTORY)
    untrained = Networks()
    for name in ABLATED_MODULES[args.network]:
        setattr(networks, name, getattr(untrained, name))
    write_files(args.output_directory, {WEIGHTS_FILENAME: networks.to_bytes()})


if __name__ == "__main__":
    main()
