"""Runs a network that is larger than the VRAM by copying its weights to the GPU one block at a time."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from burnish.pretrained.weights import Weights

MAX_BLOCKS_IN_FLIGHT = 2  # offloaded blocks on the device at once


class BlockOffloader:
    """Iterates over the blocks' weights on the device.

    The first blocks are resident. Each of the others is copied from the memory-mapped files while the previous one
    computes, so no second copy is held in main memory.
    """

    def __init__(self, blocks: list[Weights], memory_budget: float, device: torch.device, dtype: torch.dtype) -> None:
        """memory_budget: bytes for the resident blocks."""
        self._device = device
        self._dtype = dtype
        self.resident_blocks: list[Weights] = []
        for block in blocks:
            memory_budget -= sum(tensor.numel() for tensor in block.values()) * dtype.itemsize
            if memory_budget < 0:
                break
            self.resident_blocks.append(self._copy_to_device(block))
        self._offloaded_blocks = blocks[len(self.resident_blocks) :]
        self._device_module: Any = torch.get_device_module(device)
        self._copy_stream = self._device_module.Stream(device) if self._offloaded_blocks else None

    def __iter__(self) -> Iterator[Weights]:
        """The caller must enqueue all its work on one block before it requests the next."""
        yield from self.resident_blocks
        # Holds each copy until the kernels that read it finish, so that its memory is not reused earlier.
        in_flight: deque[tuple[Weights, Any]] = deque()
        for block in self._offloaded_blocks:
            if len(in_flight) == MAX_BLOCKS_IN_FLIGHT:
                in_flight.popleft()[1].synchronize()
            with self._device_module.stream(self._copy_stream):
                device_block = self._copy_to_device(block)  # a blocking copy
            yield device_block
            finished_event = self._device_module.Event()
            finished_event.record(self._device_module.current_stream(self._device))
            in_flight.append((device_block, finished_event))
        for _, finished_event in in_flight:
            finished_event.synchronize()

    def _copy_to_device(self, block: Weights) -> Weights:
        return {key: tensor.to(self._dtype).to(self._device) for key, tensor in block.items()}
