"""What goes into relighting and what comes out. Light to import: Blender uses it too.

The coordinate frame and the letters are those of job.py, and N counts Gaussians. These names are public too.
"""

from typing import Any, Literal

import msgspec
import numpy as np

from burnish.job import DEFAULT_SIZE, Assignment, Mesh, Reference, TextureSet

DEFAULT_FRAME_SIZE = 1024
MAX_FRAME_SIZE = 4096
DEFAULT_AZIMUTH = 30  # degrees
DEFAULT_ELEVATION = 15
PASSES = ("base_color", "roughness", "metallic", "shadow")
PREVIEW_GAUSSIAN_COUNT = 600_000
DEFAULT_RENDERER = "physical"

FrameFormat = Literal["png", "exr"]
Wrap = Literal["repeat", "extend", "mirror"]


class Map(msgspec.Struct):
    """One input of a material: an image times a factor, or the factor alone."""

    factor: list[float]  # [C]
    pixels: np.ndarray | None = None  # [H, W, C] uint8
    srgb: bool = False  # whether the pixels are encoded
    uv_set: int = 0
    wrap: Wrap = "repeat"


class Material(msgspec.Struct):
    name: str
    base_color: Map
    metallic: Map
    roughness: Map
    normal: Map | None = None  # tangent space, green up; the factor is its strength along each axis
    emission: Map | None = None
    alpha: Map | None = None
    alpha_cutoff: float | None = None  # None blends


class Model(msgspec.Struct):
    """Meshes with their materials. Here T counts the triangles of all the meshes, in order."""

    meshes: list[Mesh]  # their slots index `materials`
    materials: list[Material]
    uv_sets: np.ndarray  # [U, T, 3, 2] float32
    tints: np.ndarray | None = None  # [T, 3, 3] float32, linear; multiplies the base color


class Sky(msgspec.Struct):
    """The source of an equirectangular environment map. Give one of `path`, `file` and `pixels`."""

    name: str  # for messages
    path: str | None = None
    file: bytes | None = None
    pixels: np.ndarray | None = None  # [H, W, 3] float32, linear


class Lighting(msgspec.Struct):
    """The rotation and intensity of an environment map."""

    turn: list[list[float]]  # [3, 3] rotates a direction in the world to one in the map
    gain: list[float]  # [3] multiplies the radiance


class View(msgspec.Struct, forbid_unknown_fields=True):
    """A square frame's camera and environment, in Blender's conventions."""

    camera_to_world: list[list[float]]  # [4, 4]; the camera looks down its -Z
    fov_y_degrees: float
    size: int
    hdri: str
    hdri_rotation_degrees: float = 0.0  # see `make_lighting`
    hdri_strength: float = 1.0
    ortho_height: float | None = None  # of the frame, in scene units; it makes the camera orthographic


class Splats(msgspec.Struct):
    """3D Gaussians; or 2D ones, visible only from the side where their two axes are counterclockwise."""

    centre: list[float]  # [3] a world position is centre + radius * mean
    radius: float
    means: np.ndarray  # [N, 3] float32
    axes: np.ndarray  # [N, 2 or 3, 3] float32, each one standard deviation long
    opacities: np.ndarray  # [N] float32; may exceed 1, which flattens the top


class RelitTrellis(msgspec.Struct):
    """The settings of the `relittrellis` renderer."""

    references: list[Reference] = []  # without any, it is conditioned on a render of the model
    checkpoint: str | None = None  # a directory; the downloaded one by default
    seed: int = 0


class PreviewRequest(msgspec.Struct):
    model: Model
    gaussians: int = PREVIEW_GAUSSIAN_COUNT  # for the whole surface; what is never visible gets none
    device: str = "auto"
    relittrellis: RelitTrellis | None = None  # short for renderer="relittrellis" with these settings
    renderer: str = DEFAULT_RENDERER  # a name in renderers/registry.py
    renderer_settings: Any = None  # an instance of that renderer's settings type; a map on the wire


class Look(msgspec.Struct, tag="Look"):
    """A shade request: asks a preview for radiance."""

    serial: int
    eye: list[float]  # [4] the camera in the world: its position and 1, or if orthographic the direction to it and 0
    lighting: Lighting
    sky: Sky | None = None  # None keeps the last
    quick: bool = False  # hidden Gaussians may keep their last radiance, and all their last geometry


class BakeRequest(msgspec.Struct):
    """Bake onto Mesh.uvs: the ambient occlusion, or the radiance under an environment map."""

    model: Model
    what: Literal["occlusion", "lit"]
    sky: Sky | None = None
    lighting: Lighting | None = None
    size: int = DEFAULT_SIZE
    device: str = "auto"
    relittrellis: RelitTrellis | None = None  # short for renderer="relittrellis" with these settings
    renderer: str = DEFAULT_RENDERER  # a name in renderers/registry.py
    renderer_settings: Any = None  # an instance of that renderer's settings type; a map on the wire


class Baked(msgspec.Struct):
    pictures: list[np.ndarray]  # for each texture set: occlusion [S, S] uint8, or radiance [S, S, 3] uint8 sRGB
    strength: float  # the radiance of a white texel
    assignments: list[Assignment]
    notes: list[str]
    materials: list[TextureSet] = []  # beside the occlusion, when the renderer has made its own


def make_gray_model(mesh: Mesh) -> Model:
    material = Material("gray", Map([0.5] * 3), Map([0]), Map([0.5]))
    return Model([mesh], [material], np.zeros((1, len(mesh.triangles), 3, 2), np.float32))


def make_lighting(rotation_degrees: float, strength: float) -> Lighting:
    """Equivalent to a Mapping node with that Z rotation before the Environment Texture."""
    cos, sin = float(np.cos(np.radians(rotation_degrees))), float(np.sin(np.radians(rotation_degrees)))
    return Lighting([[cos, -sin, 0.0], [sin, cos, 0.0], [0.0, 0.0, 1.0]], [strength] * 3)
