"""What goes into a texturing job and what comes out. Light to import: Blender uses it too.

One frame throughout: Blender's world, Z up. UVs have v pointing up; images have their top row first.
Letters in shapes: V vertices, T triangles, H and W image rows and columns, S texture size.
The names of the structs and their fields are public, and are the wire format.
"""

from collections.abc import Callable
from typing import Any, Literal

import msgspec
import numpy as np

# Of a texture's side, in pixels.
MIN_SIZE = 512
DEFAULT_SIZE = 2048
MAX_SIZE = 8192
DEFAULT_ENGINE = "instant"

Kind = Literal["auto", "same", "similar", "swatch"]
Preset = Literal["exact", "fast"]
Channel = Literal["auto", "green", "blue"]
Progress = Callable[[str, float], None]  # (stage, fraction of the whole job); may raise Cancelled

LIGHT_MAP_SCALE = 2.0  # the value of white in TextureSet.light
GENERATED_NORMAL_MAP_PREFIX = "Burnish_Relief"  # of the name of a normal map that Burnish made, and may replace


class Mesh(msgspec.Struct):
    """One object, as the viewport shows it."""

    name: str  # for messages
    positions: np.ndarray  # [V, 3] float, world
    triangles: np.ndarray  # [T, 3] int, counterclockwise from outside
    slots: np.ndarray  # [T] int, index into Request.slots
    normals: np.ndarray | None = None  # [T, 3, 3] float, world, at each corner
    uvs: np.ndarray | None = None  # [T, 3, 2] float, at each corner, in any UV tile
    painted: np.ndarray | None = None  # [T] bool; the faces to texture; the others only occlude and cast shadows
    chosen: np.ndarray | None = None  # [T] bool; the faces to repaint. It requests TextureSet.blend


class Slot(msgspec.Struct):
    """The maps of an existing material that describe the surface. Both maps are read through Mesh.uvs."""

    name: str
    normal_map: np.ndarray | None = None  # [H, W, 3] uint8, tangent space, green up
    occlusion_map: np.ndarray | None = None  # [H, W] uint8


class Reference(msgspec.Struct):
    """An image of the mesh itself, of a similar object, or of a material."""

    name: str  # for messages
    file: bytes  # a whole PNG, JPEG, WebP, TIFF or EXR file
    kind: Kind = "auto"
    view: list[list[float]] | None = None  # [3, 3] roughly its camera's rotation in the world, looking down its -Z


class LumiTex(msgspec.Struct):
    """The settings of the `lumitex` engine."""

    checkpoint: str | None = None  # a directory; the downloaded one by default
    preset: Preset = "exact"
    sharing: float = 0.0  # from 0 to 1: the fraction of the keys and values that come from a shaded pass
    shaded: bool = False  # generate shaded views instead of the albedo
    metallic_in: Channel = "auto"  # of the metallic-roughness views; roughness is in the other
    memory: float | None = None  # the most VRAM to use, in GB; by default, all that is free


class Request(msgspec.Struct):
    meshes: list[Mesh]
    slots: list[Slot]
    references: list[Reference]
    size: int = DEFAULT_SIZE
    seed: int = 0
    device: str = "auto"  # or any torch device
    checkpoint: str | None = None  # a directory that `burnish train` wrote; the bundled networks by default
    lumitex: LumiTex | None = None  # short for engine="lumitex" with these settings; it overrides the last two fields
    cut_out: bool = False  # make the mesh transparent where a reference is
    keep_light: bool = False  # requests TextureSet.light
    engine: str = DEFAULT_ENGINE  # a name in engines/registry.py
    engine_settings: Any = None  # an instance of that engine's settings type; a map on the wire


class TextureSet(msgspec.Struct):
    """The maps of one material. They repeat, so UVs in any tile read them."""

    base_color: np.ndarray  # [S, S, 3] uint8, sRGB
    metallic: np.ndarray  # [S, S] uint8
    roughness: np.ndarray  # [S, S] uint8
    normal: np.ndarray | None = None  # [S, S, 3] uint8, tangent space, green up; for the slots that have none
    alpha: np.ndarray | None = None  # [S, S] uint8
    light: np.ndarray | None = None  # [s, s, 3] uint8, sRGB; times the base color, it reproduces the references
    blend: np.ndarray | None = None  # [S, S] uint8; the weight of these maps in a repaint


class Assignment(msgspec.Struct):
    """How the result is assigned to one mesh."""

    texture_sets: np.ndarray  # [T] int32, index into Result.texture_sets; -1 where not textured
    new_uvs: np.ndarray | None = None  # [T, 3, 2] float32; set when Mesh.uvs were missing or unusable


class ReferenceReport(msgspec.Struct):
    name: str
    kind: Kind  # never "auto"
    summary: str  # a short phrase for the artist, such as "this object, seen from the front left"
    overlay: np.ndarray | None = None  # [H, W, 4] uint8, sRGB: the image under the mesh's contour, as aligned


class Result(msgspec.Struct):
    texture_sets: list[TextureSet]
    assignments: list[Assignment]  # one for each Request.meshes
    references: list[ReferenceReport]  # one for each Request.references
    notes: list[str] = []  # warnings for the user, such as why a UV map was added


def ignore_progress(stage: str, fraction: float) -> None:
    """A Progress that does nothing."""


def scale_progress(progress: Progress, start: float, end: float) -> Progress:
    """Maps the fractions of a subtask to the range from `start` to `end`."""
    return lambda stage, fraction: progress(stage, start + fraction * (end - start))
