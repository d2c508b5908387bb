"""Each game engine's channel packing and file names."""

from dataclasses import dataclass

import numpy as np

from ..images import pixels

DEFAULT_CHANNEL_VALUES = {"Occlusion": 255, "Nothing": 0}  # for a material without that map
COLOR = ("Base Color", "Alpha")
NORMAL = ("Normal",)
EMISSION = ("Emission",)
ORM = ("Occlusion", "Roughness", "Metallic")


@dataclass(frozen=True)
class Preset:
    title: str
    summary: str
    mesh_pattern: str  # a file name, with {} for the object's name
    # Each file name, with {} for the material's name, and the maps that fill its channels.
    map_patterns: dict[str, tuple[str, ...]]


PRESETS = {
    "gltf": Preset(
        "glTF", "A GLB, and its maps: occlusion, roughness and metallic in one; green up", "{}.glb",
        {"{}_baseColor": COLOR, "{}_occlusionRoughnessMetallic": ORM, "{}_normal": NORMAL, "{}_emissive": EMISSION},
    ),
    "unreal": Preset(
        "Unreal", "An FBX, and T_ maps: occlusion, roughness and metallic in one; green down", "SM_{}.fbx",
        {"T_{}_BC": COLOR, "T_{}_ORM": ORM, "T_{}_N": ("DirectX Normal",), "T_{}_E": EMISSION},
    ),
    "unity": Preset(
        "Unity", "An FBX, and maps for Standard, URP and HDRP: smoothness in metallic's alpha; green up", "{}.fbx",
        {
            "{}_BaseMap": COLOR, "{}_MetallicSmoothness": ("Metallic", "Occlusion", "Nothing", "Smoothness"),
            "{}_Occlusion": ("Occlusion",), "{}_Normal": NORMAL, "{}_Emission": EMISSION,
        },
    ),
    "godot": Preset(
        "Godot", "A GLB, and maps for ORMMaterial3D; green up", "{}.glb",
        {"{}_albedo": COLOR, "{}_orm": ORM, "{}_normal": NORMAL, "{}_emission": EMISSION},
    ),
}  # fmt: skip


def pack_maps(preset: Preset, maps: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Images [H, W, C] uint8 by file name pattern. A file for which `maps` has no channel is omitted."""
    maps = maps | {"Smoothness": 255 - maps["Roughness"]}
    if "Normal" in maps:
        maps["DirectX Normal"] = maps["Normal"] ^ np.array([0, 255, 0], np.uint8)
    packed = {}
    for pattern, labels in preset.map_patterns.items():
        if shapes := [maps[label].shape[:2] for label in labels if label in maps]:
            channel_labels = [label for label in labels if label in maps or label != "Alpha"]
            layers = (
                maps[label] if label in maps else np.full((1, 1, 1), DEFAULT_CHANNEL_VALUES[label], np.uint8)
                for label in channel_labels
            )
            packed[pattern] = np.dstack([pixels.resize_bilinear(layer, *np.max(shapes, 0)) for layer in layers])
    return packed
