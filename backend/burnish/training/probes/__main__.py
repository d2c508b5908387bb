"""Refit the probes: python -m burnish.training.probes ASSETS RENDERS."""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from tqdm import tqdm

from burnish.models.probes import WEIGHTS_PATH, Probes
from burnish.training.probes.backgrounds import BackgroundSampler
from burnish.training.probes.fitting import fit_foreground_probe, fit_swatch_probe
from burnish.training.probes.training_data import make_scene_example, make_swatch_examples


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=Path, help="holds materials/ and hdris/")
    parser.add_argument("renders", type=Path, help="written by tools/render_examples.py")
    args = parser.parse_args()
    torch.manual_seed(0)
    model = Probes()
    backgrounds = BackgroundSampler(args.assets)
    rng = np.random.default_rng(0)
    scenes = []
    for path in tqdm(sorted(args.renders.glob("*/*.npz")), "scenes"):
        renders, albedo_passes = (torch.tensor(np.load(path)[key]).float() for key in ("lit", "albedo"))
        for render, coverage in zip(renders, albedo_passes[..., 3:], strict=True):
            scenes.append(make_scene_example(render, coverage, backgrounds, rng))
    fit_foreground_probe(model, scenes)
    scene_features = torch.stack([features.mean((0, 1)) for features, _ in scenes])
    swatch_features, metallic_roughness = make_swatch_examples(args.assets, backgrounds, rng)
    fit_swatch_probe(model, swatch_features, metallic_roughness, scene_features)
    save_file({key: tensor.contiguous() for key, tensor in model.state_dict().items()}, WEIGHTS_PATH)


if __name__ == "__main__":
    main()
