"""Relighting jobs on any renderer: the interactive preview, offline frames, and baking."""
