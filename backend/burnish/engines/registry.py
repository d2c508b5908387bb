"""The engines, and which one a request chooses. Light to import: Blender uses it too."""

from typing import Any, NamedTuple

import msgspec

from burnish.job import Request
from burnish.plugin import PluginSpec, Registry

ENGINES: Registry[PluginSpec] = Registry("an engine")
ENGINES.register("burnish.engines.instant.spec:SPEC")
ENGINES.register("burnish.engines.lumitex.spec:SPEC")


class EngineChoice(NamedTuple):
    spec: PluginSpec
    settings: Any  # an instance of spec.settings_type
    networks_directory: str | None  # as Request.checkpoint


def choose_engine(engine: str | msgspec.Struct, checkpoint: str | None) -> EngineChoice:
    """From the keywords of `burnish.generate`.

    `checkpoint` goes to the engine's settings if they have that field, and otherwise replaces the bundled networks.
    """
    spec = ENGINES.get_spec(engine)
    settings = spec.parse_settings(None if isinstance(engine, str) else engine)
    if checkpoint and spec.has_field("checkpoint"):
        return EngineChoice(spec, msgspec.structs.replace(settings, checkpoint=checkpoint), None)
    return EngineChoice(spec, settings, checkpoint)


def get_requested_engine(request: Request) -> EngineChoice:
    spec = ENGINES.get_spec(request.lumitex or request.engine)
    return EngineChoice(spec, spec.parse_settings(request.lumitex or request.engine_settings), request.checkpoint)
