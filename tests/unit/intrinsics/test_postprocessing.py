"""Corrections to the material network's prediction."""

import torch
from torch.nn.functional import one_hot

from burnish.intrinsics.pooling import MultiScalePooling, encode_log_color
from burnish.intrinsics.postprocessing import DEFAULT_CONFIG, PixelBatch, postprocess_prediction
from burnish.models.material import MaterialPrediction

PIXEL_COORDS = 3.0 * torch.cartesian_prod(torch.arange(40), torch.arange(40))
PIXEL_COUNT = len(PIXEL_COORDS)
IS_RIGHT = PIXEL_COORDS[:, 0] >= 60
BROWN = encode_log_color(torch.tensor([0.06, 0.02, 0.01]))
GRAY = encode_log_color(torch.tensor([0.5, 0.5, 0.5]))
NAVY = encode_log_color(torch.tensor([0.01, 0.02, 0.06]))


def run_postprocessing(base_albedo, metal_logit=-5.0, predicted_albedo=None, n_dot_v=1.0, roughness=0.6):
    """Two adjacent regions on one component. The predicted detail weight is 0.3."""
    region_ids = IS_RIGHT.long()
    ones = torch.ones(PIXEL_COUNT)
    base_albedo = base_albedo.expand(PIXEL_COUNT, 3)
    albedo = base_albedo if predicted_albedo is None else predicted_albedo.expand_as(base_albedo)
    prediction = MaterialPrediction(
        albedo=albedo[:, None].expand(-1, 2, -1),
        detail_weight=torch.full((PIXEL_COUNT, 2, 1), 0.3),
        metal_logit=metal_logit * ones,
        glass_logit=-9 * ones,
        text_logit=-9 * ones,
        roughness=roughness * ones,
    )
    pooling = MultiScalePooling(one_hot(region_ids).float(), region_ids, 0 * region_ids, ones)
    batch = PixelBatch(pooling, PIXEL_COORDS, 0 * base_albedo + 0.5, base_albedo, (n_dot_v * ones)[:, None])
    return postprocess_prediction(prediction, batch)


def compute_metallic(base_albedo, metal_logit):
    _, _, metallic, _ = run_postprocessing(base_albedo, metal_logit)
    return metallic[:, 0]


def test_uncertain_metal_logits_split_only_regions_of_different_albedo():
    uncertain_logits = DEFAULT_CONFIG.metal_threshold + torch.where(IS_RIGHT, 0.5, -1.1)
    assert compute_metallic(GRAY, uncertain_logits).max() == 0
    assert torch.equal(compute_metallic(torch.where(IS_RIGHT[:, None], GRAY, BROWN), uncertain_logits) > 0.5, IS_RIGHT)
    assert torch.equal(compute_metallic(GRAY, 8 * uncertain_logits) > 0.5, IS_RIGHT)


def test_attenuated_detail_is_restored_on_dielectric_but_not_on_mirror():
    is_line = PIXEL_COORDS[:, 1] == 60
    base_albedo = GRAY - is_line[:, None].float()
    for metal_logit, roughness, is_restored in ((-5, 0.6, True), (5, 0.1, False)):
        albedo, detail_weight, _, _ = run_postprocessing(base_albedo, metal_logit, GRAY, roughness=roughness)
        assert (albedo[~is_line].mean() - albedo[is_line].mean() > 0.3) == is_restored
        assert (detail_weight.mean() > 0.75) == is_restored


def test_environment_color_is_removed_from_dark_region_only_at_grazing_angle():
    base_albedo = torch.where(IS_RIGHT[:, None], NAVY, BROWN)
    for n_dot_v, is_blue in ((0.3, False), (0.9, True)):
        albedo, _, _, _ = run_postprocessing(base_albedo, n_dot_v=torch.where(IS_RIGHT, n_dot_v, 0.9))
        red, _, blue = albedo[IS_RIGHT].mean(0)
        assert (blue > red) == is_blue
