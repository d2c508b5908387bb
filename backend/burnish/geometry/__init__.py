"""The welded working copy of the meshes, and what is derived from it: topology, samples, tangents and G-buffers."""
