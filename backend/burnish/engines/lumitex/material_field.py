"""LumiTex's views as a field over the surface, layered under the references' delighted pixels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from burnish.baking.view_projection import ViewProjection
from burnish.completion.material_field import MaterialField
from burnish.compute.segment_ops import resample_systematic, segment_mean
from burnish.geometry.sampling import SurfaceSamples
from burnish.imaging import apply_smoothstep
from burnish.intrinsics.harmonization import LOG_SRGB_OFFSET
from burnish.job import LumiTex

# Columns of a material. The generated views have the same color columns, then the metallic-roughness image's RGB.
COLOR = slice(0, 3)
METALLIC_ROUGHNESS = slice(3, 5)
HEIGHT = slice(5, None)
# The generated views' metallic and roughness columns, by the image channel that holds metallic.
METALLIC_IN_GREEN = [4, 5]
METALLIC_IN_BLUE = [5, 4]


@dataclass(frozen=True)
class LayerBlendingConfig:
    confidence_range: tuple[float, float] = (0.25, 0.8)  # over which a layer goes from unreliable to reliable
    view_coverage_range: tuple[float, float] = (0, 0.05)  # confidence over which the views replace the inpainting
    agreement_range: tuple[float, float] = (0.3, 0.6)  # cosine similarity over which the views set the exposure
    max_exposure: float = 0.4  # in log sRGB
    max_tint: float = 0.7  # in log sRGB
    control_point_count: int = 96
    full_tint_sample_count: int = 50  # with fewer overlapping samples, the tints are scaled down
    position_scale: float = 0.4  # the distance that counts as 1 in feature space
    color_scale: float = 0.1  # the sRGB difference that counts as 1 in feature space
    affinity_exponent: int = -3  # of 1 + the squared distance in feature space
    min_affinity: float = 0.01  # a point with no more total affinity keeps its generated color
    binary_metallic_weight: float = 3  # of metallic's distance from 0 or 1, when its channel is inferred


DEFAULT_CONFIG = LayerBlendingConfig()


def compute_reference_coverage(
    instant_field: MaterialField, samples: SurfaceSamples, config: LayerBlendingConfig = DEFAULT_CONFIG
) -> Tensor:
    """[N] in [0, 1]: the weight of the references' own pixels at each sample."""
    return apply_smoothstep(instant_field.get_confidence(samples), *config.confidence_range)


class ColorHarmonizer:
    """Matches the colors of the references and the generated views, so that no seam shows between them.

    An image does not determine its own exposure, so views that resemble it set the exposure. The remaining difference
    tints the views: each point interpolates it from control points that both cover, near in position and color.
    """

    def __init__(
        self,
        positions: Tensor,
        generated_colors: Tensor,
        reference_colors: Tensor,
        overlap: Tensor,
        config: LayerBlendingConfig = DEFAULT_CONFIG,
    ) -> None:
        """At surface samples: positions [N, 3], both sRGB colors [N, 3], and the confidence that both have [N]."""
        self._config = config
        log_colors = torch.stack([generated_colors + LOG_SRGB_OFFSET, reference_colors + LOG_SRGB_OFFSET]).log()
        weights = overlap / (overlap.sum() + 1)
        log_difference = log_colors[1] - log_colors[0]
        features = self._compute_features(positions, generated_colors)
        log_means = log_colors.mean(2) @ weights
        deviations = ((log_colors - log_means[:, None, None]) * weights[:, None].sqrt()).flatten(1)
        agreement = apply_smoothstep(
            torch.cosine_similarity(deviations[0], deviations[1], dim=0), *config.agreement_range
        )
        self._exposure = agreement * (log_means[0] - log_means[1]).clamp(-config.max_exposure, config.max_exposure)

        self._control_points = features[resample_systematic(overlap + 1e-9, config.control_point_count).unique()]
        nearest_indices = torch.cdist(features, self._control_points).argmin(1)
        tints = segment_mean(log_difference + self._exposure, nearest_indices, len(self._control_points), overlap)
        tint_strength = (overlap.sum() / config.full_tint_sample_count).clamp(max=1)
        self._tints = tints.clamp(-config.max_tint, config.max_tint) * tint_strength

    def __call__(self, positions: Tensor, generated_colors: Tensor, reference_colors: Tensor) -> tuple[Tensor, Tensor]:
        """The corrected generated colors [N, 3] and reference colors [N, 3]."""
        distances = torch.cdist(self._compute_features(positions, generated_colors), self._control_points)
        affinity = (1 + distances.square()) ** self._config.affinity_exponent
        weights = affinity / (affinity.sum(1, keepdim=True) + self._config.min_affinity)
        return (
            (generated_colors + LOG_SRGB_OFFSET) * (weights @ self._tints).exp() - LOG_SRGB_OFFSET,
            (reference_colors + LOG_SRGB_OFFSET) * self._exposure.exp() - LOG_SRGB_OFFSET,
        )

    def _compute_features(self, positions: Tensor, colors: Tensor) -> Tensor:
        return torch.cat([positions / self._config.position_scale, colors / self._config.color_scale], 1)


