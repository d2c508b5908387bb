"""Completes the materials, in 3D, on the surface that no reference shows."""
