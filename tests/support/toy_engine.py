"""A whole engine in one file: it paints the surface in one shade of red. Like every spec, it imports without torch."""

import msgspec

from burnish.job import ReferenceReport
from burnish.plugin import Option, PluginSpec


class ToySettings(msgspec.Struct):
    red: float = 1.0


class ToyEngine:
    progress_fraction = 0.1

    def __init__(self, settings, device):
        self.red = settings.red

    def generate_materials(self, context, progress):
        from burnish.baking.auxiliary_maps import AuxiliaryField
        from burnish.engines.base import EngineOutput

        def evaluate_material(samples):
            return samples.positions.new_tensor([self.red, 0.2, 0.2, 0, 0.6]).expand(len(samples.positions), -1)

        progress("Painting it red", 0)
        reports = [ReferenceReport(reference.name, "swatch", "a toy") for reference in context.request.references]
        return EngineOutput(AuxiliaryField(context.geometry.surface, 5, evaluate_material), reports)


SPEC = PluginSpec(
    name="toy",
    label="Toy",
    description="One shade of red",
    settings_type=ToySettings,
    factory=f"{__name__}:ToyEngine",
    options=[Option("red", "Red", "The red channel of the base color", float, value_range=(0, 1))],
)
