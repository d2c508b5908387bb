"""The materials of a shape in one image: its artist's, or random ones per component."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import normalize

from burnish.geometry.sampling import ComponentStatistics, SurfaceSamples, sample_surface
from burnish.geometry.surface import Surface
from burnish.imaging import apply_smoothstep, sample_image, to_log_chromaticity
from burnish.rasterization.camera import axis_angle_to_matrix, make_look_rotation
from burnish.renderers.physical.material_sampler import MaterialSampler
from burnish.training.channels import (
    COLOR,
    LOG_COLOR_OFFSET,
    MATERIAL_TEXT,
    METALLIC,
    PBR,
    ROUGHNESS,
    TEXTURE_CHANNEL_COUNT,
    TEXTURE_SLOPES,
)
from burnish.training.data.decals import DECAL_SIZE, sample_groove_decal, sample_print_decal
from burnish.training.data.random_materials import sample_material, sample_material_category
from burnish.training.data.tileable_textures import NOISE_COLOR_STD, NOISE_TEXTURE_COUNT, TileableTexture

# From points and their ambient visibility [N] to [N, 9]: linear base color, metallic, roughness, text mask, normal.
MaterialFunction = Callable[[SurfaceSamples, Tensor], Tensor]


def make_artist_material_function(sampler: MaterialSampler, rng: Generator, *, augment: bool) -> MaterialFunction:
    """With `augment`, color and roughness are shifted at random, so that the asset cannot be memorized."""
    surface = sampler.surface
    log_gain, log_saturation, roughness_shift = (rng.normal(0, [0.45, 0.25, 0.17]) * augment).tolist()
    hue_angle = augment * float(rng.normal(0, rng.choice([0.06, 1], p=[0.7, 0.3])))
    hue_rotation = axis_angle_to_matrix(torch.full((3,), hue_angle))

    def evaluate_material(points: SurfaceSamples, ambient_visibility: Tensor) -> Tensor:
        barycentrics = surface.get_barycentrics(points.triangle_indices, points.positions)
        sample = sampler(points.triangle_indices, barycentrics, points.normals)
        color, metallic, roughness = sample.pbr_values.split([3, 1, 1], 1)
        log_color = (color + LOG_COLOR_OFFSET).log()
        chromaticity = to_log_chromaticity(log_color)
        chromaticity = torch.lerp(chromaticity @ hue_rotation, chromaticity, metallic) * np.exp(log_saturation)
        log_peak = (log_color.amax(1, keepdim=True) + log_gain).clamp(max=0)
        color = (chromaticity - chromaticity.amax(1, keepdim=True) + log_peak).exp() - LOG_COLOR_OFFSET
        roughness = (roughness + roughness_shift).clamp(0.03, 1)
        return torch.cat([color.relu(), metallic, roughness, 0 * metallic, sample.normals], 1)

    return evaluate_material


class RandomMaterialAssignment:
    """A MaterialFunction: a few random materials over the components, with patterns, abrasion, dirt and grooves."""

    def __init__(
        self,
        surface: Surface,
        components: ComponentStatistics,
        textures: list[TileableTexture],
        shape_category: str,
        rng: Generator,
    ) -> None:
        """shape_category: a key of `random_materials.MATERIAL_PRIORS`. It biases the first, most common material."""

        def sample_strength(probability: float, low: float, high: float) -> float:
            """Uniform from `low` to `high` with `probability`, and otherwise 0."""
            return float(rng.uniform(low, high)) * (rng.random() < probability)

        self.surface = surface
        self.components = components
        material_count = rng.choice([1, 2, 3, 4], p=[0.3, 0.38, 0.22, 0.1])
        self.materials = [
            sample_material(textures, rng, sample_material_category("" if index else shape_category, rng))
            for index in range(material_count)
        ]
        instance_groups = components.instance_group[surface.component_ids]
        groupings = (instance_groups, surface.component_ids, surface.island_ids, surface.patch_ids)
        group_ids = groupings[rng.choice(len(groupings), p=[0.8, 0.04, 0.09, 0.07])]
        weights = 0.4 ** np.arange(material_count)
        group_materials = rng.choice(material_count, int(group_ids.max()) + 1, p=weights / weights.sum())
        self.material_ids = torch.tensor(group_materials)[group_ids]  # [T]

        jitter = rng.normal(0, 1, (len(components.area), 3)) * [1, 1, sample_strength(0.4, 0, 0.25)]
        # Per component: [K, 2] and [K, 1].
        self.texture_offsets, self.log_gains = torch.tensor(jitter).float().split([2, 1], 1)
        self.noise_material = sample_material(textures[-NOISE_TEXTURE_COUNT:], rng, "other")
        self.pattern_material = sample_material(textures, rng, "paint")
        self.substrate = sample_material(textures, rng, str(rng.choice(["wood", "polished", "metal", "other"])))
        self.pattern_coverage = sample_strength(0.6 if shape_category == "creature" else 0.15, 0.3, 1)
        self.abrasion = sample_strength(0.25, 0.4, 1.6)
        self.dirt = sample_strength(0.55, 0.2, 1.5)
        self.mottling = sample_strength(0.5, 0.03, 0.3)
        self.pattern_frequencies = torch.tensor(rng.normal(0, 1, (3, 4)) * np.exp(rng.uniform(0.3, 2.6))).float()
        if rng.random() < 0.5:  # horizontal stripes, or a differently colored underside
            self.pattern_frequencies[:2] *= 0.1
        self.pattern_phases = torch.tensor(rng.uniform(0, 6, 4)).float()
        self.pattern_softness = float(rng.choice([0.02, 0.1, 0.6]))
        self.groove_decal = sample_groove_decal(rng) if rng.random() < 0.35 else None
        self.groove_dirt = sample_strength(0.7, 0.3, 2)

    def __call__(self, points: SurfaceSamples, ambient_visibility: Tensor) -> Tensor:
        component_ids = self.surface.component_ids[points.triangle_indices]
        material_ids = self.material_ids[points.triangle_indices]
        axes = self._select_projection_axes(points, component_ids)
        local_positions = points.positions - self.components.center[component_ids]
        coords = (axes @ local_positions[..., None])[..., 0] + self.texture_offsets[component_ids]
        values = coords.new_empty(len(coords), TEXTURE_CHANNEL_COUNT)
        for index, material in enumerate(self.materials):
            values[material_ids == index] = material(coords[material_ids == index])

        noise = self._sample_noise(coords)
        is_primary = (material_ids == 0)[:, None]
        occlusion = (1 - ambient_visibility[:, None]).clamp(0, 1)
        if self.pattern_coverage:
            pattern_mask = is_primary * self._compute_pattern_mask(points.positions, noise)
            values = _composite_layer(values, self.pattern_material(coords), pattern_mask)
        if self.abrasion:
            abrasion_mask = is_primary * apply_smoothstep(noise + self.abrasion - occlusion, 2.0, 2.25)
            values = _composite_layer(values, self.substrate(coords), abrasion_mask)
        log_gain = self.log_gains[component_ids] + self.mottling * noise - self.dirt * occlusion * (1 + 0.25 * noise)
        if self.groove_decal is not None:
            grooves = sample_image(self.groove_decal, coords / 2 % 1 * DECAL_SIZE) * is_primary
            groove_depth, groove_slopes = grooves.split([1, 2], 1)
            log_gain = log_gain - self.groove_dirt * groove_depth
            values[:, TEXTURE_SLOPES] += groove_slopes

        color = ((values[:, COLOR] + log_gain).exp() - LOG_COLOR_OFFSET).clamp(0, 0.95)
        roughness = (values[:, ROUGHNESS] - 0.08 * log_gain[:, 0]).clamp(min=0.04)
        scalar_channels = torch.stack([values[:, METALLIC], roughness, 0 * ambient_visibility], 1)
        normals = normalize(points.normals - (values[:, None, TEXTURE_SLOPES] @ axes)[:, 0], dim=1)
        return torch.cat([color, scalar_channels.clamp(0, 1), normals], 1)

    def _select_projection_axes(self, points: SurfaceSamples, component_ids: Tensor) -> Tensor:
        """[N, 2, 3] box projection: the two principal axes of each point's component that are most nearly tangent."""
        axes = self.components.axes[component_ids]
        normal_axis = (axes @ points.normals[..., None])[..., 0].abs().argmax(1)
        tangent_axes = component_ids.new_tensor([[1, 2], [0, 2], [0, 1]])[normal_axis]
        return axes.gather(1, tangent_axes[..., None].expand(-1, -1, 3))

    def _sample_noise(self, coords: Tensor) -> Tensor:
        """[N, 1] fractal noise with zero mean and unit variance."""
        material = self.noise_material
        return (material(coords)[:, :1] - material.mean[0]) / (NOISE_COLOR_STD * material.contrast[0])

    def _compute_pattern_mask(self, positions: Tensor, noise: Tensor) -> Tensor:
        """[N, 1] a thresholded sum of waves, symmetric in x."""
        mirrored = torch.cat([positions[:, :1].abs(), positions[:, 1:]], 1)
        waves = (mirrored @ self.pattern_frequencies + self.pattern_phases).cos().sum(1, keepdim=True)
        waves = waves + 2 * self.pattern_softness * noise / 4
        return apply_smoothstep(waves + self.pattern_coverage - 1, -self.pattern_softness, self.pattern_softness)


