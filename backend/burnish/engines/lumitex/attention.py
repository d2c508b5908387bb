"""Flux's attention, extended with the paper's material attention: keys and values may come from a shaded pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# Maps the keys and values that a pass computed to those that it attends to.
KeyValueHook = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class KeyValueSharing:
    """Passes one layer's keys and values from the shaded pass to the material pass."""

    def __init__(self, shaded_weight: float) -> None:
        self._shaded_weight = shaded_weight
        self._shaded: list[Tensor] = []

    def store_shaded(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        self._shaded = [keys, values]
        return keys, values

    def blend_with_shaded(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Sequences of different lengths cannot be blended, so the metallic-roughness pass gets the shaded ones."""
        shaded_keys, shaded_values = self._shaded
        self._shaded = []
        if keys.shape != shaded_keys.shape:
            return shaded_keys, shaded_values
        return keys.lerp(shaded_keys, self._shaded_weight), values.lerp(shaded_values, self._shaded_weight)


class MaterialAttentionProcessor:
    """Replaces diffusers' Flux attention processor, and takes the same positional arguments."""

    def __call__(
        self,
        attn: Any,  # noqa: ANN401
        image_tokens: Tensor,
        text_tokens: Tensor | None,
        mask: None,
        rotary_embedding: Tensor,  # [n, 1, head size / 2] complex
        key_value_hook: KeyValueHook | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        def project_heads(name: str) -> Tensor:
            """[B, n, heads, head size], text tokens first. name: "q", "k" or "v"."""
            text_streams = [] if text_tokens is None else [(text_tokens, f"add_{name}_proj", f"norm_added_{name}")]
            projections = []
            for tokens, projection_name, norm_name in [*text_streams, (image_tokens, f"to_{name}", f"norm_{name}")]:
                heads = getattr(attn, projection_name)(tokens).unflatten(2, (attn.heads, -1))
                projections.append(heads if name == "v" else getattr(attn, norm_name)(heads))
            return torch.cat(projections, 1) if text_streams else projections[0]

        queries = _apply_rotary_embedding(project_heads("q"), rotary_embedding)
        keys = _apply_rotary_embedding(project_heads("k"), rotary_embedding)
        values = project_heads("v")
        if key_value_hook:
            keys, values = key_value_hook(keys, values)
        output = scaled_dot_product_attention(queries.transpose(1, 2), keys.transpose(1, 2), values.transpose(1, 2))
        output = output.transpose(1, 2).flatten(2)
        if text_tokens is None:
            return output
        text_length = text_tokens.shape[1]
        return attn.to_out[0](output[:, text_length:]), attn.to_add_out(output[:, :text_length])


def _apply_rotary_embedding(heads: Tensor, rotary_embedding: Tensor) -> Tensor:
    pairs = torch.view_as_complex(heads.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotary_embedding).flatten(-2).to(heads.dtype)
