"""LaCT-LVSM, the view completion network. It encodes the source views once, into fast weights that targets query."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention, silu, softplus

INPUT_CHANNEL_COUNT = 18  # ray origin, direction and moment; normal; position; color
BASE_LEARNING_RATE = 0.01
NEWTON_SCHULZ_STEP_COUNT = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
FastWeights = tuple[Tensor, Tensor, Tensor]  # the gate, down and up projections of a SwiGLU


class ViewAttention(nn.Module):
    """Self-attention among the tokens of one view."""

    def __init__(self, width: int, head_size: int) -> None:
        super().__init__()
        self.to_qkv = nn.Linear(width, 3 * width, bias=False)
        self.c_proj = nn.Linear(width, width, bias=False)
        self.q_norm = nn.RMSNorm(head_size, eps=2**-23)
        self.k_norm = nn.RMSNorm(head_size, eps=2**-23)

    def forward(self, tokens: Tensor) -> Tensor:
        head_size = len(self.q_norm.weight)
        queries, keys, values = self.to_qkv(tokens).unflatten(2, (3, -1, head_size)).permute(2, 0, 3, 1, 4)
        output = scaled_dot_product_attention(self.q_norm(queries.float()), self.k_norm(keys.float()), values)
        return self.c_proj(output.transpose(1, 2).flatten(2))


class FastWeightLayer(nn.Module):
    """A SwiGLU whose weights take one step of test-time training on the source views."""

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.to_qkv = nn.Linear(width, 3 * width, bias=False)
        self.c_proj = nn.Linear(width, width, bias=False)
        self.o_norm = nn.RMSNorm(width, eps=1e-5)
        self.lr_fc = nn.Linear(width, 3)
        self.w0 = nn.Parameter(torch.empty(1, width, hidden_width))  # gate
        self.w2 = nn.Parameter(torch.empty(1, width, hidden_width))  # up
        self.w1 = nn.Parameter(torch.empty(1, hidden_width, width))  # down

    def forward(self, tokens: Tensor, fast_weights: FastWeights | None) -> tuple[Tensor, FastWeights]:
        """If `fast_weights` is None, they are computed from `tokens` [B, n, D]."""
        queries, keys, values = silu(self.to_qkv(tokens)).chunk(3, 2)
        if fast_weights is None:
            fast_weights = self._update_weights(
                tokens.flatten(0, 1), _normalize_rows(keys).flatten(0, 1), values.flatten(0, 1)
            )
        gate, down, up = fast_weights
        queries = _normalize_rows(queries)
        output = (silu(queries @ gate) * (queries @ up)) @ down
        return self.c_proj(self.o_norm(output.float())), fast_weights

    def _update_weights(self, tokens: Tensor, keys: Tensor, values: Tensor) -> FastWeights:
        with torch.autocast(tokens.device.type, enabled=False):
            rate_logits = self.lr_fc(tokens.float()) + math.log(math.expm1(BASE_LEARNING_RATE))
            gate_rate, down_rate, up_rate = softplus(rate_logits).T[..., None]
        gate = keys @ self.w0[0]
        up = keys @ self.w2[0]
        hidden_gradient = values @ self.w1[0].T
        activated_gate = silu(gate)
        sigmoid = gate.sigmoid()
        gate_gradient = (gate_rate * keys).T @ (hidden_gradient * up * sigmoid * (1 + gate * (1 - sigmoid)))
        down_gradient = (down_rate * activated_gate * up).T @ values
        up_gradient = (up_rate * keys).T @ (hidden_gradient * activated_gate)
        return (
            _apply_muon_step(self.w0[0], gate_gradient),
            _apply_muon_step(self.w1[0], down_gradient),
            _apply_muon_step(self.w2[0], up_gradient),
        )


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.c_fc = nn.Linear(width, hidden_width, bias=False)
        self.c_proj = nn.Linear(hidden_width, width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.c_proj(gelu(self.c_fc(tokens)))


class PreNorm(nn.Module):
    def __init__(self, width: int, layer: nn.Module) -> None:
        super().__init__()
        self.ln = nn.LayerNorm(width, bias=False)
        self.f = layer

    def forward(self, tokens: Tensor, *args: object) -> Tensor:
        return self.f(self.ln(tokens), *args)


class LvsmBlock(nn.Module):
    def __init__(self, width: int, head_size: int, fast_weight_width: int, mlp_width: int) -> None:
        super().__init__()
        layers = (
            ViewAttention(width, head_size),
            FastWeightLayer(width, fast_weight_width),
            FeedForward(width, mlp_width),
        )
        self.module_list = nn.ModuleList(PreNorm(width, layer) for layer in layers)

    def forward(self, tokens: Tensor, fast_weights: FastWeights | None) -> tuple[Tensor, FastWeights]:
        attention, fast_weight_layer, feed_forward = self.module_list
        tokens = tokens + attention(tokens)
        residual, updated_weights = fast_weight_layer(tokens, fast_weights)
        tokens = tokens + residual
        return tokens + feed_forward(tokens), updated_weights


class Lvsm(nn.Module):
    def __init__(
        self,
        width: int = 768,
        depth: int = 24,
        head_size: int = 64,
        fast_weight_width: int = 1536,
        mlp_width: int = 3072,
        patch_size: int = 8,
    ) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.input_linear = nn.Linear(INPUT_CHANNEL_COUNT * patch_size**2, width, bias=False)
        self.input_layernorm = nn.LayerNorm(width, bias=False)
        self.blocks = nn.ModuleList(LvsmBlock(width, head_size, fast_weight_width, mlp_width) for _ in range(depth))
        self.image_token_decoder = nn.Sequential(
            nn.LayerNorm(width, bias=False), nn.Linear(width, 3 * patch_size**2, bias=False)
        )

    @classmethod
    def from_weight_shapes(cls, weights: Mapping[str, Tensor]) -> "Lvsm":
        """Infers the architecture, since the checkpoint has no config for this network."""
        width, input_width = weights["input_linear.weight"].shape
        prefix = "blocks.0.module_list"
        return cls(
            width=width,
            depth=len({key.split(".")[1] for key in weights if key.startswith("blocks.")}),
            head_size=len(weights[f"{prefix}.0.f.q_norm.weight"]),
            mlp_width=len(weights[f"{prefix}.2.f.c_fc.weight"]),
            fast_weight_width=weights[f"{prefix}.1.f.w0"].shape[-1],
            patch_size=math.isqrt(input_width // INPUT_CHANNEL_COUNT),
        )

    def compute_fast_weights(self, source_views: Tensor) -> list[FastWeights]:
        """Each block's fast weights, from the source views [B, S, S, 18]."""
        block_weights = []
        with _enable_bfloat16_autocast(source_views.device):
            tokens = self._embed_patches(source_views)
            for block in self.blocks:
                tokens, fast_weights = block(tokens, None)
                block_weights.append(fast_weights)
        return block_weights

    def forward(self, target_view: Tensor, block_weights: list[FastWeights]) -> Tensor:
        """Colors [S, S, 3] in [0, 1], for a target view [S, S, 18] whose color channels are zero."""
        with _enable_bfloat16_autocast(target_view.device):
            tokens = self._embed_patches(target_view[None])
            for block, fast_weights in zip(self.blocks, block_weights, strict=True):
                tokens, _ = block(tokens, fast_weights)
            patches = self.image_token_decoder(tokens).float().sigmoid()
        grid_size = len(target_view) // self.patch_size
        patches = patches.view(grid_size, grid_size, self.patch_size, self.patch_size, 3)
        return patches.transpose(1, 2).reshape(len(target_view), -1, 3)

    def _embed_patches(self, views: Tensor) -> Tensor:
        patches = views.unflatten(2, (-1, self.patch_size)).unflatten(1, (-1, self.patch_size)).transpose(2, 3)
        return self.input_layernorm(self.input_linear(patches.flatten(3).flatten(1, 2)))


def _enable_bfloat16_autocast(device: torch.device) -> torch.autocast:
    return torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda")


def _normalize_rows(rows: Tensor) -> Tensor:
    return rows / (rows.norm(dim=-1, keepdim=True) + 1e-5)


def _apply_muon_step(weight: Tensor, gradient: Tensor) -> Tensor:
    """Adds the gradient, orthogonalized by Newton-Schulz iteration, and restores the norm of each column."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    is_tall = len(gradient) > gradient.shape[1]
    update = (gradient.T if is_tall else gradient) / (gradient.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = update @ update.T
        update = a * update + (b * gram + c * gram @ gram) @ update
    updated = weight + (update.T if is_tall else update)
    return updated * weight.norm(dim=0) / (updated.norm(dim=0) + 1e-5)
