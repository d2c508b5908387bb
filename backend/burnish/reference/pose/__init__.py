"""Deforms the mesh to the pose and proportions that an image shows."""
