"""Fits the foreground probe and the swatch probe."""
