"""Inverse rendering: fits the distant lighting that explains an image of known geometry."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from burnish.compute.segment_ops import resample_systematic, segment_mean
from burnish.geometry.gbuffer import GBuffer
from burnish.geometry.surface import Surface, make_fibonacci_sphere
from burnish.imaging import compute_luminance, to_log_chromaticity
from burnish.intrinsics.lighting.direct_lighting import TOTAL_COSINE_SUM, VISIBLE_COSINE_SUM, compute_direct_lighting
from burnish.intrinsics.lighting.key_light import find_key_light
from burnish.shading.brdf import DIELECTRIC_REFLECTANCE, evaluate_ggx, evaluate_lambert
from burnish.shading.shadow_maps import ShadowMaps

WHITE_REFERENCE_RADIANCE = 0.9  # images are exposed so that a white diffuse surface facing the camera has this radiance
NOISE_FLOOR = 0.012  # differences below this radiance are noise

# Entries of `_LightingModel.ambient`.
LOG_INDIRECT = 0
UNSHADED_LOGIT = 1


@dataclass(frozen=True)
class LightingEstimationConfig:
    environment_light_count: int = 112
    shadow_map_size: int = 224  # texels
    sample_count: int = 1400  # pixels that are fitted
    roughness_levels: tuple[float, float, float] = (0.36, 0.52, 0.8)  # a narrower lobe would fall between the lights
    saturation_threshold: float = 0.98  # linear; brighter pixels are clipped

    # Priors and initial values.
    elevation_prior_amplitude: float = 0.7  # log intensity: the upper hemisphere is brighter than the lower
    elevation_prior_slope: float = 3
    prior_log_indirect: float = -0.3
    initial_unshaded_logit: float = -3.5
    initial_metallic_logit: float = -2

    # Indirect light.
    indirect_albedo_offset: float = 0.06  # added to the mean region color
    max_indirect_albedo: float = 0.7
    indirect_base_weight: float = 0.3  # the indirect light is scaled by base + visibility weight * ambient visibility
    indirect_visibility_weight: float = 0.7
    min_diffuse_radiance: float = 0.01

    # Adding the key light.
    key_cone_cosine: float = 0.6  # environment lights within this cone give up irradiance to the key light
    min_retained_fraction: float = 0.15  # of their irradiance
    key_irradiance_floor: float = 0.1  # fraction of the median environment light

    # The loss.
    data_weight: float = 1.5
    data_scale: float = 0.07  # squared log error; the scale of the Cauchy loss
    albedo_consistency_weight: float = 0.5
    albedo_consistency_scale: float = 0.1  # squared difference of mean log albedo
    chromaticity_bandwidth: float = 0.06  # squared log chromaticity distance at which affinity falls to 1 / e
    sparsity_weight: float = 0.02  # on the lights' deviation from the elevation prior
    sparsity_epsilon: float = 0.5  # of its Charbonnier loss
    smoothness_weight: float = 0.03  # between neighboring lights
    smoothness_epsilon: float = 0.2
    smoothness_neighbor_count: int = 4
    tint_weight: float = 0.15
    indirect_prior_weight: float = 0.02
    unshaded_weight: float = 0.03
    metallic_weight: float = 0.04

    # Adam.
    environment_step_count: int = 20  # before the key light is added
    key_light_step_count: int = 28  # after
    intensity_learning_rate: float = 0.42
    tint_learning_rate: float = 0.04
    ambient_learning_rate: float = 0.23
    albedo_learning_rate: float = 0.1
    metallic_learning_rate: float = 0.28
    roughness_learning_rate: float = 0.28
    learning_rate_decay: float = 0.7  # the fraction lost, linearly, over a run of steps
    exp_avg_rate: float = 0.2  # 1 - beta1
    exp_avg_sq_rate: float = 0.05  # 1 - beta2
    adam_epsilon: float = 1e-6


DEFAULT_CONFIG = LightingEstimationConfig()


@dataclass(frozen=True)
class Shading:
    """The fitted lighting at each of a view's P pixels."""

    diffuse: Tensor  # [P, 3] radiance of a white diffuse surface
    dielectric_specular: Tensor  # [P, 3] radiance of a black dielectric
    metallic_specular: Tensor  # [P, 3] radiance of a white metal
    ambient_visibility: Tensor  # [P] the unoccluded fraction of the environment
    normal_gradient: Tensor  # [P, 3] of log `diffuse` with respect to the normal
    metallic_roughness: Tensor  # [P, 2] the values that best explain the pixel's region
    unshaded_fraction: float  # of the light, which is independent of geometry; near 1 in a drawing


