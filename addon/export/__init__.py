"""Export of meshes and maps for game engines."""
