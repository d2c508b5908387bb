"""The peak memory of a full-size denoising step, measured on fake tensors, which have shapes and no data."""

import weakref

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from burnish.engines.lumitex.block_offload import BlockOffloader
from burnish.engines.lumitex.engine import WORKING_MEMORY_BYTES
from burnish.engines.lumitex.lora import DINO_EMBEDDER_KEYS, LORA_DOWN_SUFFIX, LORA_UP_SUFFIX, LoraAdapter
from burnish.engines.lumitex.transformer import Conditioning, MultiViewTransformer, build_flux
from burnish.pretrained.gpu_memory import GIGABYTE

LORA_RANK = 128


class PeakMemoryTracker(TorchDispatchMode):
    """Tracks the storage of the tensors that are created inside its `with` block."""

    def __init__(self, ignored_tensors):
        super().__init__()
        self.current_bytes = 0
        self.peak_bytes = 0
        self._known_storages = weakref.WeakSet(tensor.untyped_storage() for tensor in ignored_tensors)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)):
            if storage not in self._known_storages:
                self._known_storages.add(storage)
                self._add_bytes(storage.nbytes())
                weakref.finalize(storage, self._add_bytes, -storage.nbytes())
        return result

    def _add_bytes(self, byte_count):
        self.current_bytes += byte_count
        self.peak_bytes = max(self.peak_bytes, self.current_bytes)


def make_tensor(*shape):
    return torch.empty(shape, dtype=torch.bfloat16)


def test_metallic_roughness_mode_with_sharing_fits_12_gb_of_vram(monkeypatch):
    with torch.device("meta"):
        model = build_flux({"guidance_embeds": True}).requires_grad_(False)
    shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
    linear_shapes = {key.removesuffix(".weight"): shape for key, shape in shapes.items() if len(shape) == 2}
    monkeypatch.setattr(
        BlockOffloader, "_copy_to_device", lambda _, block: {key: tensor.clone() for key, tensor in block.items()}
    )
    memory_budget = 11 * GIGABYTE - WORKING_MEMORY_BYTES  # the CUDA context and the VAE use the rest

    with FakeTensorMode(allow_non_fake_inputs=True):
        weights = {key: make_tensor(*shape) for key, shape in shapes.items()}
        factors = dict(zip(DINO_EMBEDDER_KEYS, (make_tensor(3072, 768), make_tensor(3072)), strict=True))
        for layer, (output_width, input_width) in linear_shapes.items():
            factors[layer + LORA_DOWN_SUFFIX] = make_tensor(LORA_RANK, input_width)
            factors[layer + LORA_UP_SUFFIX] = make_tensor(output_width, LORA_RANK)
        adapter = LoraAdapter(factors, dict.fromkeys(linear_shapes, 1.0), make_tensor(1, 128, 4096))
        with PeakMemoryTracker([*weights.values(), *factors.values()]) as tracker:  # these stay on disk
            conditioning = Conditioning(make_tensor(6, 1024, 64), make_tensor(1, 1024, 64), make_tensor(1, 1024, 768))
            transformer = MultiViewTransformer(
                model, weights, adapter, conditioning, torch.ones(28), sharing=1, memory_budget=memory_budget
            )
            assert transformer(make_tensor(6, 1024, 64), 0).shape == (6, 1024, 64)
    assert len(transformer.offloader.resident_blocks) >= 10
    assert memory_budget < tracker.peak_bytes < 10 * GIGABYTE