def build_environment_shadow_maps(surface: Surface, config: LightingEstimationConfig = DEFAULT_CONFIG) -> ShadowMaps:
    light_directions = make_fibonacci_sphere(config.environment_light_count, surface.device)
    return ShadowMaps(*surface.proxy_mesh, light_directions, config.shadow_map_size)


class _LightingModel:
    """The parameters: an intensity per light, a tint that is linear in direction, and a material per region."""

    def __init__(
        self, light_directions: Tensor, view_direction: Tensor, region_colors: Tensor, config: LightingEstimationConfig
    ) -> None:
        self.config = config
        self.light_directions = light_directions  # [D, 3]
        self.view_direction = view_direction  # [3] toward the camera
        elevation = (config.elevation_prior_slope * light_directions[:, 2]).tanh()
        self.prior_log_intensity = config.elevation_prior_amplitude * elevation
        self.indirect_albedo = (config.indirect_albedo_offset + region_colors.mean(0)).clamp(
            max=config.max_indirect_albedo
        )

        self.log_intensity = self.prior_log_intensity.clone()  # [D]
        self.tint = light_directions.new_zeros(3, 3)  # direction to log RGB
        self.ambient = light_directions.new_tensor([config.prior_log_indirect, config.initial_unshaded_logit])
        self.log_albedo = (region_colors + NOISE_FLOOR).log()  # [R, 3]
        self.metallic_logits = torch.full_like(region_colors[:, 0], config.initial_metallic_logit)  # [R]
        self.roughness_logits = torch.zeros_like(region_colors)  # [R, 3] over `config.roughness_levels`

    def add_key_light(self, directions: Tensor, irradiance: Tensor) -> None:
        """Append lights with directions [K, 3], taking their irradiance [K] from the environment around them."""
        config = self.config
        environment = compute_luminance(self.compute_irradiance())
        is_in_cone = self.light_directions @ directions[0] > config.key_cone_cosine
        retained = (1 - irradiance.sum() / environment[is_in_cone].sum()).clamp(min=config.min_retained_fraction)
        key = irradiance + config.key_irradiance_floor * environment.median()
        self.log_intensity = torch.cat([torch.where(is_in_cone, environment * retained, environment), key]).log()
        self.light_directions = torch.cat([self.light_directions, directions])

    def get_parameters(self) -> list[tuple[Tensor, float]]:
        """Each parameter with its learning rate."""
        return [
            (self.log_intensity, self.config.intensity_learning_rate),
            (self.tint, self.config.tint_learning_rate),
            (self.ambient, self.config.ambient_learning_rate),
            (self.log_albedo, self.config.albedo_learning_rate),
            (self.metallic_logits, self.config.metallic_learning_rate),
            (self.roughness_logits, self.config.roughness_learning_rate),
        ]

    def compute_irradiance(self) -> Tensor:
        """[D, 3], normalized so that the image is correctly exposed and white-balanced."""
        intensity = (self.log_intensity[:, None] + self.light_directions @ self.tint).exp()
        return (
            intensity
            * WHITE_REFERENCE_RADIANCE
            / (evaluate_lambert(self.view_direction[None], self.light_directions) @ intensity)
        )

    def compute_diffuse(self, direct: Tensor, ambient_visibility: Tensor, irradiance: Tensor) -> Tensor:
        """[3, N] the direct radiance [3, N] with indirect and unshaded light. ambient_visibility: [N]."""
        config = self.config
        indirect = self.ambient[LOG_INDIRECT].exp() * self.indirect_albedo * irradiance.sum(0) / (4 * torch.pi)
        indirect_weight = (1 - ambient_visibility) * (
            config.indirect_base_weight + config.indirect_visibility_weight * ambient_visibility
        )
        radiance = torch.addcmul(direct + config.min_diffuse_radiance, indirect_weight, indirect[:, None])
        return radiance + (WHITE_REFERENCE_RADIANCE - radiance) * self.ambient[UNSHADED_LOGIT].sigmoid()


@dataclass(frozen=True)
class _Observations:
    """The N pixels that are fitted."""

    shading_normals: Tensor  # [N, 3]
    view_directions: Tensor  # [N, 3]
    ambient_visibility: Tensor  # [N]
    color: Tensor  # [N, 3] linear
    region_ids: Tensor  # [N]


