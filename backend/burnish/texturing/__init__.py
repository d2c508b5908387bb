"""The texturing pipeline, which runs an engine and bakes its material field."""
