"""Reads the parameters of a job from the scene's settings and the preferences."""

import math

import bpy
import msgspec

from burnish.engines.registry import ENGINES
from burnish.job import Reference
from burnish.plugin import Option, PluginSpec
from burnish.renderers.registry import RENDERERS

from . import preferences
from .images import image_io
from .images.references import get_available_image, get_original_image


def get_references(scene: bpy.types.Scene) -> list[bpy.types.PropertyGroup]:
    return [reference for reference in scene.burnish.references if reference.image]


def read_references(scene: bpy.types.Scene) -> list[Reference]:
    return [
        Reference(
            get_original_image(reference).name,
            image_io.read_encoded_image(get_available_image(reference)),
            reference.kind,
            reference.get_view_rotation(),
        )
        for reference in get_references(scene)
    ]


def describe_generate_settings(scene: bpy.types.Scene) -> list[str]:
    """One phrase for each setting that affects the maps, apart from the engine, the first image and the seed."""
    settings = scene.burnish
    references = get_references(scene)
    phrases = [f"{len(references)} reference{'s' * (len(references) > 1)}"]
    for index, reference in enumerate(references):
        prefix = f"{get_original_image(reference).name}: " if index else ""
        phrases += [prefix + _get_enum_label(reference, "kind")]
        phrases += [f"{prefix}own view"] if any(reference.view) else []
    phrases += [_get_enum_label(settings, "size"), "Cut Out" if settings.cut_out else "no Cut Out"]
    return phrases + _describe_options(scene, ENGINES.get_spec(settings.engine))


def describe_bake_settings(scene: bpy.types.Scene, light_label: str | None) -> list[str]:
    """One phrase for each setting that affects the maps. light_label: None for a bake that uses no light."""
    settings = scene.burnish
    phrases = [_get_enum_label(settings, "size"), _get_enum_label(settings, "renderer")]
    phrases += _describe_options(scene, RENDERERS.get_spec(settings.renderer))
    if light_label:
        phrases += [
            light_label,
            f"Rotation {math.degrees(settings.rotation):.0f}°",
            f"Strength {settings.strength:.2f}",
        ]
    return phrases


def _get_enum_label(owner: bpy.types.PropertyGroup, name: str) -> str:
    return owner.bl_rna.properties[name].enum_items[getattr(owner, name)].name


def read_engine_settings(scene: bpy.types.Scene) -> msgspec.Struct:
    return _read_plugin_settings(scene, ENGINES.get_spec(scene.burnish.engine))


def read_renderer_settings(scene: bpy.types.Scene) -> msgspec.Struct:
    spec = RENDERERS.get_spec(scene.burnish.renderer)
    references = read_references(scene) if spec.uses_references else []
    return _read_plugin_settings(scene, spec, references=references, seed=scene.burnish.seed)


def get_preview_cache_key(scene: bpy.types.Scene) -> object:
    """Changes whenever the preview has to restart."""
    settings = scene.burnish
    spec = RENDERERS.get_spec(settings.renderer)
    options = [_read_option(scene, spec, option) for option in spec.options]
    if not spec.uses_references:
        return spec.name, options, settings.detail
    references = [
        (reference.image.session_uid, reference.kind, reference.get_view_rotation())
        for reference in get_references(scene)
    ]
    return spec.name, options, settings.seed, references


def _read_plugin_settings(scene: bpy.types.Scene, spec: PluginSpec, **values: object) -> msgspec.Struct:
    values |= {option.name: _read_option(scene, spec, option) for option in spec.options}
    if spec.model:
        values["checkpoint"] = preferences.get_path_preference(spec.model.name)
    return spec.make_settings(**values)


def _read_option(scene: bpy.types.Scene, spec: PluginSpec, option: Option) -> object:
    """Blender has no None, so zero or an empty string stands for a default of None."""
    owner = preferences.get_preferences() if option.is_preference else scene.burnish
    value = getattr(owner, spec.get_property_name(option))
    return (value or None) if spec.get_default(option) is None else value


def _describe_options(scene: bpy.types.Scene, spec: PluginSpec) -> list[str]:
    phrases = []
    for option in spec.options:
        if option.is_preference:
            continue
        value = _read_option(scene, spec, option)
        if option.choices:
            choice = _get_enum_label(scene.burnish, spec.get_property_name(option))
            phrases.append(choice if option.is_label_implied else f"{option.label} {choice}")
        elif isinstance(value, bool):
            phrases.append(option.label if value else f"no {option.label}")
        else:
            phrases.append(f"{option.label} {value:.2f}" if isinstance(value, float) else f"{option.label} {value}")
    return phrases