def estimate_lighting(
    surface: Surface,
    shadow_maps: ShadowMaps,
    gbuffer: GBuffer,
    shading_normals: Tensor,
    color: Tensor,
    confidence: Tensor,
    region_ids: Tensor,
    config: LightingEstimationConfig = DEFAULT_CONFIG,
) -> Shading:
    """shading_normals and color: [P, 3]. confidence: [P]. region_ids: [P], equal for pixels of one material."""
    indices = resample_systematic(confidence + 1e-6, config.sample_count)
    view_directions = gbuffer.camera.get_view_directions(gbuffer.positions)
    region_colors = segment_mean(color, region_ids, int(region_ids.max()) + 1, confidence)
    model = _LightingModel(shadow_maps.light_directions, -gbuffer.camera.rotation[2], region_colors, config)
    positions = gbuffer.positions[indices]
    normals = gbuffer.normals[indices]
    observations = _Observations(
        shading_normals[indices],
        view_directions[indices],
        shadow_maps.compute_ambient_visibility(positions, normals),
        color[indices],
        region_ids[indices],
    )
    visibility = shadow_maps.compute_visibility(positions, normals)
    _fit_model(model, observations, visibility, config.environment_step_count, config)

    # Hard shadows need finer shadow maps, from very nearly the right direction.
    albedo = compute_luminance(model.log_albedo.exp())[observations.region_ids]
    illumination = compute_luminance(observations.color) / albedo
    key_shadow_maps, key_irradiance = find_key_light(
        surface, shadow_maps, positions, normals, observations.shading_normals, illumination
    )
    model.add_key_light(key_shadow_maps.light_directions, key_irradiance)
    visibility = torch.cat([visibility, key_shadow_maps.compute_visibility(positions, normals)], 1)
    _fit_model(model, observations, visibility, config.key_light_step_count, config)

    # Evaluate the fitted lighting at all pixels.
    roughness = model.roughness_logits.softmax(1) @ color.new_tensor(config.roughness_levels)
    metallic_roughness = torch.stack([model.metallic_logits.sigmoid(), roughness], 1)[region_ids]
    points = torch.cat(
        [gbuffer.positions, gbuffer.normals, shading_normals, view_directions, metallic_roughness[:, 1:]], 1
    )
    irradiance = model.compute_irradiance()
    environment_light_count = len(shadow_maps.light_directions)
    environment = compute_direct_lighting(shadow_maps, irradiance[:environment_light_count], points)
    total = environment + compute_direct_lighting(key_shadow_maps, irradiance[environment_light_count:], points)
    direct, specular, fresnel, gradient, _ = total.split(3, 1)
    ambient_visibility = environment[:, VISIBLE_COSINE_SUM] / environment[:, TOTAL_COSINE_SUM]
    diffuse = model.compute_diffuse(direct.T.contiguous(), ambient_visibility, irradiance).T.contiguous()
    gradient = gradient - shading_normals * (gradient * shading_normals).sum(1, keepdim=True)
    shaded_fraction = 1 - float(model.ambient[UNSHADED_LOGIT].sigmoid())
    return Shading(
        diffuse=diffuse,
        dielectric_specular=torch.lerp(fresnel, specular, DIELECTRIC_REFLECTANCE) * shaded_fraction,
        metallic_specular=specular,
        ambient_visibility=ambient_visibility,
        normal_gradient=gradient / compute_luminance(diffuse)[:, None] * shaded_fraction,
        metallic_roughness=metallic_roughness,
        unshaded_fraction=1 - shaded_fraction,
    )


def _compute_light_transport(
    observations: _Observations, light_directions: Tensor, visibility: Tensor, config: LightingEstimationConfig
) -> Tensor:
    """[D, 5 N] radiance per unit irradiance: diffuse, the specular lobe at each roughness level, and Fresnel."""
    lobes = [
        evaluate_ggx(observations.shading_normals, observations.view_directions, light_directions, roughness)
        for roughness in config.roughness_levels
    ]
    _, fresnel = lobes[1]  # this term is small enough for the middle roughness to represent all
    diffuse = evaluate_lambert(observations.shading_normals, light_directions)
    transport = torch.stack([diffuse, *(specular for specular, _ in lobes), fresnel]) * visibility
    return transport.flatten(0, 1).T.contiguous()


