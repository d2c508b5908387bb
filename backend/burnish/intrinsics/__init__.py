"""Intrinsic decomposition of an aligned image: lighting estimation, delighting and material prediction."""
