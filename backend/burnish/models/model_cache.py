"""Holds loaded networks, so that their owner can free them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch


class ModelCache:
    def __init__(self) -> None:
        self._models: dict[object, Any] = {}

    def get_or_load[Model](self, load_model: Callable[[torch.device], Model], device: torch.device) -> Model:
        if (load_model, device) not in self._models:
            self._models[load_model, device] = load_model(device)
        return self._models[load_model, device]

    def clear(self) -> None:
        self._models.clear()

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Within the block, `cache_model` functions keep their models here."""
        token = _active_cache.set(self)
        try:
            yield
        finally:
            _active_cache.reset(token)


DEFAULT_MODEL_CACHE = ModelCache()  # of the default pipeline, and of code that runs outside any pipeline
_active_cache = ContextVar("model_cache", default=DEFAULT_MODEL_CACHE)


def cache_model[Model](load_model: Callable[[torch.device], Model]) -> Callable[[torch.device], Model]:
    """Decorates a loader, so that the active cache holds its model for each device."""

    @functools.wraps(load_model)
    def get_model(device: torch.device) -> Model:
        return _active_cache.get().get_or_load(load_model, device)

    return get_model
