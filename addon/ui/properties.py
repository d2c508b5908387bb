# mypy: disable-error-code="valid-type"
"""The settings that are saved with the scene, as scene.burnish."""

import math

import bpy
from mathutils import Quaternion

from burnish.job import DEFAULT_SIZE, MAX_SIZE, MIN_SIZE
from burnish.scene import PREVIEW_GAUSSIAN_COUNT

from .. import compat
from ..datablocks import CREATED_PROPERTY, remove_unused_images
from ..export import presets
from ..images import references
from ..jobs import history
from ..materials import adjustments
from ..meshes import selection

# Blender stores an enum by its number, so the items must keep their order.
REFERENCE_KIND_ITEMS = (
    ("auto", "Auto", "Let Burnish decide what the image shows"),
    ("same", "This Object", "A photograph, render or drawing of the selected mesh itself"),
    ("similar", "Similar Object", "Another object, whose materials are carried over part by part"),
    ("swatch", "Swatch", "A flat sample of a material, to cover the surface with"),
)
GAUSSIAN_COUNTS_BY_DETAIL = {
    "Draft": PREVIEW_GAUSSIAN_COUNT // 4,
    "Normal": PREVIEW_GAUSSIAN_COUNT,
    "Fine": 4 * PREVIEW_GAUSSIAN_COUNT,
}
BAKE_ITEMS = (
    ("occlusion", "PBR with Occlusion", "Keep the PBR maps, and add an ambient occlusion map for export"),
    ("lit", "Lit Look", "One unlit texture that shows the surface under the preview's light"),
)
EXPORT_PRESET_ITEMS = [(name, preset.title, preset.summary) for name, preset in presets.PRESETS.items()]
# The label of the map that each slider property adjusts.
SLIDER_MAP_LABELS = {"metallic": "Metallic", "roughness": "Roughness", "delighting": "Base Color"}
TEXTURE_SIZES = [2**exponent for exponent in range(MIN_SIZE.bit_length() - 1, MAX_SIZE.bit_length())]


def get_adjustable_materials(label: str) -> list[bpy.types.Material]:
    """The materials that the slider for map `label` adjusts: those of the active and the selected objects."""
    materials = selection.get_materials(selection.get_active_and_selected())
    return [
        material for material in materials if CREATED_PROPERTY in material and adjustments.can_adjust(material, label)
    ]


def _make_slider_property(label: str, name: str, description: str, min_value: float) -> object:
    """The value is stored in the materials' nodes, not in the scene."""

    def get_value(_: object) -> float:
        if materials := get_adjustable_materials(label):
            return adjustments.get_adjustment(materials[0], label)
        obj = bpy.context.view_layer.objects.active
        return (
            history.get_slider_value(obj, label, obj.active_material_index, obj.active_material)
            if obj
            else neutral_value
        )

    def set_value(_: object, value: float) -> None:
        for material in get_adjustable_materials(label):
            adjustments.set_adjustment(material, label, value)

    neutral_value = adjustments.NEUTRAL_VALUES[label]
    return bpy.props.FloatProperty(
        name=name,
        description=description,
        default=neutral_value,
        min=min_value,
        max=1,
        get=get_value,
        set=set_value,
        options=set(),
    )


def _reset_on_image_change(reference: "ReferenceProperties", context: bpy.types.Context) -> None:
    if reference.image and reference.image in (reference.original, reference.packed_copy):
        return
    references.discard_packed_copy(reference)
    reference.clear_detection()
    reference.view = 0, 0, 0, 0


class ReferenceProperties(bpy.types.PropertyGroup):
    image: bpy.props.PointerProperty(name="Image", type=bpy.types.Image, update=_reset_on_image_change)
    kind: bpy.props.EnumProperty(
        name="Shows",
        description="What the image shows",
        items=REFERENCE_KIND_ITEMS,
        update=lambda self, _: self.clear_detection(),
    )
    detected: bpy.props.StringProperty(name="Detected", description="How the last run used this image")
    overlay: bpy.props.PointerProperty(name="Alignment", type=bpy.types.Image)
    original: bpy.props.PointerProperty(type=bpy.types.Image)  # `image` is one of these two, once they are set
    packed_copy: bpy.props.PointerProperty(type=bpy.types.Image)
    view: bpy.props.FloatVectorProperty(
        name="View", description="The image's view as a quaternion; when zero, it is estimated", size=4
    )

    def get_view_rotation(self) -> list[list[float]] | None:
        return [list(row) for row in Quaternion(self.view).normalized().to_matrix()] if any(self.view) else None

    def clear_detection(self) -> None:
        overlay = self.overlay
        self.overlay = None
        self.detected = ""
        remove_unused_images([overlay])


class SceneProperties(bpy.types.PropertyGroup):
    """Registration adds the engine, the renderer and their options: see plugin_properties.py."""

    references: bpy.props.CollectionProperty(type=ReferenceProperties)
    size: bpy.props.EnumProperty(
        name="Size",
        description="Width and height of the textures",
        items=[(str(size), f"{size} px", "", size) for size in TEXTURE_SIZES],
        default=str(DEFAULT_SIZE),
    )
    seed: bpy.props.IntProperty(
        name="Seed", description="Varies the inpainting, where no reference shows the surface", min=0
    )
    cut_out: bpy.props.BoolProperty(name="Cut Out", description="Make the mesh transparent where an image of it is")
    metallic: _make_slider_property("Metallic", "Metallic", "Added to the result's metallic map", -1)
    roughness: _make_slider_property("Roughness", "Roughness", "Added to the result's roughness map", -1)
    delighting: _make_slider_property("Base Color", "De-lighting", "How much of the image's light is taken out", 0)
    export: bpy.props.EnumProperty(name="For", description="The engine to export for", items=EXPORT_PRESET_ITEMS)
    hdri: bpy.props.StringProperty(
        name="HDRI",
        description="An .hdr or .exr environment map to preview under. When empty, the scene's light is used",
        subtype="FILE_PATH",
        options=compat.RELATIVE_PATH_OPTIONS,
    )
    rotation: bpy.props.FloatProperty(
        name="Rotation",
        description="Turns the preview's light, and leaves the world alone",
        subtype="ANGLE",
        soft_min=-math.pi,
        soft_max=math.pi,
    )
    strength: bpy.props.FloatProperty(
        name="Strength",
        description="Scales the preview's light, and leaves the world alone",
        default=1,
        min=0,
        soft_max=4,
    )
    detail: bpy.props.EnumProperty(
        name="Detail",
        description="How many Gaussians the preview uses",
        items=[
            (str(count), name, f"About {count:,} Gaussians", index)
            for index, (name, count) in enumerate(GAUSSIAN_COUNTS_BY_DETAIL.items())
        ],
        default=str(PREVIEW_GAUSSIAN_COUNT),
    )
    bake: bpy.props.EnumProperty(name="Bake", description="What Bake makes", items=BAKE_ITEMS)


CLASSES = (ReferenceProperties, SceneProperties)
