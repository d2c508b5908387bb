"""Describes the `physical` renderer. Light to import: Blender uses it too."""

import msgspec

from burnish.plugin import RendererSpec


class PhysicalSettings(msgspec.Struct):
    """It has none: each kind of job chooses the resolution."""


SPEC = RendererSpec(
    name="physical",
    label="Physical",
    description="Light the meshes' own materials, on any machine",
    settings_type=PhysicalSettings,
    factory="burnish.renderers.physical.factory:build_renderer",
    bakes_per_texel=True,
)
