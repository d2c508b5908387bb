"""Reads the add-on's preferences, which ui/preferences_panel.py declares."""

from pathlib import Path

import bpy

ADDON_PACKAGE = __package__
DEFAULT_BACKEND_PYTHON_FILE = Path(__file__).with_name("backend_python.txt")  # written by tools/build_extension.py


def get_preferences() -> bpy.types.AddonPreferences:
    return bpy.context.preferences.addons[ADDON_PACKAGE].preferences


def get_backend_python() -> Path | None:
    """None selects the backend that Burnish installs."""
    return Path(value) if (value := get_path_preference("backend_python")) else None


def get_device() -> str:
    """`auto`, or a torch device."""
    preferences = get_preferences()
    return f"cuda:{preferences.gpu_index}" if preferences.device == "cuda" else preferences.device


def get_path_preference(name: str) -> str | None:
    """The path with `//` and `~` expanded, or None if the preference is empty."""
    value = getattr(get_preferences(), name)
    return str(Path(bpy.path.abspath(value)).expanduser()) if value else None
