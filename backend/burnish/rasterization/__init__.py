"""The triangle rasterizer, cameras and barycentric coordinates."""
