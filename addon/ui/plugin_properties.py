"""Blender properties and panel rows for the registered engines and renderers."""

import bpy
from bpy.types import Context, UILayout

from burnish.catalog import ModelSpec
from burnish.engines.registry import ENGINES
from burnish.model_registry import get_model_specs
from burnish.plugin import Option, PluginSpec
from burnish.renderers.registry import RENDERERS

from .sidebar import draw_download

PROPERTY_TYPES = {
    bool: bpy.props.BoolProperty,
    int: bpy.props.IntProperty,
    float: bpy.props.FloatProperty,
    str: bpy.props.StringProperty,
}


def make_scene_properties() -> dict[str, object]:
    """For scene.burnish, by name."""
    return {
        "engine": _make_choice_property("Engine", "What makes the textures", list(ENGINES)),
        "renderer": _make_choice_property("Renderer", "What Preview and Bake draw with", list(RENDERERS)),
        **_make_option_properties(is_preference=False),
    }


def make_preference_properties() -> dict[str, object]:
    """For the add-on's preferences, by name, in the order of their rows."""
    directories = {name: _make_directory_property(model) for name, model in get_model_specs().items()}
    return directories | _make_option_properties(is_preference=True)


def draw_plugin_settings(inputs: UILayout, layout: UILayout, context: Context, spec: PluginSpec) -> None:
    """The options go in `inputs`, which a job disables. The download goes in `layout`."""
    for option in spec.options:
        if not option.is_preference:
            inputs.prop(context.scene.burnish, spec.get_property_name(option))
    if spec.model:
        draw_download(layout, context, spec.model.name)


def _make_choice_property(label: str, description: str, specs: list[PluginSpec]) -> object:
    items = [(spec.name, spec.label, spec.description) for spec in specs]
    return bpy.props.EnumProperty(name=label, description=description, items=items)


def _make_directory_property(model: ModelSpec) -> object:
    return bpy.props.StringProperty(
        name=f"{model.title} Directory",
        description=f"A copy of {model.repository}. When empty, the one that Burnish downloads is used",
        subtype="DIR_PATH",
    )


def _make_option_properties(is_preference: bool) -> dict[str, object]:
    return {
        spec.get_property_name(option): _make_option_property(option, spec.get_default(option))
        for spec in (*ENGINES, *RENDERERS)
        for option in spec.options
        if option.is_preference == is_preference
    }


def _make_option_property(option: Option, default: object) -> object:
    """A `default` of None becomes Blender's zero or empty string."""
    keywords: dict[str, object] = {"name": option.label, "description": option.description}
    property_type = option.property_type or option.value_type
    if default is not None:
        keywords["default"] = default
    elif property_type in (int, float):
        keywords |= {"min": 0, "description": f"{option.description}. 0 selects the default"}
    if option.choices:
        return bpy.props.EnumProperty(items=option.choices, **keywords)
    if option.value_range:
        keywords["min"], keywords["max"] = option.value_range
    if property_type is float and option.value_range == (0, 1):
        keywords["subtype"] = "FACTOR"
    return PROPERTY_TYPES[property_type](**keywords)