class LumiTexField:
    """Layers, from the top: the references' delighted pixels, LumiTex's views, and the instant engine's inpainting."""

    channel_count = 5
    has_height = True

    def __init__(
        self,
        instant_field: MaterialField,
        views: ViewProjection,
        samples: SurfaceSamples,
        settings: LumiTex,
        config: LayerBlendingConfig = DEFAULT_CONFIG,
    ) -> None:
        """views: sRGB color, then the metallic-roughness image if there is one; samples: uniform over the surface."""
        self.surface = instant_field.surface
        self._instant_field = instant_field
        self._views = views
        self._is_unlit = not settings.shaded
        self._config = config

        generated, confidence = views(samples)
        instant = instant_field(samples).clamp(0, 1)
        reference_coverage = compute_reference_coverage(instant_field, samples, config)
        overlap = apply_smoothstep(confidence, *config.confidence_range) * reference_coverage * self._is_unlit
        self._harmonizer = ColorHarmonizer(samples.positions, generated[:, COLOR], instant[:, COLOR], overlap, config)

        self._metallic_roughness_columns: list[int] | None = None
        if generated.shape[1] > COLOR.stop:
            columns = {"green": METALLIC_IN_GREEN, "blue": METALLIC_IN_BLUE}.get(settings.metallic_in)
            self._metallic_roughness_columns = columns or _infer_column_order(generated, instant, confidence, config)

    def __call__(self, samples: SurfaceSamples) -> Tensor:
        """Materials [N, 6]."""
        generated, confidence = self._views(samples)
        instant = self._instant_field(samples)
        view_coverage = apply_smoothstep(confidence, *self._config.view_coverage_range)[:, None]
        reference_coverage = compute_reference_coverage(self._instant_field, samples, self._config)[:, None]
        view_weight = view_coverage * (1 - reference_coverage * self._is_unlit)

        generated_color, instant_color = self._harmonizer(samples.positions, generated[:, COLOR], instant[:, COLOR])
        color = torch.lerp(instant_color, generated_color, view_weight)
        metallic_roughness = instant[:, METALLIC_ROUGHNESS]
        if columns := self._metallic_roughness_columns:
            metallic_roughness = torch.lerp(metallic_roughness, generated[:, columns], view_coverage)
        # The height matches the instant engine's color detail, so it fades out where the views replace that.
        height = instant[:, HEIGHT] * (1 - view_weight)
        return torch.cat([color, metallic_roughness, height], 1)

    def get_confidence(self, samples: SurfaceSamples) -> Tensor:
        """On overlapping UVs, generated detail has the same low priority as inpainted detail."""
        return self._instant_field.get_confidence(samples)

    def get_text_mask(self, samples: SurfaceSamples) -> Tensor:
        return self._instant_field.get_text_mask(samples)


def _infer_column_order(
    generated: Tensor, instant: Tensor, confidence: Tensor, config: LayerBlendingConfig
) -> list[int]:
    """The metallic and roughness columns of `generated`, on which the official code and the paper disagree.

    In the right order, metallic is near 0 or 1, and both columns resemble the instant engine's estimate.
    """

    def compute_cost(columns: list[int]) -> float:
        metallic = generated[:, columns[0]]
        binary_error = metallic.minimum(1 - metallic)
        estimate_error = (generated[:, columns] - instant[:, METALLIC_ROUGHNESS]).abs().sum(1)
        return float(confidence @ (config.binary_metallic_weight * binary_error + estimate_error))

    return min(METALLIC_IN_GREEN, METALLIC_IN_BLUE, key=compute_cost)
