"""What every engine gets of the meshes. It does not depend on the references, so the pipeline caches it."""

from typing import NamedTuple

from burnish.geometry.sampling import ComponentStatistics, compute_component_statistics
from burnish.geometry.surface import Surface
from burnish.intrinsics.lighting.estimation import build_environment_shadow_maps
from burnish.reference.alignment.aligner import Aligner
from burnish.shading.shadow_maps import ShadowMaps


class GeometryAnalysis(NamedTuple):
    surface: Surface
    components: ComponentStatistics
    shadow_maps: ShadowMaps
    aligner: Aligner


def analyze_geometry(surface: Surface) -> GeometryAnalysis:
    components = compute_component_statistics(surface)
    return GeometryAnalysis(surface, components, build_environment_shadow_maps(surface), Aligner(surface))
