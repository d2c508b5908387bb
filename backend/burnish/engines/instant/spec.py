"""Describes the `instant` engine. Light to import: Blender uses it too."""

import msgspec

from burnish.plugin import PluginSpec


class InstantSettings(msgspec.Struct):
    """It has none of its own: other engines use its networks too, so `Request.checkpoint` names those."""


SPEC = PluginSpec(
    name="instant",
    label="Instant",
    description="Burnish's own networks: seconds, on any machine",
    settings_type=InstantSettings,
    factory="burnish.engines.instant.engine:InstantEngine",
)
