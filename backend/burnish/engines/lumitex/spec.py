"""Describes the `lumitex` engine. Light to import: Blender uses it too."""

from burnish.catalog import ModelSpec
from burnish.job import LumiTex
from burnish.plugin import Option, PluginSpec

ALBEDO_LORA_FILENAME = "pytorch_lora_weights_al.safetensors"
METALLIC_ROUGHNESS_LORA_FILENAME = "pytorch_lora_weights_mr.safetensors"
LVSM_FILENAMES = ("lvsm768.pth", "lvsm768.safetensors")  # a copy has either

MODEL_SPEC = ModelSpec(
    name="lumitex",
    title="LumiTex",
    repository="Jingzhi03/FLUX-MV-Shaded",
    marker_file="transformer/config.json",
    encoder_repository="facebook/dinov2-base",
    encoder_marker_file=METALLIC_ROUGHNESS_LORA_FILENAME,
    license_notice="Not for commercial work: the weights derive from FLUX.1 [dev], which has a non-commercial license.",
    min_vram_gb=6,
    fallback="the instant engine",
    checkpoint_type="burnish.engines.lumitex.checkpoint:LumiTexCheckpoint",
    file_lister="burnish.engines.lumitex.download:list_files",
)

OPTIONS = (
    Option(
        "preset",
        "Preset",
        "The number of denoising steps: fast takes half",
        choices=(("exact", "Exact", "The authors' 28 steps"), ("fast", "Fast", "Half the steps")),
        is_label_implied=True,
        property_name="preset",
    ),
    Option(
        "sharing",
        "Sharing",
        "The fraction of keys and values taken from a shaded pass, as in the paper. Above 0, twice as slow",
        float,
        value_range=(0, 1),
        metavar="FRACTION",
        property_name="sharing",
    ),
    Option(
        "metallic_in",
        "Metallic In",
        "Which channel of LumiTex's views holds metallic",
        choices=(
            ("auto", "Auto", "Detect it from the views"),
            ("green", "Green", "As the authors' program reads them"),
            ("blue", "Blue", "As the paper describes them"),
        ),
        property_name="metallic_in",
    ),
    Option("shaded", "Keep Light", "Generate shaded views instead of the albedo", bool, property_name="shaded"),
    Option(
        "memory",
        "LumiTex VRAM (GB)",
        "The most VRAM that LumiTex may use; by default, all that is free",
        float,
        metavar="GB",
        is_preference=True,
        property_name="memory",
        property_type=int,
    ),
)


def describe_settings(settings: LumiTex) -> object:
    """Stored batch manifests depend on this form. A later setting may enter it only when it is not at its default."""
    values = {name: getattr(settings, name) for name in ("preset", "sharing", "shaded", "metallic_in")}
    return values | {"checkpoint": None, "memory": None}


SPEC = PluginSpec(
    name="lumitex",
    label="LumiTex",
    description="The paper's pretrained model. It needs an NVIDIA GPU, and is not for commercial work",
    settings_type=LumiTex,
    factory="burnish.engines.lumitex.engine:LumiTexEngine",
    options=OPTIONS,
    model=MODEL_SPEC,
    describe_settings=describe_settings,
)
