"""The pretrained checkpoints of the registered engines and renderers. Light to import: Blender uses it too."""

from burnish.catalog import ModelSpec
from burnish.engines.registry import ENGINES
from burnish.renderers.registry import RENDERERS
from burnish.validation import check_choice


def get_model_specs() -> dict[str, ModelSpec]:
    return {spec.model.name: spec.model for spec in (*ENGINES, *RENDERERS) if spec.model}


def get_model_spec(name: str) -> ModelSpec:
    specs = get_model_specs()
    check_choice(name, list(specs), "a pretrained model")
    return specs[name]
