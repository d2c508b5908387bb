"""The schemas of the checkpoint's config files. They reject values that have no published meaning."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

PositiveInt = Annotated[int, Meta(gt=0)]
ChannelValues = Annotated[list[float], Meta(min_length=1)]
# Each Gaussian attribute's first column in the heads' outputs, in multiples of K, and its width. The ranges overlap.
ATTRIBUTE_COLUMNS = {
    "_xyz": (0, 3), "_base_color": (3, 3), "_scaling": (6, 3), "_rotation": (9, 4), "_opacity": (13, 1),
    "_roughness": (0, 1), "_metallic": (1, 1), "_scaling_view": (0, 3), "_rgb": (0, 32), "_shadow": (32, 1),
}  # fmt: skip


class TransformerConfig(Struct, kw_only=True):
    model_channels: PositiveInt
    cond_channels: PositiveInt
    num_blocks: PositiveInt
    num_heads: PositiveInt | None = None
    num_head_channels: PositiveInt = 64
    mlp_ratio: float = 4
    use_fp16: bool = False

    @property
    def head_count(self) -> int:
        return self.num_heads or self.model_channels // self.num_head_channels


class FlowConfig(TransformerConfig, kw_only=True):
    in_channels: PositiveInt
    out_channels: PositiveInt
    io_block_channels: tuple[PositiveInt]
    patch_size: Literal[2] = 2
    num_io_res_blocks: Literal[2] = 2
    pe_mode: Literal["ape"] = "ape"
    qk_rms_norm: bool = False
    qk_rms_norm_cross: Literal[False] = False
    share_mod: Literal[False] = False
    use_skip_connection: Literal[True] = True


class DecoderConfig(TransformerConfig, kw_only=True):
    latent_channels: PositiveInt
    attn_mode: Literal["swin"] = "swin"
    window_size: PositiveInt = 8
    pe_mode: Literal["ape"] = "ape"
    num_register_tokens: PositiveInt = 16
    qk_rms_norm: bool = False
    share_mod: Literal[False] = False


class RepresentationConfig(Struct):
    lr: dict[str, float]  # the factor that multiplies each attribute
    num_gaussians: PositiveInt
    perturb_offset: bool
    voxel_size: float
    scaling_activation: Literal["softplus", "exp"]
    scaling_bias: Annotated[float, Meta(gt=0)]
    opacity_bias: Annotated[float, Meta(gt=-1, lt=1)]
    min_scale: float = field(name="3d_filter_kernel_size")

    def __post_init__(self) -> None:
        if missing_attributes := ATTRIBUTE_COLUMNS.keys() - self.lr.keys():
            raise ValueError(f"`lr` lacks {min(missing_attributes)}")


class RendererConfig(TransformerConfig, kw_only=True):
    resolution: Literal[64]
    latent_channels: PositiveInt
    representation_config: RepresentationConfig
    pe_mode: Literal["ape", "null"] | None = None
    qk_rms_norm_cross: Literal[False] = False
    share_mod: Literal[False] = False


class LightEncoderConfig(Struct):
    output_dim: PositiveInt = 768
    num_tokens: PositiveInt = 4096
    cnn_out_channels: PositiveInt = 256
    num_transformer_layers: PositiveInt = 2
    n_heads: PositiveInt = 8
    rope_base: float = 10000


class RadianceConfig(Struct):
    activation: Literal["relu", "silu", "gelu", "sine"] = "sine"
    w0: float = 30
    use_normal: bool = True


class ScheduleConfig(Struct):
    steps: PositiveInt = 50
    cfg_strength: float = 3
    cfg_interval: tuple[float, float] = (0, 1)
    rescale_t: float = 1


class SamplerConfig(Struct):
    name: Literal["FlowEulerGuidanceIntervalSampler", "FlowEulerCfgSampler"]
    params: ScheduleConfig = field(default_factory=ScheduleConfig)


class NormalizationConfig(Struct):
    mean: ChannelValues
    std: ChannelValues


class ModelStems(Struct):
    """The path of each network's files, without the extension."""

    slat_flow_model: str
    decoder: str
    hdri_encoder: str
    renderer: str
    neural_basis: str


class PipelineConfig(Struct):
    models: ModelStems
    slat_sampler: SamplerConfig
    slat_normalization: NormalizationConfig
    image_cond_model: Annotated[str, Meta(pattern=r"^dinov2_vit[sblg]14(_reg)?$")]


class ConfigFile[Arguments](Struct):
    """The top level of every config file."""

    args: Arguments
    name: str = ""