def add_print_decal(
    material_function: MaterialFunction, surface: Surface, view_direction: Tensor, rng: Generator
) -> MaterialFunction:
    """Project flat printed shapes and text onto the side of `surface` that faces `view_direction` [3]."""
    projector_direction = normalize(view_direction + view_direction.new_tensor(rng.normal(0, 0.2, 3)), dim=0)
    rotation = make_look_rotation(-projector_direction)

    def project_points(points: SurfaceSamples) -> Tensor:
        return (points.positions @ rotation[:2].T + 1) * DECAL_SIZE / 2

    anchors, _ = sample_surface(surface, 200)
    decal = sample_print_decal(project_points(anchors).cpu().numpy(), rng)

    def evaluate_material(points: SurfaceSamples, ambient_visibility: Tensor) -> Tensor:
        values = material_function(points, ambient_visibility)
        faces_projector = points.normals @ rotation[2:].T < -0.35
        color, alpha, text_mask = (sample_image(decal, project_points(points)) * faces_projector).split([3, 1, 1], 1)
        values[:, COLOR] = values[:, COLOR] * (1 - alpha) + color
        values[:, METALLIC, None] *= 1 - alpha
        values[:, MATERIAL_TEXT, None] = text_mask
        return values

    return evaluate_material


def _composite_layer(base: Tensor, layer: Tensor, alpha: Tensor) -> Tensor:
    """Blend the PBR channels of two texture samples. The slopes remain those of `base`."""
    return torch.cat([torch.lerp(base[:, PBR], layer[:, PBR], alpha), base[:, TEXTURE_SLOPES]], 1)
