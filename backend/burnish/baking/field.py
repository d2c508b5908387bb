"""The interface between the code that computes materials and the code that bakes them."""

from typing import Protocol

from torch import Tensor

from burnish.geometry.sampling import SurfaceSamples
from burnish.geometry.surface import Surface

# The channels of a material field. Other fields also start with their color, if they have one.
COLOR_CHANNELS = slice(0, 3)
METALLIC_CHANNEL = slice(3, 4)
ROUGHNESS_CHANNEL = slice(4, 5)


class Field(Protocol):
    """The values to bake, as a function of the position on the surface."""

    surface: Surface
    channel_count: int
    has_height: bool

    def __call__(self, samples: SurfaceSamples, /) -> Tensor:
        """[N, channel_count] from 0 to 1, color first. With `has_height`, one more channel holds the height."""

    def get_confidence(self, samples: SurfaceSamples, /) -> Tensor:
        """[N] the confidence in each sample's value."""

    def get_text_mask(self, samples: SurfaceSamples, /) -> Tensor:
        """[N] whether each sample lies on text."""
