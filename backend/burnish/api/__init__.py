"""The Python API. Blender imports it too, so torch and the file readers are imported on first use."""
