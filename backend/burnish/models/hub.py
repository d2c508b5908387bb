"""Loads pretrained networks from the Hugging Face cache, downloading them on first use."""

from collections.abc import Callable
from typing import Any

import torch
from huggingface_hub.errors import HTTPError

from burnish.errors import BackendError


def get_transformers_class(class_name: str) -> Any:  # noqa: ANN401
    """A class of the transformers library. Also disables that library's warnings and progress bars."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, class_name)


def get_inference_dtype(device: torch.device) -> torch.dtype:
    """CPUs with bfloat16 arithmetic run these networks about three times as fast."""
    has_bfloat16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if has_bfloat16 else torch.float32


def load_from_hub[Loaded](load: Callable[..., Loaded], repository: str, **options: object) -> Loaded:
    """Call `load(repository, **options)`. It goes online only if the model is not in the local cache."""
    try:
        return load(repository, local_files_only=True, **options)
    except OSError:
        try:
            return load(repository, **options)
        except (OSError, HTTPError) as error:
            raise BackendError(
                f"{repository} could not be downloaded; go online once, and allow Blender to."
            ) from error
