"""Estimates the illumination of a reference image."""
