"""Textures a directory of meshes and images into a directory of GLBs. Only the workers import torch."""
