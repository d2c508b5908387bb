"""The operators, properties and enum values that scripts, keymaps and saved files of release 0.2 depend on."""

import json
from pathlib import Path

import bpy

RELEASED = json.loads((Path(__file__).parents[1] / "data/compat/blender_interface.json").read_text())


def describe_properties(rna_type, prefix):
    """The type of each property by its path, and each enum's identifiers with the integers that a file stores."""
    descriptions = {}
    for name, rna_property in rna_type.properties.items():
        if not rna_property.is_runtime:
            continue
        descriptions[prefix + name] = rna_property.type
        if rna_property.type == "ENUM":
            descriptions |= {f"{prefix}{name}={item.identifier}": item.value for item in rna_property.enum_items}
        elif rna_property.type in ("POINTER", "COLLECTION") and rna_property.fixed_type.base.identifier != "ID":
            descriptions |= describe_properties(rna_property.fixed_type, f"{prefix}{name}.")
    return descriptions


def describe_addon(addon):
    descriptions = describe_properties(
        bpy.context.preferences.addons[addon.__name__].preferences.bl_rna, "preferences."
    )
    for id_type in (bpy.types.Scene, bpy.types.Object, bpy.types.Material):
        properties = describe_properties(id_type.bl_rna, f"{id_type.__name__}.")
        descriptions |= {path: value for path, value in properties.items() if ".burnish" in path}
    for name in dir(bpy.ops.burnish):
        descriptions[f"ops.{name}"] = "OPERATOR"
        descriptions |= describe_properties(getattr(bpy.ops.burnish, name).get_rna_type(), f"ops.{name}.")
    return descriptions


def test_released_names_and_enum_values_are_unchanged(real_addon):
    actual = describe_addon(real_addon)
    assert {path: actual.get(path) for path in RELEASED} == RELEASED
