"""The environment lighting of Preview and Bake."""
