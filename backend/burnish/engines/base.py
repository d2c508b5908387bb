"""The protocol of an engine. Its factory is called as `factory(settings, device)`, before any long work."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Protocol

from burnish.baking.field import Field
from burnish.compute.cache import SingleEntryCache
from burnish.engines.geometry_analysis import GeometryAnalysis
from burnish.intrinsics.material_view import MaterialView
from burnish.job import Progress, ReferenceReport, Request
from burnish.models.networks import Networks
from burnish.reference.alignment.warp import AlignedImage


@dataclass(frozen=True)
class EngineContext:
    request: Request
    seed: int  # request.seed, in the range that torch accepts
    geometry: GeometryAnalysis
    networks: Networks
    cache: SingleEntryCache[Any]  # for the analysis of the references. The pipeline clears it when the meshes change


@dataclass
class EngineOutput:
    field: Field  # sRGB base color, metallic and roughness
    reports: list[ReferenceReport]  # one for each reference
    notes: list[str] = dataclasses.field(default_factory=list)
    aligned_images: list[AlignedImage] = dataclasses.field(default_factory=list)  # their masks make the alpha map
    # One for each aligned image, to make the light map; empty if the base color includes the lighting.
    delighted_views: list[MaterialView] = dataclasses.field(default_factory=list)


class Engine(Protocol):
    progress_fraction: float  # of a job's time; baking takes the rest

    def generate_materials(self, context: EngineContext, progress: Progress) -> EngineOutput:
        """Raises InputError for a reference that cannot be used."""
