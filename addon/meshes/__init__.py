"""Reading the selected meshes, and creating their UV maps."""
