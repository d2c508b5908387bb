"""Gaussian splatting: rasterizers for 2D Gaussians (surfels) and 3D Gaussians."""
