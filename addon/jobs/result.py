"""The result of a job, before it is applied to the scene."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from burnish.job import Assignment, ReferenceReport, TextureSet

from ..images.pending_texture import PendingTexture
from ..materials.node_builder import COLOR_LABELS
from ..meshes.selection import ObjectSnapshot
from ..tasks import TaskCoroutine, TaskProgress
from ..tasks.threads import run_in_threads

KEEP_MATERIAL = -2  # in Assignment.texture_sets: the face keeps its material even if its slot gets a new one
AVERAGE_STRIDE = 16  # texels between the samples of an average color
MAP_FIELDS_BY_LABEL = {
    "Base Color": "base_color",
    "Metallic": "metallic",
    "Roughness": "roughness",
    "Normal": "normal",
    "Alpha": "alpha",
    "Light": "light",
}


@dataclass
class JobResult:
    kind: Literal["pbr", "repaint", "occlusion", "lit"]
    label: str  # in the history
    setting_phrases: list[str]  # distinguish it from other results with the same label
    snapshots: list[ObjectSnapshot]
    assignments: list[Assignment]
    textures: list[dict[str, PendingTexture]]  # for each texture set, by the map's label; sets may share a texture
    notes: list[str]
    average_colors: list[np.ndarray] = field(default_factory=list)  # [3] each set's sRGB base color, from 0 to 1
    strength: float = 1.0  # of the emission, for baked lighting
    scene_uid: int = 0
    reports: dict[int, ReferenceReport] = field(default_factory=dict)  # by the session_uid of each reference's image
    reference_files: dict[int, bytes] = field(default_factory=dict)  # by the same key
    error_message: str = ""  # why it could not be applied

    def get_unique_textures(self) -> list[PendingTexture]:
        return list(dict.fromkeys(texture for maps in self.textures for texture in maps.values()))

    def discard_unused_textures(self) -> None:
        for texture in self.get_unique_textures():
            texture.discard_image()


def get_maps_by_label(texture_set: TextureSet) -> dict[str, np.ndarray]:
    return {
        label: pixels
        for label, name in MAP_FIELDS_BY_LABEL.items()
        if (pixels := getattr(texture_set, name)) is not None
    }


def compute_average_colors(texture_sets: list[TextureSet]) -> list[np.ndarray]:
    return [
        texture_set.base_color[::AVERAGE_STRIDE, ::AVERAGE_STRIDE].mean((0, 1)) / 255 for texture_set in texture_sets
    ]


def encode_textures(map_sets: list[dict[str, np.ndarray]]) -> TaskCoroutine[list[dict[str, PendingTexture]]]:
    """An array that occurs in several sets becomes one texture."""
    yield TaskProgress("Packing the textures", 1.0)
    calls = {
        id(pixels): partial(PendingTexture, pixels, label not in COLOR_LABELS)
        for maps in map_sets
        for label, pixels in maps.items()
    }
    textures = dict(zip(calls, (yield from run_in_threads(calls.values())), strict=True))
    return [{label: textures[id(pixels)] for label, pixels in maps.items()} for maps in map_sets]
