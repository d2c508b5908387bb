"""Engines turn a mesh and references into a material field. base.py has the protocol, and registry.py the list."""
