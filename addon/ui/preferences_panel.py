# mypy: disable-error-code="valid-type"
"""The add-on's preferences."""

import bpy

from ..preferences import ADDON_PACKAGE, DEFAULT_BACKEND_PYTHON_FILE, get_backend_python
from .install_panel import draw_preferences
from .plugin_properties import make_preference_properties


class Preferences(bpy.types.AddonPreferences):
    """Registration adds the directories of the pretrained models, and their options: see plugin_properties.py."""

    bl_idname = ADDON_PACKAGE

    backend_python: bpy.props.StringProperty(
        name="Backend Python",
        description="The Python of an environment where you installed the burnish package. When empty, Burnish's own",
        subtype="FILE_PATH",
        default=DEFAULT_BACKEND_PYTHON_FILE.read_text(encoding="utf-8"),
    )
    install_folder: bpy.props.StringProperty(
        name="Install Directory",
        description="Where the directory burnish-backend is kept. When empty, with your other application data",
        subtype="DIR_PATH",
    )
    install_python: bpy.props.StringProperty(
        name="Own Python",
        description="A Python 3.13 to make the backend from, which is left unchanged. When empty, one is downloaded",
        subtype="FILE_PATH",
    )
    package_index: bpy.props.StringProperty(
        name="Package Index",
        description="The address of a PyPI mirror, or a directory of wheels. When empty, PyPI and pytorch.org are used",
    )
    device: bpy.props.EnumProperty(
        name="Device",
        description="Where Generate PBR, Preview and Bake compute",
        items=[
            ("auto", "Automatic", "An NVIDIA GPU that passes the self-test, and otherwise the CPU"),
            ("cpu", "CPU", "Leave the GPU and its VRAM to Blender"),
            ("cuda", "NVIDIA GPU", "The GPU with this index, without the self-test"),
        ],
    )
    gpu_index: bpy.props.IntProperty(name="GPU Index", description="CUDA counts from 0, the fastest first", min=0)
    checkpoint: bpy.props.StringProperty(
        name="Own Networks",
        description="A directory that `burnish train` wrote. When empty, the networks that come with Burnish are used",
        subtype="DIR_PATH",
    )
    hub_token: bpy.props.StringProperty(
        name="Hugging Face Token",
        description="An access token for gated models. When empty, the token of your Hugging Face login is used",
        subtype="PASSWORD",
    )

    def draw(self, context: bpy.types.Context) -> None:
        draw_preferences(self.layout, context)
        row = self.layout.row()
        row.prop(self, "device")
        if self.device == "cuda":
            row.prop(self, "gpu_index")
        self.layout.prop(self, "backend_python")
        if (python := get_backend_python()) and not python.is_file():
            self.layout.label(text="There is no such file. Choose the python inside Burnish's .venv.", icon="ERROR")
        for name in ("checkpoint", *make_preference_properties(), "hub_token"):
            self.layout.prop(self, name)


CLASSES = (Preferences,)
