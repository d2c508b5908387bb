"""Renderers turn a model into relightable Gaussians. base.py has the protocol, and registry.py the list."""
