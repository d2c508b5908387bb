# mypy: disable-error-code="valid-type"
# ruff: noqa: RUF012
"""The operators of the reference list."""

from contextlib import suppress
from pathlib import Path

import bpy
from bpy.types import Context, Event, Operator

from burnish.errors import BackendError

from .. import backend, redraw
from ..jobs.runner import task

# The backend's formats that the file browser's image filter hides in some or all versions of Blender.
EXTRA_FORMATS_GLOB = "*.avif;*.gif;*.heic;*.heif;*.hif;*.j2k;*.jfif;*.jpe;*.jxl;*.ktx2;*.pfm;*.pgm;*.pnm;*.ppm;*.qoi"


class OpenReference(Operator):
    """Open images of this object, of a similar one, or of a material"""

    bl_idname = "burnish.open_reference"
    bl_label = "Open Reference"
    bl_options = {"UNDO"}

    filepath: bpy.props.StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE"})
    files: bpy.props.CollectionProperty(type=bpy.types.OperatorFileListElement, options={"HIDDEN", "SKIP_SAVE"})
    folder: bpy.props.StringProperty(options={"HIDDEN"})  # the last directory, which Blender remembers between calls
    filter_image: bpy.props.BoolProperty(default=True, options={"HIDDEN"})
    filter_glob: bpy.props.StringProperty(default=EXTRA_FORMATS_GLOB, options={"HIDDEN"})
    filter_folder: bpy.props.BoolProperty(default=True, options={"HIDDEN"})

    def invoke(self, context: Context, event: Event) -> set[str]:
        self.filepath = self.filepath or self.folder
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def execute(self, context: Context) -> set[str]:
        selected_path = Path(bpy.path.abspath(self.filepath))
        self.folder = f"{selected_path.parent}/"
        paths = [selected_path.parent / file.name for file in self.files if file.name] or [selected_path]
        for path in paths:
            if not path.is_file():
                self.report({"ERROR"}, f"There is no image at {path}.")
                return {"CANCELLED"}
        for path in paths:
            image = bpy.data.images.load(str(path), check_existing=True)
            if path.suffix.lower() == ".gif" and not image.users:  # Blender loads it as a movie
                image.source = "FILE"
            _add_reference(context, image)
        return {"FINISHED"}


class PickReference(Operator):
    """Use an image that is already in this file"""

    bl_idname = "burnish.pick_reference"
    bl_label = "Pick Reference"
    bl_options = {"UNDO", "INTERNAL"}

    image: bpy.props.StringProperty()

    def execute(self, context: Context) -> set[str]:
        _add_reference(context, bpy.data.images[self.image])
        return {"FINISHED"}


class RemoveReference(Operator):
    """Stop using this reference"""

    bl_idname = "burnish.remove_reference"
    bl_label = "Remove Reference"
    bl_options = {"UNDO", "INTERNAL"}

    index: bpy.props.IntProperty()

    def execute(self, context: Context) -> set[str]:
        context.scene.burnish.references[self.index].image = None  # which deletes its overlay and packed copy
        context.scene.burnish.references.remove(self.index)
        return {"FINISHED"}


class UseView(Operator):
    """Turn the viewport until the mesh looks roughly as it does in this image, then click here"""

    bl_idname = "burnish.use_view"
    bl_label = "Use Current View"
    bl_options = {"UNDO", "INTERNAL"}

    index: bpy.props.IntProperty()

    @classmethod
    def poll(cls, context: Context) -> bool:
        return bool(redraw.get_viewports())

    def execute(self, context: Context) -> set[str]:
        area = context.area if context.area in redraw.get_viewports() else redraw.get_viewports()[0]
        reference = context.scene.burnish.references[self.index]
        reference.clear_detection()
        reference.view = area.spaces.active.region_3d.view_matrix.inverted_safe().to_quaternion()
        return {"FINISHED"}


class ClearView(Operator):
    """Let Burnish find this image's view again"""

    bl_idname = "burnish.forget_view"
    bl_label = "Forget View"
    bl_options = {"UNDO", "INTERNAL"}

    index: bpy.props.IntProperty()

    def execute(self, context: Context) -> set[str]:
        context.scene.burnish.references[self.index].view = 0, 0, 0, 0
        return {"FINISHED"}


def _add_reference(context: Context, image: bpy.types.Image) -> None:
    context.scene.burnish.references.add().image = image
    task.error = ""
    with suppress(BackendError):  # only an early warm-up; Generate PBR reports the error
        backend.get_client().start()


CLASSES = (OpenReference, PickReference, RemoveReference, UseView, ClearView)
