"""Bakes fields on the surface to texture maps: UV layout, unwrapping and texel evaluation."""
