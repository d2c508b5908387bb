"""Burnish for Blender: PBR textures for the selected meshes, from reference images."""

import bpy

from . import backend, file_handlers, tasks
from .export import exporter
from .jobs import history, model_download, runner
from .materials import slots
from .preview import controller
from .ui import (
    device_panel,
    generate_panel,
    install_operators,
    job_operators,
    plugin_properties,
    preferences_panel,
    preview_operators,
    preview_panels,
    properties,
    reference_operators,
    result_operators,
    result_panels,
)

MODULES = (
    preferences_panel,
    properties,
    history,
    install_operators,
    job_operators,
    preview_operators,
    reference_operators,
    result_operators,
    device_panel,
    generate_panel,
    preview_panels,
    result_panels,
)
CLASSES = [cls for module in MODULES for cls in module.CLASSES]
HANDLERS = (
    *file_handlers.HANDLERS,
    (bpy.app.handlers.load_pre, runner.stop_job),
    (bpy.app.handlers.undo_post, runner.clear_notes),
    *(
        (getattr(bpy.app.handlers, event), controller.stop_preview)
        for event in ("load_pre", "load_post", "undo_post", "redo_post")
    ),
)


def register() -> None:
    properties.SceneProperties.__annotations__ |= plugin_properties.make_scene_properties()
    preferences_panel.Preferences.__annotations__ |= plugin_properties.make_preference_properties()
    for cls in CLASSES:
        bpy.utils.register_class(cls)
    bpy.types.Scene.burnish = bpy.props.PointerProperty(type=properties.SceneProperties)
    bpy.types.Object.burnish_history = bpy.props.CollectionProperty(type=history.HistoryEntry)
    bpy.types.Material.burnish_paint = slots.make_paint_property()
    for handlers, handler in HANDLERS:
        handlers.append(handler)
    bpy.app.timers.register(file_handlers.prepare_opened_file)  # bpy.data cannot be read during registration
    bpy.app.timers.register(file_handlers.poll_unpack_paths, persistent=True)


def unregister() -> None:
    tasks.stop_timer(file_handlers.prepare_opened_file)
    tasks.stop_timer(file_handlers.poll_unpack_paths)
    runner.stop_job()
    controller.stop_preview()
    exporter.task.stop()
    model_download.cancel_all_downloads()
    install_operators.task.stop()
    backend.close_client()
    for handlers, handler in HANDLERS:
        handlers.remove(handler)
    del bpy.types.Scene.burnish, bpy.types.Object.burnish_history, bpy.types.Material.burnish_paint
    for cls in reversed(CLASSES):
        bpy.utils.unregister_class(cls)
