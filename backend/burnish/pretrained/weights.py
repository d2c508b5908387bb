"""Reads a checkpoint's files without running any code from them, and loads their tensors into networks."""

import json
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from burnish.errors import InputError
from burnish.io.source import read_file

Weights = dict[str, Tensor]
REDOWNLOAD_ADVICE = "delete it and download the checkpoint again."
# Limits of `describe_checkpoint_files`.
MAX_LISTED_CONFIG_BYTES = 4000
MAX_LISTED_TENSOR_COUNT = 4


def require_file(*candidates: Path) -> Path:
    """The first candidate that exists."""
    if existing_path := next((path for path in candidates if path.is_file()), None):
        return existing_path
    raise InputError(f"{candidates[0]} is missing; download the checkpoint again.")


def read_config[Config](path: Path, config_type: type[Config]) -> Config:
    """From JSON or YAML."""
    contents = read_file(require_file(path))
    try:
        if path.suffix == ".yaml":
            return msgspec.yaml.decode(contents, type=config_type, strict=False)
        return msgspec.convert(json.loads(contents), config_type, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} has a setting that Burnish cannot use ({error}); check for a newer one.") from error
    except ValueError as error:
        raise _make_damaged_file_error(path) from error


def read_weights(path: Path) -> Weights:
    """Memory-mapped, not copied. A pickle may hold only tensors, at its top level or under "model"."""
    try:
        if require_file(path).suffix == ".safetensors":
            return load_file(path)
        contents = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        if "GLOBAL" not in str(error):
            raise _make_damaged_file_error(path) from error
        raise InputError(f"{path} holds more than weights and could run code; use a .safetensors copy.") from error
    except (SafetensorError, RuntimeError, OSError, EOFError, LookupError, MemoryError) as error:
        if isinstance(error, MemoryError) or re.search("allocate memory|paging file", str(error)):
            raise InputError(f"There is too little memory to open {path}; enlarge the swap or page file.") from error
        raise _make_damaged_file_error(path) from error
    weights = contents.get("model", contents) if isinstance(contents, dict) else None
    if not (isinstance(weights, dict) and all(isinstance(value, Tensor) for value in weights.values())):
        raise _make_damaged_file_error(path)
    return weights


def build_on_meta_device[Network: nn.Module](build_network: Callable[[], Network], path: Path) -> Network:
    """A network with shapes and no storage. path: the file that defines it, for the error message."""
    try:
        with torch.device("meta"):
            return build_network().eval().requires_grad_(False)
    except KeyError as error:
        raise InputError(f"{path} lacks {error.args[0]}; {REDOWNLOAD_ADVICE}") from error
    except (TypeError, ValueError, RuntimeError, ZeroDivisionError) as error:
        raise InputError(f"{path} does not describe the expected network; {REDOWNLOAD_ADVICE}") from error


def check_weight_shapes(network: nn.Module, weights: Mapping[str, Tensor], path: Path) -> list[str]:
    """Raises InputError for a missing or misshapen tensor. Returns the keys that the network does not use."""
    expected_weights = network.state_dict()
    for key, expected in expected_weights.items():
        if key not in weights:
            raise InputError(f"{path} lacks {key}; {REDOWNLOAD_ADVICE}")
        if (shape := weights[key].shape) != expected.shape:
            raise InputError(f"In {path}, {key} is {list(shape)} and not {list(expected.shape)}; {REDOWNLOAD_ADVICE}")
    return sorted(weights.keys() - expected_weights.keys())


class LazyNetwork[Network: nn.Module]:
    """A network whose weights match its keys and shapes exactly, and stay on disk until `load_network`."""

    def __init__(self, build_network: Callable[[], Network], weights: Weights, path: Path) -> None:
        self._build_network = build_network
        self.weights = weights
        self.path = path
        if unused_keys := check_weight_shapes(build_on_meta_device(build_network, path), weights, path):
            raise InputError(
                f"{path} has weights that Burnish does not know ({unused_keys[0]}); check for a newer one."
            )

    def load_network(self, device: torch.device) -> Network:
        """In float32."""
        network = build_on_meta_device(self._build_network, self.path)
        network.load_state_dict({key: tensor.to(device).float() for key, tensor in self.weights.items()}, assign=True)
        return network

    def __str__(self) -> str:
        return describe_weights(self.weights)


def count_parameters(weights: Mapping[str, Tensor]) -> int:
    return sum(tensor.numel() for tensor in weights.values())


def describe_weights(weights: Mapping[str, Tensor]) -> str:
    dtypes = sorted({str(tensor.dtype).removeprefix("torch.") for tensor in weights.values()})
    return f"{len(weights):,} tensors, {count_parameters(weights):,} parameters, {' and '.join(dtypes)}"


def describe_checkpoint_files(directory: Path) -> Iterator[str]:
    """One line for each config or weights file, whether or not Burnish can use it."""
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory)
        try:
            if path.suffix in (".json", ".yaml") and path.stat().st_size < MAX_LISTED_CONFIG_BYTES:
                yield f"{name}: {json.dumps(read_config(path, object), default=str)}"
            elif path.suffix in (".safetensors", ".pt", ".pth"):
                weights = read_weights(path)
                first_items = list(weights.items())[:MAX_LISTED_TENSOR_COUNT]
                shapes = ", ".join(f"{key} {list(tensor.shape)}" for key, tensor in first_items)
                yield f"{name}: {describe_weights(weights)}; {shapes}"
        except InputError as error:
            yield str(error)


def _make_damaged_file_error(path: Path) -> InputError:
    return InputError(f"{path} is incomplete or damaged; {REDOWNLOAD_ADVICE}")
