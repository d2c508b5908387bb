"""DINOv2 patch features. The network is implemented here, since importing transformers takes longer than a job."""

import math

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from burnish.models.hub import get_inference_dtype, load_from_hub
from burnish.models.model_cache import cache_model

REPOSITORY = "facebook/dinov2-small"
PATCH_SIZE = 14  # pixels
FEATURE_DIM = 384
HEAD_COUNT = 6
LAYER_COUNT = 12
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
BACKGROUND_GRAY = 0.75  # sRGB value that a matted foreground is composited over


class Dinov2:
    def __init__(self, weights: dict[str, Tensor]) -> None:
        self._weights = weights

    def __call__(self, images: Tensor, patch_mask: Tensor | None = None) -> Tensor:
        """[B, h, w, FEATURE_DIM] from ImageNet-normalized images [B, 3, h * PATCH_SIZE, w * PATCH_SIZE].

        With `patch_mask` [h, w], only its N patches are evaluated, and the result is [B, N, FEATURE_DIM].
        """
        class_token = self._weights["embeddings.cls_token"]
        position_embeddings = self._weights["embeddings.position_embeddings"]
        projection = self._get_weight_and_bias("embeddings.patch_embeddings.projection")
        patches = functional.conv2d(images.to(class_token.dtype), *projection, stride=PATCH_SIZE)
        grid_size = math.isqrt(position_embeddings.shape[1])
        position_grid = position_embeddings[:, 1:].float().mT.unflatten(2, (grid_size, -1))
        patches += functional.interpolate(position_grid, patches.shape[2:], mode="bicubic")
        class_tokens = (class_token + position_embeddings[:, :1]).expand(len(images), 1, -1)
        selected = patches.flatten(2) if patch_mask is None else patches[..., patch_mask]
        tokens = torch.cat([class_tokens, selected.mT], 1)
        for layer_index in range(LAYER_COUNT):
            layer = f"encoder.layer.{layer_index}"
            tokens.addcmul_(self._apply_attention(layer, tokens), self._weights[f"{layer}.layer_scale1.lambda1"])
            tokens.addcmul_(self._apply_mlp(layer, tokens), self._weights[f"{layer}.layer_scale2.lambda1"])
        features = self._apply_layer_norm("layernorm", tokens)[:, 1:].float()
        return features.unflatten(1, patches.shape[2:]) if patch_mask is None else features

    def _apply_attention(self, layer: str, tokens: Tensor) -> Tensor:
        tokens = self._apply_layer_norm(f"{layer}.norm1", tokens)
        queries, keys, values = (
            self._apply_linear(f"{layer}.attention.attention.{projection}", tokens)
            .unflatten(2, (HEAD_COUNT, -1))
            .transpose(1, 2)
            for projection in ("query", "key", "value")
        )
        attended = (queries * (FEATURE_DIM / HEAD_COUNT) ** -0.5 @ keys.mT).softmax(-1) @ values
        return self._apply_linear(f"{layer}.attention.output.dense", attended.transpose(1, 2).flatten(2))

    def _apply_mlp(self, layer: str, tokens: Tensor) -> Tensor:
        tokens = self._apply_layer_norm(f"{layer}.norm2", tokens)
        hidden = functional.gelu(self._apply_linear(f"{layer}.mlp.fc1", tokens))
        return self._apply_linear(f"{layer}.mlp.fc2", hidden)

    def _apply_linear(self, name: str, tokens: Tensor) -> Tensor:
        return functional.linear(tokens, *self._get_weight_and_bias(name))

    def _apply_layer_norm(self, name: str, tokens: Tensor) -> Tensor:
        return functional.layer_norm(tokens, (FEATURE_DIM,), *self._get_weight_and_bias(name), eps=1e-6)

    def _get_weight_and_bias(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]


@cache_model
def load_dinov2(device: torch.device) -> Dinov2:
    weights = load_file(load_from_hub(hf_hub_download, REPOSITORY, filename="model.safetensors"))
    return Dinov2({name: weight.to(device, get_inference_dtype(device)) for name, weight in weights.items()})


def compute_patch_features(srgb: Tensor, patch_count: int) -> Tensor:
    """Features [B, h, w, FEATURE_DIM] of images [B, H, W, 3], resized to about `patch_count` patches."""
    scale_factor = (patch_count / (srgb.shape[1] * srgb.shape[2])) ** 0.5
    size = [PATCH_SIZE * max(2, round(side_length * scale_factor)) for side_length in srgb.shape[1:3]]
    model = load_dinov2(srgb.device)
    return model(functional.interpolate(normalize_imagenet(srgb), size, mode="bilinear", antialias=True))


def compute_foreground_features(srgb: Tensor, alpha: Tensor, patch_count: int) -> Tensor:
    """`compute_patch_features` of images composited over gray with `alpha` [B, H, W]."""
    return compute_patch_features(BACKGROUND_GRAY + (srgb - BACKGROUND_GRAY) * alpha[..., None], patch_count)


def normalize_imagenet(srgb: Tensor) -> Tensor:
    """[B, H, W, 3] to [B, 3, H, W], normalized with ImageNet's statistics."""
    return ((srgb - srgb.new_tensor(IMAGENET_MEAN)) / srgb.new_tensor(IMAGENET_STD)).movedim(-1, 1)
