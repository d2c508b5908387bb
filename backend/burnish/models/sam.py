"""Promptable segmentation with SAM 2.1."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from burnish.imaging import resize_image
from burnish.models.dinov2 import normalize_imagenet
from burnish.models.hub import get_inference_dtype, get_transformers_class, load_from_hub
from burnish.models.model_cache import cache_model

REPOSITORY = "facebook/sam2.1-hiera-tiny"
INPUT_SIZE = 672  # pixels. SAM was trained at 1,024; this takes a third of the time and fills its attention windows
BACKBONE_STRIDES = (4, 8, 16)
OUTSIDE_CROP_LOGIT = -10


@cache_model
def load_sam(device: torch.device) -> torch.nn.Module:
    dtype = get_inference_dtype(device)
    attention = "eager" if dtype == torch.bfloat16 else "sdpa"
    config = load_from_hub(get_transformers_class("Sam2Config").from_pretrained, REPOSITORY)
    config.prompt_encoder_config.image_size = INPUT_SIZE
    config.vision_config.backbone_feature_sizes = [[INPUT_SIZE // stride] * 2 for stride in BACKBONE_STRIDES]
    load_model = get_transformers_class("Sam2Model").from_pretrained
    model = load_from_hub(
        load_model, REPOSITORY, config=config, use_safetensors=True, dtype=dtype, attn_implementation=attention
    )
    return model.to(device).eval().requires_grad_(False)


class Segmenter:
    """Encodes an image once; each prompt after that is cheap."""

    def __init__(self, srgb: Tensor, crop: Tensor) -> None:
        """crop: [2, 2] the top left and bottom right corners of the region to segment, in whole pixels."""
        (left, top), (right, bottom) = crop.long().tolist()
        self.origin = crop[0]
        self.padding = (left, srgb.shape[1] - right, top, len(srgb) - bottom)
        srgb = srgb[top:bottom, left:right]
        self.model = load_sam(srgb.device)
        self.shape = srgb.shape[:2]
        self.dtype = next(self.model.parameters()).dtype
        pixel_values = normalize_imagenet(resize_image(srgb, INPUT_SIZE, INPUT_SIZE)[None]).to(self.dtype)
        self.embeddings = self.model.get_image_embeddings(pixel_values)  # type: ignore[operator]
        self.scale = srgb.new_tensor([INPUT_SIZE / self.shape[1], INPUT_SIZE / self.shape[0]])

    def __call__(self, box: Tensor | None, foreground_points: Tensor, background_points: Tensor) -> Tensor:
        """Logits [3, H, W] of three candidate masks for a `box` [2, 2] and for point prompts [N, 2]."""
        points = torch.cat([foreground_points, background_points]) - self.origin
        labels = (torch.arange(len(points), device=points.device) < len(foreground_points)).int()
        point_prompts = {"input_points": (points * self.scale)[None, None], "input_labels": labels[None, None]}
        logits = self.model(
            image_embeddings=self.embeddings,
            input_boxes=None if box is None else ((box - self.origin) * self.scale).clamp(0, INPUT_SIZE).view(1, 1, 4),
            multimask_output=True,
            **(point_prompts if len(points) else {}),
        ).pred_masks[0, 0]
        logits = interpolate(logits.float()[None], self.shape, mode="bilinear")[0]
        return pad(logits, self.padding, value=OUTSIDE_CROP_LOGIT)
