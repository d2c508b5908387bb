"""The tiny checkpoints and the test vectors of the papers' pretrained models, which are outside the repository.

Without them, the tests marked `requires_checkpoints` are skipped; but if the variable CI is set, this import fails.
"""

import json
import os
import shutil

import pytest

from support.paths import SHARED_DIRECTORY

CHECKPOINTS_DIRECTORY = SHARED_DIRECTORY / "checkpoints"
LUMITEX = CHECKPOINTS_DIRECTORY / "lumitex/tiny/FLUX-MV-Shaded"
RELITTRELLIS = CHECKPOINTS_DIRECTORY / "relittrellis/tiny"

if os.environ.get("CI") and not CHECKPOINTS_DIRECTORY.is_dir():
    pytest.fail(
        f"{CHECKPOINTS_DIRECTORY} is missing. CI is set, so the tests that compare LumiTex and RelitTrellis with "
        "their test vectors must run; restore the directory, or unset CI to skip them.",
        pytrace=False,
    )

requires_checkpoints = pytest.mark.skipif(not CHECKPOINTS_DIRECTORY.is_dir(), reason=f"needs {CHECKPOINTS_DIRECTORY}")


def load_vectors(model_name, name):
    from safetensors.torch import load_file  # Blender's tests import this module, and have no torch

    return load_file(CHECKPOINTS_DIRECTORY / model_name / f"vectors/{name}.safetensors")


def load_json(relative_path):
    return json.loads((CHECKPOINTS_DIRECTORY / relative_path).read_text())


def get_weight_shapes(network):
    return {key: list(tensor.shape) for key, tensor in network.state_dict().items()}


def copy_checkpoint(source_directory, target_directory):
    """The copy is writable, even if the source is not."""
    for source_path in source_directory.rglob("*"):
        if source_path.is_file():
            target_path = target_directory / source_path.relative_to(source_directory)
            target_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source_path, target_path)
    return target_directory


class OutputRecorder(dict):
    """Maps each named submodule of a network to the list of its outputs during a `with` block."""

    def __init__(self, network, *names):
        super().__init__({name: [] for name in names})
        self._hooks = [
            network.get_submodule(name).register_forward_hook(
                lambda _module, _inputs, output, name=name: self[name].append(output)
            )
            for name in names
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for hook in self._hooks:
            hook.remove()
