"""Estimates the camera of a reference image, and warps the image to the mesh's silhouette."""
