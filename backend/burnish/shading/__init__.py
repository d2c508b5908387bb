"""BRDF evaluation, shadow maps and environment maps."""