def _fit_model(
    model: _LightingModel,
    observations: _Observations,
    visibility: Tensor,
    step_count: int,
    config: LightingEstimationConfig,
) -> None:
    """Optimize `model` in place. visibility: [N, D]."""
    transport = _compute_light_transport(observations, model.light_directions, visibility, config)
    membership = one_hot(observations.region_ids, len(model.log_albedo)).T.float().contiguous()  # [R, N]
    color = observations.color.T.contiguous()
    target = (color + NOISE_FLOOR).log()
    is_saturated = color > config.saturation_threshold

    # Regions of one chromaticity are more likely one material under different light than two materials.
    region_fractions = membership.mean(1)
    chromaticity = to_log_chromaticity(model.log_albedo)
    similarity = (-torch.cdist(chromaticity, chromaticity).square() / config.chromaticity_bandwidth).exp()
    affinity = similarity * torch.minimum(region_fractions[:, None], region_fractions)

    environment_light_count = len(model.prior_log_intensity)
    directions = model.light_directions[:environment_light_count]
    neighbors = (directions @ directions.T).topk(config.smoothness_neighbor_count + 1).indices[:, 1:]

    optimizer = _Adam(model.get_parameters(), config)
    with torch.enable_grad():
        for step in range(step_count):
            irradiance = model.compute_irradiance()
            radiance = (irradiance.T.contiguous() @ transport).view(3, 5, -1)
            direct, lobes, fresnel = (term.squeeze(1) for term in radiance.split([1, 3, 1], 1))
            region_materials = [
                model.log_albedo.exp(),
                model.roughness_logits.softmax(1),
                model.metallic_logits.sigmoid()[:, None],
            ]
            albedo, lobe_weights, metallic = (torch.cat(region_materials, 1).T @ membership).split(3)
            shaded = 1 - model.ambient[UNSHADED_LOGIT].sigmoid()
            specular = (lobes * lobe_weights).sum(1)
            diffuse = model.compute_diffuse(direct, observations.ambient_visibility, irradiance)
            dielectric = albedo * diffuse + shaded * torch.lerp(fresnel, specular, DIELECTRIC_REFLECTANCE)
            metal = albedo * (diffuse + shaded * (specular - direct)).relu() + shaded * (1 - albedo).relu() * fresnel
            residuals = (torch.lerp(dielectric, metal, metallic) + NOISE_FLOOR).log() - target
            residuals = residuals.masked_fill(is_saturated & (residuals > 0), 0)  # a clipped pixel is a lower bound

            deviation = model.log_intensity[:environment_light_count] - model.prior_log_intensity
            log_value = model.log_albedo.mean(1)
            data_loss = (residuals.square().mean(0) / config.data_scale).log1p().mean()
            albedo_differences = (log_value[:, None] - log_value).square() / config.albedo_consistency_scale
            albedo_loss = (affinity * albedo_differences.log1p()).sum()
            sparsity_loss = ((deviation - deviation.median()).square() + config.sparsity_epsilon).sqrt().mean()
            neighbor_differences = deviation[:, None] - deviation[neighbors]
            smoothness_loss = (neighbor_differences.square() + config.smoothness_epsilon).sqrt().mean()
            loss = (
                config.data_weight * data_loss
                + config.albedo_consistency_weight * albedo_loss
                + config.sparsity_weight * sparsity_loss
                + config.smoothness_weight * smoothness_loss
                + config.tint_weight * model.tint.square().sum()
                + config.indirect_prior_weight * (model.ambient[LOG_INDIRECT] - config.prior_log_indirect).square()
                + config.unshaded_weight * (1 - shaded)
                + config.metallic_weight * metallic.mean()
            )
            optimizer.update_parameters(loss, 1 - config.learning_rate_decay * step / step_count)
    optimizer.freeze_parameters()


class _Adam:
    """Replaces torch.optim, whose import takes seconds: too long for an interactive job."""

    def __init__(self, parameters: list[tuple[Tensor, float]], config: LightingEstimationConfig) -> None:
        """parameters: each tensor with its learning rate."""
        self.config = config
        self.parameters = [parameter.requires_grad_() for parameter, _ in parameters]
        self.learning_rates = [learning_rate for _, learning_rate in parameters]
        self.moments = [(torch.zeros_like(parameter), torch.zeros_like(parameter)) for parameter in self.parameters]
        self.step_count = 0

    def update_parameters(self, loss: Tensor, lr_scale: float) -> None:
        config = self.config
        self.step_count += 1
        beta1 = 1 - config.exp_avg_rate
        beta2 = 1 - config.exp_avg_sq_rate
        lr_scale *= (1 - beta2**self.step_count) ** 0.5 / (1 - beta1**self.step_count)
        gradients = torch.autograd.grad(loss, self.parameters)
        for parameter, gradient, (exp_avg, exp_avg_sq), learning_rate in zip(
            self.parameters, gradients, self.moments, self.learning_rates, strict=True
        ):
            exp_avg.lerp_(gradient, config.exp_avg_rate)
            exp_avg_sq.lerp_(gradient.square(), config.exp_avg_sq_rate)
            parameter.data.addcdiv_(exp_avg, exp_avg_sq.sqrt() + config.adam_epsilon, value=-learning_rate * lr_scale)

    def freeze_parameters(self) -> None:
        for parameter in self.parameters:
            parameter.requires_grad_(False)
