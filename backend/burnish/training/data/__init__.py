"""Generates training data: shapes are given materials, lit, rendered and degraded."""
